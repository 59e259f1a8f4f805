"""The sink of long lists, for the methods that measure every row.

Of n rows in no order, about k·ln(n/k) enter a heap only to leave it again, and that can take longer
than measuring them all. A *reservoir* just appends each row that is within its limit. When it is
full, about half of its rows are dropped at once, and the limit falls.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW

from ..jit import helper, implements, kernel
from ..jit.array_types import Float64_2D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from .selector import Selector, is_eligible, member, member_span
from .sorting import SortingRoom, new_room, sort_rows
from .topk import LineSink, Nearest, Sink, comes_after

Result = TypeVar("Result")

# A shorter list is quicker in a heap.
LEAST_LENGTH = 16
# A reservoir holds twice its k, and this many more.
SPARE_PLACES = 16
# Trimming keeps k rows, and at most one more for each so many.
SURPLUS_STEP = 4
# So many rows are tried as the new limit, each this share of the reservoir after the last.
PIVOTS, PIVOT_STRIDE = 48, 0.618


@implements(LineSink)
class Reservoir(NamedTuple):
    """Query i wants the rows that come before `rdists[i, 0]` and `indices[i, 0]`, as in a heap."""

    points: Float64_2D
    rdists: Out[Float64_2D]
    indices: Out[Int64_2D]
    selector: Selector
    k: int
    counts: Out[Int64_1D]
    kept_rdists: Out[Float64_2D]
    kept_indices: Out[Int64_2D]
    room: SortingRoom

    def part(self, span: slice) -> "Reservoir":
        return self._replace(
            points=self.points[span],
            rdists=self.rdists[span],
            indices=self.indices[span],
            selector=self.selector.for_queries(span),
            counts=self.counts[span],
            kept_rdists=self.kept_rdists[span],
            kept_indices=self.kept_indices[span],
        )

    def offer(self, i: int, rdist: float, row: int) -> None:
        start, stop = member_span(self.selector, row)
        for place in range(start, stop):
            position = member(self.selector, place)
            if not is_eligible(self.selector, i, position):
                continue
            if not comes_after(self.rdists[i, 0], self.indices[i, 0], rdist, position):
                break  # later copies come after this one
            slot = self.counts[i]
            self.kept_rdists[i, slot], self.kept_indices[i, slot] = rdist, position
            self.counts[i] = slot + 1
            if slot + 1 == self.kept_rdists.shape[1]:
                _trim(self, i)


@helper
def _limit_for(rdists: Array, least: int, most: int) -> float:
    """An rdist that from `least` to `most` of these are within, or NaN if none is soon found."""
    low, high, place = -np.inf, np.inf, 0
    stride = int(PIVOT_STRIDE * len(rdists))
    for _ in range(PIVOTS):
        place += stride if place + stride < len(rdists) else stride - len(rdists)
        pivot = rdists[place]
        if not low < pivot < high:
            continue
        within = 0
        for c in range(len(rdists)):
            within += rdists[c] <= pivot
        if least <= within <= most:
            return pivot
        low, high = (pivot, high) if within < least else (low, pivot)
    return np.nan


@helper
def _trim(reservoir: Reservoir, i: int) -> None:
    """Drop most of query i's rows that come after its k-th."""
    count, k = reservoir.counts[i], reservoir.k
    rdists, indices = reservoir.kept_rdists[i, :count], reservoir.kept_indices[i, :count]
    limit = _limit_for(rdists, k, k + k // SURPLUS_STEP)
    if np.isnan(limit):  # as a rule, many rows tie with the k-th
        sort_rows(rdists, indices, reservoir.room)
        reservoir.rdists[i, 0], reservoir.indices[i, 0] = rdists[k - 1], indices[k - 1]
        reservoir.counts[i] = k
        return
    kept = np.uint64(0)
    for place in range(count):
        rdist = rdists[place]
        rdists[kept], indices[kept] = rdist, indices[place]
        kept += np.uint64(rdist <= limit)
    reservoir.rdists[i, 0], reservoir.indices[i, 0], reservoir.counts[i] = limit, NO_ROW, kept


@kernel
def _pour(reservoir: Reservoir, heaps: Nearest) -> None:
    """Rows that are sorted worst first are a heap."""
    k = reservoir.k
    for i in range(len(reservoir.counts)):
        if reservoir.counts[i] > k + 2 * (k // SURPLUS_STEP):
            _trim(reservoir, i)
        count = reservoir.counts[i]
        rdists, indices = reservoir.kept_rdists[i, :count], reservoir.kept_indices[i, :count]
        sort_rows(rdists, indices, reservoir.room)
        for place in range(min(count, k)):
            heaps.rdists[i, k - 1 - place] = rdists[place]
            heaps.indices[i, k - 1 - place] = indices[place]


def through_reservoir(sink: Sink, search: Callable[[LineSink], Result]) -> Result:
    """Run `search` for a sink that has been offered nothing yet."""
    count, k = sink.rdists.shape
    if k < LEAST_LENGTH or not isinstance(sink, Nearest):
        return search(sink)
    capacity = 2 * k + SPARE_PLACES
    reservoir = Reservoir(
        sink.points,
        sink.rdists[:, :1].copy(),
        sink.indices[:, :1].copy(),
        sink.selector,
        k,
        counts=np.zeros(count, np.int64),
        kept_rdists=np.empty((count, capacity)),
        kept_indices=np.empty((count, capacity), np.int64),
        room=new_room(capacity),
    )
    result = search(reservoir)
    _pour(reservoir, sink)
    return result
