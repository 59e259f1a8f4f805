"""Ordering rows so that near ones lie together: halve them on their widest feature, and repeat.

A *node* is the rows at positions from a multiple of its `length` to the next, where lengths are a
leaf's times a power of two. So every leaf but the last is full, and no links need storing.
"""

import functools
from collections.abc import Callable
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.threads import for_each_span, run_tasks

from ..jit import helper, kernel
from ..jit.array_types import Float64_1D, Float64_2D, Float_2D, Int64_1D
from ..jit.signatures import Out

# The rows that one task orders to the end, at most: about a tenth of a second.
TASK_ROWS = 2**19
# The most rows that are looked at to find a node's widest feature.
SPREAD_SAMPLE = 64
# What halving costs for each row and level, in `costs`, and the bytes for each row meanwhile.
LEVEL_COST, ROW_BYTES = 7.0, 18


class Splits(NamedTuple):
    """For each leaf, the feature and value that divide the node whose second half it begins."""

    axes: Out[Int64_1D]
    cuts: Out[Float64_1D]


@helper
def _partition(
    keys: Array, order: Array, start: int, stop: int, pivot: float, inclusive: bool
) -> int:
    """Move keys below `pivot`, or up to it, to the front, and return where the rest begin."""
    front = np.uint64(start)  # unsigned, which spares Numba's test for negative positions
    for c in range(front, np.uint64(stop)):
        key, index = keys[c], order[c]
        keys[c], order[c] = keys[front], order[front]
        keys[front], order[front] = key, index
        front += np.uint64(key <= pivot if inclusive else key < pivot)
    return int(np.int64(front))


@helper
def _select(keys: Array, order: Array, start: int, middle: int, stop: int) -> None:
    """Quickselect. The boxes are measured afterwards, so a poor split costs only speed."""
    for attempt in range(64):
        if stop - start < 2:
            return
        size = stop - start
        a, b = keys[start + size // 4], keys[start + size // 2]
        pivot = max(min(a, b), min(max(a, b), keys[start + (3 * size // 4 + 7 * attempt) % size]))
        split = _partition(keys, order, start, stop, pivot, False)
        if split == start:  # the pivot is the least key: set its copies aside
            split = _partition(keys, order, start, stop, pivot, True)
            if split >= middle:
                return
        start, stop = (split, stop) if split <= middle else (start, split)
        if start == middle:
            return


@helper
def _widest(values: Array, rows: Array, sums: Array) -> int:
    """The feature on which rows of a sample differ most from one another."""
    pairs = min(SPREAD_SAMPLE, max(len(rows) // 8, 8)) // 2
    for j in range(len(sums)):
        sums[j] = 0
    for c in range(pairs):
        first = len(rows) * c // (2 * pairs)
        one, other = values[rows[first]], values[rows[first + len(rows) // 2]]
        for j in range(len(sums)):
            sums[j] += abs(one[j] - other[j])
    axis = 0
    for j in range(len(sums)):
        axis = j if sums[j] > sums[axis] else axis
    return axis


@kernel
def _halve(
    values: Float_2D,
    order: Out[Int64_1D],
    splits: Splits,
    leaf_rows: int,
    node: tuple[int, int, int],
    work: tuple[Out[Float64_1D], Out[Float64_1D]],
) -> None:
    """Halve a node, and its parts until they are no longer than `least`, depth first."""
    (first, longest, least), (keys, sums) = node, work
    for start in range(first, min(first + longest, len(order)), least):
        length = longest if start == first else start & -start
        while length > least:
            middle, stop = start + length // 2, min(start + length, len(order))
            length //= 2
            if middle >= stop:
                continue
            axis = _widest(values, order[start:stop], sums)
            for c in range(start, stop):
                keys[np.uint64(c)] = values[np.uint64(order[np.uint64(c)]), np.uint64(axis)]
            _select(keys, order, start, middle, stop)
            cut = keys[middle]
            for key in keys[middle:stop]:
                cut = min(cut, key)
            splits.axes[middle // leaf_rows], splits.cuts[middle // leaf_rows] = axis, cut


def order_rows(values: Array, leaf_rows: int, threads: int) -> tuple[Array, Splits]:
    """An order of the rows of `values`, which are finite. `leaf_rows` is a power of two."""
    count, leaves = len(values), -(-len(values) // leaf_rows)
    order, keys = np.arange(count), np.empty(count)
    splits = Splits(np.zeros(leaves, np.int64), np.zeros(leaves))

    def halve(node: tuple[int, int, int], cancelled: Event) -> None:
        _halve(values, order, splits, leaf_rows, node, (keys, np.empty(values.shape[1])))

    length = leaf_rows << (leaves - 1).bit_length()
    while length > leaf_rows:
        shared = length > min(TASK_ROWS, max(count // (2 * threads), 2**12))
        least = length // 2 if shared else leaf_rows
        nodes = ((start, length, least) for start in range(0, count, length))
        run_tasks([functools.partial(halve, node) for node in nodes], threads)
        length = least
    return order, splits


@helper
def descend(splits: Splits, points: Array, leaves: Array) -> None:
    """Set `leaves` to the leaf in whose part of space each float64 point lies.

    Its number is found from the top bit down, for all the points at once, so that their loads
    overlap. Positions are unsigned, which spares Numba's test for negative ones.
    """
    last, one = np.uint64(len(splits.axes) - 1), np.uint64(1)
    shift = np.uint64(0)
    while last >> shift:
        shift += one
    for i in range(len(points)):
        leaves[i] = 0
    while shift:
        shift -= one
        for i in range(len(points)):
            doubled = np.uint64(leaves[i]) << one
            later = (doubled + one) << shift
            split = min(later, last)
            is_beyond = points[i, np.uint64(splits.axes[split])] >= splits.cuts[split]
            leaves[i] = doubled + np.uint64(is_beyond & (later <= last))  # with no branch


@kernel
def _descend(splits: Splits, points: Float64_2D, leaves: Out[Int64_1D]) -> None:
    descend(splits, points, leaves)


def home_leaves(splits: Splits, points: Array) -> Array:
    leaves = np.empty(len(points), np.int64)
    _descend(splits, points, leaves)
    return leaves


def in_leaf_order(
    splits: Splits, queries: Array, points_of: Callable[[Array], Array], size: int, threads: int
) -> Array:
    """Some queries in the order of their home leaves, so that each finds its rows in the cache.

    A task takes `size` of them.
    """
    homes = np.empty(len(queries), np.uint16)  # which NumPy sorts by radix
    dropped_bits = max(0, len(splits.axes).bit_length() - 16)

    def find(span: slice) -> None:
        homes[span] = home_leaves(splits, points_of(queries[span])) >> dropped_bits

    for_each_span(find, len(queries), size, threads)
    return queries[np.argsort(homes, kind="stable")]
