"""The method that screens every row with a tile."""

import math
import threading
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple, assert_never

import numpy as np

from knn_accel.arrays import Array, ceil_div, spans
from knn_accel.backends.frame import Frame
from knn_accel.core.lists import NO_ROW
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric, Primitive

from .. import costs
from ..exact import topk
from ..exact.reading import Table
from ..jit import kernel
from ..jit.array_types import Int64_1D, UInt8_1D
from ..jit.signatures import Out
from ..method import CALL_COST, Blocking, Outcome
from . import lowest, packing, scan, shortlist
from .bounds import MOST_POWER, Queries
from .tiles import Cpu, Tile

# Rows that are not kept packed are packed this many bytes at a time, within the L2 cache.
SLAB_BYTES = 2**18
# With more packed rows than this, a lone group of queries spends its time waiting for memory.
CACHED_BYTES = 2**23
# Below this many terms, no screen is set up.
DIRECT_TERMS = 2**16
# A workspace for up to this many neighbours in all is kept for the next search.
KEPT_NEIGHBOURS = 128
# Whatever the next method costs, a query may have so many rechecks, and so many for each neighbour.
# But past one for each, they may take only so many times as long as its shortlist.
LEAST_RECHECKS, NEIGHBOUR_RECHECKS, SPARE_SHORTLISTS = 32, 4, 6
# Packing a row takes this many rechecks longer than reading it, and so many times that if a panel
# is larger than this.
PACKING_RECHECKS, UNCACHED_PACKING, CACHED_PANEL_BYTES = 0.5, 10, 2**21
# In a grid, the exact formula takes this share of its time for a lone pair.
GRID_SHARE = 0.5


class Screened:
    """A tile over all the rows, packed once by `keep_packed` or else again for each block.

    A query may spend on rechecks what the next method would cost it, which is `next_cost`.
    """

    def __init__(
        self, rows: Table, tile: Tile, metric: Metric, frame: Frame, next_cost: float
    ) -> None:
        self.rows, self.tile, self.metric, self.frame = rows, tile, metric, frame
        self.cost = rows.rows * tile.pair_cost(rows.features)
        self.recheck_cost = costs.recheck(metric, rows.features)
        self.allowance = next_cost / self.recheck_cost
        self.caution = shortlist.rounding_caution(frame.active) if tile.code_limit else 1.0
        self.centre = np.concatenate([frame.centre, np.zeros(rows.width - rows.features)])
        self.row_bytes = packing.row_bytes(tile, rows.features)
        self.name = "int8 scan" if tile.code_limit else f"float32 scan of {tile.step}"
        self._kept = threading.local()
        self.panels: packing.Panels | None = None
        # Packing a row costs as much as screening it for dozens of queries.
        self.blocking = Blocking(256, 2400, tile.height)

    @cached_property
    def screen(self) -> packing.CompiledScreen:
        return packing.compile_screen(self.tile, self.metric, self.frame)

    @property
    def packed_bytes(self) -> int:
        return self.row_bytes * (self.rows.rows + self.tile.panel_rows)

    def _panels_in(self, size: int) -> int:
        return max(1, size // (self.row_bytes * self.tile.panel_rows))

    def call_panels(self, queries: int) -> int:
        """How many panels one kernel call should screen."""
        pair = self.tile.pair_cost(self.rows.features)
        return int(CALL_COST / (pair * self.tile.panel_rows * max(queries, 12))) + 1

    def _assign(self, panels: packing.Panels, numbers: Array) -> None:
        """Give each panel the consecutive rows that its number stands for."""
        length, last = self.tile.panel_rows, numbers.argmax()
        np.add(numbers[:, None] * length, np.arange(length), out=panels.ids)
        panels.ids[last, self.rows.rows - numbers[last] * length :] = NO_ROW

    def keep_packed(self, threads: int) -> None:
        screen, count = self.screen, -(-self.rows.rows // self.tile.panel_rows)
        panels = packing.new_panels(screen, count)
        self._assign(panels, scattered(count))
        packing.pack_all(screen, self.rows, self.centre, panels, threads)
        self.panels, self.blocking = panels, Blocking(24, 1020, self.tile.height)

    def _slabs(self, span: slice, size: int, scratch: topk.Scratch) -> Iterator[packing.Panels]:
        """The panels numbered in `span`, at most `size` at a time."""
        if self.panels and span.stop - span.start == len(self.panels.ids) <= size:
            yield self.panels
            return
        if self.panels:
            yield from map(self.panels.part, spans(span.stop, size, span.start))
            return
        size = min(size, self._panels_in(SLAB_BYTES))
        buffer = packing.new_panels(self.screen, size)
        # Each slab is one run of rows, as they may be on a disk.
        for start in scattered(-(-(span.stop - span.start) // size)) * size + span.start:
            numbers = np.arange(start, min(start + size, span.stop))
            panels = buffer.part(slice(len(numbers)))
            self._assign(panels, numbers)
            packing.pack_rows(self.screen, self.rows, self.centre, panels, scratch)
            yield panels

    def _screen_for(self, count: int) -> packing.CompiledScreen:
        screen = self.screen
        if self.panels and count <= screen.height and self.panels.words.nbytes > CACHED_BYTES:
            return packing.with_prefetch(screen, self.tile)
        return screen

    def _workspace(self, count: int, k: int) -> shortlist.Workspace:
        """Each thread keeps a small one, as making it takes as long as a small search.

        That fits in `executor.SPARE_BYTES`. A limit too tight for packed rows has none to spare.
        """
        shape, work = getattr(self._kept, "workspace", (None, None))
        if work is None or shape != (count, k):
            work = shortlist.new_workspace(self.screen, self.rows, count, k)
            if self.panels and count * k <= KEPT_NEIGHBOURS and count <= self.tile.height:
                self._kept.workspace = (count, k), work
        return work

    def _allowance(self, span: slice) -> int:
        """The rechecks that a query can afford in the panels numbered in `span`."""
        return int(
            self.allowance * (span.stop - span.start) * self.tile.panel_rows / self.rows.rows
        )

    def _spare_rechecks(self, k: int) -> int:
        affordable = k + int(SPARE_SHORTLISTS * costs.shortlisted(k) / self.recheck_cost)
        return min(NEIGHBOUR_RECHECKS * k + LEAST_RECHECKS, affordable)

    def _pass_nearest(
        self, heaps: topk.Nearest, span: slice, guess: shortlist.Guess, cancelled: Event
    ) -> Array:
        """Screen the panels numbered in `span`, and return the queries' final records."""
        count, k = heaps.rdists.shape
        screen, work = self._screen_for(count), self._workspace(count, k)
        packing.fill_groups(screen, heaps.points, self.centre, work.groups, work.scratch)
        allowance = self._allowance(span) + shortlist.capacity(k)
        # The next method would read each row once for all the queries.
        most_rechecks = self._allowance(span) + self._spare_rechecks(k) + self.rows.rows // count
        done, total = 0, span.stop - span.start
        for panels in self._slabs(span, self.call_panels(count), work.scratch):
            if not done:
                shortlist.start_bounds(screen, panels, work, guess, heaps, total)
            progress = shortlist.ScanProgress(done, total, allowance, most_rechecks)
            collector = shortlist.new_shortlist(screen, work, guess, progress, self.rows, heaps)
            done += len(panels.ids)
            searching = scan.scan(screen, panels, work.groups, work.hits, collector, done == total)
            if not searching or cancelled.is_set():
                break
        return work.groups.queries

    def _pass_within(self, sink: topk.Sink, span: slice, cancelled: Event) -> Array:
        """The same for a radius, which needs no guesses."""
        count = len(sink.points)
        screen = self._screen_for(count)
        groups, hits = packing.pack_queries(screen, sink.points, self.centre), scan.new_hits(screen)
        reach = lowest.Reach(screen.bounds, 1.0, np.zeros(count))
        collector = lowest.begin(screen, groups, self._allowance(span), reach, self.rows, sink)
        left = span.stop - span.start
        for panels in self._slabs(span, self.call_panels(count), collector.scratch):
            left -= len(panels.ids)
            if (
                not scan.scan(screen, panels, groups, hits, collector, not left)
                or cancelled.is_set()
            ):
                break
        return groups.queries

    @property
    def order(self) -> Array | None:
        return self.panels.ids.reshape(-1) if self.panels else None

    @property
    def _packing_cost(self) -> float:
        is_cached = self.row_bytes * self.tile.panel_rows <= CACHED_PANEL_BYTES
        return PACKING_RECHECKS * self.recheck_cost * (1 if is_cached else UNCACHED_PACKING)

    def cost_among(self, count: int) -> float:
        """What each of so many queries costs, with its rounding and its share of any packing."""
        packed_rows = 0 if self.panels else self.rows.rows / count
        return self.cost + self.recheck_cost + packed_rows * self._packing_cost

    def _least_queries(self) -> float:
        """How many repay packing the rows, where the exact formula would only read them."""
        exact = costs.exact_pair(self.metric, self.rows.width) * GRID_SHARE
        return self._packing_cost / max(exact - self.cost / self.rows.rows, exact * GRID_SHARE)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        small = len(pending) * self.rows.rows * self.rows.width < DIRECT_TERMS
        few = not self.panels and len(pending) < self._least_queries()
        return pending[:0] if small or few else pending

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        share = (span.stop - span.start) / self.rows.rows
        panel_rows, (count, k) = self.tile.panel_rows, sink.rdists.shape
        span = slice(span.start // panel_rows, ceil_div(span.stop, panel_rows))
        if isinstance(sink, topk.Nearest):
            max_rdists = sink.rdists[:, :1].copy()
            guess = shortlist.Guess(self.caution, bool(self.panels))
            records = self._pass_nearest(sink, span, guess, cancelled)
        else:
            records = self._pass_within(sink, span, cancelled)
        given_up, totals = np.empty(count, np.uint8), np.empty(len(_Totals._fields), np.int64)
        _add_up(records, given_up, totals)
        if repeated := _Totals(*totals.tolist()).missed:
            assert isinstance(sink, topk.Nearest)  # nothing else guesses
            missed = np.flatnonzero(records["unproven"] > records["crowded"])
            again = sink.part(missed)
            again.rdists[:], again.indices[:] = max_rdists[missed], NO_ROW
            records = records.copy()  # the second pass may use the same workspace
            records[missed] = self._pass_nearest(again, span, shortlist.NO_GUESS, cancelled)
            sink.rdists[missed], sink.indices[missed] = again.rdists, again.indices
            _add_up(records, given_up, totals)
        _, rechecks, passes = totals.tolist()
        cost = (passes + repeated) * share * self.cost + rechecks * self.recheck_cost
        cost += passes * costs.shortlisted(k)
        return Outcome(given_up.view(bool), rechecks, cost, repeated)


class _Totals(NamedTuple):
    missed: int
    """The queries whose guess was too tight."""
    rechecks: int
    passes: int
    """The queries that went through all the rows."""


@kernel
def _add_up(records: Queries, given_up: Out[UInt8_1D], totals: Out[Int64_1D]) -> None:
    """Mark the queries that are not answered, and write the fields of `_Totals`."""
    missed = rechecks = passes = 0
    for i, query in enumerate(records):
        given_up[i] = (query.given_up | query.unproven) != 0
        missed += query.unproven > query.crowded
        rechecks += query.rechecked
        passes += not query.given_up
    totals[0], totals[1], totals[2] = missed, rechecks, passes


def scattered(count: int) -> Array:
    """All of range(count), ordered so that any prefix is spread evenly over it.

    Rows sorted by class or by distance are then no worst case.
    """
    stride = max(1, round(count * 0.6180339887))
    while math.gcd(stride, count) != 1:
        stride += 1
    return np.arange(count) * stride % count


def screen_tiles(cpu: Cpu, metric: Metric) -> list[Tile]:
    """The tiles that suit a metric, fastest and least precise first."""
    codes = [cpu.codes] if cpu.codes else []
    match metric.primitive:
        case Primitive.PRODUCTS:
            return [*codes, cpu.floats]
        case Primitive.SQUARES:
            return [cpu.codes or cpu.floats, cpu.floats.of_gaps("squares")]
        case Primitive.ABSOLUTES:
            return [*(tile.for_manhattan() for tile in codes), cpu.floats.of_gaps("absolutes")]
        case Primitive.MAXIMUM:
            return [cpu.floats.of_gaps("maximum")]
        case Primitive.POWERS:
            return [cpu.floats.of_powers(metric.p)] if metric.p <= MOST_POWER else []
        case Primitive.UNEQUAL | Primitive.BITS | Primitive.SETS | Primitive.SHARED_SQUARES:
            return []
    assert_never(metric.primitive)
