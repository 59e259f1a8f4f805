"""Compiler tools, which know nothing of searching. docs/compiled-code.md explains the design.

A *kernel* is a Python function that Numba compiles ahead of time. `marks` and `signatures` declare
them, `library` loads their object code, and `compiler` makes it if `code_files` has none under
their `fingerprint`. A *routine* is vector code (`simd`) that `routines` builds for this CPU when it
is first needed. Both reach LLVM through `machine`. Only `compiler` imports Numba.
"""

from .library import KERNELS, kernel
from .marks import caller, dispatched, helper, inlined, trailing_zeros
from .routines import routine
from .signatures import implements

__all__ = [
    "KERNELS",
    "caller",
    "dispatched",
    "helper",
    "implements",
    "inlined",
    "kernel",
    "routine",
    "trailing_zeros",
]
