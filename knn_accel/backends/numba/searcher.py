"""The searcher of dense rows: its planner's methods, and the shortcuts around them."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.lists import Found, Lists
from knn_accel.core.request import Budget, Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import Metric
from knn_accel.threads import NEVER_CANCELLED

from ..narrowing import WIDE_SHARE
from ..ties import stranger_rdist
from . import copies, costs, self_search
from .eligible_rows import by_share, search_narrowly
from .exact import topk
from .exact.reading import Table, open_table, readable
from .exact.reservoir import through_reservoir
from .exact.selector import EVERY_ROW, Selector
from .exact.sorting import sort_into
from .executor import Executor, NearestExecutor, Workers, workers_within
from .exhaustive import measure_directly
from .pipeline import Pipeline
from .planner import TRIAL_QUERIES, Planner
from .prune.estimates import Trial
from .screen.tiles import Cpu
from .stages import run_stages, spread

# A batch costs a thread about this much (see `costs`), which keeps a progress bar moving.
BATCH_COST = 4e8
# The queries that a batch has for each thread.
MIN_THREAD_QUERIES, MAX_THREAD_QUERIES = 2400, 2**16
# This many entries of a list by radius cost as much as one place in a heap.
ENTRIES_FOR_A_PLACE = 8
# In `costs`: a search that is done before a method could be set up, and the least for a query.
DIRECT_COST, QUERY_COST = 2e4, 100
# A search is *brief* if it has up to so many queries, each of which costs up to this much and may
# find at least this share of the rows.
BRIEF_QUERIES, BRIEF_COST, BRIEF_SHARE = 3, 4e4, 0.2
_FIRST_QUERIES = np.arange(BRIEF_QUERIES)


def _widest_packed(rows: Rows) -> int:
    """Packed values are never wider than the caller's, and are narrower than a mapped file's."""
    return rows.dtype.itemsize - 1 if rows.is_mapped else rows.dtype.itemsize


def _worth_folding(table: Table, memory: int) -> bool:
    weight = table.rows * max(1, table.width // copies.ROW_VALUES)
    fits = table.rows <= memory // copies.PEAK_BYTES
    return weight >= copies.LEAST_FOLDED and fits and copies.has_copies(table, memory)


class NumbaSearcher(Pipeline):
    """Half of its memory is for what it keeps. A search has whatever is not kept."""

    def __init__(self, cpu: Cpu, rows: Rows, metric: Metric, memory: int, threads: int) -> None:
        super().__init__()
        self.cpu = cpu
        self.metric = metric
        self.memory = memory
        self.source = Rows(readable(rows.to_array()))
        self.all_rows = open_table(self.source.values, metric)
        self.rows = self.all_rows
        """The table that methods search, in which copies may be folded."""
        self.copies, self.selector = None, EVERY_ROW
        room = memory // 2
        if _worth_folding(self.all_rows, room):
            self.copies = copies.Copies.of(copies.first_copies(self.all_rows))
            self.rows = self.all_rows.only(self.copies.firsts)
            self.selector = Selector(self.copies.starts, self.copies.members)
            self.memory -= copies.KEPT_BYTES * rows.count
            room -= copies.KEPT_BYTES * rows.count
        self.planner = Planner(
            cpu, self.rows, rows.dtype, metric, room, _widest_packed(rows), threads
        )
        self._stranger_rdist = stranger_rdist(metric)
        self._direct_cost = self.rows.rows * costs.exact_pair(metric, self.rows.width) + QUERY_COST

    @property
    def free_memory(self) -> int:
        return self.memory - self.planner.kept_bytes

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        count = request.queries.count
        if request.k and count * self._direct_cost < DIRECT_COST and count <= budget.max_queries:
            return iter([Found(slice(0, count), self._measure_directly(request, request.k))])
        self.expect(request, budget.threads)
        is_few = count <= min(BRIEF_QUERIES, budget.max_queries)
        if request.k and is_few and (lists := self._search_briefly(request, request.k)):
            return iter([Found(slice(0, count), lists)])
        if count == self.all_rows.rows and (whole := self._symmetric(request, budget)):
            size = min(budget.max_queries, self.batch_size(request, budget.threads))
            return (Found(span, whole.part(span)) for span in spans(count, size))
        return super().search(request, budget)

    def _measure_directly(self, request: Request, k: int) -> Lists:
        table, _held = self.open_queries(request.queries)
        self.answered["direct"] += table.rows
        selector = self.selector.filtered_by(request.eligible)
        return measure_directly(self.rows, table, k, request.max_rdists, selector)

    def _search_briefly(self, request: Request, k: int) -> Lists | None:
        """One call of the first method, where batches and executors would take longer than it.

        It gives None if that is not so, or if the method does not answer every query.
        """
        stage, eligible = self.planner.stages[0], request.eligible
        method, selector = stage.method, self.selector.filtered_by(eligible)
        if stage.losing or method.cost > BRIEF_COST or k > topk.MOST_SORTED:
            return None
        if selector.eligible_share < BRIEF_SHARE or eligible.bars_nearest:
            return None
        table, _held = self.open_queries(request.queries)
        if not len(block := method.admit(table, _FIRST_QUERIES[: table.rows], 1)):
            return None
        heaps = topk.empty_heaps(table, block, request.each_max_rdist(), k, selector)
        outcome = method.search(heaps, slice(0, method.rows.rows), NEVER_CANCELLED)
        if np.count_nonzero(outcome.given_up):
            return None
        stage.record(table.rows, 0, outcome.cost, k)
        self.planner.query_cost = outcome.cost / table.rows
        self.answered[method.name] += table.rows
        lists = Lists.allocate(np, table.rows, k)
        sort_into(heaps.rdists, heaps.indices, block, lists)
        return lists

    def expect(self, request: Request, threads: int) -> None:
        """Build what a whole request repays."""
        count = request.queries.count
        if not request.row_filter.is_open:  # the work is about in proportion to the eligible rows
            eligible = request.eligible
            count = math.ceil(count * eligible.shares().mean()) if count > 1 else count
        try_queries = functools.partial(self.trial, request, threads)
        self.planner.expect(count, request.k or 1, try_queries, threads)

    def batch_size(self, request: Request, threads: int) -> int:
        method = self.planner.stages[0].method
        queries = min(int(BATCH_COST / method.cost), MAX_THREAD_QUERIES)
        block = method.blocking.most_queries
        return threads * max(MIN_THREAD_QUERIES, block, queries - queries % block)

    def open_queries(self, queries: Rows) -> tuple[Table, object]:
        values = readable(queries.to_array())
        return open_table(values, self.metric), values

    def workers(self, k: int, threads: int) -> Workers:
        return workers_within(self.cpu, self.rows.features, k, threads, self.free_memory)

    def run(self, executor: Executor, selector: Selector, pending: Array) -> None:
        """Answer the `pending` queries by the planner's methods."""
        before, stages = len(executor.statistics), self.planner.stages
        if isinstance(executor, NearestExecutor) and len(pending):
            stages = self.planner.stages_for(executor.k, len(pending), selector.eligible_share)
        run_stages(stages, executor, selector, pending)
        self.planner.note(executor.statistics[before:], len(pending))

    def find(self, request: Request, max_entries: int, threads: int) -> Lists:
        """Where the rows have copies, equal queries are searched for once."""
        are_alike = request.eligible.spans is None and request.max_rdists is None
        if self.copies and are_alike:
            table, _held = self.open_queries(request.queries)
            if _worth_folding(table, self.memory // 2):
                firsts, kinds = copies.numbered(copies.first_copies(table))
                return super().find(request.take(firsts), max_entries, threads).part(kinds)
        return super().find(request, max_entries, threads)

    def answer(self, executor: Executor, request: Request) -> None:
        selector = self.selector.filtered_by(request.eligible)
        if selector.eligible_share < WIDE_SHARE or request.eligible.bars_nearest:
            memory = self.free_memory
            pending = search_narrowly(self.planner, self.all_rows, request, executor, memory)
        else:
            pending = np.arange(executor.queries.rows)
        if not math.isnan(self._stranger_rdist) and isinstance(executor, NearestExecutor):
            is_zero = _zero_rows(request.queries.to_array())[pending]
            if is_zero.any():
                self._answer_zeros(executor, request, pending[is_zero])
                pending = pending[~is_zero]
        if len(selector.spans) < 2 or selector.eligible_share >= WIDE_SHARE:
            self.run(executor, selector, pending)
            return
        for queries, share in by_share(request.eligible, pending):
            self.run(executor, selector._replace(eligible_share=share), queries)

    def _answer_zeros(self, executor: NearestExecutor, request: Request, zeros: Array) -> None:
        """Under cosine and inner product, all rows tie for a zero query, so the first ones win."""
        selector = EVERY_ROW.filtered_by(request.eligible)

        def fill(sink: topk.LineSink) -> None:
            found = topk.last_rows(sink)
            topk.fill_with_ties(sink, found, self._stranger_rdist, self.all_rows.rows)

        for span in spans(len(zeros), executor.workers.max_queries):
            heaps = topk.empty_heaps(
                executor.queries, zeros[span], executor.max_rdists, executor.k, selector
            )
            through_reservoir(heaps, fill)
            sort_into(heaps.rdists, heaps.indices, zeros[span], executor.lists)

    def trial(self, request: Request, threads: int) -> Trial:
        """Search all the rows for some of the request's queries."""
        sample = request.take(spread(request.queries.count, TRIAL_QUERIES))
        queries = readable(sample.queries.to_array())
        points = topk.points_of(open_table(queries, self.metric), np.arange(len(queries)))
        max_rdists = sample.each_max_rdist()
        table, k = open_table(queries, self.metric), request.k
        if k is not None:  # rows make up the number, and each of them finds itself too
            added = topk.points_of(self.rows, spread(self.rows.rows, TRIAL_QUERIES - len(queries)))
            points = np.nan_to_num(np.vstack([points, added]))
            table = open_table(points[:, : self.rows.features], self.metric)
            k = min(k + 1 if len(added) else k, self.rows.rows)
            max_rdists = np.resize(max_rdists, len(points))
        executor = self.new_executor(table, k, max_rdists, 0, threads)
        self.run(executor, EVERY_ROW, np.arange(table.rows))
        lists = executor.result()
        if k is None:
            k, worst = 1 + int(lists.lengths.mean()) // ENTRIES_FOR_A_PLACE, max_rdists.clip(0)
        else:
            worst = np.minimum(lists.rdists[:, -1], max_rdists)
        cost = sum(each.cost for each in executor.statistics) / table.rows
        return Trial(np.nan_to_num(points), k, worst, cost, executor.statistics)

    def _symmetric(self, request: Request, budget: Budget) -> Lists | None:
        """All the lists at once, if the queries are the rows, and meeting each pair once pays."""
        if not request.eligible.is_open or not request.queries.equals(self.source):
            return None
        found = self_search.search(self, request, budget)
        if found:
            self.count(found[1])
        return found and found[0]


def _zero_rows(queries: Array) -> Array:
    """A mask. Few rows begin with a zero, so most are read no further."""
    is_zero = queries[:, 0] == 0
    suspects = np.flatnonzero(is_zero)
    for span in spans(len(suspects), max(1, topk.POINT_BYTES // queries.shape[1])):
        is_zero[suspects[span]] = ~queries[suspects[span]].any(axis=1)
    return is_zero
