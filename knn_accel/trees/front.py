"""What our stand-ins for the trees share: rows, and an original that is built only at need."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..forking import cached_property
from .choice import TreeRows

# The original of a table with no more values than this is built at once.
SMALL_VALUES = 2**11
# The attributes that a pickle leaves to the constructor.
REBUILT = {"_table", "_rows", "_original", "_options", "_parameters", "_weights", "_metric"}


def own_table(data: Any) -> Array | None:
    """A float64 copy of `data`, unless it is small, or is what the original should judge."""
    with contextlib.suppress(TypeError, ValueError):
        table = np.asarray(data)
        if table.size > SMALL_VALUES and table.ndim == 2 and table.dtype.kind in "biuf":
            table = np.array(table, np.float64, order="C")
            if np.isfinite(table.min()) and np.isfinite(table.max()):
                return table
    return None


def of_original(name: str) -> Any:
    """An attribute or a method that is the original tree's."""
    return property(lambda self: getattr(self._original, name), doc="As in the original tree.")


def unpickled(kind: Any, ours: Any, arguments: Any, keywords: Any, added: dict[str, Any]) -> Any:
    """Pickles name this. `kind` is `ours`, or a user's subclass whose constructor may differ."""
    tree = kind.__new__(kind)
    ours.__init__(tree, *arguments, **keywords)
    vars(tree).update(added)
    return tree


class TreeFront:
    _table: Array

    def _build(self, table: Any) -> Any:
        """The original tree."""
        raise NotImplementedError

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those that would make this tree again."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        ours = next(each for each in type(self).__mro__ if each.__module__.startswith("knn_accel."))
        added = {name: value for name, value in vars(self).items() if name not in REBUILT}
        return unpickled, (type(self), ours, *self._arguments(), added)

    def _hold(self, data: Any, is_covered: bool) -> None:
        table = own_table(data) if is_covered else None
        if table is None:
            self.__dict__["_original"] = original = self._build(data)
            self._table = np.asarray(original.data)
        else:
            self._build(table[:2])  # which refuses bad parameters
            self._table = table
        self._rows = None if table is None else TreeRows(table, has_original=False)

    @cached_property
    def _original(self) -> Any:
        original = self._build(self._table)
        if self._rows:
            self._rows.has_original = True
        return original

    def _answer(self, ours: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
        """`ours` takes the rows, and then the arguments of the original's method of its name."""
        if self._rows and not self._rows.is_too_few(arguments):
            with contextlib.suppress(Exception):  # the original will succeed, or raise its own
                return ours(self._rows, *self._first_arguments(), *arguments, **keywords)
        return self._ask_original(ours.__name__, arguments, keywords)

    def _first_arguments(self) -> tuple[Any, ...]:
        return ()

    def _ask_original(self, name: str, arguments: tuple[Any, ...], keywords: Any) -> Any:
        return getattr(self._original, name)(*arguments, **keywords)
