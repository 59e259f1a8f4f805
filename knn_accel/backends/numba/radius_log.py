"""Radius search: the same methods, with a sink that logs every row within a fixed rdist."""

import functools
import threading
from collections.abc import Callable, Sequence
from threading import Event
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW, Lists, Pairs
from knn_accel.threads import run_tasks

from .exact import topk
from .exact.reading import Table
from .exact.selector import Selector, is_eligible, member, member_span
from .exact.sorting import sort_heap
from .executor import Executor, Workers
from .jit import implements, kernel
from .jit.array_types import Float64_1D, Float64_2D, Int64_1D
from .jit.signatures import Out
from .method import Blocking, Method, Outcome

# A log has room for this many times the entries expected. A fuller block is searched again.
HEADROOM = 4
# A query is expected to find this many rows at first, and later this many more than the mean.
FIRST_GUESS, SPARE_ENTRIES = 64, 8
# Fewer entries than this are sorted sooner than another thread wakes up.
TASK_ENTRIES = 2**13

PairArrays: TypeAlias = tuple[Out[Int64_1D], Out[Int64_1D], Out[Float64_1D]]
"""`Pairs`, as kernels take them."""


@implements(topk.Sink)
@implements(topk.LineSink)
class Log(NamedTuple):
    """The sink. It counts every eligible row, and logs them while there is room."""

    points: Float64_2D
    rdists: Float64_2D
    selector: Selector
    owners: Int64_1D
    counts: Out[Int64_1D]
    length: Out[Int64_1D]
    pairs: PairArrays

    def part(self, span: slice) -> "Log":
        return self._replace(
            points=self.points[span],
            rdists=self.rdists[span],
            selector=self.selector.for_queries(span),
            owners=self.owners[span],
            counts=self.counts[span],
        )

    def offer(self, i: int, rdist: float, row: int) -> None:
        owners, positions, rdists = self.pairs
        place, stop = member_span(self.selector, row)
        before = slot = self.length[0]
        while place < stop and (slot < len(owners) or self.selector.is_filtered):
            position = member(self.selector, place)
            place += 1
            if not is_eligible(self.selector, i, position):
                continue
            if slot < len(owners):
                owners[slot], positions[slot], rdists[slot] = self.owners[i], position, rdist
            slot += 1
        slot += stop - place  # copies that need only be counted
        self.length[0] = slot
        self.counts[i] += slot - before


@kernel
def _deal(
    pairs: PairArrays, offsets: Int64_1D, rdists: Out[Float64_1D], indices: Out[Int64_1D]
) -> None:
    """Put pairs in their owners' lists, which are heaps."""
    owners, pair_indices, pair_rdists = pairs
    for c, owner in enumerate(owners):
        start, stop = offsets[owner], offsets[owner + 1]
        topk.push(rdists[start:stop], indices[start:stop], pair_rdists[c], pair_indices[c])


@kernel
def _sort_lists(
    owners: Int64_1D, offsets: Int64_1D, rdists: Out[Float64_1D], indices: Out[Int64_1D]
) -> None:
    for owner in owners:
        start, stop = offsets[owner], offsets[owner + 1]
        sort_heap(rdists[start:stop], indices[start:stop])


class RadiusExecutor(Executor):
    """The rows within each query's greatest rdist. They are listed up to `max_entries` in all."""

    k = 1

    def __init__(
        self, queries: Table, max_rdists: Array, workers: Workers, max_entries: int
    ) -> None:
        super().__init__(queries, max_rdists, workers)
        self.max_entries = max_entries
        self.counts = np.zeros(queries.rows, np.int64)
        self._entries = 0
        self._answered = 0
        self._pieces: list[tuple[Array, list[Pairs]]] = []
        """For each block, the queries that it answered, and their pairs."""
        self._keeping = threading.Lock()

    def _log(self, selector: Selector, block: Array, room: int) -> Log:
        owners, indices = np.empty((2, room), np.int64)
        return Log(
            points=topk.points_of(self.queries, block),
            rdists=self.max_rdists[block].reshape(-1, 1),
            selector=selector.for_queries(block),
            owners=np.arange(len(block)),
            counts=np.zeros(len(block), np.int64),
            length=np.zeros(1, np.int64),
            pairs=Pairs(owners, indices, np.empty(room)),
        )

    def _search(
        self, method: Method, selector: Selector, block: Array, share: slice, cancelled: Event
    ) -> tuple[Log, Outcome]:
        each = self._entries / self._answered + SPARE_ENTRIES if self._answered else FIRST_GUESS
        thread_room = max(0, self.max_entries - self._entries) // self.workers.threads
        room = min(int(HEADROOM * each * len(block)), thread_room)
        log = self._log(selector, block, room)
        outcome = method.search(log, share, cancelled)
        free, length = self.max_entries - self._entries, log.length[0]
        if room < length and 0 < log.counts[~outcome.given_up].sum() <= free:
            if length <= free:
                log = self._log(selector, block, length)
                outcome = method.search(log, share, cancelled)
            else:  # queries that gave up have filled the log, so the others go on with them
                outcome = outcome._replace(given_up=outcome.given_up | (log.counts > 0))
        return log, outcome

    def _keep(self, block: Array, found: Sequence[Log], given_up: Array) -> None:
        counts = np.where(given_up, 0, np.sum([log.counts for log in found], axis=0))
        self.counts[block] = counts
        kept = []
        for log in found:
            pairs = Pairs(*(array[: log.length[0]] for array in log.pairs))
            pairs = pairs.only(~given_up[pairs.owners])
            kept.append(pairs._replace(owners=block[pairs.owners]))
        with self._keeping:
            self._entries += int(counts.sum())
            self._answered += len(block)
            if sum(len(pairs.owners) for pairs in kept) < counts.sum():  # a log was too short
                self.max_entries = -1
            self._pieces.append((block[~given_up], kept))
            if self._entries > self.max_entries:
                self._pieces.clear()

    def result(self) -> Lists:
        if self._entries > self.max_entries:
            return Lists.of_counts(self.counts)
        total = int(self.counts.sum())
        lists = Lists(np.full(total, np.inf), np.full(total, NO_ROW), self.counts)
        offsets = lists.offsets()

        def arrange(owners: Array, pieces: list[Pairs], cancelled: Event) -> None:
            for pairs in pieces:
                _deal(pairs, offsets, lists.rdists, lists.indices)
            _sort_lists(owners, offsets, lists.rdists, lists.indices)

        threads = self.workers.threads if total > TASK_ENTRIES else 1
        run_tasks([functools.partial(arrange, *piece) for piece in self._pieces], threads)
        return lists


class SymmetricExecutor(RadiusExecutor):
    """The rows within one rdist of each other. Each pair is met once, and then mirrored.

    Blocks follow the `first` method's order of the rows, and search from their own place on.
    """

    def __init__(
        self,
        first: Method,
        max_rdists: Array,
        workers: Workers,
        max_entries: int,
        advance: Callable[[int], None],
    ) -> None:
        super().__init__(first.rows, max_rdists, workers, max_entries)
        assert first.order is not None
        self.first = first
        self.advance = advance
        self.end = len(first.order)
        is_filled = first.order != NO_ROW
        self.places = np.empty(first.rows.rows, np.int64)
        self.places[first.order[is_filled]] = np.flatnonzero(is_filled)

    def _admit(self, method: Method, pending: Array) -> Array:
        if method is self.first:
            return pending[np.argsort(self.places[pending])]
        return super()._admit(method, pending)

    def _divide(self, method: Method, blocking: Blocking, count: int) -> tuple[int, list[slice]]:
        return super()._divide(method, blocking._replace(least_queries=0), count)

    def _search(
        self, method: Method, selector: Selector, block: Array, share: slice, cancelled: Event
    ) -> tuple[Log, Outcome]:
        if method is self.first:
            share = slice(int(self.places[block[0]]), self.end)
            self.advance(len(block) * (2 * (self.end - share.start) - len(block)) // self.end)
        return super()._search(method, selector, block, share, cancelled)

    def result(self) -> Lists:
        both_ways = []
        for pairs in (pairs for _, pieces in self._pieces for pairs in pieces):
            lead = self.places[pairs.indices] - self.places[pairs.owners]
            owners, indices, rdists = pairs.only(lead > 0)
            both_ways += [pairs.only(lead >= 0), Pairs(indices, owners, rdists)]
        if both_ways:
            owners = np.concatenate([pairs.owners for pairs in both_ways])
            self.counts = np.bincount(owners, minlength=self.queries.rows)
            self._pieces = [(np.arange(self.queries.rows), both_ways)]
        return super().result()
