"""Sorting rows by (rdist, index), and turning heaps into sorted lists.

A long list is sorted by the leading bits of its rdists, in two passes of a radix sort, whose steps
have no branch to mispredict. That leaves few rows that agree in all those bits. A run of many is
sorted in the same way, by its later bits or at last by its indices.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW, Lists

from ..jit import helper, inlined, kernel
from ..jit.array_types import Float64_1D, Float64_2D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from .topk import MOST_SORTED, comes_after, sift_down

# Up to this many rows are left to an insertion sort.
MOST_INSERTED = 12
# A pass deals rows to as many buckets as there are rows, but to no more than the L1 cache can fill.
MOST_DIGIT_BITS = 10
MANTISSA_BITS, EXPONENT_BIAS, ALL_BUT_SIGN = 52, 1023, 2**63 - 1


class SortingRoom(NamedTuple):
    rdists: Out[Float64_1D]
    indices: Out[Int64_1D]
    keys: Out[Int64_1D]
    by_low_digit: Out[Int64_1D]
    by_key: Out[Int64_1D]
    low_ends: Out[Int64_1D]
    high_ends: Out[Int64_1D]
    runs: Out[Int64_2D]
    """The start and stop of each run that is still to be sorted."""


def new_room(rows: int) -> SortingRoom:
    lines = np.empty((4, rows), np.int64)
    ends = np.empty((2, min(2 * rows, 1 << MOST_DIGIT_BITS)), np.int64)
    runs = np.empty((rows // MOST_INSERTED + 1, 2), np.int64)
    return SortingRoom(
        np.empty(rows), lines[0], lines[1], lines[2], lines[3], ends[0], ends[1], runs
    )


_NO_ROOM = new_room(0)


@helper
def sort_heap(rdists: Array, indices: Array) -> None:
    """For lists that are short, or have no room to spare."""
    if len(rdists) <= MOST_SORTED:
        _reverse(rdists, indices)
        return
    for size in range(len(rdists) - 1, 0, -1):
        rdist, index = rdists[size], indices[size]
        rdists[size], indices[size] = rdists[0], indices[0]
        sift_down(rdists, indices, 0, size, rdist, index)


@inlined
def _reverse(rdists: Array, indices: Array) -> None:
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
def _is_sorted(rdists: Array, indices: Array) -> bool:
    descents = 0
    for place in range(len(rdists) - 1):
        descents += comes_after(
            rdists[place], indices[place], rdists[place + 1], indices[place + 1]
        )
    return not descents


@inlined
def _bit_length(number: int) -> int:
    """Of a positive number. It may be one too many for those that float64 rounds."""
    return int(np.float64(number).view(np.int64) >> MANTISSA_BITS) - EXPONENT_BIAS + 1


@helper
def _write_ordinals(rdists: Array, indices: Array, ordinals: Array) -> None:
    """Integers that rise with the rdists, or with the indices if all the rdists are equal."""
    others = 0
    for place, rdist in enumerate(rdists):
        bits = np.float64(rdist).view(np.int64)
        ordinals[place] = bits if bits >= 0 else -(bits & ALL_BUT_SIGN)
        others += rdist != rdists[0]
    for place in range(0 if others else len(indices)):
        ordinals[place] = indices[place]


@helper
def _keep_leading_bits(keys: Array, bits: int) -> None:
    """Turn ordinals into keys of so many bits, in the same order. The least and greatest differ.

    A query's own row is at 0, far in bits from all others. So 0 does not start the range.
    """
    low, high = ALL_BUT_SIGN, -ALL_BUT_SIGN
    for key in keys:
        low, high = min(low, key if key else ALL_BUT_SIGN), max(high, key)
    quarter_range = (high >> 2) - (low >> 2)  # the whole might overflow
    shift = max(0, _bit_length(quarter_range + 1) + 3 - bits)
    for place in range(len(keys)):
        key = keys[place]
        keys[place] = 0 if key < low else (key >> shift) - (low >> shift) + 1


@helper
def _deal(rdists: Array, indices: Array, room: SortingRoom) -> None:
    """Order rows by their keys, and put those in `room.by_low_digit`. Ties keep their order."""
    count = len(rdists)
    digit_bits = min(_bit_length(count), MOST_DIGIT_BITS)
    keys, mask = room.keys[:count], (1 << digit_bits) - 1
    low_ends, high_ends = room.low_ends[: mask + 1], room.high_ends[: mask + 1]
    _write_ordinals(rdists, indices, keys)
    _keep_leading_bits(keys, 2 * digit_bits)
    low_ends[:] = 0
    high_ends[:] = 0
    for key in keys:
        low_ends[np.uint64(key & mask)] += 1
        high_ends[np.uint64(key >> digit_bits)] += 1
    low_start = high_start = 0
    for digit in range(mask + 1):
        low_ends[digit], low_start = low_start, low_start + low_ends[digit]
        high_ends[digit], high_start = high_start, high_start + high_ends[digit]
    for place in range(count):
        low_digit = np.uint64(keys[place] & mask)
        slot = low_ends[low_digit]
        room.by_low_digit[np.uint64(slot)], low_ends[low_digit] = place, slot + 1
    for place in room.by_low_digit[:count]:
        high_digit = np.uint64(keys[np.uint64(place)] >> digit_bits)
        slot = high_ends[high_digit]
        room.by_key[np.uint64(slot)], high_ends[high_digit] = place, slot + 1
    for place in range(count):
        room.rdists[place], room.indices[place] = rdists[place], indices[place]
    for place in range(count):
        source = np.uint64(room.by_key[place])
        rdists[place], indices[place] = room.rdists[source], room.indices[source]
        room.by_low_digit[place] = keys[source]


@helper
def sort_rows(rdists: Array, indices: Array, room: SortingRoom) -> None:
    """In linear time. No index may occur twice."""
    if len(rdists) <= MOST_INSERTED:
        _insertion_sort(rdists, indices)
        return
    room.runs[0, 0], room.runs[0, 1], waiting = 0, len(rdists), 1
    while waiting:
        waiting -= 1
        first, last = room.runs[waiting, 0], room.runs[waiting, 1]
        if _is_sorted(rdists[first:last], indices[first:last]):
            continue
        _deal(rdists[first:last], indices[first:last], room)
        keys, start = room.by_low_digit, first
        for stop in range(first + 1, last + 1):
            if stop < last and keys[stop - first] == keys[start - first]:
                continue
            if stop - start > MOST_INSERTED:
                room.runs[waiting, 0], room.runs[waiting, 1] = start, stop
                waiting += 1
            elif stop - start > 1:
                _insertion_sort(rdists[start:stop], indices[start:stop])
            start = stop


@kernel
def _sort_into(
    rdists: Float64_2D,
    indices: Int64_2D,
    lines: Int64_1D,
    all_rdists: Out[Float64_2D],
    all_indices: Out[Int64_2D],
    room: SortingRoom,
) -> None:
    k = rdists.shape[1]
    for i, line in enumerate(lines):
        empty = 0
        while empty < k and indices[i, empty] == NO_ROW:  # such places come first in a heap
            empty += 1
            all_rdists[line, k - empty], all_indices[line, k - empty] = np.inf, NO_ROW
        for place in range(k - empty):
            all_rdists[line, place] = rdists[i, k - 1 - place]
            all_indices[line, place] = indices[i, k - 1 - place]
        if k > MOST_SORTED:
            sort_rows(all_rdists[line, : k - empty], all_indices[line, : k - empty], room)


def sort_into(rdists: Array, indices: Array, lines: Array, lists: Lists) -> None:
    """Sort each heap, and write it to its line of the lists."""
    k = rdists.shape[1]
    room = new_room(k) if k > MOST_SORTED else _NO_ROOM
    _sort_into(rdists, indices, lines, lists.rdists, lists.indices, room)
