"""Sparse queries in *couples*, so that one pass over a slab's values serves two of them.

A couple has the columns of both its *members*. Where one lacks a column it has a zero, which gives
the right term with a row's value, and otherwise adds nothing.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, ceil_div
from knn_accel.metrics import PARTIAL_SUMS

from ..jit import kernel
from ..jit.array_types import Float64_2D, Int64_1D
from ..jit.signatures import Out
from .points import NO_COLUMN, Points

COUPLE = 2
# Peak bytes for each value of the queries.
COUPLED_VALUE_BYTES = 48


class Couples(NamedTuple):
    """The columns of couple c that are in a lane start at `offsets[c * PARTIAL_SUMS + lane]`."""

    values: Out[Float64_2D]
    """[place][member]"""
    columns: Out[Int64_1D]
    offsets: Out[Int64_1D]

    def starting_at(self, query: int) -> "Couples":
        return self._replace(offsets=self.offsets[query // COUPLE * PARTIAL_SUMS :])


@kernel
def _join(
    queries: Points, starts: Int64_1D, stops: Int64_1D, merged: Couples, couples: Couples
) -> None:
    """Merge each two spans of the queries' values, and then deal their columns to lanes."""
    values, columns, _ = queries
    filled = 0
    for couple in range(len(starts) // COUPLE):
        i, j = starts[COUPLE * couple], starts[COUPLE * couple + 1]
        i_stop, j_stop = stops[COUPLE * couple], stops[COUPLE * couple + 1]
        ends, length = couples.offsets[couple * PARTIAL_SUMS + 1 :], 0
        while i < i_stop or j < j_stop:
            left = columns[i] if i < i_stop else NO_COLUMN
            right = columns[j] if j < j_stop else NO_COLUMN
            merged.values[length, 0] = values[i] if left <= right else 0.0
            merged.values[length, 1] = values[j] if right <= left else 0.0
            merged.columns[length] = min(left, right)
            ends[min(left, right) & (PARTIAL_SUMS - 1)] += 1
            i, j, length = i + (left <= right), j + (right <= left), length + 1
        for lane in range(PARTIAL_SUMS):
            ends[lane], filled = filled, filled + ends[lane]
        for place in range(length):
            lane = merged.columns[place] & (PARTIAL_SUMS - 1)
            couples.columns[ends[lane]] = merged.columns[place]
            for member in range(COUPLE):
                couples.values[ends[lane], member] = merged.values[place, member]
            ends[lane] += 1


def _room(values: int, count: int) -> Couples:
    offsets = np.zeros(count * PARTIAL_SUMS + 1, np.int64)
    return Couples(np.empty((values, COUPLE)), np.empty(values, np.int64), offsets)


def couples_of(queries: Points, numbers: Array) -> Couples:
    """Of some queries, in turn. An odd one out goes with a query of zeros."""
    count = ceil_div(len(numbers), COUPLE)
    starts, stops = np.zeros((2, count * COUPLE), np.int64)
    starts[: len(numbers)] = queries.offsets[numbers]
    stops[: len(numbers)] = queries.offsets[numbers + 1]
    lengths = (stops - starts).reshape(count, COUPLE).sum(axis=1)
    couples = _room(lengths.sum(), count)
    _join(queries, starts, stops, _room(lengths.max(), 0), couples)
    return couples
