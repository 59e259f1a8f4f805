"""Turning heaps into lists that are sorted by (rdist, index)."""

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW, Lists

from ..jit import helper, kernel
from ..jit.array_types import Float64_2D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from .topk import MOST_SORTED, comes_after, sift_down

# A bucket of up to this many entries is left to an insertion sort.
MOST_INSERTED = 32
# Most entries then have a bucket to themselves, and that sort's branches are well predicted.
BUCKETS_FOR_AN_ENTRY = 2


@helper
def _heapsort(rdists: Array, indices: Array) -> None:
    for size in range(len(rdists) - 1, 0, -1):
        rdist, index = rdists[size], indices[size]
        rdists[size], indices[size] = rdists[0], indices[0]
        sift_down(rdists, indices, 0, size, rdist, index)


@helper
def sort_heap(rdists: Array, indices: Array) -> None:
    if len(rdists) > MOST_SORTED:
        _heapsort(rdists, indices)
        return
    for a in range(len(rdists) // 2):
        b = len(rdists) - 1 - a
        rdists[a], rdists[b] = rdists[b], rdists[a]
        indices[a], indices[b] = indices[b], indices[a]


@helper
def _insertion_sort(rdists: Array, indices: Array) -> None:
    for place in range(1, len(rdists)):
        rdist, index, slot = rdists[place], indices[place], place
        while slot and comes_after(rdists[slot - 1], indices[slot - 1], rdist, index):
            rdists[slot], indices[slot] = rdists[slot - 1], indices[slot - 1]
            slot -= 1
        rdists[slot], indices[slot] = rdist, index


@helper
def _bucket(rdist: float, low: float, scale: float, last: int) -> int:
    """It never falls as the rdist rises, since rounding is monotonic."""
    return min(int((rdist - low) * scale), last) if scale > 0 else 0


@helper
def _bucket_sort(
    rdists: Array, indices: Array, new_rdists: Array, new_indices: Array, ends: Array
) -> None:
    """Deal entries to buckets of equal width, and sort each: in linear time, as a rule."""
    count, low, high = len(rdists), np.inf, -np.inf
    for rdist in rdists:
        low, high = min(low, rdist), max(high, rdist)
    ends[:] = 0
    scale = len(ends) / (high - low) if high - low > len(ends) * 2.0**-1000 else 0.0
    for rdist in rdists:
        ends[_bucket(rdist, low, scale, len(ends) - 1)] += 1
    start = 0
    for bucket in range(len(ends)):
        ends[bucket], start = start, start + ends[bucket]
    for place, rdist in enumerate(rdists):
        bucket = _bucket(rdist, low, scale, len(ends) - 1)
        new_rdists[ends[bucket]], new_indices[ends[bucket]] = rdist, indices[place]
        ends[bucket] += 1
    start = 0
    for stop in ends:
        if stop - start > MOST_INSERTED:
            crowd, names = new_rdists[start:stop], new_indices[start:stop]
            for top in range(len(crowd) // 2 - 1, -1, -1):
                sift_down(crowd, names, top, len(crowd), crowd[top], names[top])
            _heapsort(crowd, names)
        start = stop
    _insertion_sort(new_rdists[:count], new_indices[:count])


@kernel
def _sort_into(
    rdists: Out[Float64_2D],
    indices: Out[Int64_2D],
    lines: Int64_1D,
    all_rdists: Out[Float64_2D],
    all_indices: Out[Int64_2D],
    ends: Out[Int64_1D],
) -> None:
    k = rdists.shape[1]
    for i, line in enumerate(lines):
        empty = 0
        while empty < k and indices[i, empty] == NO_ROW:  # such places come first in a heap
            empty += 1
            all_rdists[line, k - empty], all_indices[line, k - empty] = np.inf, NO_ROW
        if k > MOST_SORTED:
            filled, names = rdists[i, empty:], indices[i, empty:]
            _bucket_sort(filled, names, all_rdists[line], all_indices[line], ends)
            continue
        for place in range(k - empty):
            all_rdists[line, place] = rdists[i, k - 1 - place]
            all_indices[line, place] = indices[i, k - 1 - place]


def sort_into(rdists: Array, indices: Array, lines: Array, lists: Lists) -> None:
    """Sort each heap, and write it to its line of the lists."""
    ends = np.empty(BUCKETS_FOR_AN_ENTRY * rdists.shape[1], np.int64)
    _sort_into(rdists, indices, lines, lists.rdists, lists.indices, ends)
