"""The searcher: it cuts a request into batches, and sends each down its planner's methods."""

import collections
import functools
from collections.abc import Iterator

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.inputs.rows import Rows
from knn_accel.metrics import Metric, Primitive

from ..batches import radius_batches
from ..filters import NO_FILTER, Filter
from ..neighbours import Found, Lists, Neighbours, Ragged
from ..request import Budget, Request
from . import copies, costs, self_search
from .exact import topk
from .exact.reading import Table, open_table, readable
from .exact.selector import EVERY_ROW, Selector
from .executor import Executor, NearestExecutor, Workers, workers_within
from .exhaustive import rank_directly
from .method import Statistics
from .narrowing import WIDE_SHARE, Narrowing
from .planner import TRIAL_QUERIES, Planner
from .prune.evidence import Trial
from .radius import RadiusExecutor
from .screen.tiles import Cpu
from .stages import run_stages, spread

# Fewer rows or queries than this are searched sooner than they are folded.
LEAST_FOLDED = 256
# A batch costs a thread about this much (see `costs`), which keeps a progress bar moving.
BATCH_COST = 4e8
# The queries that a batch has for each thread.
MIN_THREAD_QUERIES, MAX_THREAD_QUERIES = 2400, 2**16
# This many entries of a list by radius cost as much as one place in a heap.
ENTRIES_FOR_A_PLACE = 8
# In `costs`: a search that is done before a method could be set up, and the least for a query.
DIRECT_COST, QUERY_COST = 2e4, 100


def _widest_packed(rows: Rows) -> int:
    """Packed values are never wider than the caller's, and are narrower than a mapped file's."""
    return rows.dtype.itemsize - 1 if rows.is_mapped else rows.dtype.itemsize


def _worth_folding(table: Table, memory: int) -> bool:
    fits = LEAST_FOLDED <= table.rows <= memory // copies.PEAK_BYTES
    return fits and copies.has_copies(table, memory)


class NumbaSearcher:
    """Half of its memory is for what it keeps. A search has whatever is not kept."""

    def __init__(self, cpu: Cpu, rows: Rows, metric: Metric, memory: int, threads: int) -> None:
        self.cpu = cpu
        self.metric = metric
        self.memory = memory
        self.source = Rows(readable(rows.to_array()))
        self.all_rows = open_table(self.source.values, metric)
        self.rows = self.all_rows
        """The table that methods search, in which copies may be folded."""
        self.selector = EVERY_ROW
        self._last_selection = NO_FILTER, EVERY_ROW
        self.copies = None
        self.answered: collections.Counter[str] = collections.Counter()
        """How many queries each method has answered."""
        room = memory // 2
        if _worth_folding(self.all_rows, room):
            self.copies = copies.fold(self.all_rows)
            self.rows = self.all_rows.only(self.copies.firsts)
            self.selector = Selector(self.copies.starts, self.copies.members)
            self.memory -= copies.KEPT_BYTES * rows.count
            room -= copies.KEPT_BYTES * rows.count
        self.planner = Planner(
            cpu, self.rows, rows.dtype, metric, room, _widest_packed(rows), threads
        )

        self._direct_cost = self.rows.rows * costs.exact_pair(metric, self.rows.width) + QUERY_COST

    @property
    def free_memory(self) -> int:
        return self.memory - self.planner.kept_bytes

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        threads, count = budget.threads, request.queries.count
        if request.k and count * self._direct_cost < DIRECT_COST and count <= budget.max_queries:
            yield Found(slice(0, count), self._rank_directly(request, request.k))
            return
        size = min(budget.max_queries, self.expect(request, threads))
        if count == self.all_rows.rows and (whole := self._symmetric(request, budget)):
            for span in spans(count, size):
                yield Found(span, whole.part(span))
        elif request.k is None:
            within = functools.partial(self._within, threads=threads)
            yield from radius_batches(within, request, budget, size)
        else:
            for span in spans(count, size):
                yield Found(span, self.nearest(request.part(span), threads)[0])

    def _selector_for(self, row_filter: Filter) -> Selector:
        if row_filter.is_open:
            return self.selector
        last_filter, selector = self._last_selection
        if row_filter is not last_filter:
            selector = self.selector.filtered_by(row_filter)
            if row_filter.where is None and row_filter.keys is None:  # it holds nothing of a call's
                self._last_selection = row_filter, selector
        return selector

    def _rank_directly(self, request: Request, k: int) -> Neighbours:
        queries = readable(request.queries.to_array())
        selector = self._selector_for(request.row_filter)
        self.answered["direct"] += len(queries)
        return rank_directly(
            self.rows, open_table(queries, self.metric), k, request.max_ranks, selector
        )

    def expect(self, request: Request, threads: int) -> int:
        """Build what a whole request repays, and say how many queries a batch needs."""
        count, row_filter = request.queries.count, request.row_filter
        if row_filter.where is not None or row_filter.keys is not None:
            # The work is about in proportion to the eligible rows.
            sample = row_filter.for_queries(spread(count, TRIAL_QUERIES))
            count = round(count * sample.counts(1).mean() / self.all_rows.rows)
        self.planner.expect(count, functools.partial(self.trial, request, threads), threads)
        method = self.planner.stages[0].method
        queries = min(int(BATCH_COST / method.cost), MAX_THREAD_QUERIES)
        block = method.blocking.most_queries
        return threads * max(MIN_THREAD_QUERIES, block, queries - queries % block)

    def workers(self, k: int, threads: int) -> Workers:
        return workers_within(self.cpu, self.rows.features, k, threads, self.free_memory)

    def run(self, executor: Executor, selector: Selector, pending: Array) -> None:
        """Answer the `pending` queries by the planner's methods."""
        before, stages = len(executor.statistics), self.planner.stages
        if isinstance(executor, NearestExecutor) and len(pending):
            stages = self.planner.stages_for(executor.k, len(pending), selector.eligible_share)
        run_stages(stages, executor, selector, pending)
        self.planner.note(executor.statistics[before:], len(pending))

    def _answer(self, executor: Executor, request: Request, pending: Array) -> None:
        selector = self._selector_for(request.row_filter)
        if len(pending) and selector.eligible_share < WIDE_SHARE:
            rows, memory = self.all_rows, self.free_memory
            pending = Narrowing(self.planner, rows, request.row_filter, executor, memory).run(
                pending
            )
        self.run(executor, selector, pending)
        self._count(executor.statistics)

    def _count(self, statistics: list[Statistics]) -> None:
        for each in statistics:
            self.answered[each.method] += each.answered

    def nearest(self, request: Request, threads: int) -> tuple[Neighbours, list[Statistics]]:
        """One batch's lists, and what each method that took part did."""
        assert request.k
        queries = readable(request.queries.to_array())
        table = open_table(queries, self.metric)
        are_alike = request.row_filter.keys is None and request.max_ranks is None
        kinds = None
        if self.copies and are_alike and _worth_folding(table, self.memory // 2):
            firsts, kinds = copies.distinct_rows(table)
            table = table.only(firsts)
        workers = self.workers(request.k, threads)
        executor = NearestExecutor(table, request.each_max_rank(), workers, request.k)
        pending = np.arange(table.rows)
        if self.metric.unit_rows or self.metric.primitive is Primitive.PRODUCTS:
            is_zero = _zero_rows(queries) if kinds is None else _zero_rows(queries)[firsts]
            if is_zero.any():
                self._answer_zeros(executor, request, pending[is_zero])
                pending = pending[~is_zero]
        self._answer(executor, request, pending)
        return executor.lists if kinds is None else executor.lists.part(kinds), executor.statistics

    def _answer_zeros(self, executor: NearestExecutor, request: Request, zeros: Array) -> None:
        """Under cosine and inner product, all rows tie for a zero query, so the first ones win."""
        row_filter = request.row_filter
        selector = EVERY_ROW if row_filter.is_open else EVERY_ROW.filtered_by(row_filter)
        rank = 1.0 if self.metric.unit_rows else 0.0
        for span in spans(len(zeros), executor.workers.max_queries):
            heaps = topk.empty_heaps(
                executor.queries, zeros[span], executor.max_ranks, executor.k, selector
            )
            topk.fill_with_ties(heaps, rank, self.all_rows.rows)
            topk.sort_into(heaps.ranks, heaps.indices, zeros[span], *executor.lists)

    def _within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        queries = readable(request.queries.to_array())
        table = open_table(queries, self.metric)
        executor = RadiusExecutor(
            table, request.each_max_rank(), self.workers(1, threads), max_entries
        )
        self._answer(executor, request, np.arange(table.rows))
        return executor.result()

    def trial(self, request: Request, threads: int) -> Trial:
        """Search all the rows for some of the request's queries."""
        sample = request.take(spread(request.queries.count, TRIAL_QUERIES))
        queries = readable(sample.queries.to_array())
        points = topk.points_of(open_table(queries, self.metric), np.arange(len(queries)))
        max_ranks = sample.each_max_rank()
        executor: Executor
        if request.k is None:
            table = open_table(queries, self.metric)
            executor = RadiusExecutor(table, max_ranks, self.workers(1, threads), max_entries=0)
        else:  # rows make up the number, and each of them finds itself too
            added = topk.points_of(self.rows, spread(self.rows.rows, TRIAL_QUERIES - len(queries)))
            points = np.nan_to_num(np.vstack([points, added]))
            table = open_table(points[:, : self.rows.features], self.metric)
            k = min(request.k + 1 if len(added) else request.k, self.rows.rows)
            max_ranks = np.resize(max_ranks, len(points))
            executor = NearestExecutor(table, max_ranks, self.workers(k, threads), k)
        self.run(executor, EVERY_ROW, np.arange(table.rows))
        if isinstance(executor, RadiusExecutor):
            k, worst = 1 + int(executor.counts.mean()) // ENTRIES_FOR_A_PLACE, max_ranks.clip(0)
        elif isinstance(executor, NearestExecutor):
            worst = np.minimum(executor.lists.ranks[:, -1], max_ranks)
        cost = sum(each.cost for each in executor.statistics) / table.rows
        return Trial(np.nan_to_num(points), k, worst, cost, executor.statistics)

    def _symmetric(self, request: Request, budget: Budget) -> Lists | None:
        """All the lists at once, if the queries are the rows, and meeting each pair once pays."""
        if not request.row_filter.is_open or not request.queries.equals(self.source):
            return None
        found = self_search.search(self, request, budget)
        if found:
            self._count(found[1])
        return found and found[0]


def _zero_rows(queries: Array) -> Array:
    """A mask. Few rows begin with a zero, so most are read no further."""
    is_zero = queries[:, 0] == 0
    suspects = np.flatnonzero(is_zero)
    for span in spans(len(suspects), max(1, topk.POINT_BYTES // queries.shape[1])):
        is_zero[suspects[span]] = ~queries[suspects[span]].any(axis=1)
    return is_zero
