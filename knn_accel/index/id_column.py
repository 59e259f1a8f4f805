"""The user's own name for each row, which no two living rows share, and the way back from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inputs.ids import as_ids
from ..inputs.labels import as_sequence
from .columns import IsLiving, StoredColumn
from .room import Room

UNKNOWN = -1
# Each sorted run has at least this many times the ids of the next, so there are few to look in.
SIZE_RATIO = 8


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

    room: Room
    runs: tuple[_Run, ...]
    """Oldest first. An id that was removed and added again may be in several."""

    @classmethod
    def read(cls, ids: Any, count: int) -> "IdColumn":
        return cls.restored(StoredColumn(as_ids(ids, count)))

    @classmethod
    def restored(cls, stored: StoredColumn) -> "IdColumn":
        ids = stored.values
        return cls(Room(ids), (_Run.of(ids, np.arange(len(ids))),) if len(ids) else ())

    @property
    def nbytes(self) -> int:
        return 0  # ids are outside the memory limit

    def at(self, indices: Array) -> Array:
        return self.room.values[indices]

    def stored(self, indices: Array | None) -> StoredColumn:
        return StoredColumn(self.room.values if indices is None else self.at(indices))

    def without(self, indices: Array) -> "IdColumn":
        return self

    def renumbered(self, kept: Array) -> "IdColumn":
        numbers = np.full(len(self.room.values), UNKNOWN)
        numbers[kept] = np.arange(len(kept))
        runs = []
        for ids, indices in self.runs:
            if (is_kept := numbers[indices] != UNKNOWN).any():
                runs.append(_Run(ids[is_kept], numbers[indices[is_kept]]))
        return IdColumn(self.room.only(kept), tuple(runs))

    def find(self, given: Any, is_living: IsLiving) -> Array:
        """The indices of the living rows that have one id, or several."""
        listed = as_sequence(given)
        ids = as_ids(listed, len(listed))
        indices = self.indices_of(ids, is_living)
        if len(unknown := np.flatnonzero(indices == UNKNOWN)):
            raise KeyError(f"No row has the id {ids.item(unknown[0])!r}.")
        return indices

    def indices_of(self, ids: Array, is_living: IsLiving) -> Array:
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

    def appended(self, given: Any, count: int, is_living: IsLiving) -> "IdColumn":
        ids = as_ids(given, count)
        if not len(ids):
            return self
        if len(taken := np.flatnonzero(self.indices_of(ids, is_living) != UNKNOWN)):
            raise ValueError(
                f"The id {ids.item(taken[0])!r} is in use. To replace its row, call upsert."
            )
        start = len(self.room.values)
        kept = list(self.runs)
        merged = [_Run.of(ids, np.arange(start, start + count))]
        while kept and len(kept[-1].ids) < SIZE_RATIO * sum(len(run.ids) for run in merged):
            merged.insert(0, kept.pop())
        runs = (*kept, _merged(merged, is_living))
        return IdColumn(self.room.extended(ids), runs)
