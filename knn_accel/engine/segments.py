"""Rows in several immutable segments: what filters, radius searches and updates run on.

An append makes a new segment, and merges it into those before it that are not much larger. A
removal masks rows, until they are a large share of their segment. Neither changes an index in use.
"""

import mmap
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ..arrays import Array
from ..inputs.foreign import to_host
from ..inputs.tables import StoredTable, memory_owner
from ..metrics import Metric
from .filters import Filter
from .local import LocalIndex

# Each segment has at least this many times the rows of the next. A row is then copied about four
# times for each such step up, and a search has few segments to visit.
SIZE_RATIO = 8
MOST_DEAD_SHARE = 0.25


class Segment(NamedTuple):
    local: LocalIndex
    ids: Array | range
    """The rows' indices, rising."""
    living: Array | None = None
    """The positions of the rows that have not been removed, unless that is all of them."""

    @property
    def size(self) -> int:
        return len(self.ids if self.living is None else self.living)

    def ids_at(self, positions: Array) -> Array:
        if isinstance(self.ids, range):
            return positions + self.ids.start
        return self.ids.take(positions, mode="clip")

    def positions(self, span: slice = slice(None)) -> Array:
        """Those of a span of the living rows."""
        return np.arange(*span.indices(self.size)) if self.living is None else self.living[span]

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Which of `ids` are its living rows, and their positions."""
        if isinstance(self.ids, range):
            positions = (ids - self.ids.start).clip(0, len(self.ids) - 1)
        else:
            positions = np.searchsorted(self.ids, ids).clip(0, len(self.ids) - 1)
        own = self.ids_at(positions) == ids
        if self.living is not None:
            own &= (
                self.living.take(np.searchsorted(self.living, positions), mode="clip") == positions
            )
        return own, positions[own]

    def narrow(self, only: Filter) -> Filter:
        """A filter on all indices, as one on its positions."""
        alive = None
        if self.living is not None:
            alive = np.zeros(len(self.ids), bool)
            alive[self.living] = True
        whole = isinstance(self.ids, range)
        return only.for_rows(
            slice(self.ids[0], self.ids[-1] + 1) if whole else cast(Array, self.ids), alive
        )

    def host_rows(self) -> Array:
        return to_host(self.local.rows if self.living is None else self.local.take(self.living))


def compact_ids(ids: Array) -> Array | range:
    consecutive = len(ids) and ids[-1] - ids[0] == len(ids) - 1
    return range(int(ids[0]), int(ids[-1]) + 1) if consecutive else ids


def _joined(segments: Sequence[Segment]) -> Segment:
    first, rows = segments[0].local, np.concatenate([each.host_rows() for each in segments])
    ids = np.concatenate([each.ids_at(each.positions()) for each in segments])
    magnitude = max(each.local.magnitude for each in segments)
    return Segment(LocalIndex(rows, first.metric, first.held, magnitude), compact_ids(ids))


def _is_mapped(segment: Segment) -> bool:
    return isinstance(memory_owner(segment.local.rows), mmap.mmap)


class Segments:
    """The rows of a model that has had `issued` indices."""

    def __init__(
        self, parts: Sequence[Segment], issued: int, features: int, metric: Metric
    ) -> None:
        self.parts, self.issued, self.metric = [part for part in parts if part.size], issued, metric
        self.shape = (sum(part.size for part in self.parts), features)
        self.dtype = np.result_type(bool, *(part.local.rows.dtype for part in self.parts))

    @classmethod
    def of(cls, index: LocalIndex, ids: Array | None = None, issued: int = 0) -> "Segments":
        count, features = index.rows.shape
        segment = Segment(index, range(count) if ids is None else compact_ids(ids))
        return cls([segment], issued or count, features, index.metric)

    def _with(self, parts: Sequence[Segment], added: int = 0) -> "Segments":
        return Segments(parts, self.issued + added, self.shape[1], self.metric)

    def current(self) -> "Segments":
        """As `LocalIndex.current`. Only the first segment can be an array of the caller's."""
        if not self.parts or (now := self.parts[0].local.current()) is self.parts[0].local:
            return self
        return self._with([self.parts[0]._replace(local=now), *self.parts[1:]])

    def appended(self, rows: Array) -> "Segments":
        index = LocalIndex(np.array(to_host(rows)), self.metric)
        parts, tail = (
            list(self.parts),
            [Segment(index, range(self.issued, self.issued + len(rows)))],
        )
        while parts and parts[-1].size < SIZE_RATIO * sum(part.size for part in tail):
            if _is_mapped(parts[-1]):
                break
            tail.insert(0, parts.pop())
        return self._with([*parts, _joined(tail) if len(tail) > 1 else tail[0]], len(rows))

    def _located(self, ids: Array) -> list[tuple[Array, Array]]:
        found = [part.find(ids) for part in self.parts]
        if not (known := np.any([own for own, _ in found] or [ids != ids], axis=0)).all():
            index = ids[known.argmin()]
            fate = (
                "has been removed"
                if 0 <= index < self.issued
                else f"is not in range({self.issued})"
            )
            raise IndexError(f"Row {index} {fate}.")
        return found

    def without(self, ids: Array) -> "Segments":
        parts = []
        for part, (_, positions) in zip(self.parts, self._located(ids), strict=True):
            if len(positions):
                living = part.positions()
                part = part._replace(living=np.delete(living, np.searchsorted(living, positions)))
                if 0 < part.size < (1 - MOST_DEAD_SHARE) * len(part.ids) and not _is_mapped(part):
                    part = _joined([part])
            parts.append(part)
        return self._with(parts)

    def take(self, ids: Array) -> Array:
        rows = np.empty((len(ids), self.shape[1]), self.dtype)
        for part, (own, positions) in zip(self.parts, self._located(ids), strict=True):
            rows[own] = to_host(part.local.take(positions))
        return rows

    def living_ids(self) -> Array:
        return np.concatenate([np.arange(0), *(p.ids_at(p.positions()) for p in self.parts)])

    def held_and_magnitude(self) -> tuple[int, float]:
        """As for a `LocalIndex` of all the rows."""
        indexes = [part.local for part in self.parts]
        return (indexes[0].held, max(each.magnitude for each in indexes)) if indexes else (0, 0.0)

    def whole(self) -> Array:
        """All living rows as one host array."""
        tables = [part.host_rows() for part in self.parts] or [np.empty(self.shape)]
        return tables[0] if len(tables) == 1 else np.concatenate(tables)


class _LivingRows:
    def __init__(self, segments: Segments) -> None:
        self.segments, self.shape, self.dtype = segments, segments.shape, segments.dtype
        self.ids = segments.living_ids()

    def __getitem__(self, span: slice) -> Array:
        return self.segments.take(self.ids[span])


def living_rows(segments: Segments) -> Array:
    """The living rows as a table, which is copied only as it is sliced."""
    parts = segments.parts
    if len(parts) == 1 and parts[0].living is None:
        return parts[0].local.rows
    return cast(Array, StoredTable(_LivingRows(segments)))
