"""The method for many queries on few rows, where a scan's work for each query is most of its cost.

A block's queries are sorted by their home cells, and screened a packet at a time (`packet_screen`).
Each query then has the exact formula applied to its listed bundles, best first. It is answered if
its k-th level is below the score of the first bundle that it leaves, and otherwise gives up.
"""

import math
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, ceil_div, round_up
from knn_accel.backends.frame import WILD_SQUARED_NORM, Frame
from knn_accel.core.lists import NO_ROW
from knn_accel.metrics import PARTIAL_SUMS, Metric, Primitive

from ...portable.screen import FLOAT32, Screen
from ..exact import topk
from ..exact.reading import Table
from ..jit import caller, helper, inlined, kernel, routine, trailing_zeros
from ..jit.array_types import Float32_1D, Float32_2D, Float32_3D, Float64_1D, Float_3D, Int64_1D
from ..jit.signatures import Out
from ..method import Blocking, Outcome
from ..screen.tiles import Tile
from . import order, walk
from .packet_screen import (
    BUNDLE_ROWS,
    CELL_BUNDLES,
    CELL_ROWS,
    DISTRICT_CELLS,
    MAX_BUNDLES,
    SCORE_SHARE,
    fill_packet,
    screen_packet,
)

MAX_ROWS = MAX_BUNDLES * BUNDLE_ROWS
# A list has this many more bundles than k, for those that its bounds cannot tell from the k-th.
SPARE_BUNDLES = 2
MAX_LIST = 56
# The base of a place after the last row. No row that is screened scores near half of it.
NO_SCORE = 2.0**120
# A guess at a query's k-th level is its k-th score, raised by this share and this many times εA.
GUESS_SHARE, GUESS_SLACKS = 2.0**-9, 8
# A block's points and heaps take about this many bytes, so that they stay in the L2 cache.
BLOCK_BYTES, HEAP_BYTES = 2**19, 32
MIN_BLOCK_QUERIES = 1024
# In `costs`: one vector instruction, a query's own work, and building for each value and in all.
VECTOR_COST, QUERY_COST, BUILD_VALUE_COST, BUILD_COST = 0.25, 60.0, 4.0, 2e5
# A query reads a whole bundle for each neighbour. That takes so many times as long if the rows have
# more values than this, as they then outgrow the L2 cache.
UNCACHED_BUNDLE, CACHED_VALUES = 3, 2**19
# The copies of a value that are alive while it is built, in bytes.
BUILD_VALUE_BYTES = 40

_call_fill = caller(fill_packet)
_call_screen = caller(screen_packet)
_call_bundle = caller(walk.measure_bundle)


class PacketLayout(NamedTuple):
    """The rows in order, as kernels see them."""

    bundles: Float32_3D
    cell_boxes: Float32_3D
    district_boxes: Float32_3D
    exact: Float_3D
    """[bundle][feature][row]: the points."""
    ids: Int64_1D
    splits: order.Splits
    centre: Float64_1D
    scale: float
    level_factor: float
    """What turns an rdist into a level."""
    slack: float
    floor: float
    fill_packet: int
    screen_packet: int
    measure_bundle: int


class PacketScratch(NamedTuple):
    homes: Out[Int64_1D]
    by_home: Out[Int64_1D]
    counts: Out[Int64_1D]
    packet: Out[Float32_2D]
    lists: Out[Float32_2D]
    norms: Out[Float32_1D]
    rdists: Out[Float64_1D]


@helper
def _sort_by_home(layout: PacketLayout, points: Array, scratch: PacketScratch) -> None:
    homes, counts = scratch.homes, scratch.counts
    order.descend(layout.splits, points, homes)
    for home in homes:  # unsigned positions spare Numba's test for negative ones
        counts[np.uint64(home + 1)] += 1
    for cell in range(1, len(counts)):
        counts[cell] += counts[cell - 1]
    for i, home in enumerate(homes):
        place = counts[np.uint64(home)]
        scratch.by_home[np.uint64(place)] = i
        counts[np.uint64(home)] = place + 1


@inlined
def _answer(
    layout: PacketLayout, heaps: topk.Nearest, i: int, lane: int, scratch: PacketScratch
) -> int:
    """Offer query i the rows of its listed bundles. Return how many bundles, or −1 if unproven."""
    lists, features = scratch.lists, layout.exact.shape[1]
    norm = np.float64(scratch.norms[lane])
    if not norm < WILD_SQUARED_NORM:  # or NaN, a zero vector under cosine
        return -1
    guess, wanted = np.inf, lists[len(lists) - SPARE_BUNDLES - 1, lane]
    if wanted < NO_SCORE / 2:
        guess = wanted * (1 + GUESS_SHARE) + GUESS_SLACKS * (layout.slack * norm + layout.floor)
        guess /= layout.level_factor
    for place in range(len(lists)):
        score, worst = lists[place, lane], heaps.rdists[i, 0]
        if score > NO_SCORE / 2 or worst * layout.level_factor < score * SCORE_SHARE:
            return place if worst <= guess else -1
        bundle = np.float32(score).view(np.int32) & (MAX_BUNDLES - 1)
        source = (heaps.points[i], min(worst, guess), features, layout.exact, bundle)
        mask = _call_bundle(layout.measure_bundle, (*source, scratch.rdists))
        while mask:
            member = np.uint64(trailing_zeros(mask))
            mask &= mask - 1
            row = layout.ids[np.uint64(bundle * BUNDLE_ROWS) + member]
            if row != NO_ROW:
                heaps.offer(i, scratch.rdists[member], row)
    return -1


@kernel
def _search(
    layout: PacketLayout, heaps: topk.Nearest, scratch: PacketScratch, rechecks: Out[Int64_1D]
) -> int:
    """Set each query's `rechecks` as `_answer` does, and return the cells that were screened."""
    packet, by_home = scratch.packet, scratch.by_home
    width, lanes = packet.shape
    cells, features, _ = layout.cell_boxes.shape
    slots = DISTRICT_CELLS
    while slots < cells:
        slots *= 2
    _sort_by_home(layout, heaps.points, scratch)
    screened = 0
    for first in range(0, len(by_home), lanes):
        count = min(lanes, len(by_home) - first)
        chosen = (heaps.points, width, by_home[first:], count)
        _call_fill(layout.fill_packet, (*chosen, layout.centre, layout.scale, packet))
        rows = (features, layout.bundles, layout.cell_boxes, layout.district_boxes, cells, slots)
        home = scratch.homes[by_home[first + count // 2]]
        lists = (len(scratch.lists), scratch.lists, scratch.norms)
        bounds = (layout.slack, layout.floor)
        screened += _call_screen(layout.screen_packet, (packet, *rows, home, *bounds, *lists))
        for lane in range(count):
            i = np.uint64(by_home[np.uint64(first + lane)])
            rechecks[i] = _answer(layout, heaps, i, lane, scratch)
    return screened


def list_length(k: int, eligible_share: float) -> int:
    return round(k / eligible_share) + SPARE_BUNDLES


def is_possible(rows: Table, metric: Metric, memory: int) -> bool:
    fits = rows.rows <= MAX_ROWS and peak_bytes(rows) <= memory
    is_bounded = FLOAT32.slack(rows.features) < 1 / 8
    return metric.primitive is Primitive.SQUARES and fits and is_bounded


def peak_bytes(rows: Table) -> int:
    return (rows.rows + CELL_ROWS) * (rows.width * BUILD_VALUE_BYTES + 2 * order.ROW_BYTES)


def build_cost(rows: Table) -> float:
    levels = math.log2(rows.rows / CELL_ROWS + 1)
    return BUILD_COST + rows.rows * (levels * order.LEVEL_COST + BUILD_VALUE_COST * rows.width)


def query_cost(rows: Table, tile: Tile, k: int, cells: float) -> float:
    """What a query comes to if its packet is full, and screens so many cells."""
    bundle = BUNDLE_ROWS * (rows.features + 2) + 3 * (k + SPARE_BUNDLES)
    screening = cells * CELL_BUNDLES * bundle * VECTOR_COST / tile.lanes
    measuring = 0.6 * rows.width
    if rows.rows * rows.width > CACHED_VALUES:
        measuring *= UNCACHED_BUNDLE
    return QUERY_COST + 1.5 * rows.width + k * (30 + measuring) + screening


def _boxes(lows: Array, highs: Array, size: int) -> Array:
    """[box][feature][lowest, highest], around each so many consecutive rows or boxes."""
    starts = np.arange(0, len(lows), size)
    return np.stack([np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)], axis=2)


def _bundled(values: Array, dtype: np.dtype) -> Array:
    """[bundle][feature][row]"""
    by_row = values.reshape(-1, BUNDLE_ROWS, values.shape[1])
    return np.ascontiguousarray(by_row.transpose(0, 2, 1), dtype)


def build(
    rows: Table, metric: Metric, frame: Frame, stored: np.dtype, tile: Tile
) -> "Packets | None":
    """The method, unless some row is too large for float32."""
    points = topk.points_of(rows, np.arange(rows.rows))[:, : rows.features]
    finite = np.nan_to_num(points) if metric.unit_rows else points
    ids, splits = order.order_rows(np.ascontiguousarray(finite), CELL_ROWS, threads=1)
    padding = round_up(rows.rows, CELL_ROWS) - rows.rows
    points = points[np.append(ids, np.full(padding, ids[-1]))]
    screen = Screen(np, metric, frame, FLOAT32)
    with np.errstate(all="ignore"):
        operand = screen.rows(points)
    if operand.wild.any():
        return None
    framed = operand.matrix[:, :-1]
    cell_boxes = _boxes(framed, framed, CELL_ROWS)
    district_boxes = _boxes(cell_boxes[:, :, 0], cell_boxes[:, :, 1], DISTRICT_CELLS)
    framed *= -2
    operand.matrix[rows.rows :, -1] = NO_SCORE
    variant = walk.WalkVariant(metric, stored.itemsize == 4, min(rows.features, PARTIAL_SUMS))
    layout = PacketLayout(
        _bundled(operand.matrix, np.dtype(np.float32)),
        cell_boxes,
        district_boxes,
        _bundled(points, stored),
        np.append(ids, np.full(padding, NO_ROW)),
        splits,
        np.append(frame.centre, np.zeros(rows.width - rows.features)),
        frame.scale,
        float(screen.levels(np.ones(()))),
        screen.slack,
        screen.floor,
        routine(fill_packet, tile.lanes),
        routine(screen_packet, tile.lanes),
        routine(walk.measure_bundle, variant),
    )
    return Packets(rows, tile, layout)


class Packets:
    """It serves only lists of k."""

    name, order = "packets", None

    def __init__(self, rows: Table, tile: Tile, layout: PacketLayout) -> None:
        self.rows = rows
        self.tile = tile
        self.layout = layout
        self.cost = query_cost(rows, tile, 1, ceil_div(rows.rows, CELL_ROWS))
        block = max(MIN_BLOCK_QUERIES, BLOCK_BYTES // (8 * rows.width + HEAP_BYTES))
        self.blocking = Blocking(0, block, tile.lanes, has_shortlists=False)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        return pending

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        (count, k), lanes = sink.rdists.shape, self.tile.lanes
        homes, by_home, rechecks = np.empty((3, count), np.int64)
        scratch = PacketScratch(
            homes,
            by_home,
            np.zeros(len(self.layout.cell_boxes) + 1, np.int64),
            np.empty((self.rows.width, lanes), np.float32),
            np.empty((list_length(k, sink.selector.eligible_share), lanes), np.float32),
            np.empty(lanes, np.float32),
            np.empty(BUNDLE_ROWS),
        )
        cells = _search(self.layout, sink, scratch, rechecks)
        cost = count * query_cost(self.rows, self.tile, k, cells * lanes / count)
        return Outcome(rechecks < 0, max(0, BUNDLE_ROWS * int(rechecks.sum())), cost)
