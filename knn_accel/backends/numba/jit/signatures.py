"""A kernel's signatures, read from the annotations of its parameters and of their records' fields.

| Annotation                       | What it takes                                              |
| -------------------------------- | ---------------------------------------------------------- |
| `int`, `float`, `bool`           | A number, as int64, float64 or a truth value               |
| `Annotated[Array, Layout(...)]`  | An aligned C-contiguous array. `arrays` names the usual    |
| `Out[...]` of such an array      | One that the kernel writes. Any other may be read-only     |
| `tuple[...]`, or a `NamedTuple`  | A tuple, or a *record* of that class, of any of these      |
| A `Protocol`                     | Any record that `implements` it                            |

A protocol, or a layout with a tuple of dtypes, is a *choice*. Like a type variable, it stands for
the same thing throughout a signature, and the kernel is compiled for each of its options.
"""

import collections
import functools
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

_Any = TypeVar("_Any")
_WRITTEN = "written"
Out: TypeAlias = Annotated[_Any, _WRITTEN]

_implementations: dict[type, list[type]] = collections.defaultdict(list)
_annotations = functools.cache(functools.partial(typing.get_type_hints, include_extras=True))


@dataclass(frozen=True)
class Layout:
    dtype: Any
    ndim: int


@dataclass(frozen=True)
class ArrayKind:
    dtype: np.dtype
    ndim: int
    written: bool


@dataclass(frozen=True)
class TupleKind:
    record: type
    """Its class, which is `tuple` if any will do."""
    fields: tuple["Kind", ...]


Kind: TypeAlias = type | ArrayKind | TupleKind
_Chosen: TypeAlias = dict[Any, Any]


def implements(protocol: type) -> Callable[[_Any], _Any]:
    """Decorate a record, to have it compiled into each kernel that takes `protocol`."""

    def register(record: Any) -> Any:
        _implementations[protocol].append(record)
        return record

    return register


def _options(choice: Any, options: Any, chosen: _Chosen) -> Iterator[tuple[Any, _Chosen]]:
    for option in [chosen[choice]] if choice in chosen else options:
        yield option, {**chosen, choice: option}


def _tuples(record: type, fields: list[Any], chosen: _Chosen) -> list[tuple[TupleKind, _Chosen]]:
    partial: list[tuple[tuple[Kind, ...], _Chosen]] = [((), chosen)]
    for field in fields:
        partial = [
            ((*kinds, kind), after)
            for kinds, before in partial
            for kind, after in _kinds(field, before)
        ]
    return [(TupleKind(record, kinds), after) for kinds, after in partial]


def _kinds(annotation: Any, chosen: _Chosen) -> Iterator[tuple[Kind, _Chosen]]:
    """Each kind that an annotation allows after the choices so far, with the choices after it."""
    layout, *marks = getattr(annotation, "__metadata__", [None])
    if isinstance(layout, Layout):
        dtypes = layout.dtype if isinstance(layout.dtype, tuple) else (layout.dtype,)
        for dtype, after in _options(dtypes, dtypes, chosen):
            yield ArrayKind(np.dtype(dtype), layout.ndim, _WRITTEN in marks), after
    elif annotation in (int, float, bool):
        yield annotation, chosen
    elif typing.get_origin(annotation) is tuple:
        yield from _tuples(tuple, list(typing.get_args(annotation)), chosen)
    elif hasattr(annotation, "_fields"):
        yield from _tuples(annotation, list(_annotations(annotation).values()), chosen)
    elif annotation in _implementations:
        for record, after in _options(annotation, _implementations[annotation], chosen):
            yield from _kinds(record, after)
    else:
        raise TypeError(f"A kernel cannot take {annotation}. See {__name__}.")


def signatures_of(function: Callable[..., Any]) -> list[TupleKind]:
    """Each tuple of arguments that a kernel takes."""
    annotations = _annotations(function)
    parameters = [annotations.get(name) for name in parameter_names(function)]
    return [signature for signature, _ in _tuples(tuple, parameters, {})]


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def parts(kind: Kind) -> Iterator[Kind]:
    """A kind and all that are inside it, depth first."""
    yield kind
    for field in kind.fields if isinstance(kind, TupleKind) else ():
        yield from parts(field)
