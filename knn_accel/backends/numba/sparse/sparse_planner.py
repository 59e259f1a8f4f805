"""The searcher of sparse rows: which rows a query searches, and the memory for each part."""

import numpy as np

from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric, Primitive

from ...narrowing import ALL_ROWS, Costs, Narrowed, Way, narrow
from ..eligible_rows import selector_of_cohort
from ..exact.reading import Table, open_table
from ..executor import Executor, Workers
from ..pipeline import Pipeline
from . import column_sweep, inverted_index, sparse_costs
from .couples import COUPLED_VALUE_BYTES
from .points import as_rows, open_sparse, points_of
from .sparse_methods import BLOCK_VALUE_BYTES, MAX_BLOCK_VALUES, SparseMethods

# Peak bytes for each value of a batch's queries, for a query's records, and a place in its heap.
QUERY_VALUE_BYTES, QUERY_BYTES, NEIGHBOUR_BYTES = 64, 256, 64
# A thread needs about this much to be of use.
LEAST_THREAD_MEMORY = 2**20
# A batch costs a thread about this much (see `costs`), which keeps a progress bar moving.
BATCH_COST = 4e8
MIN_THREAD_QUERIES, MAX_THREAD_QUERIES = 1024, 2**14
# Searching a cohort's rows may take one part in this many of the memory.
COHORT_SHARE = 4
# Taking a value for a cohort, in bytes.
TAKEN_VALUE_BYTES = 48
NUMBERS = Metric(Primitive.ABSOLUTES)


class SparseSearcher(Pipeline):
    """Half of its memory is for kept blocks, a quarter for threads, and the rest for queries."""

    def __init__(self, rows: SparseRows, metric: Metric, memory: int, threads: int) -> None:
        super().__init__()
        self.rows = rows
        self.metric = metric
        self.memory = memory
        self._is_first_batch = True
        least = max(LEAST_THREAD_MEMORY, column_sweep.SLAB_VALUE_BYTES * rows.max_stored)
        useful = BLOCK_VALUE_BYTES * min(
            MAX_BLOCK_VALUES, inverted_index.MAX_BLOCK_ROWS * rows.mean_stored
        )
        self.thread_memory = min(memory // 4, max(least, min(2 * useful, memory // 4 // threads)))

    @cached_property
    def methods(self) -> SparseMethods:
        """Those of all the rows, which a narrow filter may never need."""
        return SparseMethods(self.rows, self.metric, self.memory // 2, self.thread_memory)

    def _threads(self, wanted: int) -> int:
        return max(1, min(wanted, self.memory // 4 // self.thread_memory))

    def batch_size(self, request: Request, threads: int) -> int:
        each = min(int(BATCH_COST / sparse_costs.scored_query(self.rows)), MAX_THREAD_QUERIES)
        # Threads that share the rows each couple the same queries.
        value_bytes = QUERY_VALUE_BYTES + self._threads(threads) * COUPLED_VALUE_BYTES
        return min(
            self._threads(threads) * max(each, MIN_THREAD_QUERIES),
            request.queries.rows_within(self.memory // 8 // value_bytes),
            max(1, self.memory // 16 // QUERY_BYTES),
        )

    def workers(self, k: int, threads: int) -> Workers:
        threads = self._threads(threads)
        max_queries = max(1, self.memory // 16 // threads // (k * NEIGHBOUR_BYTES))
        return Workers(threads, max_queries, max_queries)

    def open_queries(self, queries: Rows) -> tuple[Table, object]:
        numbers = np.arange(queries.count)
        return open_table(numbers[:, None], NUMBERS), numbers

    def answer(self, executor: Executor, request: Request) -> None:
        queries = SparseRows.of(request.queries)
        points = points_of(open_sparse(queries, self.metric), slice(0, queries.count))
        as_sparse, eligible = as_rows(points, queries.features), request.eligible
        narrowed = self._narrowed(request)
        for cohort, positions in narrowed.cohorts(0, eligible) if narrowed else ():
            if not len(positions):
                positions = np.zeros(1, np.int64)  # a row that the selector turns away
            rows, memory = self.rows.take(positions), self.memory // COHORT_SHARE // 2
            part = SparseMethods(rows, self.metric, memory, self.thread_memory)
            own = selector_of_cohort(part.selector, positions, eligible, cohort)
            part.run(executor, request.k, own, as_sparse, points, cohort)
        rest = np.flatnonzero(narrowed.ways == ALL_ROWS) if narrowed else np.arange(queries.count)
        if len(rest):
            selector = self.methods.selector.filtered_by(eligible)
            self.methods.run(executor, request.k, selector, as_sparse, points, rest)

    def _narrowed(self, request: Request) -> Narrowed | None:
        is_first, self._is_first_batch = self._is_first_batch, False
        if request.eligible.is_open:
            return None
        rows, query = self.rows, sparse_costs.scored_query(self.rows)
        if self.metric.primitive not in inverted_index.FORMS:
            query = rows.count * sparse_costs.swept_pair(rows.mean_stored, rows.mean_stored)
        row = sparse_costs.INDEXED_VALUE * rows.mean_stored
        copying = Way(sparse_costs.NEW_TABLE, row, query=0, pair=query / rows.count)
        # Only the first batch weighs this, so that a run of narrow ones does get the whole index.
        setting_up = rows.count * row / 2 if is_first else 0
        usual = Costs(query + setting_up / request.queries.count, sparse_costs.REJECTION)
        return narrow(request, usual, [copying], self._most_taken_rows)

    @cached_property
    def _most_taken_rows(self) -> int:
        """How many rows a cohort has room for, even if they are the longest."""
        values = self.memory // COHORT_SHARE // TAKEN_VALUE_BYTES
        if len(self.rows.data) + self.rows.count <= values:
            return self.rows.count
        totals = np.cumsum(np.sort(self.rows.lengths + 1)[::-1])
        return int(totals.searchsorted(values, "right"))
