"""The method that screens projections, in just the leaves whose boxes are within a query's reach.

Rows are ordered by their leads. A *cell* is eight leaves, whose boxes are tested at once and whose
panels stay in the L2 cache while the groups pass. Queries are ordered alike, so that a group's
members want the same leaves. A group starts in its home cell, which gives it a bound.

A box is no farther from a query's lead than any lead in it. That distance is a float32 sum of LEAD
squares of exact values' gaps, so it errs by under (LEAD + 3)u, which BOX_ALLOWANCE covers.
"""

import math
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, ceil_div, spans
from knn_accel.backends.frame import Frame
from knn_accel.metrics import Metric, resolve_metric
from knn_accel.threads import for_each_span

from .. import costs
from ..exact import topk
from ..exact.reading import Table, open_table, padded_width
from ..jit import caller, kernel, routine, trailing_zeros
from ..jit.array_types import Float32_1D, Float32_2D, Float32_4D, Int64_1D
from ..jit.signatures import Out
from ..jit.simd import F32, Code, Value, Variable
from ..method import CALL_COST, Blocking, Outcome
from ..screen import lowest, packing, scan
from ..screen.bounds import derive_bounds
from ..screen.tiles import Tile
from . import order
from .projection import LEAD, Projector, leads_only, project, project_rows, task_rows

LEAF_ROWS, CELL_LEAVES = 64, 8
BOX_ALLOWANCE = 1 + 2.0**-18
# In `costs`: a cell's box test for one query, and one multiply-add of a projection.
BOX_COST, PROJECTION_COST = 10.0, 0.02
# A task puts so many rows in boxes.
BOXED_ROWS = 2**12
_EUCLIDEAN = resolve_metric("euclidean", 2)


def peak_bytes(rows: Table, tile: Tile, length: int) -> int:
    each = 4 * (length + 2 * LEAD) + packing.row_bytes(tile, length) + order.ROW_BYTES
    return (rows.rows + LEAF_ROWS * CELL_LEAVES) * each + 32 * rows.width * (length + 64)


def projection_cost(rows: Table, length: int) -> float:
    return rows.width * (0.6 + (length + LEAD) * PROJECTION_COST) + 50 + length


def build_cost(rows: Table, length: int) -> float:
    levels = math.log2(rows.rows / LEAF_ROWS + 1)
    return rows.rows * (projection_cost(rows, length) + length + 80 + levels * order.LEVEL_COST)


def query_cost(
    rows: Table, metric: Metric, tile: Tile, length: int, pairs: float, rechecks: float
) -> float:
    """What a query comes to that screens `pairs` projections."""
    fixed = projection_cost(rows, length) + 4000 + BOX_COST * rows.rows / (LEAF_ROWS * CELL_LEAVES)
    return fixed + pairs * tile.pair_cost(length) + rechecks * costs.recheck(metric, rows.features)


def near_boxes(code: Code, height: int, leads: Value, limits: Value, boxes: Value) -> Value:
    """Routine: a bit for each box within any member's limit, which is a squared distance."""
    sums = [Variable(code.constant(0.0, F32, CELL_LEAVES)) for _ in range(height)]
    with code.loop(code.constant(LEAD)) as j:
        low, high = (boxes.pointer(F32) + j * (2 * CELL_LEAVES)).load_all(2, CELL_LEAVES)
        for member, total in enumerate(sums):
            own = (leads.pointer(F32) + j + member * LEAD).load()
            gap = low.max(own).min(high) - own
            total.value = gap.times_plus(gap, total.value)
    near = code.constant(0)
    for member, total in enumerate(sums):
        near |= (total.value <= (limits.pointer(F32) + member).load()).bits()
    return near


_call_near = caller(near_boxes)


class CellRoute(NamedTuple):
    """What leads a block of queries through the cells."""

    boxes: Float32_4D
    """[cell][coordinate][0 for the lowest values, 1 for the highest][leaf]"""
    near_boxes: int
    leads: Float32_2D
    homes: Int64_1D
    """Each group's home leaf."""
    limits: Out[Float32_1D]


@kernel
def _scan_cells(
    screen: packing.CompiledScreen,
    panels: packing.Panels,
    groups: packing.Groups,
    hits: scan.Hits,
    collector: lowest.Lowest,
    route: CellRoute,
    cells: Int64_1D,
    last: bool,
) -> int:
    """Screen `cells`, and return how many leaves that took. −2 stands for each group's home leaf,
    and −1 for the rest of its cell.
    """
    height, leaf_panels, leaves = screen.height, LEAF_ROWS // screen.panel_rows, 0
    for step in cells:
        for group in range(len(route.homes)):
            home, lane = divmod(route.homes[group], CELL_LEAVES)
            if step == home:
                continue
            cell = home if step < 0 else step
            for member, query in enumerate(groups.queries[group * height :][:height]):
                route.limits[member] = -1 if query.given_up else query.bound**2 * BOX_ALLOWANCE
            for member in range(len(groups.queries) - group * height, height):
                route.limits[member] = -1
            leads = route.leads[group * height :]
            near = _call_near(route.near_boxes, (leads, route.limits, route.boxes[cell]))
            if step < 0:
                near &= 1 << lane if step == -2 else ~(1 << lane)
            while near:
                first = trailing_zeros(near)
                count = trailing_zeros(~(near >> first))
                near, leaves = near & -(1 << first + count), leaves + count
                start = (cell * CELL_LEAVES + first) * leaf_panels
                stop = min(start + count * leaf_panels, len(panels.ids))
                scan.scan_run(screen, panels, groups, hits, collector, group, start, stop)
    for i in range(len(groups.queries) if last else 0):
        collector.drain(groups.queries[i], i, len(panels.ids), last)
    return leaves


@kernel
def _enclose(leads: Float32_2D, ids: Int64_1D, boxes: Out[Float32_4D]) -> None:
    for position, index in enumerate(ids):
        cell, leaf = divmod(position // LEAF_ROWS, CELL_LEAVES)
        box, lead = boxes[cell, leaf], leads[index]
        for j in range(LEAD):
            box[0, j], box[1, j] = min(box[0, j], lead[j]), max(box[1, j], lead[j])


def _boxes(leads: Array, ids: Array, threads: int) -> Array:
    """The leaves after the last row have empty boxes, and no panels."""
    cell_rows = LEAF_ROWS * CELL_LEAVES
    boxes = np.empty((ceil_div(len(ids), cell_rows), LEAD, 2, CELL_LEAVES), np.float32)

    def fill(span: slice) -> None:
        by_leaf = np.empty((span.stop - span.start, CELL_LEAVES, 2, LEAD), np.float32)
        by_leaf[:, :, 0], by_leaf[:, :, 1] = np.inf, -np.inf
        _enclose(leads, ids[span.start * cell_rows : span.stop * cell_rows], by_leaf)
        boxes[span] = by_leaf.transpose(0, 3, 2, 1)

    for_each_span(fill, len(boxes), BOXED_ROWS // cell_rows, threads)
    return boxes


class Cells:
    """A query gives up once its rechecks have cost `next_cost`, as the next method would."""

    def __init__(
        self,
        rows: Table,
        metric: Metric,
        frame: Frame,
        projector: Projector,
        tile: Tile,
        cost: float,
        next_cost: float,
        threads: int,
    ) -> None:
        self.rows, self.metric, self.projector, self.tile = rows, metric, projector, tile
        self.name = f"{'int8' if tile.code_limit else 'float32'} projections"
        self.blocking, self.cost = Blocking(0, 1020, tile.height), cost
        self.allowance = int(next_cost / costs.recheck(metric, rows.features))
        self.bounds = derive_bounds(tile, metric, frame)
        self.origin = np.zeros(padded_width(projector.length))
        projections, leads = project_rows(projector, rows, np.arange(rows.rows), threads)
        ids, self.splits = order.order_rows(leads, LEAF_ROWS, threads)
        self.boxes = _boxes(leads, ids, threads)
        self.middles = (self.boxes[:, :, 0].min(axis=2) + self.boxes[:, :, 1].max(axis=2)) / 2
        projection_frame = Frame(self.origin[: projector.length], 1.0, 0.0, 1.0)
        self.screen = packing.compile_screen(tile, _EUCLIDEAN, projection_frame)
        table = open_table(projections, _EUCLIDEAN)
        self.panels = packing.pack_in_order(self.screen, table, self.origin, ids, threads)
        self.order = self.panels.ids.reshape(-1)
        self.near_boxes = routine(near_boxes, tile.height)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        projector = leads_only(self.projector)

        def leads_of(chosen: Array) -> Array:
            return project_rows(projector, queries, chosen, 1)[1].astype(np.float64)

        size = task_rows(queries.width)
        return order.in_leaf_order(self.splits, pending, leads_of, size, threads)

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        screen, projector, (count, k) = self.screen, self.projector, sink.rdists.shape
        projections, leads, norms = project(projector, sink.points)
        points = np.zeros((count, len(self.origin)))
        points[:, : projector.length] = projections
        groups, hits = packing.pack_queries(screen, points, self.origin), scan.new_hits(screen)
        reach = lowest.Reach(self.bounds, 1 + projector.error, projector.extra_reach(norms))
        collector = lowest.begin(screen, groups, self.allowance, reach, self.rows, sink)
        middle_members = np.minimum(
            np.arange(0, count, screen.height) + screen.height // 2, count - 1
        )
        route = CellRoute(
            self.boxes,
            self.near_boxes,
            np.concatenate([leads, np.zeros((screen.height, LEAD), np.float32)]),
            order.home_leaves(self.splits, leads[middle_members].astype(np.float64)),
            np.empty(screen.height, np.float32),
        )
        nearer_first = np.argsort(np.square(self.middles - leads.mean(axis=0)).sum(axis=1))
        cells, leaves = np.concatenate([[-2, -1], nearer_first]), 0
        if span.start:
            cells = np.arange(span.start // (LEAF_ROWS * CELL_LEAVES), len(self.boxes))
            route.homes[:] = len(self.boxes) * CELL_LEAVES  # in no cell, so that none is skipped
        cell_cost = count * LEAF_ROWS * CELL_LEAVES * self.tile.pair_cost(projector.length)
        for part in spans(len(cells), int(CALL_COST / cell_cost) + 1):
            if cancelled.is_set():
                break
            last = part.stop == len(cells)
            leaves += _scan_cells(
                screen, self.panels, groups, hits, collector, route, cells[part], last
            )
        rechecks, pairs = (
            int(groups.queries["rechecked"].sum()),
            leaves * LEAF_ROWS / len(route.homes),
        )
        shape = self.rows, self.metric, self.tile, projector.length
        cost = count * (query_cost(*shape, pairs, rechecks / count) + costs.heaped(k))
        return Outcome(groups.queries["given_up"] != 0, rechecks, cost)
