"""The method that screens rows with missing values, one panel at a time for a block of queries.

Each block packs the panels anew, so no copy of the rows is kept.
"""

from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric

from ...frame import Frame, sample_size
from ...portable.missing import frame_with_holes
from .. import costs
from ..exact import topk
from ..exact.reading import Table, read
from ..exact.selector import any_eligible
from ..jit import caller, helper, kernel, routine, trailing_zeros
from ..jit.array_types import Float32_1D, Float64_1D, Float64_2D, Int32_1D, Int64_1D, Int64_2D
from ..jit.cache_lines import aligned
from ..jit.signatures import Out
from ..method import CALL_COST, Blocking, Outcome
from .tile import LimitConstants, PanelShape, bound_for, framed, limit_for, screen_panel

# Four sums and four counts hide the latency of the arithmetic, and fit any CPU's registers.
MAX_VECTORS = 4
# A panel of wide rows has fewer vectors, to keep within this. A value and its mark take 8 bytes.
PANEL_BYTES, VALUE_BYTES = 2**18, 8
# A vector that straddles two cache lines takes twice as long to load.
# Packing a row costs about as much as the exact formula does for this many queries.
MIN_QUERIES = 6
# And as much as screening it does for this many.
PACKING_QUERIES = 64
# A block's lists of values, and its heaps, stay in the L2 cache.
BLOCK_QUERIES = 1024
# In `costs`, for a vector of rows: the test against a limit, and one feature.
TEST_COST, FEATURE_COST = 1.0, 0.3
# Whatever the next method costs, a query may have this many rechecks for each place in its heap.
RECHECKS_FOR_A_PLACE = 16
# It passes over every row, as no sum is negative.
GIVEN_UP = -1.0

_call_screen = caller(screen_panel)


class SharedLayout(NamedTuple):
    """How values are framed and packed, and the routine that screens them."""

    centre: Float64_1D
    scale: float
    bound: LimitConstants
    panel_rows: int
    screen: int


class PackedQueries(NamedTuple):
    """Queries as `screen_panel` takes them. Query i here is query `owners[i]` of the sink."""

    owners: Int64_1D
    starts: Int64_1D
    offsets: Out[Int32_1D]
    values: Out[Float32_1D]
    peaks: Out[Float64_1D]
    limits: Out[Float32_1D]
    rechecks: Out[Int64_1D]
    hits: Out[Int64_2D]


def new_block(layout: SharedLayout, points: Array, max_rdists: Array) -> PackedQueries:
    count, features = len(points), len(layout.centre)
    lengths = features - np.count_nonzero(np.isnan(points), axis=1)
    owners = np.argsort(lengths, kind="stable")  # loops of one length in a row are well predicted
    starts = np.concatenate([[0], np.cumsum(lengths[owners])])
    block = PackedQueries(
        owners,
        starts,
        offsets=np.empty(starts[-1], np.int32),
        values=np.empty(starts[-1], np.float32),
        peaks=np.zeros(count),
        limits=np.empty(count, np.float32),
        rechecks=np.zeros(count, np.int64),
        hits=np.empty((count, 2), np.int64),
    )
    _pack_queries(layout, points, np.ascontiguousarray(max_rdists), block)
    return block


@kernel
def _pack_queries(
    layout: SharedLayout, points: Float64_2D, max_rdists: Float64_1D, block: PackedQueries
) -> None:
    for i, owner in enumerate(block.owners):
        entry = block.starts[i]
        for column, centre in enumerate(layout.centre):
            if not np.isnan(points[owner, column]):
                value = framed(points[owner, column], centre, layout.scale)
                block.offsets[entry] = 2 * layout.panel_rows * column
                block.values[entry] = value
                block.peaks[i] = max(block.peaks[i], abs(value))
                entry += 1
        block.limits[i] = limit_for(layout.bound, block.peaks[i], max_rdists[owner])


@helper
def _pack_panel(
    rows: Table, first: int, count: int, layout: SharedLayout, panel: Array, scratch: topk.Scratch
) -> None:
    for member in range(count):
        scratch.indices[member] = first + member
    done = 0
    while done < count:
        length = read(rows, scratch.indices[done:count], scratch.points)
        for column, centre in enumerate(layout.centre):
            values = panel[2 * layout.panel_rows * column + done :]
            marks = values[layout.panel_rows :]
            for member in range(length):
                value = scratch.points[member, column]
                is_present = not np.isnan(value)
                values[member] = -framed(value, centre, layout.scale) if is_present else 0.0
                marks[member] = is_present
        done += length


@kernel
def _scan_panels(
    rows: Table,
    firsts: Int64_1D,
    stop: int,
    layout: SharedLayout,
    block: PackedQueries,
    allowance: int,
    sink: topk.Sink,
    panel: Out[Float32_1D],
    scratch: topk.Scratch,
) -> None:
    """Offer the sink what it may want of the panels that begin at `firsts` and end by `stop`."""
    queries = (len(block.owners), block.starts, block.offsets, block.values, block.limits)
    for first in firsts:
        count = min(layout.panel_rows, stop - first)
        _pack_panel(rows, first, count, layout, panel, scratch)
        for hit in range(_call_screen(layout.screen, (panel, *queries, block.hits))):
            i, bits = block.hits[hit, 0], block.hits[hit, 1]
            owner = block.owners[i]
            kept = 0
            while bits:
                member = trailing_zeros(bits)
                bits &= bits - 1
                if member < count and any_eligible(sink.selector, owner, first + member):
                    scratch.indices[kept] = first + member
                    kept += 1
            topk.recheck(rows, sink, owner, scratch.indices[:kept], scratch)
            block.rechecks[i] += kept
            if block.rechecks[i] > allowance:
                block.limits[i] = GIVEN_UP
            else:
                block.limits[i] = limit_for(layout.bound, block.peaks[i], sink.rdists[owner, 0])


class SharedScan:
    """A query may spend on rechecks what the next method would cost it, which is `next_cost`."""

    name = "float32 scan of shared columns"
    order = None
    blocking = Blocking(2 * PACKING_QUERIES, BLOCK_QUERIES)

    def __init__(self, rows: Table, lanes: int, metric: Metric, next_cost: float) -> None:
        self.rows = rows
        fitting = PANEL_BYTES // (VALUE_BYTES * lanes * rows.features)
        self.shape = PanelShape(lanes, max(1, min(MAX_VECTORS, fitting)))
        self.pair_cost = (TEST_COST + FEATURE_COST * rows.features) / lanes
        self.cost = rows.rows * self.pair_cost
        self.recheck_cost = costs.recheck(metric, rows.features)
        self.allowance = next_cost / self.recheck_cost

    def frame(self) -> Frame:
        rows = self.rows
        size = min(rows.rows, sample_size(rows.features, PANEL_BYTES))
        sample = topk.points_of(rows, np.arange(size) * rows.rows // size)
        return frame_with_holes(sample[:, : rows.features])

    @cached_property
    def layout(self) -> SharedLayout:
        frame = self.frame()
        screen = routine(screen_panel, self.shape)
        return SharedLayout(frame.centre, frame.scale, bound_for(frame), self.shape.rows, screen)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        return pending if len(pending) >= MIN_QUERIES else pending[:0]

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        rows, layout = self.rows, self.layout
        count, places = sink.rdists.shape
        block = new_block(layout, sink.points, sink.rdists[:, 0])
        panel = aligned(np.zeros, (2 * layout.panel_rows * rows.features,), np.float32)
        scratch = topk.new_scratch(rows.width)
        length = span.stop - span.start
        allowance = int(self.allowance * length / rows.rows)
        allowance += layout.panel_rows + RECHECKS_FOR_A_PLACE * places
        # In a sorted table, each panel up to a query's own would be nearer than all before it.
        firsts = np.arange(span.start, span.stop, layout.panel_rows)
        np.random.default_rng(0).shuffle(firsts)
        panel_cost = (count + PACKING_QUERIES) * layout.panel_rows * self.pair_cost
        for part in spans(len(firsts), int(CALL_COST / panel_cost) + 1):
            if cancelled.is_set() or (block.rechecks > allowance).all():
                break
            some = firsts[part]
            _scan_panels(rows, some, span.stop, layout, block, allowance, sink, panel, scratch)
        given_up = np.empty(count, bool)
        given_up[block.owners] = block.rechecks > allowance
        rechecks = int(block.rechecks.sum())
        cost = count * length * self.pair_cost + rechecks * self.recheck_cost
        return Outcome(given_up, rechecks, cost)
