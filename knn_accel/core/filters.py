"""Which training rows each query may find.

A row is *eligible* if it has not been removed, is in the mask, and meets every term. A `RowFilter`
says so by index and by value. An `Eligibility` says the same of one segment, as kernels test it: by
position, and by a row's *place* among the segment's rows once they are sorted by a term's column.
So a kernel compares small integers whatever the column holds, and the rows that meet a term are
consecutive in that order.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array, spans

# Rows are examined this many at a time, so that a mask needs no temporary of the table's length.
CHUNK_ROWS = 2**16
MOST_SORTED_ROWS = np.iinfo(np.int32).max


class Term(NamedTuple):
    """`low <= column <= high`, or its opposite. A bound is 0-d, or has an entry for each query."""

    name: str
    column: Array
    """A value for each index. A row keeps its value for as long as it lives."""
    low: Array
    high: Array
    inside: bool = True
    version: object = None
    """It differs between columns of one name whose values do, as their orders are kept by name."""
    bars_nearest: bool = False
    """Whether the rows that it bars are likely to be the nearest. No answer depends on it."""

    def for_queries(self, chosen: slice | Array) -> "Term":
        low, high = (bound[chosen] if bound.ndim else bound for bound in (self.low, self.high))
        return self._replace(low=low, high=high)


class RowFilter(NamedTuple):
    mask: Array | None = None
    """An entry for each index."""
    terms: tuple[Term, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.mask is None and not self.terms

    def for_queries(self, chosen: slice | Array) -> "RowFilter":
        if not self.terms:
            return self
        return RowFilter(self.mask, tuple(term.for_queries(chosen) for term in self.terms))

    def admits_each(self, indices: Array) -> Array:
        """Whether each query may find the living row that is given for it."""
        admitted = np.ones(len(indices), bool) if self.mask is None else self.mask[indices]
        for term in self.terms:
            values = term.column[indices]
            admitted &= ((term.low <= values) & (values <= term.high)) == term.inside
        return admitted


NO_FILTER = RowFilter()


class SortedColumn(NamedTuple):
    """A segment's rows in the order of a column, and of position among equal values."""

    order: Array
    """The position of the row at each place."""
    places: Array
    """The int32 place of the row at each position, as an array of one line."""
    values: Array
    """The different values, rising."""
    starts: Array
    """The first place of each, and then the number of rows."""

    @classmethod
    def of(cls, column: Array) -> "SortedColumn":
        count = len(column)
        if count > MOST_SORTED_ROWS:
            raise ValueError(f"A filter on a column takes at most {MOST_SORTED_ROWS:,} rows.")
        order, places = np.argsort(column, kind="stable"), np.empty(count, np.int32)
        for span in spans(count, CHUNK_ROWS):
            places[order[span]] = np.arange(span.start, span.stop)
        column = column[order]
        starts = np.concatenate([[0], np.flatnonzero(column[1:] != column[:-1]) + 1, [count]])
        return cls(order, places[None], column[starts[:-1]], starts.astype(np.int32))

    def first_places(self, bounds: Array) -> Array:
        """The first place whose value is not below each bound."""
        return self.starts[self._values_before(bounds, inclusive=False)]

    def places_after(self, bounds: Array) -> Array:
        """The first place whose value is above each bound."""
        return self.starts[self._values_before(bounds, inclusive=True)]

    def _values_before(self, bounds: Array, inclusive: bool) -> Array:
        values, count = self.values, len(self.values)
        is_counting = values.dtype.kind == "u" and values.itemsize < 8 and values[-1] == count - 1
        if is_counting and bounds.ndim:  # as codes usually are
            return np.minimum(np.maximum(bounds.astype(np.int64) + inclusive, 0), count)
        return values.searchsorted(bounds, "right" if inclusive else "left")


class Eligibility(NamedTuple):
    """A filter and the removals, as they apply to a segment of so many `rows`."""

    rows: int
    unbarred: int
    barred: Array | None = None
    """A bit for each position, lowest first, that is set if no query may find its row."""
    orders: tuple[Array, ...] = ()
    """Each term's `SortedColumn.order`."""
    places: Array | None = None
    """Each term's `SortedColumn.places`, as (terms, rows)."""
    spans: Array | None = None
    """int32 of shape (queries, terms, 2). A row meets a term if its place, counted on from the
    first number and round to 0 after the last row, is less than the second."""
    bars_nearest: bool = False
    """As in `Term`."""

    @property
    def is_open(self) -> bool:
        return self.barred is None and self.spans is None

    def for_queries(self, chosen: slice | Array) -> "Eligibility":
        return self if self.spans is None else self._replace(spans=self.spans[chosen])

    def converted(self, convert: Callable[[Array], Array]) -> "Eligibility":
        """With the arrays that `admits` reads converted, as for a device."""
        barred, places, spans = (
            None if each is None else convert(each)
            for each in (self.barred, self.places, self.spans)
        )
        return self._replace(barred=barred, places=places, spans=spans)

    def shares(self) -> Array:
        """About what share of the rows each query may find, or all if they are alike."""
        share = np.array([self.unbarred / self.rows])
        if self.spans is None:
            return share
        return share * (self.spans[:, :, 1] / self.rows).prod(axis=1)

    def least_share(self) -> float:
        if self.spans is None:
            return self.unbarred / self.rows
        if len(self.spans) == 1:  # NumPy would take much of a single query's time
            lengths = self.spans[0, :, 1].tolist()
            return self.unbarred * math.prod(lengths) / self.rows ** (1 + len(lengths))
        return float(self.shares().min())

    def are_unbarred(self, positions: Array) -> Array:
        if self.barred is None:
            return np.ones(positions.shape, bool)
        return (self.barred[positions >> 3] >> (positions & 7)) & 1 == 0

    def of_rows(self, positions: Array) -> "Eligibility":
        """The same for a table of some of the rows. It has no `orders`, and cannot be narrowed."""
        is_barred = ~self.are_unbarred(positions)
        barred = np.packbits(is_barred, bitorder="little") if is_barred.any() else None
        places = None if self.places is None else self.places.take(positions, axis=1)
        return self._replace(barred=barred, orders=(), places=places)

    def admits(self, owners: Array, positions: Array) -> Array:
        """Whether each row is eligible for its query (*owner*). The two broadcast.

        The filter must not be open.
        """
        tests = []
        if self.barred is not None:
            tests.append(self.are_unbarred(positions))
        if self.places is not None and self.spans is not None:
            for term in range(len(self.places)):
                first, length = (self.spans[:, term, field][owners] for field in (0, 1))
                steps = self.places[term][positions] - first
                tests.append(((steps >= 0) & (steps < length)) | (steps < length - self.rows))
        return functools.reduce(operator.and_, tests)

    def unbarred_positions(self) -> Array:
        assert self.barred is not None
        pieces = []
        for span in spans(self.rows, CHUNK_ROWS):
            length = span.stop - span.start
            bits = np.unpackbits(self.barred[span.start // 8 :], count=length, bitorder="little")
            pieces.append(np.flatnonzero(bits == 0) + span.start)
        return np.concatenate(pieces)


ALL_ELIGIBLE = Eligibility(1, 1)
