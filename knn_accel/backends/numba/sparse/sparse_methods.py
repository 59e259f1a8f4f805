"""The methods for one table of sparse rows, whose inverted index is built when it is needed."""

import functools
import math
from collections.abc import Iterator
from threading import Event

import numpy as np

from knn_accel.arrays import Array, ceil_div
from knn_accel.core.compressed import owners_of
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric, Primitive
from knn_accel.threads import run_tasks

from ...sparse.blocks import Blocks
from ...ties import stranger_rdist
from ..copies import KEPT_BYTES
from ..exact.selector import EVERY_ROW, Selector
from ..executor import Executor
from ..method import Method
from ..stages import Stage, run_stages, spread
from . import inverted_index, score_bounds, sparse_costs
from .column_numbers import ColumnNumbers, number_columns
from .column_sweep import ColumnSweep
from .inverted_index import FORMS, InvertedBlock, Rule, build_block, sizes_of
from .inverted_search import InvertedSearch, rechecks_for_a_row
from .long_points import NONE_LONG, least_long, long_points_of
from .points import Points, open_sparse, points_of
from .sparse_batch import SparseBatch
from .sparse_copies import fold_sparse

MAX_BLOCK_VALUES = 2**21
# Peak bytes for each value of a block while it is indexed, and for each of its rows.
BLOCK_VALUE_BYTES, BLOCK_ROW_BYTES = 128, 64
# A first batch has an index of its own columns alone, if the rows have this many times its values.
OWN_INDEX_RATIO = 4
# That index is cut into blocks for the threads, of no fewer values than this.
LEAST_BLOCK_VALUES = 2**16
SAMPLE_ROWS = 64
# Lists up to this length are always worth the inverted index.
MOST_UNWEIGHED = 4
# A guess is this far below the rdist of a typical row that shares no column, as a share of the two
# sizes. That puts such rows beyond the error of their scores.
GUESS_MARGIN = 2 * (score_bounds.ROUNDING_ERROR + score_bounds.GAP_ERROR)


def _sample(rows: SparseRows) -> SparseRows:
    return rows.take(spread(rows.count, SAMPLE_ROWS))


def _sharing_share(rows: SparseRows, queries: SparseRows) -> float:
    """The columns that a typical query shares with a row, which bounds the share that have any."""
    some_rows, some_queries = _sample(rows), _sample(queries)
    columns, wanted = np.sort(some_rows.columns), some_queries.columns
    shared = columns.searchsorted(wanted, "right") - columns.searchsorted(wanted, "left")
    counts = np.bincount(owners_of(some_queries.offsets), shared, some_queries.count)
    return float(np.median(counts)) / some_rows.count


class SparseMethods:
    """What it keeps stays within `memory` bytes, of which folding copies may take half."""

    def __init__(self, rows: SparseRows, metric: Metric, memory: int, thread_memory: int) -> None:
        self.selector = EVERY_ROW
        if folded := fold_sparse(rows, memory // 2):
            rows, copies = folded
            self.selector = Selector(copies.starts, copies.members)
            memory -= rows.nbytes + KEPT_BYTES * len(copies.members)
        self.rows, self.metric = rows, metric
        self.memory, self.thread_memory = memory, thread_memory
        self.table = open_sparse(rows, metric)
        self.blocks: Blocks[InvertedBlock] | None = None
        """The index of all the columns."""
        self._is_first_batch = True

    def run(
        self,
        executor: Executor,
        k: int | None,
        selector: Selector,
        queries: SparseRows,
        points: Points,
        pending: Array,
    ) -> None:
        batch = SparseBatch(self.metric, self.rows, self.table, queries, points)
        methods = self._methods(batch, k, executor.workers.threads)
        run_stages(map(Stage, methods), executor, selector, pending)

    def _methods(self, batch: SparseBatch, k: int | None, threads: int) -> Iterator[Method]:
        if self.metric.primitive in FORMS and not (k and self._is_too_long(batch, k)):
            long_queries = NONE_LONG
            if batch.queries.max_stored >= self._least_long:
                long_queries = long_points_of(batch.points, self.metric, self._least_long)
            searched = batch, self._blocks_for(batch, k or 1, threads), long_queries
            if k and not self.metric.primitive.counts:
                yield InvertedSearch(*searched, self._guesses(batch.points))
            yield InvertedSearch(*searched)
            del searched, long_queries  # before the sweep takes their memory
        yield ColumnSweep(batch, self.thread_memory)

    def _blocks_for(self, batch: SparseBatch, k: int, threads: int) -> Blocks[InvertedBlock]:
        """Many tables are searched just once, and most of their columns are then in no query."""
        is_first, self._is_first_batch = self._is_first_batch, False
        wanted, values = batch.queries.columns, len(self.rows.data)
        if is_first and OWN_INDEX_RATIO * len(wanted) <= values:
            blocks = sparse_costs.best_blocks(self.rows, batch.queries, k, threads)
            block_values = max(LEAST_BLOCK_VALUES, ceil_div(values, blocks))
            look_ups = min(block_values, self.thread_memory // BLOCK_VALUE_BYTES)
            columns = number_columns(wanted, self.rows.features, look_ups)
            return self._index(columns, block_values + self.rows.mean_stored, threads)
        self.blocks = self.blocks or self._index(None, MAX_BLOCK_VALUES, threads)
        return self.blocks

    def _index(
        self, columns: ColumnNumbers | None, max_values: int, threads: int
    ) -> Blocks[InvertedBlock]:
        max_rows = min(inverted_index.MAX_BLOCK_ROWS, self.thread_memory // 4 // BLOCK_ROW_BYTES)
        fitting = min(MAX_BLOCK_VALUES, self.thread_memory * 3 // 4 // BLOCK_VALUE_BYTES)
        spans = list(self.rows.blocks(max_rows, min(max_values, fitting)))
        table, metric, features, least = (
            self.table,
            self.metric,
            self.rows.features,
            self._least_long,
        )

        def build(span: slice) -> InvertedBlock:  # naming `self` would make a cycle
            points = points_of(table, span)
            given = points.columns[:-1]
            numbers = columns or number_columns(given, features, len(given))
            long_rows = long_points_of(points, metric, least)
            return build_block(metric, points, span.start, numbers, long_rows)

        blocks = Blocks(spans, build, self.memory)

        def keep(number: int, cancelled: Event) -> None:
            if not blocks.is_full:
                blocks.index(number)

        run_tasks([functools.partial(keep, number) for number in range(len(spans))], threads)
        return blocks

    def _is_too_long(self, batch: SparseBatch, k: int) -> bool:
        """Whether a list's rechecks would take longer than the exhaustive method."""
        affordable = self.rows.count * rechecks_for_a_row(batch)
        rechecks = k * sparse_costs.neighbour_rechecks(
            ceil_div(self.rows.count, inverted_index.MAX_BLOCK_ROWS)
        )
        if k <= MOST_UNWEIGHED or rechecks <= affordable:
            return False
        if math.isnan(stranger_rdist(self.metric)):
            return True
        return self.rows.count * _sharing_share(self.rows, batch.queries) > affordable

    @cached_property
    def _typical(self) -> tuple[int, float]:
        """The median length and size of a row."""
        sample = _sample(self.rows)
        points = points_of(open_sparse(sample, self.metric), slice(0, sample.count))
        sizes, middle = sizes_of(Rule.of(self.metric), points), sample.count // 2
        return int(np.sort(sample.lengths)[middle]), float(np.sort(sizes)[middle])

    @property
    def _least_long(self) -> int:
        return least_long(self._typical[0])

    def _guesses(self, queries: Points) -> Array:
        """Rdists that the k-th neighbours are likely to be within. No answer depends on them."""
        sizes, (_, typical_size) = sizes_of(Rule.of(self.metric), queries), self._typical
        with np.errstate(all="ignore"):
            if self.metric.primitive is Primitive.PRODUCTS:
                return -GUESS_MARGIN * np.sqrt(sizes * typical_size)
            guesses = (1 - GUESS_MARGIN) * (sizes + typical_size)
            return guesses / 2 if self.metric.unit_rows else guesses
