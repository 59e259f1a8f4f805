"""Each query's exact neighbours so far, in a max-heap ordered by (rank, index)."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ..jit.compiling import caller, helper, inlined, kernel
from .distance import measure
from .reading import Table, read

# Rows are converted this many bytes at a time, so that they are measured from the L1 cache.
POINT_BYTES = 2**14
# No panel is longer.
MOST_POINTS = 64
NO_ROW = np.iinfo(np.int64).max
# A heap up to this size is kept sorted, worst first, which is quicker and is still a heap.
MOST_SORTED = 64
ONE = np.uint64(1)


_call_measure = caller(measure)


class Nearest(NamedTuple):
    """A block of queries as float64 points, and their heaps."""

    points: Array
    ranks: Array
    indices: Array


class Scratch(NamedTuple):
    """One thread's room for a few rows."""

    points: Array
    ranks: Array
    indices: Array


def new_scratch(width: int) -> Scratch:
    count = max(2, min(MOST_POINTS, POINT_BYTES // (8 * width)))
    return Scratch(np.zeros((count, width)), np.empty(MOST_POINTS), np.empty(MOST_POINTS, np.int64))


def empty_heaps(points: Array, k: int) -> Nearest:
    shape = (len(points), k)
    return Nearest(points, np.full(shape, np.inf), np.full(shape, NO_ROW))


def new_nearest(queries: Table, chosen: Array, k: int) -> Nearest:
    points = np.empty((len(chosen), queries.width))
    read_points(queries, chosen, points)
    return empty_heaps(points, k)


@kernel
def read_points(table: Table, indices: Array, points: Array) -> None:
    read(table, indices, points)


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
def _offer(
    rows: Table, nearest: Nearest, i: int, scratch: Scratch, chosen: Array, count: int
) -> None:
    """Measure query i against `count` points in `scratch`, which are the rows at `chosen`."""
    _call_measure(
        rows.measure, (nearest.points[i], scratch.points, count, rows.width, scratch.ranks)
    )
    ranks, indices = nearest.ranks[i], nearest.indices[i]
    for c in range(count):
        rank = scratch.ranks[c]
        if rank <= ranks[0] and _after(ranks[0], indices[0], rank, chosen[c]):
            if len(ranks) <= MOST_SORTED:
                _insert(ranks, indices, rank, chosen[c])
            else:
                _sift_down(ranks, indices, len(ranks), rank, chosen[c])


@inlined
def recheck(rows: Table, nearest: Nearest, i: int, chosen: Array, scratch: Scratch) -> None:
    """Offer the `chosen` rows, none of them offered before, to query i."""
    while len(chosen):
        count = read(rows, chosen, scratch.points)
        _offer(rows, nearest, i, scratch, chosen, count)
        chosen = chosen[count:]


@kernel
def measure_all(rows: Table, start: int, stop: int, nearest: Nearest, scratch: Scratch) -> None:
    """Offer every row from `start` to `stop` to every query."""
    while start < stop:
        known = min(len(scratch.indices), stop - start)
        for c in range(known):
            scratch.indices[c] = start + c
        count = read(rows, scratch.indices[:known], scratch.points)
        for i in range(len(nearest.points)):
            _offer(rows, nearest, i, scratch, scratch.indices, count)
        start += count


@kernel
def sort_heaps(all_ranks: Array, all_indices: Array) -> None:
    for i in range(len(all_ranks)):
        ranks, indices = all_ranks[i], all_indices[i]
        if len(ranks) <= MOST_SORTED:
            for a in range(len(ranks) // 2):
                b = len(ranks) - 1 - a
                ranks[a], indices[a], ranks[b], indices[b] = (
                    ranks[b],
                    indices[b],
                    ranks[a],
                    indices[a],
                )
            continue
        for size in range(len(ranks) - 1, 0, -1):
            rank, index = ranks[size], indices[size]
            ranks[size], indices[size] = ranks[0], indices[0]
            _sift_down(ranks, indices, size, rank, index)
