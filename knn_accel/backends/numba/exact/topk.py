"""Each query's exact neighbours so far, in a max-heap ordered by (rdist, index)."""

from typing import NamedTuple, Protocol

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW

from ..jit import caller, dispatched, helper, implements, inlined, kernel, trailing_zeros
from ..jit.array_types import Float64_1D, Float64_2D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from .distance import measure
from .reading import Table, read
from .selector import Selector, is_eligible, member, member_span

# Rows are converted this many bytes at a time, so that they are measured from the L1 cache.
POINT_BYTES = 2**14
# No panel is longer.
MOST_POINTS = 64
# A heap up to this size is kept sorted, worst first, which is quicker and is still a heap.
MOST_SORTED = 64
ONE = np.uint64(1)


_call_measure = caller(measure)


class Sink(Protocol):
    """A block of queries as float64 `points`, and what takes the rows that are found for them.

    Query i wants no row that is beyond `rdists[i, 0]`. It is a named tuple, for kernels' sake.
    """

    @property
    def points(self) -> Array: ...

    @property
    def rdists(self) -> Array: ...

    @property
    def selector(self) -> Selector: ...

    def part(self, span: slice) -> "Sink": ...

    def offer(self, i: int, rdist: float, row: int) -> None:
        """A row of the table that query i has not been offered before, and wants by its rdist."""


class LineSink(Sink, Protocol):
    """The same, for methods that measure every row, and need no tight limit from it."""


dispatched(Sink.offer, inline=True)


@implements(Sink)
@implements(LineSink)
class Nearest(NamedTuple):
    """The sink that keeps a heap of positions for each query.

    An empty place holds NO_ROW, at the greatest rdist that the query accepts.
    """

    points: Out[Float64_2D]
    rdists: Out[Float64_2D]
    indices: Out[Int64_2D]
    selector: Selector

    def part(self, chosen: slice | Array) -> "Nearest":
        selector = self.selector.for_queries(chosen)
        return Nearest(self.points[chosen], self.rdists[chosen], self.indices[chosen], selector)

    def offer(self, i: int, rdist: float, row: int) -> None:
        start, stop = member_span(self.selector, row)
        for place in range(start, stop):
            position = member(self.selector, place)
            if not is_eligible(self.selector, i, position):
                continue
            if not push(self.rdists[i], self.indices[i], rdist, position):
                break  # later copies come after this one


def last_rows(sink: LineSink) -> Array:
    """Lines whose first entry is, at any time, the row that a query's tie must come before."""
    indices = getattr(sink, "indices", None)
    return np.full((len(sink.points), 1), NO_ROW) if indices is None else indices


class Scratch(NamedTuple):
    """One thread's room for a few rows."""

    points: Out[Float64_2D]
    rdists: Out[Float64_1D]
    indices: Out[Int64_1D]


def new_scratch(width: int, size: int = POINT_BYTES) -> Scratch:
    count = max(2, min(MOST_POINTS, size // (8 * width)))
    return Scratch(np.empty((count, width)), np.empty(MOST_POINTS), np.empty(MOST_POINTS, np.int64))


def empty_heaps(
    queries: Table, block: Array, max_rdists: Array, k: int, selector: Selector
) -> Nearest:
    """For a block of the queries. `max_rdists` and `selector` are for all of them."""
    count = len(block)
    points = np.empty((count, queries.width))
    rdists, indices = np.empty((count, k)), np.empty((count, k), np.int64)
    _start_heaps(queries, block, max_rdists, points, rdists, indices)
    return Nearest(points, rdists, indices, selector.for_queries(block))


@kernel
def _start_heaps(
    queries: Table,
    block: Int64_1D,
    max_rdists: Float64_1D,
    points: Out[Float64_2D],
    rdists: Out[Float64_2D],
    indices: Out[Int64_2D],
) -> None:
    read(queries, block, points)
    for i, query in enumerate(block):
        for place in range(rdists.shape[1]):
            rdists[i, place] = max_rdists[query]
            indices[i, place] = NO_ROW


def points_of(table: Table, chosen: Array) -> Array:
    points = np.empty((len(chosen), table.width))
    _read_points(table, chosen, points)
    return points


@kernel
def _read_points(table: Table, indices: Int64_1D, points: Out[Float64_2D]) -> None:
    read(table, indices, points)


@kernel
def _measure_between(
    rows: Table,
    points: Float64_2D,
    chosen: Int64_1D,
    rdists: Out[Float64_2D],
    room: Out[Float64_2D],
) -> None:
    done = 0
    while done < len(chosen):
        count = read(rows, chosen[done:], room)
        for i in range(len(points)):
            _call_measure(rows.measure, (points[i], room, count, rows.width, rdists[i, done:]))
        done += count


def rdists_between(rows: Table, points: Array, chosen: Array) -> Array:
    """The rdist of each of the `chosen` rows from each point."""
    rdists = np.empty((len(points), len(chosen)))
    _measure_between(rows, points, chosen, rdists, new_scratch(rows.width).points)
    return rdists


@helper
def comes_after(rdist: float, index: int, other_rdist: float, other_index: int) -> bool:
    return (rdist > other_rdist) | ((rdist == other_rdist) & (index > other_index))


@helper
def sift_down(rdists: Array, indices: Array, top: int, size: int, rdist: float, index: int) -> None:
    """Replace place `top` of a heap. Unsigned positions spare Numba's test for negative ones."""
    slot, last = np.uint64(top), np.uint64(size - 1)
    child = slot + slot + ONE
    while child <= last:
        right = min(child + ONE, last)
        if comes_after(rdists[right], indices[right], rdists[child], indices[child]):
            child = right
        if not comes_after(rdists[child], indices[child], rdist, index):
            break
        rdists[slot], indices[slot] = rdists[child], indices[child]
        slot, child = child, child + child + ONE
    rdists[slot], indices[slot] = rdist, index


@helper
def _last_empty(indices: Array) -> int:
    """A long heap fills from its end, where a new row has few places to sink through."""
    low, high = 0, len(indices)
    while high - low > 1:
        middle = (low + high) >> 1
        if indices[middle] == NO_ROW:
            low = middle
        else:
            high = middle
    return low


@helper
def _insert(rdists: Array, indices: Array, rdist: float, index: int) -> None:
    """Replace the worst of a list that is sorted worst first."""
    slot, last = np.uint64(0), np.uint64(len(rdists) - 1)
    while slot < last and rdists[slot + ONE] >= rdist:
        if rdists[slot + ONE] == rdist and indices[slot + ONE] < index:
            break
        rdists[slot], indices[slot] = rdists[slot + ONE], indices[slot + ONE]
        slot += ONE
    rdists[slot], indices[slot] = rdist, index


@inlined
def push(rdists: Array, indices: Array, rdist: float, index: int) -> bool:
    """Put a row in a heap, if it comes before the worst there."""
    if not (rdist <= rdists[0] and comes_after(rdists[0], indices[0], rdist, index)):
        return False
    if len(rdists) <= MOST_SORTED:
        _insert(rdists, indices, rdist, index)
    else:
        top = _last_empty(indices) if indices[0] == NO_ROW else 0
        sift_down(rdists, indices, top, len(rdists), rdist, index)
    return True


@inlined
def offer_line(sink: LineSink, i: int, rdists: Array, rows: Array) -> None:
    """Offer query i those that it wants of at most MOST_POINTS rows, with no branch for each."""
    limit, wanted = sink.rdists[i, 0], 0
    for c in range(len(rdists)):
        wanted |= int(rdists[c] <= limit) << c
    while wanted:
        c = trailing_zeros(wanted)
        wanted &= wanted - 1
        sink.offer(i, rdists[c], rows[c])


@inlined
def recheck(rows: Table, sink: Sink, i: int, chosen: Array, scratch: Scratch) -> None:
    """Offer the `chosen` rows, none of them offered before, to query i."""
    point, rdists = sink.points[i], sink.rdists[i]
    while len(chosen):
        count = read(rows, chosen, scratch.points)
        _call_measure(rows.measure, (point, scratch.points, count, rows.width, scratch.rdists))
        for c in range(count):
            if scratch.rdists[c] <= rdists[0]:
                sink.offer(i, scratch.rdists[c], chosen[c])
        chosen = chosen[count:]


@kernel
def fill_with_ties(sink: LineSink, found: Int64_2D, rdist: float, rows: int) -> None:
    """Offer the first of so many rows, which all have one rdist. `found` is from `last_rows`."""
    for i in range(len(sink.rdists)):
        for row in range(rows):
            if not comes_after(sink.rdists[i, 0], found[i, 0], rdist, row):
                break
            sink.offer(i, rdist, row)
