"""The ways to find a block of queries' neighbours. All but the last may give up on a query."""

import functools
import math
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple, Protocol

import numpy as np

from ...arrays import Array, spans
from ...frame import Frame
from ...metrics import Metric, Primitive
from . import packing, scan, shortlist, topk, tree
from .reading import Table
from .threads import run_tasks
from .tiles import Cpu, Tile

# One kernel call compares about this many values (some 30 ms), so that Ctrl-C is prompt.
SCREEN_CALL_TERMS = 2**31
EXACT_CALL_TERMS = 2**23
# What a pair costs beyond its features, counted in features.
PAIR_OVERHEAD = 16
# Rows that are not kept packed are packed this many bytes at a time, within the L2 cache.
SLAB_BYTES = 2**18
# With more packed rows than this, a lone group of queries spends its time waiting for memory.
CACHED_BYTES = 2**23


class Appetite(NamedTuple):
    """How a method likes its queries to be divided."""

    least_queries: int
    """With fewer than this for each thread, the rows are divided instead. 0: they never are."""
    most_queries: int
    multiple: int = 1


class Method(Protocol):
    appetite: Appetite

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Array:
        """Offer a share of the rows to the heaps. Return a mask of the queries that gave up.

        Spans that divide range(rows) at whole panels stand for shares that divide the rows.
        """


class Exhaustive:
    """The exact formula on every row."""

    appetite = Appetite(16, 128)

    def __init__(self, rows: Table) -> None:
        self.rows = rows

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Array:
        scratch = topk.new_scratch(self.rows.width)
        terms = len(nearest.points) * (self.rows.width + PAIR_OVERHEAD)
        for part in spans(span.stop, max(1, EXACT_CALL_TERMS // terms), span.start):
            if cancelled.is_set():
                break
            topk.measure_all(self.rows, part.start, part.stop, nearest, scratch)
        return np.zeros(len(nearest.points), bool)


class Pruned:
    """A k-d tree. A query gives up after `share` of the rows, when a scan would be quicker."""

    appetite = Appetite(0, 2048)

    def __init__(self, rows: Table, metric: Metric, share: float, threads: int) -> None:
        self.rows, self.share, self.tree = rows, share, tree.build_tree(rows, metric, threads)

    def arrange(self, queries: Table, chosen: Array) -> Array:
        """`chosen` in the tree's order, in which a query finds most of its rows in the cache."""
        leaves = np.empty(len(chosen), np.int64)
        tree.locate(self.tree, queries, chosen, leaves, topk.new_scratch(queries.width))
        return chosen[np.argsort(leaves)]

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Array:
        count, k = nearest.ranks.shape
        allowance = int(self.share * self.rows.rows) + 16 * (k + tree.LEAF_ROWS)
        depth = self.tree.leaves.bit_length() + 1
        work = (np.empty(depth, np.int64), np.empty(depth), topk.new_scratch(self.rows.width))
        given_up = np.zeros(count, bool)
        for part in spans(count, max(1, EXACT_CALL_TERMS // allowance)):
            if cancelled.is_set():
                break
            block = topk.Nearest(*(array[part] for array in nearest))
            tree.descend(self.rows, self.tree, block, allowance, given_up[part], *work)
        return given_up


class Screened:
    """A tile over all the rows, packed once by `keep_packed` or else again for each block.

    A query gives up when it rechecks over `share` of the rows: the next method would be quicker.
    """

    def __init__(self, rows: Table, tile: Tile, metric: Metric, frame: Frame, share: float) -> None:
        self.rows, self.tile, self.metric, self.frame, self.share = rows, tile, metric, frame, share
        self.centre = np.pad(frame.centre, (0, rows.width - rows.features))
        self.row_bytes = packing.row_bytes(tile, rows.features)
        self.panels: packing.Panels | None = None
        # Packing a row costs as much as screening it for dozens of queries.
        self.appetite = Appetite(256, 2400, tile.height)

    @functools.cached_property
    def screen(self) -> packing.Screen:
        return packing.compile_screen(self.tile, self.metric, self.frame)

    def _panels_in(self, size: int) -> int:
        return max(1, size // (self.row_bytes * self.tile.panel_rows))

    def keep_packed(self, threads: int) -> None:
        screen, count = self.screen, -(-self.rows.rows // self.tile.panel_rows)
        panels = packing.new_panels(screen, count)
        np.multiply(scattered(count), self.tile.panel_rows, out=panels.origins)

        def pack(span: slice, cancelled: Event) -> None:
            scratch = topk.new_scratch(self.rows.width)
            packing.pack_rows(screen, self.rows, self.centre, panels.part(span), scratch)

        parts = spans(count, self._panels_in(8 * SLAB_BYTES))
        run_tasks([functools.partial(pack, span) for span in parts], threads)
        self.panels, self.appetite = panels, Appetite(24, 1020, self.tile.height)

    def _slabs(self, span: slice, size: int, scratch: topk.Scratch) -> Iterator[packing.Panels]:
        """The panels numbered in `span`, at most `size` at a time."""
        if self.panels:
            yield from map(self.panels.part, spans(span.stop, size, span.start))
            return
        size = min(size, self._panels_in(SLAB_BYTES))
        buffer = packing.new_panels(self.screen, size)
        # Each slab is one run of rows, as they may be on a disk.
        for start in scattered(-(-(span.stop - span.start) // size)) * size + span.start:
            numbers = np.arange(start, min(start + size, span.stop))
            panels = buffer.part(slice(len(numbers)))
            panels.origins[:] = numbers * self.tile.panel_rows
            packing.pack_rows(self.screen, self.rows, self.centre, panels, scratch)
            yield panels

    def _pass(
        self, nearest: topk.Nearest, span: slice, guess: shortlist.Guess, cancelled: Event
    ) -> Array:
        """Screen the panels numbered in `span`, and return the queries' final records."""
        screen, (count, k) = self.screen, nearest.ranks.shape
        if self.panels and count <= screen.height and self.panels.words.nbytes > CACHED_BYTES:
            screen = packing.with_prefetch(screen, self.tile)
        scratch, groups = topk.new_scratch(self.rows.width), packing.new_groups(screen, count)
        packing.pack_queries(screen, nearest.points, self.centre, groups, scratch)
        work = (scan.new_hits(screen), shortlist.new_shortlist(count, k, guess), nearest, scratch)
        size = self._panels_in(SCREEN_CALL_TERMS // max(count, 2 * screen.height))
        done, total = 0, span.stop - span.start
        for panels in self._slabs(span, size, scratch):
            if cancelled.is_set() or groups.queries["given_up"].all():
                break
            # Early rows are rechecked more often than later ones, as the bound is still loose.
            seen = done + len(panels.origins)
            allowance = int(self.share * screen.panel_rows * min(2 * seen, total))
            slab = scan.Slab(panels, done, total, allowance + shortlist.capacity(k))
            scan.scan(screen, self.rows, slab, groups, *work)
            done = seen
        return groups.queries

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Array:
        span = slice(span.start // self.tile.panel_rows, -(-span.stop // self.tile.panel_rows))
        doubt = shortlist.rounding_doubt(self.rows.features) if self.tile.code_limit else 1.0
        records = self._pass(nearest, span, shortlist.Guess(doubt, bool(self.panels)), cancelled)
        if len(missed := np.flatnonzero(records["unproven"])):
            again = topk.empty_heaps(nearest.points[missed], nearest.ranks.shape[1])
            records[missed] = self._pass(again, span, shortlist.NO_GUESS, cancelled)
            nearest.ranks[missed], nearest.indices[missed] = again.ranks, again.indices
        return (records["given_up"] | records["unproven"]) != 0


def scattered(count: int) -> Array:
    """All of range(count), ordered so that any prefix is spread evenly over it.

    Rows sorted by class or by distance are then no worst case.
    """
    stride = max(1, round(count * 0.6180339887))
    while math.gcd(stride, count) != 1:
        stride += 1
    return np.arange(count) * stride % count


# A recheck costs about as much as this many pairs in a float32 tile, and in the exact scan.
FLOAT_PAIRS, EXACT_PAIRS = 48, 6
_DIFFERENCES = {
    Primitive.SQUARES: "squares",
    Primitive.ABSOLUTES: "absolutes",
    Primitive.MAXIMUM: "maximum",
}


def screen_tiles(cpu: Cpu, metric: Metric) -> list[Tile]:
    """The tiles that suit a metric, fastest and least precise first."""
    tiles = []
    if metric.primitive is Primitive.PRODUCTS:
        tiles = [cpu.codes, cpu.floats] if cpu.codes else [cpu.floats]
    elif metric.primitive is Primitive.SQUARES:
        tiles = [cpu.codes or cpu.floats]
    elif metric.primitive is Primitive.ABSOLUTES and cpu.codes:
        tiles = [cpu.codes.for_manhattan()]
    if step := _DIFFERENCES.get(metric.primitive):
        # Differences need a register for the gap and one for the sign mask.
        tiles.append(cpu.floats._replace(step=step, height=cpu.floats.height - 1))
    return tiles


def suits_tree(rows: Table, metric: Metric) -> bool:
    """Whether a tree is likely to visit so few rows that it beats the metric's fastest scan."""
    if metric.primitive is Primitive.PRODUCTS or metric.unit_rows:
        return False
    quick_scan = metric.primitive in (Primitive.SQUARES, Primitive.ABSOLUTES)
    return rows.features <= math.log2(rows.rows) / 2 - (2 if quick_scan else 1)
