"""The exact formula between all of some wide rows, once for each pair, where no screen helps.

An rdist has the same bits either way round. So half of a square table of them is measured and
mirrored, and each row's list is then chosen from its line.
"""

import functools
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, round_up, spans
from knn_accel.core.lists import NO_ROW, Lists
from knn_accel.core.request import Budget
from knn_accel.threads import for_each_span, run_tasks

from .exact import topk
from .exact.reservoir import through_reservoir
from .exact.selector import EVERY_ROW, Selector
from .exact.sorting import sort_into
from .executor import Workers
from .exhaustive import GRID_QUERIES, Exhaustive
from .jit import implements, kernel
from .jit.array_types import Float64_2D, Int64_1D
from .jit.signatures import Out

NAME = "all pairs"
# In `costs`. For a cheaper pair, the table would take longer than the half that it spares.
LEAST_PAIR_COST = 10.0
# Blocks overlap the diagonal, so there are about this many, and they measure this share of pairs.
BLOCKS, MEASURED_SHARE = 8, 0.6


@implements(topk.LineSink)
class Mirror(NamedTuple):
    """The sink that takes every rdist. Query i is row `first` + i."""

    points: Float64_2D
    rdists: Float64_2D
    selector: Selector
    first: int
    table: Out[Float64_2D]

    def part(self, span: slice) -> "Mirror":
        first = self.first + span.start
        return self._replace(points=self.points[span], rdists=self.rdists[span], first=first)

    def offer(self, i: int, rdist: float, row: int) -> None:
        self.table[self.first + i, row] = self.table[row, self.first + i] = rdist


@kernel
def _offer_lines(sink: topk.LineSink, rows: Int64_1D) -> None:
    """The sink's points are lines of the table."""
    for i, line in enumerate(sink.points):
        for first in range(0, len(rows), topk.MOST_POINTS):
            topk.offer_line(sink, i, line[first : first + topk.MOST_POINTS], rows[first:])


def table_bytes(rows: int) -> int:
    return 8 * rows * rows


def _measure_table(method: Exhaustive, workers: Workers, budget: Budget) -> Array:
    count = method.rows.rows
    table = np.empty((count, count))
    method.expect(count)

    def measure(block: slice, cancelled: Event) -> None:
        points = topk.points_of(method.rows, np.arange(block.start, block.stop))
        mirror = Mirror(points, np.full((len(points), 1), np.inf), EVERY_ROW, block.start, table)
        method.search(mirror, slice(block.start, count), cancelled)
        budget.advance(len(points))

    most = min(method.blocking.most_queries, workers.max_plain_queries)
    size = min(round_up(count // BLOCKS + 1, GRID_QUERIES), most)
    run_tasks([functools.partial(measure, block) for block in spans(count, size)], workers.threads)
    return table


def search(method: Exhaustive, k: int, workers: Workers, budget: Budget) -> Lists:
    """Every row's k nearest, itself among them."""
    table = _measure_table(method, workers, budget)
    lists, rows = Lists.allocate(np, len(table), k), np.arange(len(table))

    def choose(span: slice) -> None:
        shape = (span.stop - span.start, k)
        heaps = topk.Nearest(table[span], np.full(shape, np.inf), np.full(shape, NO_ROW), EVERY_ROW)
        through_reservoir(heaps, lambda sink: _offer_lines(sink, rows))
        sort_into(heaps.rdists, heaps.indices, rows[span], lists)

    size = min(method.blocking.most_queries, workers.max_plain_queries)
    for_each_span(choose, len(table), size, workers.threads)
    return lists
