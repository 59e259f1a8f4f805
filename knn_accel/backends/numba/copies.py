"""Folding copies: rows that are the same point tie exactly, so one of them is searched for all.

A row among the k nearest has its first copy among them too, as that has the same rank and no higher
index. So the k nearest *distinct* rows, taken in order of their first copies, lead to the answer.
"""

import functools
import math
import operator
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans

from ..neighbours import Neighbours
from .exact import topk
from .exact.reading import Table, read
from .jit import caller, kernel, routine
from .jit.arrays import Float64_2D, Int64_1D, Int64_2D, Out
from .jit.simd import F64, I64, Code, Value, Variable
from .threads import run_tasks

# The peak while folding, and what is kept, for each row.
PEAK_BYTES, KEPT_BYTES = 64, 24
# Folding pays once the average row has this many copies besides itself.
LEAST_COPIES = 2
CALL_VALUES = 2**24
LANES = 8


class Copies(NamedTuple):
    """Distinct row i is at `firsts[i]`, and all of it at `members[starts[i] : starts[i + 1]]`."""

    firsts: Int64_1D
    starts: Int64_1D
    members: Int64_1D


def _keys(width: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=width) | 1


def has_copies(table: Table, memory: int) -> bool:
    """Whether a sample suggests that folding pays.

    If a row has c other copies on average, s of n rows hold c·s²/2n pairs of copies. That is 8c for
    s = 4√n, which is enough to go by.
    """
    size = min(table.rows, 4 * math.isqrt(table.rows))
    chosen = np.sort(np.random.default_rng(0).choice(table.rows, size, replace=False))
    hashes, keys = np.empty(size, np.int64), _keys(table.width)
    for span in spans(size, max(1, min(memory, 2**19) // (32 * table.width))):
        bits = (topk.points_of(table, chosen[span]) + 0.0).view(np.int64)
        hashes[span] = (bits ^ bits >> 32) @ keys
    counts = np.unique(hashes, return_counts=True)[1]
    return bool(counts @ (counts - 1) * table.rows >= LEAST_COPIES * size * size)


def hash_point(code: Code, variant: None, point: Value, width: Value, keys: Value) -> Value:
    """Routine: replace −0 with 0, which no rank tells apart, and hash the bits."""
    total = Variable(code.constant(0, I64, LANES))
    with code.loop(width, LANES) as j:
        values = (point.pointer(F64) + j).load(LANES) + 0.0
        (point.pointer(F64) + j).store(values)
        keyed = values.view(I64, LANES) + (keys.pointer(I64) + j).load(LANES)
        total.value += (keyed & 0xFFFFFFFF) * (keyed >> 32 & 0xFFFFFFFF)
    return total.value.fold(operator.add)


_call_hash = caller(hash_point)


@kernel
def _find_firsts(
    table: Table,
    start: int,
    stop: int,
    hasher: tuple[int, Int64_1D],
    slots: Out[Int64_1D],
    hashes: Out[Int64_1D],
    firsts: Out[Int64_1D],
    points: Out[Float64_2D],
) -> None:
    """Lower each of `firsts` from the row's own index to its first copy's, by hashing."""
    (address, keys), point, other = hasher, points[0], points[1]
    for row in range(start, stop):
        read(table, firsts[row : min(row + 5, stop)], points[:1])
        hashes[row] = code = _call_hash(address, (point, table.width, keys))
        slot = ((code ^ code >> 29) * 0x2545F4914F6CDD1D >> 24) & (len(slots) - 1)
        while slots[slot] >= 0:
            if hashes[slots[slot]] == code:
                read(table, slots[slot : slot + 1], points[1:2])
                differences = 0
                for j in range(len(point)):  # a zero vector under cosine is all NaN
                    x, y = point[j], other[j]
                    differences += (x != y) & ((x == x) | (y == y))
                if not differences:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        else:
            slots[slot] = row
        firsts[row] = slots[slot]


def distinct_rows(table: Table) -> tuple[Array, Array]:
    """The first copy of each distinct row, in order, and which of those each row is."""
    rows = table.rows
    slots = np.full(1 << (rows + rows // 2).bit_length(), -1)
    hashes, firsts = np.empty(rows, np.int64), np.arange(rows)
    hasher = routine(hash_point, None), _keys(table.width)
    points = np.empty((2, table.width))
    for span in spans(rows, max(1, CALL_VALUES // (table.width + 64))):
        _find_firsts(table, span.start, span.stop, hasher, slots, hashes, firsts, points)
    del slots, hashes
    is_first = firsts == np.arange(rows)
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts]


def fold(table: Table) -> Copies:
    firsts, kinds = distinct_rows(table)
    starts = np.concatenate([[0], np.cumsum(np.bincount(kinds))])
    narrow = kinds.astype(np.min_scalar_type(len(firsts)))  # which NumPy may sort by radix
    return Copies(firsts, starts, np.argsort(narrow, kind="stable"))


@kernel
def _offer_copies(
    copies: Copies,
    found_ranks: Float64_2D,
    found_kinds: Int64_2D,
    all_ranks: Out[Float64_2D],
    all_indices: Out[Int64_2D],
) -> None:
    for i in range(len(all_ranks)):
        ranks, indices = all_ranks[i], all_indices[i]
        for c, kind in enumerate(found_kinds[i]):
            if kind == topk.NO_ROW:  # rows were edited to NaN
                break
            for index in copies.members[copies.starts[kind] : copies.starts[kind + 1]]:
                if not topk.push(ranks, indices, found_ranks[i, c], index):
                    break


def unfold(copies: Copies, found: Neighbours, k: int, threads: int) -> Neighbours:
    """The k nearest rows, from the k nearest distinct rows (or all, if there are fewer)."""
    _, ranks, indices = topk.empty_heaps(found.ranks, k)

    def fill(span: slice, cancelled: Event) -> None:
        _offer_copies(copies, found.ranks[span], found.indices[span], ranks[span], indices[span])
        topk.sort_heaps(ranks[span], indices[span])

    parts = spans(len(ranks), 2**15 // k + 1)
    run_tasks([functools.partial(fill, span) for span in parts], threads)
    return Neighbours(ranks, indices)
