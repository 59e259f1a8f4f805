"""Building routines: small functions for one CPU, dtype or metric, straight through LLVM.

All have one C signature, `int64 routine(int64 *arguments)`. Each takes some tens of milliseconds to
build, so none is kept on disk.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable
from typing import TypeAlias

from llvmlite import ir

from . import machine
from .simd import I64, Code, Pointer, Value

Emitter: TypeAlias = Callable[..., Value | None]
"""`emitter(code, variant, *arguments)` writes a routine. Its arguments arrive as int64 values."""

SIGNATURE = ir.FunctionType(I64, [I64.as_pointer()])

_addresses: dict[tuple[Emitter, Hashable], int] = {}
_engine = functools.cache(machine.new_engine)
_numbers = itertools.count()


def arity(emitter: Emitter) -> int:
    """How many arguments the emitter's routines take."""
    _code, _variant, *arguments = inspect.signature(emitter).parameters
    return len(arguments)


def emit(emitter: Emitter, variant: Hashable, symbol: str = "routine") -> str:
    """The routine's IR."""
    function = ir.Function(ir.Module(), SIGNATURE, symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    words = Pointer(builder, function.args[0], I64)
    arguments = [(words + i).load() for i in range(arity(emitter))]
    result = emitter(Code(builder), variant, *arguments)
    builder.ret(result.raw if result else I64(0))
    return str(function.module)


def is_built(emitter: Emitter, variant: Hashable) -> bool:
    return (emitter, variant) in _addresses


def routine(emitter: Emitter, variant: Hashable) -> int:
    """The address of a routine, which kernels pass to the emitter's `caller`."""
    key = emitter, variant
    if key not in _addresses:
        with machine.LOCK:
            if key not in _addresses:  # else another thread has just built it
                symbol = f"routine{next(_numbers)}"
                code = machine.object_code(emit(emitter, variant, symbol), machine.host())
                (_addresses[key],) = machine.load(_engine(), code, [symbol])
    return _addresses[key]
