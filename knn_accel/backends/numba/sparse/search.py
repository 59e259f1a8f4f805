"""The searcher for sparse rows."""

import collections
import functools
from collections.abc import Iterator
from threading import Event

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.inputs.sparse import SparseRows
from knn_accel.metrics import Metric, Primitive
from knn_accel.threads import run_tasks

from ...batches import radius_batches
from ...neighbours import Found, Neighbours, Ragged
from ...request import Budget, Request
from ...sparse.blocks import Blocks
from ...sparse.screen import sizes_of
from ..exact.reading import open_table
from ..exact.selector import EVERY_ROW
from ..executor import Executor, NearestExecutor, Workers
from ..method import Method
from ..radius import RadiusExecutor
from . import bounds, exhaustive, index
from .batch import Batch, query_cost
from .points import SparseTable, as_rows, open_sparse, points_of
from .screened import Screened

MAX_BLOCK_VALUES = 2**21
# Peak bytes for each value of a block while it is indexed, and of a batch's queries.
BLOCK_VALUE_BYTES, QUERY_VALUE_BYTES = 128, 80
# And for each row of a block, a query's records, and a place in its heap.
BLOCK_ROW_BYTES, QUERY_BYTES, NEIGHBOUR_BYTES = 64, 256, 64
# A thread needs about this much to be of use.
LEAST_THREAD_MEMORY = 2**20
# A batch costs a thread about this much (see `costs`), which keeps a progress bar moving.
BATCH_COST = 4e8
MIN_THREAD_QUERIES, MAX_THREAD_QUERIES = 1024, 2**14
SAMPLE_ROWS = 64
# A guess is this far below the rank of a typical row that shares no column, as a share of the two
# sizes. That puts such rows beyond the error of their scores.
GUESS_MARGIN = 2 * (bounds.ROUNDING_ERROR + bounds.GAP_ERROR)
NUMBERS = Metric(Primitive.ABSOLUTES)


def _build_block(metric: Metric, table: SparseTable, features: int, span: slice) -> index.Block:
    return index.build_block(index.Rule.of(metric), points_of(table, span), span.start, features)


class SparseSearcher:
    """Half of its memory is for kept blocks, a quarter for threads, and the rest for queries."""

    def __init__(self, rows: SparseRows, metric: Metric, memory: int, threads: int) -> None:
        self.rows = rows
        self.metric = metric
        self.memory = memory
        self.table = open_sparse(rows, metric)
        self.answered: collections.Counter[str] = collections.Counter()
        """How many queries each method has answered."""
        least = max(LEAST_THREAD_MEMORY, exhaustive.SLAB_VALUE_BYTES * rows.max_stored)
        useful = BLOCK_VALUE_BYTES * min(MAX_BLOCK_VALUES, index.MAX_BLOCK_ROWS * rows.mean_stored)
        self.thread_memory = min(memory // 4, max(least, min(2 * useful, memory // 4 // threads)))
        self.blocks = self._index(threads) if metric.primitive in index.FORMS else None

    def _threads(self, wanted: int) -> int:
        return max(1, min(wanted, self.memory // 4 // self.thread_memory))

    def _index(self, threads: int) -> Blocks[index.Block]:
        max_rows = min(index.MAX_BLOCK_ROWS, self.thread_memory // 4 // BLOCK_ROW_BYTES)
        max_values = min(MAX_BLOCK_VALUES, self.thread_memory * 3 // 4 // BLOCK_VALUE_BYTES)
        build = functools.partial(_build_block, self.metric, self.table, self.rows.features)
        blocks = Blocks(list(self.rows.blocks(max_rows, max_values)), build, self.memory // 2)

        def keep(number: int, cancelled: Event) -> None:
            if not blocks.is_full:
                blocks.index(number)

        tasks = [functools.partial(keep, number) for number in range(len(blocks.spans))]
        run_tasks(tasks, self._threads(threads))
        return blocks

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        threads = self._threads(budget.threads)
        each = min(int(BATCH_COST / query_cost(self.rows)), MAX_THREAD_QUERIES)
        size = min(
            threads * max(each, MIN_THREAD_QUERIES),
            budget.max_queries,
            request.queries.rows_within(self.memory // 8 // QUERY_VALUE_BYTES),
            max(1, self.memory // 16 // QUERY_BYTES),
        )
        if request.k is None:
            within = functools.partial(self._within, threads=threads)
            yield from radius_batches(within, request, budget, size)
            return
        for span in spans(request.queries.count, size):
            yield Found(span, self._nearest(request.part(span), threads))

    def _workers(self, k: int, threads: int) -> Workers:
        max_queries = max(1, self.memory // 16 // threads // (k * NEIGHBOUR_BYTES))
        return Workers(threads, max_queries, max_queries)

    def _nearest(self, request: Request, threads: int) -> Neighbours:
        assert request.k
        numbers = np.arange(request.queries.count)
        table, workers = open_table(numbers[:, None], NUMBERS), self._workers(request.k, threads)
        executor = NearestExecutor(table, request.each_max_rank(), workers, request.k)
        self._answer(executor, request, numbers)
        return executor.lists

    def _within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        numbers = np.arange(request.queries.count)
        table, workers = open_table(numbers[:, None], NUMBERS), self._workers(1, threads)
        executor = RadiusExecutor(table, request.each_max_rank(), workers, max_entries)
        self._answer(executor, request, numbers)
        return executor.result()

    def _answer(self, executor: Executor, request: Request, pending: Array) -> None:
        queries = SparseRows.of(request.queries)
        points = points_of(open_sparse(queries, self.metric), slice(0, queries.count))
        batch = Batch(self.metric, self.rows, self.table, as_rows(points, queries.features), points)
        row_filter = request.row_filter
        selector = EVERY_ROW if row_filter.is_open else EVERY_ROW.filtered_by(row_filter)
        for method in self._methods(batch, is_by_radius=request.k is None):
            before = len(pending)
            pending = executor.run(method, selector, pending)
            self.answered[method.name] += before - len(pending)
            if not len(pending):
                break

    def _methods(self, batch: Batch, is_by_radius: bool) -> Iterator[Method]:
        if self.blocks:
            if not is_by_radius and not self.metric.primitive.counts:
                yield Screened(batch, self.blocks, self._guesses(batch.queries))
            yield Screened(batch, self.blocks)
        yield exhaustive.Exhaustive(batch, self.thread_memory)

    @functools.cached_property
    def _typical_size(self) -> float:
        sample = self.rows.take(np.arange(0, self.rows.count, 1 + self.rows.count // SAMPLE_ROWS))
        sizes = sizes_of(self.metric, sample.with_data(sample.data.astype(np.float64)))
        return float(np.sort(sizes)[len(sizes) // 2])

    def _guesses(self, queries: SparseRows) -> Array:
        """Ranks that the k-th neighbours are likely to be within. No answer depends on them."""
        sizes = sizes_of(self.metric, queries)
        with np.errstate(all="ignore"):
            if self.metric.primitive is Primitive.PRODUCTS:
                return -GUESS_MARGIN * np.sqrt(sizes * self._typical_size)
            guesses = (1 - GUESS_MARGIN) * (sizes + self._typical_size)
            return guesses / 2 if self.metric.unit_rows else guesses
