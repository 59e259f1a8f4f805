"""Compiling kernels and routines, with a disk cache that cannot go stale."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload_method

from .cache import disk_cache
from .simd import I64, Code, Pointer, Value

# Kernels allocate nothing, so they can do without reference counts, which are atomic. They have
# no array expressions either, and skipping the pass that rewrites those shortens compiling.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_rewrites": True}
Emitter = Callable[..., Value | None]
_ROUTINE = types.int64(types.CPointer(types.int64))


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


def _digest() -> str:
    """Numba's cache key covers one function, not the intrinsics and constants that it uses.

    So this covers the whole backend, and the two modules whose constants it compiles in. The target
    is included so that unlike machines with one cache folder never write the same file.
    """
    target = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    package = resources.files(__name__.partition(".")[0])
    constants = [package / "metrics.py", package / "backends" / "frame.py"]
    sources = [*_sources(package / "backends" / "numba"), *(m.read_bytes() for m in constants)]
    return hashlib.sha256(b"".join([target, *sources])).hexdigest()[:12]


_DIGEST = _digest()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python calls."""
    function.__qualname__ = f"{function.__name__}_{_DIGEST}"  # names the cache file and the symbol
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    compiled._cache = disk_cache(function)
    return compiled


def helper(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a function that only kernels call."""
    function.__qualname__ = f"{function.__name__}_{_DIGEST}"
    return numba.njit(
        forceinline=inline, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
    )(function)


inlined = functools.partial(helper, inline=True)
"""A helper that is called so often that passing its tuples of arrays would be much of its time."""

_emitters: dict[str, tuple[Emitter, Hashable]] = {}
_routines: dict[str, Any] = {}


@intrinsic(prefer_literal=True)
def _emit(typing_context: Any, name: Any, arguments: Any) -> Any:
    emitter, variant = _emitters[name.literal_value]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = Pointer(builder, values[1], I64)
        count = _arity(emitter)
        result = emitter(Code(builder), variant, *((words + i).load() for i in range(count)))
        return result.raw if result else I64(0)

    return types.int64(name, arguments), generate


@functools.cache
def routine(emitter: Emitter, variant: Hashable) -> Any:
    """Compile `emitter(code, variant, *arguments)`, whose arguments arrive as int64 values.

    Kernels pass the result's `address` to a `caller`. The repr of `variant` must identify it.
    """
    name = f"{emitter.__name__}_{hashlib.sha256(repr(variant).encode()).hexdigest()[:12]}"
    _emitters[name] = emitter, variant

    def entry(arguments: Any) -> Any:
        return _emit(name, arguments)

    entry.__qualname__ = f"{name}_{_DIGEST}"
    compiled: Any = CFunc(entry, (_ROUTINE.args, _ROUTINE.return_type), locals={}, options={})
    compiled._cache = disk_cache(entry)
    compiled.compile()
    # Two threads may both get here, and an address must outlive the loser's cache entry.
    return _routines.setdefault(name, compiled)


def _arity(emitter: Emitter) -> int:
    return len(inspect.signature(emitter).parameters) - 2


def caller(emitter: Emitter) -> Any:
    """`call(address, arguments)`, with which kernels run any routine made from `emitter`.

    In the tuple, an array is passed as its address and a float as its bits.
    """

    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        if len(arguments) != _arity(emitter):
            raise TypingError(f"{emitter.__name__} takes {_arity(emitter)} arguments")
        return types.int64(address, arguments), _generate_call

    return intrinsic(call)


def _generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    arguments = signature.args[1]
    words = cgutils.alloca_once(builder, I64, size=len(arguments))
    for i, kind in enumerate(arguments):
        value = builder.extract_value(values[1], i)
        if isinstance(kind, types.Array):
            value = builder.ptrtoint(context.make_array(kind)(context, builder, value).data, I64)
        elif isinstance(kind, types.Float):
            value = builder.bitcast(value, I64)
        else:
            value = context.cast(builder, value, kind, types.int64)
        builder.store(value, builder.gep(words, [I64(i)]))
    function = ir.FunctionType(I64, [words.type]).as_pointer()
    return builder.call(builder.inttoptr(values[0], function), [words])


def dispatched(declaration: Callable[..., Any], inline: bool = False) -> None:
    """Let kernels call the method of this name on any named tuple that defines it.

    The record's type picks the code, so a kernel is compiled for each type and calls it directly.
    """
    name = declaration.__name__

    @functools.wraps(declaration, assigned=("__name__",))
    def choose(record: Any, *arguments: Any) -> Any:
        method = getattr(record.instance_class, name)
        method.__qualname__ = f"{record.instance_class.__name__}_{name}_{_DIGEST}"
        return method

    options = {"no_cfunc_wrapper": True, "forceinline": inline, **_OPTIONS}
    overload_method(types.BaseNamedTuple, name, jit_options=options, strict=False)(choose)
