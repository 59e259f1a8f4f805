"""The methods of sparse rows, and the memory that each may use."""

import functools
import math
from collections.abc import Iterator
from threading import Event

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.compressed import owners_of
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric, Primitive
from knn_accel.threads import run_tasks

from ...narrowing import ALL_ROWS, Costs, Narrowed, Way, narrow
from ...sparse.blocks import Blocks
from ...sparse.screen import sizes_of
from ...ties import stranger_rdist
from ..copies import KEPT_BYTES
from ..eligible_rows import selector_of_cohort
from ..exact.reading import Table, open_table
from ..exact.selector import Selector
from ..executor import Executor, Workers
from ..method import Method
from ..pipeline import Pipeline
from ..stages import Stage, run_stages, spread
from . import column_sweep, inverted_index, score_bounds, sparse_costs
from .inverted_search import InvertedSearch, rechecks_for_a_row
from .points import Points, SparseTable, as_rows, open_sparse, points_of
from .sparse_batch import SparseBatch
from .sparse_copies import fold_sparse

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
# Lists up to this length are always worth the inverted index.
MOST_UNWEIGHED = 4
# Folding copies may take one part in this many of the memory, and so may searching a cohort's rows.
FOLDING_SHARE = COHORT_SHARE = 4
# Taking a value for a cohort, in bytes.
TAKEN_VALUE_BYTES = 48
# A guess is this far below the rdist of a typical row that shares no column, as a share of the two
# sizes. That puts such rows beyond the error of their scores.
GUESS_MARGIN = 2 * (score_bounds.ROUNDING_ERROR + score_bounds.GAP_ERROR)
NUMBERS = Metric(Primitive.ABSOLUTES)


def _build_block(
    metric: Metric, table: SparseTable, rows: Rows, span: slice
) -> inverted_index.InvertedBlock:
    return inverted_index.build_block(metric, points_of(table, span), span.start, rows)


def _sample(rows: SparseRows) -> SparseRows:
    return rows.take(spread(rows.count, SAMPLE_ROWS))


def _sharing_share(rows: SparseRows, queries: SparseRows) -> float:
    """The columns that a typical query shares with a row, which bounds the share that have any."""
    some_rows, some_queries = _sample(rows), _sample(queries)
    columns, wanted = np.sort(some_rows.columns), some_queries.columns
    shared = columns.searchsorted(wanted, "right") - columns.searchsorted(wanted, "left")
    counts = np.bincount(owners_of(some_queries.offsets), shared, some_queries.count)
    return float(np.median(counts)) / some_rows.count


class SparseSearcher(Pipeline):
    """Half of its memory is for kept blocks, a quarter for threads, and the rest for queries."""

    def __init__(self, rows: SparseRows, metric: Metric, memory: int, threads: int) -> None:
        super().__init__()
        self.all_rows = rows
        if folded := fold_sparse(rows, memory // FOLDING_SHARE):
            rows, copies = folded
            self.selector = Selector(copies.starts, copies.members)
            memory -= rows.nbytes + KEPT_BYTES * len(copies.members)
        self.rows = rows
        self.metric = metric
        self.memory = memory
        self.table = open_sparse(rows, metric)
        least = max(LEAST_THREAD_MEMORY, column_sweep.SLAB_VALUE_BYTES * rows.max_stored)
        useful = BLOCK_VALUE_BYTES * min(
            MAX_BLOCK_VALUES, inverted_index.MAX_BLOCK_ROWS * rows.mean_stored
        )
        self.thread_memory = min(memory // 4, max(least, min(2 * useful, memory // 4 // threads)))
        self.blocks = self._index(threads) if metric.primitive in inverted_index.FORMS else None

    def _threads(self, wanted: int) -> int:
        return max(1, min(wanted, self.memory // 4 // self.thread_memory))

    def _index(self, threads: int) -> Blocks[inverted_index.InvertedBlock]:
        max_rows = min(inverted_index.MAX_BLOCK_ROWS, self.thread_memory // 4 // BLOCK_ROW_BYTES)
        max_values = min(MAX_BLOCK_VALUES, self.thread_memory * 3 // 4 // BLOCK_VALUE_BYTES)
        build = functools.partial(_build_block, self.metric, self.table, self.rows)
        blocks = Blocks(list(self.rows.blocks(max_rows, max_values)), build, self.memory // 2)

        def keep(number: int, cancelled: Event) -> None:
            if not blocks.is_full:
                blocks.index(number)

        tasks = [functools.partial(keep, number) for number in range(len(blocks.spans))]
        run_tasks(tasks, self._threads(threads))
        return blocks

    def batch_size(self, request: Request, threads: int) -> int:
        each = min(int(BATCH_COST / sparse_costs.scored_query(self.rows)), MAX_THREAD_QUERIES)
        return min(
            self._threads(threads) * max(each, MIN_THREAD_QUERIES),
            request.queries.rows_within(self.memory // 8 // QUERY_VALUE_BYTES),
            max(1, self.memory // 16 // QUERY_BYTES),
        )

    def workers(self, k: int, threads: int) -> Workers:
        threads = self._threads(threads)
        max_queries = max(1, self.memory // 16 // threads // (k * NEIGHBOUR_BYTES))
        return Workers(threads, max_queries, max_queries)

    def open_queries(self, queries: Rows) -> tuple[Table, object]:
        numbers = np.arange(queries.count)
        return open_table(numbers[:, None], NUMBERS), numbers

    def answer(self, executor: Executor, request: Request, selector: Selector) -> None:
        queries = SparseRows.of(request.queries)
        points = points_of(open_sparse(queries, self.metric), slice(0, queries.count))
        as_sparse, eligible = as_rows(points, queries.features), request.eligible
        narrowed = self._narrowed(request)
        for cohort, positions in narrowed.cohorts(0, eligible) if narrowed else ():
            if not len(positions):
                positions = np.zeros(1, np.int64)  # a row that the selector turns away
            rows, threads = self.all_rows.take(positions), executor.workers.threads
            part = SparseSearcher(rows, self.metric, self.memory // COHORT_SHARE, threads)
            own = selector_of_cohort(part.selector, positions, eligible, cohort)
            part._run(executor, request.k, own, as_sparse, points, cohort)
        rest = np.flatnonzero(narrowed.ways == ALL_ROWS) if narrowed else np.arange(queries.count)
        self._run(executor, request.k, selector, as_sparse, points, rest)

    def _narrowed(self, request: Request) -> Narrowed | None:
        if request.eligible.is_open:
            return None
        rows, query = self.all_rows, sparse_costs.scored_query(self.rows)
        if not self.blocks:
            query = self.rows.count * sparse_costs.swept_pair(rows.mean_stored, rows.mean_stored)
        row = sparse_costs.INDEXED_VALUE * rows.mean_stored
        copying = Way(sparse_costs.NEW_TABLE, row, query=0, pair=query / self.rows.count)
        max_rows = self.memory // COHORT_SHARE // (TAKEN_VALUE_BYTES * rows.max_stored)
        return narrow(request, Costs(query, sparse_costs.REJECTION), [copying], max_rows)

    def _run(
        self,
        executor: Executor,
        k: int | None,
        selector: Selector,
        queries: SparseRows,
        points: Points,
        pending: Array,
    ) -> None:
        batch = SparseBatch(self.metric, self.rows, self.table, queries, points)
        run_stages(map(Stage, self._methods(batch, k)), executor, selector, pending)

    def _is_too_long(self, batch: SparseBatch, k: int) -> bool:
        """Whether a list's rechecks would take longer than the exhaustive method."""
        affordable = self.rows.count * rechecks_for_a_row(batch)
        if k <= MOST_UNWEIGHED or k * sparse_costs.USUAL_RECHECKS <= affordable:
            return False
        if math.isnan(stranger_rdist(self.metric)):
            return True
        return self.rows.count * _sharing_share(self.rows, batch.queries) > affordable

    def _methods(self, batch: SparseBatch, k: int | None) -> Iterator[Method]:
        if self.blocks and not (k and self._is_too_long(batch, k)):
            if k and not self.metric.primitive.counts:
                yield InvertedSearch(batch, self.blocks, self._guesses(batch.queries))
            yield InvertedSearch(batch, self.blocks)
        yield column_sweep.ColumnSweep(batch, self.thread_memory)

    @cached_property
    def _typical_size(self) -> float:
        sample = _sample(self.rows)
        sizes = sizes_of(self.metric, sample.with_data(sample.data.astype(np.float64)))
        return float(np.sort(sizes)[len(sizes) // 2])

    def _guesses(self, queries: SparseRows) -> Array:
        """Rdists that the k-th neighbours are likely to be within. No answer depends on them."""
        sizes = sizes_of(self.metric, queries)
        with np.errstate(all="ignore"):
            if self.metric.primitive is Primitive.PRODUCTS:
                return -GUESS_MARGIN * np.sqrt(sizes * self._typical_size)
            guesses = (1 - GUESS_MARGIN) * (sizes + self._typical_size)
            return guesses / 2 if self.metric.unit_rows else guesses
