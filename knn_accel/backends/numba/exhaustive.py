"""The exact formula on every row, which is the last resort, or on a list of rows."""

import functools
from threading import Event
from typing import Any

import numpy as np

from knn_accel.arrays import Array, round_up, spans
from knn_accel.core.lists import NO_ROW, Lists
from knn_accel.metrics import PARTIAL_SUMS, Metric

from . import costs
from .exact import topk
from .exact.distance import measure
from .exact.grid import STRIP_COLUMNS, Grid, measure_grid
from .exact.reading import Table, read
from .exact.reservoir import through_reservoir
from .exact.selector import Selector
from .exact.sorting import sort_heap
from .jit import caller, helper, kernel, routine
from .jit.array_types import Float64_1D, Int64_1D, Int64_2D
from .jit.cache_lines import aligned
from .jit.routines import is_built
from .jit.signatures import Out
from .method import CALL_COST, Blocking, Outcome

# A block has from so many queries up to so many, to cost this much (see `costs`).
BLOCK_QUERIES, MOST_QUERIES, BLOCK_COST = 128, 1024, 1e6
# Reading a row takes as long as measuring it for this many queries.
READING_QUERIES = 8
# Rows are read this many bytes at a time, which the L2 cache holds. But the queries are fetched
# again for each such lot, so it has this many rows for each float32 lane however wide they are.
GRID_BYTES, LANE_ROWS = 2**18, 2
# The rdists of so many queries are offered together, from the L1 cache.
GRID_QUERIES = 32
# Fewer terms than this are measured sooner than a grid's routine is built.
LEAST_GRID_TERMS = 2**22

_call_measure, _call_grid = caller(measure), caller(measure_grid)


@kernel
def _measure_all(
    rows: Table, start: int, stop: int, sink: topk.LineSink, scratch: topk.Scratch
) -> None:
    """Offer every row from `start` to `stop` to every query."""
    points, found, chosen = scratch
    while start < stop:
        known = min(len(chosen), stop - start)
        for c in range(known):
            chosen[c] = start + c
        count = read(rows, chosen[:known], points)
        for i in range(len(sink.points)):
            _call_measure(rows.measure, (sink.points[i], points, count, rows.width, found))
            topk.offer_line(sink, i, found[:count], chosen)
        start += count


_offer_all = helper(_measure_all.function)


@kernel
def _measure_grids(
    rows: Table,
    start: int,
    stop: int,
    sink: topk.LineSink,
    grid: int,
    waiting: Out[Float64_1D],
    found: Out[Float64_1D],
    scratch: topk.Scratch,
) -> None:
    """The same, in grids."""
    points, _, chosen = scratch
    while start < stop:
        known = min(len(chosen), stop - start)
        for c in range(known):
            chosen[c] = start + c
        count = read(rows, chosen[:known], points)
        length = (count + PARTIAL_SUMS - 1) & -PARTIAL_SUMS
        for first in range(0, len(sink.points), GRID_QUERIES):
            queries = sink.points[first : first + GRID_QUERIES]
            sides = (queries, len(queries), points, length, rows.width)
            _call_grid(grid, (*sides, waiting, found))
            for line in range(len(queries)):
                rdists = found[line * length : line * length + count]
                topk.offer_line(sink, first + line, rdists, chosen)
        start += count


def grid_side(lanes: int, metric: Metric) -> int:
    """For a CPU with so many float32 lanes. A side of 1 is no grid."""
    is_light = costs.term(metric) <= costs.LIGHT_TERM and not metric.allows_nan
    return 1 if not is_light else 4 if lanes >= 2 * PARTIAL_SUMS else 2


class Exhaustive:
    name, order = "exhaustive", None

    def __init__(self, rows: Table, metric: Metric, lanes: int) -> None:
        self.rows, self.lanes = rows, lanes
        self.grid = Grid(metric, grid_side(lanes, metric))
        self.pair_cost = costs.grid_pair(metric, rows.width, self.grid.side)
        self.cost = rows.rows * self.pair_cost
        block = min(max(int(BLOCK_COST / self.cost), BLOCK_QUERIES), MOST_QUERIES)
        self.blocking = Blocking(GRID_QUERIES, block)

    def expect(self, count: int) -> None:
        """Build the grid's routine, if so many queries repay that."""
        if self.grid.side > 1 and count * self.rows.rows * self.rows.width >= LEAST_GRID_TERMS:
            routine(measure_grid, self.grid)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        self.expect(len(pending))
        return pending

    def _grid_room(self, queries: int) -> tuple[int, Array, Array, topk.Scratch]:
        width = self.rows.width
        fitting = max(GRID_BYTES // (8 * width), LANE_ROWS * self.lanes)
        count = round_up(min(fitting, topk.MOST_POINTS, self.rows.rows), PARTIAL_SUMS)
        points = aligned(np.zeros, (count, width), np.float64)
        scratch = topk.Scratch(points, np.empty(0), np.empty(count, np.int64))
        pairs = min(round_up(queries, self.grid.side), GRID_QUERIES) * count
        waiting = np.empty(pairs * PARTIAL_SUMS if width > STRIP_COLUMNS else 0)
        return routine(measure_grid, self.grid), waiting, np.empty(pairs), scratch

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        return through_reservoir(sink, functools.partial(self._measure, span, cancelled))

    def _measure(self, span: slice, cancelled: Event, sink: topk.LineSink) -> Outcome:
        rows, count = self.rows, len(sink.points)
        pairs = count * (span.stop - span.start)
        room: tuple[Any, ...]
        if self.grid.side <= count and is_built(measure_grid, self.grid):
            measure_rows, room = _measure_grids, self._grid_room(count)
        else:
            measure_rows, room = _measure_all, (topk.new_scratch(rows.width),)
        row_cost = (count + READING_QUERIES) * self.pair_cost
        size = round_up(int(CALL_COST / row_cost) + 1, len(room[-1].points))
        for part in spans(span.stop, size, span.start):
            if cancelled.is_set():
                break
            measure_rows(rows, part.start, part.stop, sink, *room)
        return Outcome(np.zeros(count, bool), pairs, pairs * self.pair_cost)


@kernel
def _measure_directly(
    rows: Table, queries: Table, heaps: topk.Nearest, scratch: topk.Scratch
) -> None:
    chosen = scratch.indices
    for i in range(queries.rows):
        chosen[0] = i
        read(queries, chosen[:1], heaps.points[i : i + 1])
        for place in range(heaps.rdists.shape[1]):
            heaps.rdists[i, place], heaps.indices[i, place] = heaps.rdists[i, 0], NO_ROW
    _offer_all(rows, 0, rows.rows, heaps, scratch)
    for i in range(queries.rows):
        sort_heap(heaps.rdists[i], heaps.indices[i])
        for place in range(heaps.rdists.shape[1]):
            if heaps.indices[i, place] == NO_ROW:
                heaps.rdists[i, place] = np.inf


def measure_directly(
    rows: Table, queries: Table, k: int, max_rdists: Array | None, selector: Selector
) -> Lists:
    """A whole search in one call, for so few pairs that setting up any method would take longer."""
    lists = Lists.allocate(np, queries.rows, k)
    lists.rdists[:, 0] = np.inf if max_rdists is None else max_rdists
    heaps = topk.Nearest(np.empty((queries.rows, rows.width)), *lists.arrays, selector)
    _measure_directly(rows, queries, heaps, topk.new_scratch(rows.width))
    return lists


@kernel
def _measure_listed(
    rows: Table, positions: Int64_1D, ranges: Int64_2D, sink: topk.LineSink, scratch: topk.Scratch
) -> int:
    """Offer each query its range of `positions`, and return how many pairs that was.

    Consecutive queries with the same range share the reading of its rows.
    """
    points, found, _ = scratch
    first = pairs = 0
    while first < len(ranges):
        start, stop = ranges[first, 0], ranges[first, 1]
        last = first + 1
        while last < len(ranges) and ranges[last, 0] == start and ranges[last, 1] == stop:
            last += 1
        pairs += (last - first) * (stop - start)
        while start < stop:
            count = read(rows, positions[start:stop], points)
            for i in range(first, last):
                _call_measure(rows.measure, (sink.points[i], points, count, rows.width, found))
                topk.offer_line(sink, i, found[:count], positions[start:])
            start += count
        first = last
    return pairs


class Listed:
    """The method for queries that each have a few rows of their own, and may find no others.

    A query's line of `ranges` in its sink's selector delimits its `positions`.
    """

    name, order = "listed rows", None

    def __init__(self, rows: Table, metric: Metric, positions: Array, longest: int) -> None:
        self.rows = rows
        self.positions = positions
        self.pair_cost = costs.exact_pair(metric, rows.width)
        self.cost = 1 + longest * self.pair_cost
        self.blocking = Blocking(0, max(1, min(MOST_QUERIES, int(CALL_COST / self.cost))))

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        return pending

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        ranges, scratch = sink.selector.ranges, topk.new_scratch(self.rows.width)
        pairs = through_reservoir(
            sink, lambda each: _measure_listed(self.rows, self.positions, ranges, each, scratch)
        )
        return Outcome(np.zeros(len(ranges), bool), pairs, pairs * self.pair_cost)
