"""Folding copies: rows that are the same point tie exactly, so one of them is searched for all.

Methods see the distinct rows. A sink's selector turns each that is offered into all of its copies.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans

from ..ties import sample_for_copies, suggests_copies
from .exact import topk
from .exact.reading import Table, read
from .jit import caller, kernel, routine
from .jit.array_types import Float64_2D, Int64_1D
from .jit.signatures import Out
from .jit.simd import F64, I64, Code, Value, Variable

# The peak while folding, and what is kept, for each row.
PEAK_BYTES, KEPT_BYTES = 64, 24
# Fewer rows or queries than this are searched sooner than they are folded. A wide one counts once
# for each so many values.
LEAST_FOLDED, ROW_VALUES = 256, 128
CALL_VALUES = 2**24
LANES = 8


class Copies(NamedTuple):
    """Distinct row i is at `firsts[i]`, and all of it at `members[starts[i] : starts[i + 1]]`."""

    firsts: Int64_1D
    starts: Int64_1D
    members: Int64_1D

    @classmethod
    def of(cls, first_copies: Array) -> "Copies":
        """From the first copy of each row."""
        firsts, kinds = numbered(first_copies)
        starts = np.concatenate([[0], np.cumsum(np.bincount(kinds))])
        narrow = kinds.astype(np.min_scalar_type(len(firsts)))  # which NumPy may sort by radix
        return cls(firsts, starts, np.argsort(narrow, kind="stable"))

    def kinds(self) -> Array:
        """Which distinct row each row is."""
        kinds = np.empty(len(self.members), np.int64)
        kinds[self.members] = np.repeat(np.arange(len(self.firsts)), np.diff(self.starts))
        return kinds


def numbered(first_copies: Array) -> tuple[Array, Array]:
    """The distinct rows, in order, and which of those each row is."""
    is_first = first_copies == np.arange(len(first_copies))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_copies]


@functools.lru_cache(maxsize=8)
def _keys(width: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=width) | 1


def has_copies(table: Table, memory: int) -> bool:
    """Whether a sample suggests that folding pays."""
    chosen = sample_for_copies(table.rows)
    size = len(chosen)
    hashes, keys = np.empty(size, np.int64), _keys(table.width)
    for span in spans(size, max(1, min(memory, 2**19) // (32 * table.width))):
        bits = (topk.points_of(table, chosen[span]) + 0.0).view(np.int64)
        hashes[span] = (bits ^ bits >> 32) @ keys
    return suggests_copies(hashes, table.rows)


def hash_point(code: Code, variant: None, point: Value, width: Value, keys: Value) -> Value:
    """Routine: replace −0 with 0, which no rdist tells apart, and hash the bits."""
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


def first_copies(table: Table) -> Array:
    """For each row, the first that is the same point."""
    rows = table.rows
    slots = np.full(1 << (rows + rows // 2).bit_length(), -1)
    hashes, firsts = np.empty(rows, np.int64), np.arange(rows)
    hasher = routine(hash_point, None), _keys(table.width)
    points = np.empty((2, table.width))
    for span in spans(rows, max(1, CALL_VALUES // (table.width + 64))):
        _find_firsts(table, span.start, span.stop, hasher, slots, hashes, firsts, points)
    return firsts
