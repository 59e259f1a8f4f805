"""The user's own name for each row: an integer or a string, which no two living rows share."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .arrow import plain_arrow
from .labels import as_labels
from .room import extended, filled, spread

UNKNOWN = -1
# Each sorted run has at least this many times the ids of the next, so there are few to look in.
SIZE_RATIO = 8
INT64 = np.iinfo(np.int64)

IsLiving = Callable[[Array], Array]


def as_ids(given: Any, count: int) -> Array:
    """A copy of `count` ids, as int64, or else as Python's strings or integers."""
    given = plain_arrow(given)
    is_single = count == 1 and isinstance(given, str | Integral)
    ids = as_labels([given] if is_single else given, count, "ids")
    if not count or ids.dtype.kind == "i":
        return ids.astype(np.int64)
    if ids.dtype.kind in "UT":
        return ids.astype(object)
    values = ids.tolist()
    kinds = set(map(type, values))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(list(map(str.__str__, values)), object)
    if (
        ids.dtype.kind not in "uO"
        or bool in kinds
        or not all(issubclass(k, Integral) for k in kinds)
    ):
        raise TypeError(f"ids must be integers or strings, but has values such as {ids[0]!r}.")
    fits = INT64.min <= min(values) and max(values) <= INT64.max
    return np.array(list(map(int, values)), np.int64 if fits else object)


def _is_text(ids: Array) -> bool:
    return isinstance(ids[0], str)


class _Run(NamedTuple):
    """Some different ids in order, and the index that each was last given."""

    ids: Array
    indices: Array

    @classmethod
    def of(cls, ids: Array, indices: Array) -> "_Run":
        order = np.argsort(ids, kind="stable")
        run = cls(ids[order], indices[order])
        if len(repeats := np.flatnonzero(run.ids[1:] == run.ids[:-1])):
            raise ValueError(f"ids must be unique, but {run.ids.item(repeats[0])!r} is repeated.")
        return run


def _merged(runs: Sequence[_Run], is_living: IsLiving) -> _Run:
    ids, indices = map(np.concatenate, zip(*runs, strict=True))
    living = is_living(indices)
    return _Run.of(ids[living], indices[living])


class IdColumn(NamedTuple):
    """Each index's id, and the way back. Both cost what they touch."""

    room: Array
    length: int
    runs: tuple[_Run, ...]
    """Oldest first. An id that was removed and added again may be in several."""

    @classmethod
    def of(cls, ids: Array, indices: Array | None = None, issued: int = 0) -> "IdColumn":
        """A column of these ids. With `indices`, they belong to those of `issued` indices."""
        room = spread(ids, indices, issued)
        run = _Run.of(ids, np.arange(len(ids)) if indices is None else indices)
        return cls(room, len(room), (run,) if len(ids) else ())

    @property
    def values(self) -> Array:
        return filled(self.room, self.length)

    def find(self, ids: Array, is_living: IsLiving) -> Array:
        """The index of the living row that has each id, or UNKNOWN."""
        indices = np.full(len(ids), UNKNOWN)
        if len(ids) and self.runs and _is_text(ids) != _is_text(self.runs[0].ids):
            given, known = ids.item(0), self.runs[0].ids.item(0)
            raise TypeError(
                f"ids has values such as {given!r}, but the model's are like {known!r}."
            )
        for run in self.runs:
            places = np.searchsorted(run.ids, ids).clip(0, len(run.ids) - 1)
            found = run.ids[places] == ids
            indices[found] = run.indices[places[found]]
        return np.where(is_living(indices), indices, UNKNOWN)

    def appended(self, ids: Array, is_living: IsLiving) -> "IdColumn":
        """With the ids of some more rows, which `is_living` already knows."""
        if not len(ids):
            return self
        if len(taken := np.flatnonzero(self.find(ids, is_living) != UNKNOWN)):
            raise ValueError(
                f"The id {ids.item(taken[0])!r} is in use. To replace its row, remove that first."
            )
        length = self.length + len(ids)
        kept = list(self.runs)
        merged = [_Run.of(ids, np.arange(self.length, length))]
        while kept and len(kept[-1].ids) < SIZE_RATIO * sum(len(run.ids) for run in merged):
            merged.insert(0, kept.pop())
        runs = (*kept, _merged(merged, is_living))
        return IdColumn(extended(self.room, self.length, ids), length, runs)
