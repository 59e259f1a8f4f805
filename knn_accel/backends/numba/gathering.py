"""Radius search: the same methods, with a sink that logs every row within a fixed limit."""

import functools
import threading
from collections.abc import Callable, Sequence
from threading import Event
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_accel.arrays import Array

from ..within import Pairs, Within, unlisted
from .copies import Copies
from .division import Division
from .exact import topk
from .exact.reading import Table
from .jit import implements, kernel
from .jit.arrays import Float64_1D, Float64_2D, Int64_1D, Out
from .method import Blocking, Method, Outcome
from .screen.tiles import Cpu
from .threads import run_tasks

NO_COPIES = Copies(*np.empty((3, 0), np.int64))
# A log has room for this many times the entries expected. A fuller block is searched again.
HEADROOM = 4

PairArrays: TypeAlias = tuple[Out[Int64_1D], Out[Int64_1D], Out[Float64_1D]]
"""`Pairs`, as kernels take them."""


@implements(topk.Sink)
class Log(NamedTuple):
    """The sink. It counts every row, copies included, and logs them while there is room."""

    points: Float64_2D
    ranks: Float64_2D
    owners: Int64_1D
    counts: Out[Int64_1D]
    length: Out[Int64_1D]
    pairs: PairArrays
    copies: Copies

    def part(self, span: slice) -> "Log":
        own = self.points[span], self.ranks[span], self.owners[span], self.counts[span]
        return Log(*own, self.length, self.pairs, self.copies)

    def offer(self, i: int, rank: float, index: int) -> None:
        (owners, indices, ranks), (_, starts, members) = self.pairs, self.copies
        count, slot = starts[index + 1] - starts[index] if len(starts) else 1, self.length[0]
        for c in range(min(count, len(owners) - slot)):
            owners[slot + c], ranks[slot + c] = self.owners[i], rank
            indices[slot + c] = members[starts[index] + c] if len(starts) else index
        self.length[0] += count
        self.counts[i] += count


@kernel
def _deal(
    pairs: PairArrays, offsets: Int64_1D, ranks: Out[Float64_1D], indices: Out[Int64_1D]
) -> None:
    """Put pairs in their owners' lists, which are heaps."""
    owners, pair_indices, pair_ranks = pairs
    for c, owner in enumerate(owners):
        start, stop = offsets[owner], offsets[owner + 1]
        topk.push(ranks[start:stop], indices[start:stop], pair_ranks[c], pair_indices[c])


@kernel
def _sort_lists(
    owners: Int64_1D, offsets: Int64_1D, ranks: Out[Float64_1D], indices: Out[Int64_1D]
) -> None:
    for owner in owners:
        start, stop = offsets[owner], offsets[owner + 1]
        topk.sort_heap(ranks[start:stop], indices[start:stop])


class Gathering(Division):
    """The rows within each query's limit. They are listed while there are at most `most`."""

    def __init__(
        self,
        cpu: Cpu,
        rows: Table,
        queries: Table,
        limits: Array,
        copies: Copies | None,
        most: int,
        threads: int,
        memory: int,
    ) -> None:
        super().__init__(cpu, rows, queries, 1, threads, memory)
        self.limits, self.copies, self.most = limits, copies or NO_COPIES, most
        self.counts, self._total, self._answered = np.zeros(queries.rows, np.int64), 0, 0
        self._pieces: list[tuple[Array, list[Pairs]]] = []
        self._keeping = threading.Lock()

    def _log(self, block: Array, room: int) -> Log:
        owners, indices = np.empty((2, room), np.int64)
        points, limits = topk.points_of(self.queries, block), self.limits[block].reshape(-1, 1)
        counts, length = np.zeros(len(block), np.int64), np.zeros(1, np.int64)
        pairs = Pairs(owners, indices, np.empty(room))
        return Log(points, limits, np.arange(len(block)), counts, length, pairs, self.copies)

    def _search(
        self, method: Method, block: Array, part: slice, cancelled: Event
    ) -> tuple[Log, Outcome]:
        expected = len(block) * (self._total / self._answered + 8 if self._answered else 64)
        room = max(0, min(int(HEADROOM * expected), (self.most - self._total) // self.threads))
        outcome = method.search(log := self._log(block, room), part, cancelled)
        free, length = self.most - self._total, log.length[0]
        if room < length and 0 < log.counts[~outcome.given_up].sum() <= free:
            if length <= free:
                outcome = method.search(log := self._log(block, length), part, cancelled)
            else:  # queries that gave up have filled the log, so the others go on with them
                outcome = outcome._replace(given_up=outcome.given_up | (log.counts > 0))
        return log, outcome

    def _keep(self, block: Array, shares: Sequence[Log], given_up: Array) -> None:
        self.counts[block] = counts = np.sum([log.counts for log in shares], axis=0) * ~given_up
        kept = []
        for log in shares:
            pairs = Pairs(*(array[: log.length[0]] for array in log.pairs))
            pairs = pairs.only(~given_up[pairs.owners])
            kept.append(pairs._replace(owners=block[pairs.owners]))
        with self._keeping:
            self._total += int(counts.sum())
            self._answered += len(block)
            if sum(len(pairs.owners) for pairs in kept) < counts.sum():  # a log was too short
                self.most = -1
            self._pieces.append((block[~given_up], kept))
            if self._total > self.most:
                self._pieces.clear()

    def result(self) -> Within:
        if self._total > self.most:
            return unlisted(self.counts)
        offsets = np.concatenate([[0], np.cumsum(self.counts)])
        lists = np.full(offsets[-1], np.inf), np.full(offsets[-1], topk.NO_ROW)

        def arrange(owners: Array, pieces: list[Pairs], cancelled: Event) -> None:
            for pairs in pieces:
                _deal(pairs, offsets, *lists)
            _sort_lists(owners, offsets, *lists)

        threads = self.threads if offsets[-1] > 2**13 else 1
        run_tasks([functools.partial(arrange, *piece) for piece in self._pieces], threads)
        return Within(self.counts, *lists)


class OwnGathering(Gathering):
    """The rows within one limit of each other. Each pair is met once, and then mirrored.

    Blocks follow the `first` method's order of the rows, and search from their own place on.
    """

    def begin(self, first: Method, order: Array, advance: Callable[[int], None]) -> None:
        self.first, self.end, self.advance = first, len(order), advance
        self.places, filled = np.empty(self.rows.rows, np.int64), order != topk.NO_ROW
        self.places[order[filled]] = np.flatnonzero(filled)

    def _admit(self, method: Method, pending: Array) -> Array:
        if method is self.first:
            return pending[np.argsort(self.places[pending])]
        return super()._admit(method, pending)

    def _divide(self, blocking: Blocking, count: int) -> tuple[int, list[slice]]:
        return super()._divide(blocking._replace(least_queries=0), count)

    def _search(
        self, method: Method, block: Array, part: slice, cancelled: Event
    ) -> tuple[Log, Outcome]:
        if method is self.first:
            part = slice(int(self.places[block[0]]), self.end)
            self.advance(len(block) * (2 * (self.end - part.start) - len(block)) // self.end)
        return super()._search(method, block, part, cancelled)

    def result(self) -> Within:
        both = []
        for pairs in (pairs for _, pieces in self._pieces for pairs in pieces):
            ahead = self.places[pairs.indices] - self.places[pairs.owners]
            owners, indices, ranks = pairs.only(ahead > 0)
            both += [pairs.only(ahead >= 0), Pairs(indices, owners, ranks)]
        if both:
            owners = np.concatenate([pairs.owners for pairs in both])
            self.counts = np.bincount(owners, minlength=self.rows.rows)
            self._pieces = [(np.arange(self.rows.rows), both)]
        return super().result()
