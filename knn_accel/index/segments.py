"""A model's rows, in immutable segments.

An append makes a new segment, and merges it into those before it that are not much larger. A
removal marks rows, until they are a large share of their segment. Neither disturbs a search.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.filters import Eligibility, Term
from ..core.numbering import Numbering
from ..core.request import Indices
from ..core.rows import Rows
from ..metrics import Metric
from . import large_codes
from .overflow import may_overflow, refuse_overflow
from .store import Store

# Each segment has at least this many times the rows of the next. A row is then copied about four
# times for each such step up, and a search has few segments to visit.
SIZE_RATIO = 8
MAX_REMOVED_SHARE = 0.25


class Segment(NamedTuple):
    store: Store
    numbering: Numbering

    def living_rows(self, span: slice = slice(None)) -> Rows:
        if self.numbering.removed is None:
            return self.store.rows.part(span)
        return self.store.rows.take(self.numbering.living_positions(span))

    def living_indices(self, span: slice = slice(None)) -> Array:
        return self.numbering.indices_at(self.numbering.living_positions(span))

    def unmasked(self, mask: Array | None) -> Eligibility:
        """Its living rows that are in a mask of the indices."""
        numbering = self.numbering
        if mask is None:
            return Eligibility(numbering.count, numbering.living, numbering.removed)
        barred, unbarred = numbering.barred_by(mask)
        return Eligibility(numbering.count, unbarred, barred)

    def meeting(self, unmasked: Eligibility, terms: Sequence[Term], queries: int) -> Eligibility:
        """Those of the `unmasked` rows that meet some terms."""
        store, numbering = self
        columns = [store.sorted_by(term, numbering) for term in terms]
        spans = np.empty((queries, len(terms), 2), np.int32)
        for number, (term, column) in enumerate(zip(terms, columns, strict=True)):
            start = column.first_places(term.low)
            stop = np.maximum(column.places_after(term.high), start)
            spans[:, number, 0] = start if term.inside else stop
            spans[:, number, 1] = stop - start if term.inside else numbering.count - (stop - start)
        orders = tuple(column.order for column in columns)
        places = store.places_by(terms, columns)
        bars_nearest = any(term.bars_nearest for term in terms)
        return Eligibility(*unmasked[:3], orders, places, spans, bars_nearest)


def _joined(parts: Sequence[Segment], magnitude: float | None) -> Segment:
    """A host copy of their living rows, which are checked again unless `magnitude` is given."""
    rows = parts[0].store.rows.join([part.living_rows() for part in parts])
    indices = np.concatenate([part.living_indices() for part in parts])
    return Segment(Store(rows, parts[0].store.metric, magnitude), Numbering.of(indices))


def _has_large_integers(part: Segment) -> bool:
    store = part.store
    return store.rows.dtype.kind != "f" and large_codes.may_round(store.metric, store.magnitude)


def _compacted(part: Segment) -> Segment:
    """After a removal: the segment, or a copy without the removed rows if they are a burden."""
    store, numbering = part
    if not numbering.living:
        return part
    if may_overflow(store.metric, store.rows.features, store.magnitude):
        return _joined([part], None)  # a huge row that has gone must not limit the queries
    if numbering.living < (1 - MAX_REMOVED_SHARE) * numbering.count and not store.rows.is_mapped:
        return _joined([part], store.magnitude)
    return part


class Segments:
    """The rows of a model, whose indices are below `next_index`. All have the form of `no_rows`."""

    def __init__(
        self, parts: Sequence[Segment], next_index: int, no_rows: Rows, metric: Metric
    ) -> None:
        self.parts = tuple(part for part in parts if part.numbering.living)
        self.next_index = next_index
        self.no_rows = no_rows
        self.features = no_rows.features
        self.metric = metric
        self.count = sum(part.numbering.living for part in self.parts)
        self.dtype = np.result_type(bool, *(part.store.rows.dtype for part in self.parts))

    @classmethod
    def of(
        cls, rows: Rows, metric: Metric, start: int = 0, copy: bool = False, threads: int = 1
    ) -> "Segments":
        """One segment of new rows, or of a copy of them, with the indices from `start` on."""
        store = Store.checked(rows, metric.over(rows.features), copy, threads)
        return cls._of_store(store, range(start, start + rows.count), start + rows.count)

    @classmethod
    def restored(
        cls, rows: Rows, metric: Metric, verify: Callable[[], None] | None = None
    ) -> "Segments":
        """One segment of stored rows."""
        store = Store(rows, metric.over(rows.features), verify=verify)
        return cls._of_store(store, range(rows.count), rows.count)

    @classmethod
    def _of_store(cls, store: Store, indices: Array | range, next_index: int) -> "Segments":
        parts = [Segment(store, Numbering.of(indices))]
        return cls(parts, next_index, store.rows.none(), store.metric)

    def _with(self, parts: Sequence[Segment], added: int = 0) -> "Segments":
        return Segments(parts, self.next_index + added, self.no_rows, self.metric)

    @property
    def magnitude(self) -> float:
        return max([part.store.magnitude for part in self.parts], default=0.0)

    def check_rows(self) -> None:
        """Refuse stored rows that are damaged. They are read only the first time."""
        _ = self.magnitude

    def check_queries(self, queries: Rows, are_its_own: bool, threads: int) -> None:
        """Refuse queries that have no answer. Its own rows need only their first check."""
        magnitude = self.magnitude
        if not are_its_own:
            magnitude = max(magnitude, queries.check(self.metric, threads))
            self._refuse_overflow([queries], magnitude)

    def _refuse_overflow(self, queries: Sequence[Rows], magnitude: float) -> None:
        """Raise if an rdist from `queries` could overflow. `magnitude` bounds them and the rows."""
        if self.parts and may_overflow(self.metric, self.features, magnitude):
            tables = [part.store.rows for part in self.parts]
            refuse_overflow(self.metric, tables, queries, magnitude)

    def appended(self, rows: Rows) -> "Segments":
        """With a copy of some more rows."""
        rows = self.no_rows.in_own_form(rows)
        indices = range(self.next_index, self.next_index + rows.count)
        added = Segment(Store.checked(rows.host_copy(), self.metric), Numbering.of(indices))
        whole = self._with([*self.parts, added])
        whole._refuse_overflow([part.store.rows for part in whole.parts], whole.magnitude)
        if whole.dtype.kind == "f" and any(map(_has_large_integers, whole.parts)):
            raise large_codes.mixed_types()
        kept, merged = list(self.parts), [added]
        while kept and not kept[-1].store.rows.is_mapped:
            if kept[-1].numbering.living >= SIZE_RATIO * sum(m.numbering.living for m in merged):
                break
            merged.insert(0, kept.pop())
        if len(merged) > 1:
            added = _joined(merged, max(part.store.magnitude for part in merged))
        return self._with([*kept, added], rows.count)

    def is_living(self, indices: Array) -> Array:
        living = np.zeros(indices.shape, bool)
        for part in self.parts:
            living |= part.numbering.find(indices)[0]
        return living

    def without(self, indices: Array) -> "Segments":
        """With some different living rows removed."""
        parts = []
        for part in self.parts:
            positions = part.numbering.find(indices)[1]
            if len(positions):
                part = _compacted(part._replace(numbering=part.numbering.without(positions)))
            parts.append(part)
        return self._with(parts)

    @property
    def held(self) -> int:
        """The rows that still have a position, removed or not."""
        return sum(part.numbering.count for part in self.parts)

    def renumbered(self) -> tuple["Segments", Array]:
        """With the held rows numbered from 0, and the index that each of those had."""
        parts, kept, start = [], [np.arange(0)], 0
        for store, old in self.parts:
            indices = range(start, start + old.count)
            parts.append(Segment(store, Numbering(indices, old.living, old.removed)))
            kept.append(old.indices_at(np.arange(old.count)))
            start = indices.stop
        return Segments(parts, start, self.no_rows, self.metric), np.concatenate(kept)

    def take(self, indices: Array) -> Rows:
        """A host copy of some living rows."""
        self.check_rows()
        pieces: list[Rows] = []
        places = np.empty(len(indices), np.int64)
        for part in self.parts:
            found, positions = part.numbering.find(indices)
            places[found] = sum(piece.count for piece in pieces) + np.arange(len(positions))
            pieces.append(part.store.rows.take(positions))
        if len(pieces) == 1:
            return pieces[0].readable_from(None)
        return self.no_rows.join(pieces or [self.no_rows]).take(places)

    def _pieces(self, span: slice) -> Iterator[tuple[Segment, slice]]:
        """A span of all the living rows, as a span of each segment's."""
        start, stop, _ = span.indices(self.count)
        offsets = itertools.accumulate((part.numbering.living for part in self.parts), initial=0)
        for part, offset in zip(self.parts, offsets, strict=False):
            if start < offset + part.numbering.living and stop > offset:
                yield part, slice(max(start - offset, 0), stop - offset)

    def living_indices(self, span: slice = slice(None)) -> Array:
        """The indices of a span of the living rows."""
        pieces = [part.living_indices(piece) for part, piece in self._pieces(span)]
        return np.concatenate([np.arange(0), *pieces])

    def living_part(self, span: slice = slice(None)) -> Rows:
        """A span of the living rows, which is a copy only if it must be."""
        pieces = [part.living_rows(piece) for part, piece in self._pieces(span)]
        if not pieces:
            return self.no_rows
        return pieces[0] if len(pieces) == 1 else pieces[0].join(pieces)

    @property
    def rows(self) -> Rows:
        """The living rows, which are copied only as they are sliced."""
        if len(self.parts) == 1 and self.parts[0].numbering.removed is None:
            return self.parts[0].store.rows
        return _LivingRows(self)

    @property
    def indices(self) -> Indices:
        return _LivingIndices(self)


class _LivingRows(Rows):
    """The queries of a self-search, which are only ever sliced or sampled."""

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self.form = segments.no_rows.form
        self.count = segments.count
        self.features = segments.features
        self.tables = [part.store.rows for part in segments.parts]
        self.read_bytes = self.row_bytes

    @property
    def values(self) -> Any:
        return self.part(slice(None)).values

    @property
    def dtype(self) -> np.dtype:
        return self.segments.dtype

    @property
    def device(self) -> int | None:
        return self.tables[0].device if self.tables else None

    @property
    def row_bytes(self) -> int:
        return max([rows.row_bytes for rows in self.tables], default=1)

    @property
    def max_stored(self) -> int:
        return max([rows.max_stored for rows in self.tables], default=1)

    def equals(self, other: Rows) -> bool:
        return False

    def part(self, span: slice) -> Rows:
        return self.segments.living_part(span)

    def take(self, positions: Array) -> Rows:
        return self.segments.take(self.segments.living_indices()[positions])


class _LivingIndices:
    """The indices of the living rows, which are worked out as they are sliced."""

    def __init__(self, segments: Segments) -> None:
        self.segments = segments

    def __getitem__(self, span: slice) -> Array:
        return self.segments.living_indices(span)
