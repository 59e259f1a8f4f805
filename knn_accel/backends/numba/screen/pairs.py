"""Searching the rows for their own neighbours, and screening each pair once for both of its rows.

Each row first guesses its bound from a sample of the others. The rows are then put in falling order
of their guesses, and each is screened against those from itself on. A pair that either row needs is
within the earlier row's bound, so it passes, and it is entered in both rows' lists. A full list
lowers its row's bound. Last, each row rechecks its list, and is answered if its k-th level is
within its bound: see `shortlist`.
"""

import functools
from collections.abc import Callable
from threading import Event
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import bdtr

from knn_accel.arrays import Array, round_up, spans
from knn_accel.core.lists import Lists
from knn_accel.threads import run_tasks

from ..exact import topk
from ..exact.selector import Selector
from ..exact.sorting import sort_into
from ..jit import caller, helper, implements, inlined, kernel, routine
from ..jit.array_types import Float32_1D, Int64_1D
from ..jit.signatures import Layout, Out
from ..jit.simd import I64, Code, Value
from ..method import CALL_COST, Statistics
from . import lowest, packing, scan, shortlist
from .bounds import QUERY, TINY, Queries, QueryRecord, level
from .microkernel import BUCKETS
from .screened import Screened

NAME = "each pair once"
# A larger sample costs its share of a scan, and a smaller one lets more pairs pass.
SAMPLE_SHARE = 1 / 16
# The share of rows whose guess may be too tight, at the price of an ordinary search each.
MISSES = 0.03
BLOCK_QUERIES = 600
# A query takes the lock on the lists for this many pairs at a time.
DUE = 256
# In `costs`: a pair's passing the tile, and the part of that spent under the lock.
PAIR_COST, LOCKED_COST = 20.0, 8.0

LIST = np.dtype([("bound", np.float32), ("length", np.int32), ("place", np.int32)])
ENTRY = np.dtype([("lower", np.float32), ("row", np.int32)])
CandidateLists: TypeAlias = Annotated[Array, Layout(LIST, 1)]
Entries: TypeAlias = Annotated[Array, Layout(ENTRY, 2)]


def set_lock(code: Code, variant: None, lock: Value, held: Value) -> None:
    """Routine: release a lock, or spin until it is taken."""
    word = lock.pointer(I64).raw

    def still_waiting() -> Value:
        before = held.wrap(code.builder.atomic_rmw("xchg", word, held.raw, "seq_cst"))
        return (before & held).differs(0)

    with code.repeat(still_waiting):
        pass


_call_lock = caller(set_lock)


@helper
def _thin(own: Any, entries: Array, lowers: Array) -> None:
    """Lower the bound of a full list until a quarter of it goes."""
    for c in range(len(entries)):
        lowers[c] = entries[c].lower
    most = shortlist.cutoff(lowers, len(entries), 3 * len(entries) // 4, np.inf)
    own.bound, kept = min(most - abs(most) * 2.0**-20 - TINY, own.bound), 0
    for c in range(len(entries)):
        entries[kept] = entries[c]
        kept += lowers[c] <= own.bound
    if kept == len(entries):
        own.bound, kept = np.nan, 0  # which admits nothing, and proves nothing
    own.length = kept


@inlined
def _enter(lists: Array, entries: Array, row: int, other: int, lower: float, spare: Array) -> None:
    own = lists[row]
    if lower <= own.bound:
        entry = entries[row, own.length]
        entry.lower, entry.row = lower, other
        own.length += 1
        if own.length == entries.shape[1]:
            _thin(own, entries[row], spare)


@implements(scan.Collector)
class BothLists(NamedTuple):
    """The collector that enters each pair in the lists of both of its rows."""

    candidates: scan.Candidates
    rows: Int64_1D
    """Which row each query is."""
    lists: Out[CandidateLists]
    entries: Out[Entries]
    spare: Out[Float32_1D]
    lock: Out[Int64_1D]
    set_lock: int

    def admits(self, i: int, row: int) -> bool:
        return True  # a search under a filter is not symmetric

    def drain(self, query: QueryRecord, i: int, panels_done: int, last: bool) -> None:
        row, lists, entries = self.rows[i], self.lists, self.entries
        _call_lock(self.set_lock, (self.lock, 1))
        for c in range(query.waiting):
            other, lower = self.candidates.indices[i, c], self.candidates.lowers[i, c]
            if lists[other].place >= lists[row].place:
                _enter(lists, entries, row, other, lower, self.spare)
            if lists[other].place > lists[row].place:
                _enter(lists, entries, other, row, lower, self.spare)
        _call_lock(self.set_lock, (self.lock, 0))
        query.waiting = 0


@kernel
def _publish_all(screen: packing.CompiledScreen, groups: packing.Groups) -> None:
    for i, query in enumerate(groups.queries):
        packing.publish(screen, query, groups.terms[i // screen.height], i % screen.height)


@kernel
def _recheck_lists(
    lists: CandidateLists, entries: Entries, queries: Out[Queries], collector: lowest.Lowest
) -> None:
    lowers, _, indices = collector.candidates
    for i, query in enumerate(queries):
        query.bound, query.waiting = lists[i].bound, lists[i].length
        for c in range(query.waiting):
            lowers[i, c], indices[i, c] = entries[i, c].lower, entries[i, c].row
        collector.drain(query, i, len(queries), bool(np.bool_(True)))
        worst = collector.sink.rdists[i, 0]
        query.unproven = not (
            worst < np.inf and level(collector.reach.bounds, worst) <= lists[i].bound
        )


def _wanted(k: int) -> int:
    """The least m for which the sample seldom holds m of a row's k nearest."""
    return 1 + int(np.searchsorted(bdtr(np.arange(k + 1), k, SAMPLE_SHARE), 1 - MISSES))


def list_length(k: int, rechecks: float) -> int:
    """Room for a row's list, if an ordinary search rechecks so many rows for a query."""
    return int(3 * max(rechecks, k)) + 32


def peak_bytes(method: Screened, length: int) -> int:
    """Apart from the result."""
    return method.rows.rows * (method.row_bytes + length * ENTRY.itemsize + 64)


def is_possible(method: Screened, k: int) -> bool:
    return bool(method.panels) and k <= method.rows.rows < 2**31 and _wanted(k) <= BUCKETS // 2


def saves_time(method: Screened, k: int, rechecks: float, threads: int) -> bool:
    """Whether half the scan is worth more than the sample, the lists and the misses."""
    passes = max(rechecks / k, 1) * _wanted(k) / SAMPLE_SHARE
    extra = method.cost * (SAMPLE_SHARE + 2 * MISSES) + passes * PAIR_COST + 4 * method.recheck_cost
    return is_possible(method, k) and max(extra, threads * passes * LOCKED_COST) < 0.4 * method.cost


class PairSearch:
    """Fills in `found`, with lists of `length` candidates, for blocks of at most `block` rows."""

    def __init__(
        self, method: Screened, selector: Selector, found: Lists, length: int, block: int
    ) -> None:
        count, self.k = found.rdists.shape
        self.method = method
        self.selector = selector
        self.found = found
        self.lists = np.zeros(count, LIST)
        self.entries = np.empty((count, length), ENTRY)
        self.block = min(BLOCK_QUERIES, block)
        self.no_radius = np.full(count, np.inf)
        self.lock = np.zeros(1, np.int64)

    def _block_for_one_call(self, row_cost: float) -> int:
        """The rows in a block, for a step that makes one kernel call and so cannot stop midway."""
        affordable = int(CALL_COST / row_cost) + 1
        return min(self.block, round_up(affordable, self.method.tile.height))

    def _groups(self, rows: Array) -> packing.Groups:
        points = topk.points_of(self.method.rows, rows)
        return packing.pack_queries(self.method.screen, points, self.method.centre)

    def guess(self, block: slice, cancelled: Event) -> None:
        method, groups = self.method, self._groups(np.arange(block.start, block.stop))
        assert method.panels
        sample = method.panels.part(slice(int(SAMPLE_SHARE * len(method.panels.ids)) + 1))
        minima = shortlist.new_minima(method.screen)
        shortlist.guess_bounds(
            method.screen, sample, groups, _wanted(self.k), method.caution, minima
        )
        # A wild row can screen nothing. It goes last, so that it is screened by the others.
        wild = groups.queries["given_up"] != 0
        self.lists["bound"][block] = np.where(
            wild, np.nan, groups.queries["bound"].clip(-1e38, 1e38)
        )

    def arrange(self, threads: int) -> None:
        method, self.guesses = self.method, self.lists["bound"].copy()
        self.order = np.argsort(-self.guesses)
        self.lists["place"][self.order] = np.arange(len(self.order))
        self.panels = packing.pack_in_order(
            method.screen, method.rows, method.centre, self.order, threads
        )

    def screen(self, block: slice, cancelled: Event) -> None:
        screen, rows = self.method.screen, self.order[block]
        groups, hits = self._groups(rows), scan.new_hits(screen)
        groups.queries["bound"], groups.queries["due"] = self.guesses[rows], DUE
        _publish_all(screen, groups)
        collector = BothLists(
            scan.new_candidates(len(rows), DUE + screen.panel_rows),
            rows,
            self.lists,
            self.entries,
            np.empty(self.entries.shape[1], np.float32),
            self.lock,
            routine(set_lock, None),
        )
        total = len(self.panels.ids)
        for part in spans(
            total, self.method.call_panels(len(rows)), block.start // screen.panel_rows
        ):
            if not cancelled.is_set():
                scan.scan(
                    screen, self.panels.part(part), groups, hits, collector, part.stop == total
                )

    def recheck(self, block: slice, cancelled: Event) -> tuple[Array, int]:
        method, length = self.method, self.entries.shape[1]
        rows = np.arange(block.start, block.stop)
        heaps = topk.empty_heaps(method.rows, rows, self.no_radius, self.k, self.selector)
        reach = lowest.Reach(method.screen.bounds, 1.0, np.zeros(len(rows)))
        records = np.zeros(len(rows), QUERY)
        collector = lowest.new_lowest(length, length, length, reach, method.rows, heaps)
        _recheck_lists(self.lists[block], self.entries[block], records, collector)
        sort_into(heaps.rdists, heaps.indices, rows, self.found)
        return rows[records["unproven"] != 0], int(records["rechecked"].sum())

    def run(self, threads: int, advance: Callable[[int], None]) -> tuple[Array, Statistics]:
        """Return the rows whose neighbours are not proven."""
        method, count = self.method, len(self.lists)

        def screen(block: slice, cancelled: Event) -> None:
            self.screen(block, cancelled)
            advance((count - block.start) ** 2 // count - (count - block.stop) ** 2 // count)

        def for_each_block(step: Callable[[slice, Event], Any], size: int) -> list[Any]:
            tasks = [functools.partial(step, block) for block in spans(count, size)]
            return run_tasks(tasks, threads)

        for_each_block(self.guess, self._block_for_one_call(SAMPLE_SHARE * method.cost))
        self.arrange(threads)
        for_each_block(screen, self.block)
        list_cost = self.entries.shape[1] * method.recheck_cost
        outcomes = for_each_block(self.recheck, self._block_for_one_call(list_cost))
        unproven, rechecks = zip(*outcomes, strict=True)
        left = np.concatenate(unproven)
        cost = count * method.cost * (0.5 + SAMPLE_SHARE) + sum(rechecks) * method.recheck_cost
        return left, Statistics(NAME, count, count - len(left), sum(rechecks), cost, 0)
