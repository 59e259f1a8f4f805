"""A hash of all that goes into the kernels' object code, which is the same on every Python."""

import hashlib
import importlib.util
import marshal
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from . import machine
from .marks import DISPATCHED, Caller, Helper
from .routines import arity
from .signatures import ArrayKind, Kind, TupleKind, parts

Function = Callable[..., Any]

_PACKAGE = __name__.partition(".")[0]
# The modules beside this one that shape the object code.
_TOOLS = ("compiler", "entries", "library", "machine", "marks", "routines", "signatures", "simd")


def _source(module: str) -> bytes:
    """Its text or, where only bytecode is installed, that."""
    spec: Any = importlib.util.find_spec(module)
    text = spec.loader.get_source(module)
    return marshal.dumps(spec.loader.get_code(module)) if text is None else text.encode()


def _names(code: CodeType) -> set[str]:
    nested = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*nested)


def _globals(function: Function) -> Iterator[tuple[str, Any]]:
    """What a function may name in its own module, or in another of this package's."""
    names = sorted(_names(function.__code__))

    def named_in(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return [(name, namespace[name]) for name in names if name in namespace]

    for name, value in named_in(function.__globals__):
        yield name, value
        if isinstance(value, ModuleType) and value.__name__.startswith(_PACKAGE):
            yield from ((f"{name}.{inner}", each) for inner, each in named_in(vars(value)))


def _describe_global(value: Any) -> Any:
    """Numba freezes a constant into the code, wherever it was defined."""
    if isinstance(value, Helper):
        return value.function.__module__, value.function.__qualname__, value.inline
    if isinstance(value, Caller):
        return arity(value.emitter)
    if isinstance(value, tuple):
        return [_describe_global(each) for each in value]
    if isinstance(value, int | float | str | np.generic | np.ndarray):
        return np.asarray(value).dtype.str, np.asarray(value).tolist()
    return getattr(value, "__name__", None)


def _describe_kind(kind: Kind) -> Any:
    if isinstance(kind, ArrayKind):
        return kind.dtype.descr, kind.ndim, kind.written
    if isinstance(kind, TupleKind):
        return kind.record.__name__, getattr(kind.record, "_fields", len(kind.fields))
    return kind.__name__


def _methods(kinds: list[Kind]) -> list[Function]:
    records = dict.fromkeys(kind.record for kind in kinds if isinstance(kind, TupleKind))
    return [vars(each)[name] for each in records for name in DISPATCHED if name in vars(each)]


def fingerprint(manifest: list[tuple[Function, TupleKind]]) -> str:
    """Of some kernels' signatures, each file with code that they reach, and each constant."""
    kinds = [part for _, signature in manifest for part in parts(signature)]
    facts = [machine.TRIPLE.partition("-")[0], sys.platform, DISPATCHED]
    facts += map(_describe_kind, kinds)

    functions = list(dict.fromkeys([*(kernel for kernel, _ in manifest), *_methods(kinds)]))
    for function in functions:  # which grows as helpers are met
        facts.append(function.__qualname__)
        for name, value in _globals(function):
            facts.append((name, _describe_global(value)))
            if isinstance(value, Helper) and value.function not in functions:
                functions.append(value.function)

    modules = {function.__module__ for function in functions}
    modules.update(f"{__package__}.{tool}" for tool in _TOOLS)
    sources = [_source(module) for module in sorted(modules)]
    return hashlib.sha256(b"\0".join([repr(facts).encode(), *sources])).hexdigest()
