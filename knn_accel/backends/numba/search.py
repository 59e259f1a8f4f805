"""The searcher: it folds copies, and sends the queries down its plan's methods."""

import mmap
from collections.abc import Callable, Sequence

import numpy as np

from knn_accel.arrays import Array
from knn_accel.inputs.foreign import to_host
from knn_accel.inputs.tables import memory_owner
from knn_accel.metrics import Metric, Primitive

from ..neighbours import Neighbours, Request, Run
from ..protocol import Searcher
from ..within import Ball, Within
from . import copies
from .course import spread
from .division import Division, Ranking
from .exact.reading import Table, open_table, readable
from .exact.topk import points_of, ranks_between
from .exhaustive import search_runs
from .gathering import Gathering, OwnGathering
from .method import Statistics
from .plan import TRIAL_QUERIES, Plan
from .prune.evidence import Trial
from .screen import pairs
from .screen.screened import Screened
from .screen.tiles import Cpu

# Fewer rows or queries than this are searched sooner than they are folded.
LEAST_FOLDED = 256
# A batch costs a thread about this much (see `costs`), which keeps a progress bar moving.
BATCH_COST = 4e8


def _widest_packed(rows: Array) -> int:
    """Packed values are never wider than the caller's, and are narrower than a mapped file's."""
    return int(rows.itemsize - isinstance(memory_owner(rows), mmap.mmap))


class NumbaSearcher(Searcher):
    """Half of its memory is for what it keeps. A search has whatever is not kept."""

    searches_among = True

    def __init__(self, cpu: Cpu, rows: Array, metric: Metric, memory: int, threads: int) -> None:
        self.cpu, self.metric, self.array, self.memory = cpu, metric, readable(rows), memory
        self.rows, self.copies = open_table(self.array, metric), None
        spare = memory // 2
        if self._worth_folding(self.rows, spare):
            self.copies = copies.fold(self.rows)
            self.rows = self.rows.only(self.copies.firsts)
            self.memory, spare = (size - copies.KEPT_BYTES * len(rows) for size in (memory, spare))
        self.plan = Plan(cpu, self.rows, rows.dtype, metric, spare, _widest_packed(rows), threads)

    @staticmethod
    def _worth_folding(table: Table, memory: int) -> bool:
        fits = LEAST_FOLDED <= table.rows <= memory // copies.PEAK_BYTES
        return fits and copies.has_copies(table, memory)

    def _division(self, queries: Table, k: int, threads: int) -> Ranking:
        memory = self.memory - self.plan.kept_bytes
        return Ranking(self.cpu, self.rows, queries, min(k, self.rows.rows), threads, memory)

    def _run(self, division: Division, pending: Array) -> float:
        """Answer the `pending` queries, and return what one cost."""
        count = len(pending)
        for stage in self.plan.stages:
            if not len(pending := stage.run(division, pending)):
                break
        return self.plan.note(division.statistics, max(count, 1))

    def trial(self, queries: Array, k: int, threads: int) -> tuple[Trial, list[Statistics]]:
        """Search for some of `queries`, and for rows as well if they are few."""
        queries = readable(to_host(queries[:: len(queries) // TRIAL_QUERIES or 1][:TRIAL_QUERIES]))
        given = points_of(open_table(queries, self.metric), np.arange(len(queries)))
        added = points_of(self.rows, spread(self.rows.rows, TRIAL_QUERIES - len(queries)))
        points = np.nan_to_num(np.vstack([given, added]))
        table = open_table(points[:, : self.rows.features], self.metric)
        division = self._division(table, k + bool(len(added)), threads)
        cost = self._run(division, np.arange(len(points)))
        return Trial(points, division.k, division.found.ranks[:, -1], cost), division.statistics

    def _trial_within(self, ball: Ball, threads: int) -> Trial:
        some, limits = ball.part(slice(None, None, -(-len(ball.limits) // TRIAL_QUERIES)))
        queries = readable(to_host(some))
        gathering = self._gathering(open_table(queries, self.metric), limits, 0, threads)
        cost = self._run(gathering, everyone := np.arange(len(queries)))
        points = np.nan_to_num(points_of(gathering.queries, everyone))
        found = int(gathering.counts.mean() * self.rows.rows / len(self.array))
        return Trial(points, 1 + found // 8, limits.clip(0), cost)  # a log is cheaper than a heap

    def expect(self, request: Request | Ball, threads: int) -> int:
        def try_queries() -> Trial:
            if isinstance(request, Ball):
                return self._trial_within(request, threads)
            return self.trial(request.queries, request.k, threads)[0]

        self.plan.expect(len(request.queries), try_queries, threads)
        method = self.plan.stages[0].method
        blocks = max(1, min(int(BATCH_COST / method.cost), 2**16) // method.blocking.most_queries)
        return threads * max(2400, blocks * method.blocking.most_queries)

    def search(self, request: Request, threads: int) -> Neighbours:
        return self.trace(request, threads)[0]

    def trace(self, request: Request, threads: int) -> tuple[Neighbours, list[Statistics]]:
        """`search`, and what each method that took part did."""
        queries, kinds = readable(request.queries), None
        table = open_table(queries, self.metric)
        if self.copies and self._worth_folding(table, self.memory // 2):
            firsts, kinds = copies.distinct_rows(table)
            table = table.only(firsts)
        division = self._division(table, request.k, threads)
        pending = np.arange(table.rows)
        if self.metric.unit_rows or self.metric.primitive is Primitive.PRODUCTS:
            filled = np.asarray(queries.any(axis=1))
            pending = self._answer_zeros(division, filled if kinds is None else filled[firsts])
        self._run(division, pending)
        found = division.found
        if self.copies:
            found = copies.unfold(self.copies, found, request.k, threads)
        if kinds is not None:
            found = Neighbours(found.ranks[kinds], found.indices[kinds])
        return found, division.statistics

    def _answer_zeros(self, division: Ranking, filled: Array) -> Array:
        """Under cosine and inner product, all rows tie for a zero query. Return the others."""
        if len(zeros := np.flatnonzero(~filled)):
            point, first = points_of(division.queries, zeros[:1]), np.arange(division.k)
            division.found.ranks[zeros] = ranks_between(self.rows, point, first)
            division.found.indices[zeros] = first
        return np.flatnonzero(filled)

    def search_own(self, k: int, threads: int, advance: Callable[[int], None]) -> Neighbours | None:
        traced = self.trace_own(k, threads, advance)
        return traced and traced[0]

    def trace_own(
        self, k: int, threads: int, advance: Callable[[int], None]
    ) -> tuple[Neighbours, list[Statistics]] | None:
        """`search_own`, and what each method that took part did."""
        method, rows = self.plan.stages[0].method, self.rows
        if not isinstance(method, Screened) or not pairs.saves_time(method, k, k, threads):
            return None
        trial, (first, *_) = self.trial(self.array, k, threads)
        rechecks = first.rechecks / len(trial.points)
        length = pairs.list_length(k, rechecks)
        size = pairs.peak_bytes(method, length) + 48 * k * len(self.array)
        suits = first.method == method.name and first.answered > 0.8 * first.admitted
        if not (suits and pairs.saves_time(method, k, rechecks, threads)) or (
            size + self.plan.kept_bytes > 3 * self.memory // 4
        ):
            return None
        division = Ranking(self.cpu, rows, rows, k, threads, self.memory // 4)
        block = max(1, division.most_queries * 640 // (640 + length))
        left, statistics = pairs.search_pairs(
            method, division.found, length, block, division.threads, advance
        )
        self._run(division, left)
        found = division.found
        if self.copies:
            found = copies.unfold(self.copies, found, k, threads)
            kinds = np.empty(len(self.array), np.int64)
            kinds[self.copies.members] = np.repeat(
                np.arange(rows.rows), np.diff(self.copies.starts)
            )
            found = Neighbours(found.ranks[kinds], found.indices[kinds])
        return found, [statistics, *division.statistics]

    def search_among(self, request: Request, runs: Sequence[Run], threads: int) -> Neighbours:
        queries = readable(request.queries)
        rows, table = (open_table(array, self.metric) for array in (self.array, queries))
        return search_runs(rows, table, request.k, runs, threads)

    def _gathering(self, queries: Table, limits: Array, most: int, threads: int) -> Gathering:
        memory = self.memory - self.plan.kept_bytes
        return Gathering(self.cpu, self.rows, queries, limits, self.copies, most, threads, memory)

    def search_within(self, ball: Ball, most: int, threads: int) -> Within:
        queries = readable(ball.queries)
        gathering = self._gathering(open_table(queries, self.metric), ball.limits, most, threads)
        self._run(gathering, np.arange(len(queries)))
        return gathering.result()

    def search_own_within(
        self, limit: float, most: int, threads: int, advance: Callable[[int], None]
    ) -> Within | None:
        first, rows = self.plan.stages[0], self.rows
        if self.copies or first.losing or (order := first.method.order) is None or most < rows.rows:
            return None
        limits, memory = np.full(rows.rows, limit), self.memory - self.plan.kept_bytes
        gathering = OwnGathering(self.cpu, rows, rows, limits, None, most // 2, threads, memory)
        gathering.begin(first.method, order, advance)
        self._run(gathering, np.arange(rows.rows))
        return found if (found := gathering.result()).listed else None
