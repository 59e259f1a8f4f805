"""Each query's exact neighbours so far, in a max-heap ordered by (rank, index)."""

from typing import NamedTuple, Protocol

import numpy as np

from knn_accel.arrays import Array

from ...neighbours import NO_ROW
from ..jit import caller, dispatched, helper, implements, inlined, kernel
from ..jit.arrays import Float64_1D, Float64_2D, Int64_1D, Int64_2D, Out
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

    Query i wants no row that ranks above `ranks[i, 0]`. It is a named tuple, for kernels' sake.
    """

    @property
    def points(self) -> Array: ...

    @property
    def ranks(self) -> Array: ...

    @property
    def selector(self) -> Selector: ...

    def part(self, span: slice) -> "Sink": ...

    def offer(self, i: int, rank: float, row: int) -> None:
        """A row of the table that query i has not been offered before, and wants by its rank."""


dispatched(Sink.offer, inline=True)


@implements(Sink)
class Nearest(NamedTuple):
    """The sink that keeps a heap of positions for each query.

    An empty place holds NO_ROW, at the greatest rank that the query accepts.
    """

    points: Out[Float64_2D]
    ranks: Out[Float64_2D]
    indices: Out[Int64_2D]
    selector: Selector

    def part(self, chosen: slice | Array) -> "Nearest":
        selector = self.selector.for_queries(chosen)
        return Nearest(self.points[chosen], self.ranks[chosen], self.indices[chosen], selector)

    def offer(self, i: int, rank: float, row: int) -> None:
        start, stop = member_span(self.selector, row)
        for place in range(start, stop):
            position = member(self.selector, place)
            if not is_eligible(self.selector, i, position):
                continue
            if not push(self.ranks[i], self.indices[i], rank, position):
                break  # later copies come after this one


class Scratch(NamedTuple):
    """One thread's room for a few rows."""

    points: Out[Float64_2D]
    ranks: Out[Float64_1D]
    indices: Out[Int64_1D]


def new_scratch(width: int, size: int = POINT_BYTES) -> Scratch:
    count = max(2, min(MOST_POINTS, size // (8 * width)))
    return Scratch(np.empty((count, width)), np.empty(MOST_POINTS), np.empty(MOST_POINTS, np.int64))


def empty_heaps(
    queries: Table, block: Array, max_ranks: Array, k: int, selector: Selector
) -> Nearest:
    """For a block of the queries. `max_ranks` and `selector` are for all of them."""
    count = len(block)
    points = np.empty((count, queries.width))
    ranks, indices = np.empty((count, k)), np.empty((count, k), np.int64)
    _start_heaps(queries, block, max_ranks, points, ranks, indices)
    return Nearest(points, ranks, indices, selector.for_queries(block))


@kernel
def _start_heaps(
    queries: Table,
    block: Int64_1D,
    max_ranks: Float64_1D,
    points: Out[Float64_2D],
    ranks: Out[Float64_2D],
    indices: Out[Int64_2D],
) -> None:
    read(queries, block, points)
    for i, query in enumerate(block):
        for place in range(ranks.shape[1]):
            ranks[i, place] = max_ranks[query]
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
    rows: Table, points: Float64_2D, chosen: Int64_1D, ranks: Out[Float64_2D], room: Out[Float64_2D]
) -> None:
    done = 0
    while done < len(chosen):
        count = read(rows, chosen[done:], room)
        for i in range(len(points)):
            _call_measure(rows.measure, (points[i], room, count, rows.width, ranks[i, done:]))
        done += count


def ranks_between(rows: Table, points: Array, chosen: Array) -> Array:
    """The rank of each of the `chosen` rows from each point."""
    ranks = np.empty((len(points), len(chosen)))
    _measure_between(rows, points, chosen, ranks, new_scratch(rows.width).points)
    return ranks


@helper
def _after(rank: float, index: int, other_rank: float, other_index: int) -> bool:
    return (rank > other_rank) | ((rank == other_rank) & (index > other_index))


@helper
def _sift_down(ranks: Array, indices: Array, size: int, rank: float, index: int) -> None:
    """Replace the worst of a heap. Unsigned positions spare Numba's test for negative ones."""
    slot, child, last = np.uint64(0), ONE, np.uint64(size - 1)
    while child <= last:
        right = min(child + ONE, last)
        if _after(ranks[right], indices[right], ranks[child], indices[child]):
            child = right
        if not _after(ranks[child], indices[child], rank, index):
            break
        ranks[slot], indices[slot] = ranks[child], indices[child]
        slot, child = child, child + child + ONE
    ranks[slot], indices[slot] = rank, index


@helper
def _insert(ranks: Array, indices: Array, rank: float, index: int) -> None:
    """Replace the worst of a list that is sorted worst first."""
    slot, last = np.uint64(0), np.uint64(len(ranks) - 1)
    while slot < last and ranks[slot + ONE] >= rank:
        if ranks[slot + ONE] == rank and indices[slot + ONE] < index:
            break
        ranks[slot], indices[slot] = ranks[slot + ONE], indices[slot + ONE]
        slot += ONE
    ranks[slot], indices[slot] = rank, index


@inlined
def push(ranks: Array, indices: Array, rank: float, index: int) -> bool:
    """Put a row in a heap, if it comes before the worst there."""
    if not (rank <= ranks[0] and _after(ranks[0], indices[0], rank, index)):
        return False
    if len(ranks) <= MOST_SORTED:
        _insert(ranks, indices, rank, index)
    else:
        _sift_down(ranks, indices, len(ranks), rank, index)
    return True


@inlined
def recheck(rows: Table, sink: Sink, i: int, chosen: Array, scratch: Scratch) -> None:
    """Offer the `chosen` rows, none of them offered before, to query i."""
    point, ranks = sink.points[i], sink.ranks[i]
    while len(chosen):
        count = read(rows, chosen, scratch.points)
        _call_measure(rows.measure, (point, scratch.points, count, rows.width, scratch.ranks))
        for c in range(count):
            if scratch.ranks[c] <= ranks[0]:
                sink.offer(i, scratch.ranks[c], chosen[c])
        chosen = chosen[count:]


@helper
def sort_heap(ranks: Array, indices: Array) -> None:
    if len(ranks) <= MOST_SORTED:
        for a in range(len(ranks) // 2):
            b = len(ranks) - 1 - a
            ranks[a], ranks[b] = ranks[b], ranks[a]
            indices[a], indices[b] = indices[b], indices[a]
        return
    for size in range(len(ranks) - 1, 0, -1):
        rank, index = ranks[size], indices[size]
        ranks[size], indices[size] = ranks[0], indices[0]
        _sift_down(ranks, indices, size, rank, index)


@kernel
def sort_into(
    ranks: Out[Float64_2D],
    indices: Out[Int64_2D],
    lines: Int64_1D,
    all_ranks: Out[Float64_2D],
    all_indices: Out[Int64_2D],
) -> None:
    """Sort each heap, and write it to its line of some `Neighbours`."""
    for i, line in enumerate(lines):
        sort_heap(ranks[i], indices[i])
        for place in range(ranks.shape[1]):
            index = indices[i, place]
            all_ranks[line, place] = np.inf if index == NO_ROW else ranks[i, place]
            all_indices[line, place] = index


@kernel
def fill_with_ties(heaps: Nearest, rank: float, rows: int) -> None:
    """Fill each heap with the first of so many rows, which all have one rank."""
    for i in range(len(heaps.ranks)):
        for row in range(rows):
            if heaps.indices[i, 0] != NO_ROW or rank > heaps.ranks[i, 0]:
                break
            heaps.offer(i, rank, row)
