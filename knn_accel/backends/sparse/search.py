"""The loops over blocks of rows and groups of queries."""

from collections.abc import Iterable, Iterator

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.inputs.compressed import offsets_of
from knn_accel.inputs.rows import Rows
from knn_accel.inputs.sparse import SparseRows
from knn_accel.metrics import Metric

from ..batches import collect
from ..filtering import FilteringSearcher
from ..host import blas_threads
from ..neighbours import Found, Neighbours, Pairs, Ragged
from ..portable.search import PAIR_BYTES, least_memory
from ..portable.topk import Limits, TopK, smallest
from ..request import Request
from .blocks import Blocks
from .distance import as_points, paired_ranks
from .inverted import Inverted
from .screen import Screen, has_screen

MAX_BLOCK_ROWS, MAX_BLOCK_VALUES = 2**15, 2**21
# The fewer bounds in hand, the nearer their cache. But a group reads all of a block's dense lines,
# so it has at least this share of their size.
MIN_PAIRS, MAX_PAIRS, LINES_SHARE = 2**19, 2**21, 1 / 4
# The k promising rows are the best of this many times k runs of rows.
RUNS_PER_NEIGHBOUR = 8
MAX_BATCH_QUERIES = 2048
# Peak bytes for each value of a block while it is indexed, and of queries or pairs in hand.
BLOCK_VALUE_BYTES, VALUE_BYTES = 256, 96
MAX_RECHECKED_VALUES = 2**17
# Rough costs, in nanoseconds: a value of a rechecked pair; and for `Inverted.ranks_from`, the
# call, a column of the query, and a row for each such column.
RECHECK_COST = 30
CALL_COST, COLUMN_COST, ROW_COST = 6e4, 1e4, 4


def searcher(rows: Rows, metric: Metric, memory: int) -> FilteringSearcher:
    def open_search(rows: Rows, memory: int) -> SparseSearch:
        return SparseSearch(rows, metric, memory)

    def least_for_copy(features: int, k: int) -> int:
        return least_memory(rows.max_stored, k)

    return FilteringSearcher(open_search, least_for_copy, rows, memory)


class _Block:
    def __init__(self, rows: SparseRows, metric: Metric) -> None:
        self.points = as_points(rows, metric)
        self.inverted = Inverted(self.points, metric)
        self.screen = Screen(self.points, self.inverted) if has_screen(metric) else None
        self.nbytes = self.points.data.nbytes + self.points.offsets.nbytes + self.inverted.nbytes
        self.nbytes += self.screen.nbytes if self.screen else 0


class SparseSearch:
    """A `PlainSearch`. Half of its memory is for kept blocks, and a quarter for building one."""

    def __init__(self, rows: Rows, metric: Metric, memory: int) -> None:
        table = SparseRows.of(rows)
        self.metric = metric
        self.row_count = table.count
        self.max_pairs = min(MAX_PAIRS, memory // 8 // PAIR_BYTES)
        self.max_values = memory // 16 // VALUE_BYTES
        block_values = min(MAX_BLOCK_VALUES, memory // 4 // BLOCK_VALUE_BYTES)
        block_spans = list(table.blocks(min(MAX_BLOCK_ROWS, self.max_pairs), block_values))
        self.blocks = Blocks(
            block_spans, lambda span: _Block(table.part(span), metric), memory // 2
        )

    def batch_size(self, request: Request) -> int:
        return min(MAX_BATCH_QUERIES, request.queries.rows_within(self.max_values))

    def nearest(self, batches: Iterable[Request], threads: int) -> Iterator[Found]:
        for request in batches:
            assert request.k
            best = TopK(np, request.queries.count, request.k)
            with blas_threads(threads):
                for pairs in self._candidates(request.queries, best):
                    best.offer(*pairs)
            yield Found(slice(0, request.queries.count), Neighbours(best.ranks, best.indices))

    def within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        limits = Limits(request.each_max_rank(), self.row_count)
        with blas_threads(threads):
            return collect(request, max_entries, self._candidates(request.queries, limits))

    def _candidates(self, queries: Rows, best: TopK | Limits) -> Iterator[Pairs]:
        """The pairs that may be within `best` as it then stands, in rising order of row."""
        points = as_points(SparseRows.of(queries), self.metric)
        for number, span in enumerate(self.blocks.spans):
            block = self.blocks.index(number)
            lines = len(block.screen.frequent) if block.screen else 0
            width = max(block.points.count, lines)
            pairs = min(self.max_pairs, max(MIN_PAIRS, int(LINES_SHARE * lines * width)))
            for group in spans(points.count, max(1, pairs // (width + min(best.k, width)))):
                worst = best.worst[group]
                if isinstance(best, TopK):  # a tie goes to the earlier row
                    worst = np.nextafter(worst, -np.inf)
                with np.errstate(all="ignore"):
                    found = self._search_block(block, points.part(group), worst, best.k)
                yield Pairs(found.owners + group.start, found.indices + span.start, found.ranks)
            del block  # before the next is built

    def _search_block(self, block: _Block, queries: SparseRows, limits: Array, k: int) -> Pairs:
        """Pairs that include the k nearest to each query, of the rows within its limit."""
        count = block.points.count
        if block.screen:
            bounds, is_exact = block.screen.lower_bounds(queries)
        else:
            bounds, is_exact = np.full((queries.count, count), -np.inf), False
        survives = bounds <= limits[:, None]
        if block.screen and k < count and np.count_nonzero(survives) > 4 * k * queries.count:
            least, positions = _promising(bounds, k)
            if not is_exact:
                owners = np.repeat(np.arange(queries.count), k)
                least = self._recheck(block, queries, owners, positions.ravel()).reshape(-1, k)
            limits = np.minimum(limits, least.max(axis=1))
            survives = bounds <= limits[:, None]
        is_ranked = np.full(queries.count, is_exact)
        for i in _crowded(block, queries, survives, k, is_exact):
            if not is_exact:
                bounds[i] = block.inverted.ranks_from(queries.part(slice(i, i + 1)))
            survives[i] = _nearest_mask(bounds[i], limits[i], k)
            is_ranked[i] = True
        cells = np.flatnonzero(survives)
        owners, positions = np.divmod(cells, count)
        ranks = bounds.ravel()[cells]
        unsure = np.flatnonzero(~is_ranked[owners])
        ranks[unsure] = self._recheck(block, queries, owners[unsure], positions[unsure])
        return Pairs(owners, positions, ranks)

    def _recheck(
        self, block: _Block, queries: SparseRows, owners: Array, positions: Array
    ) -> Array:
        ranks = np.empty(len(owners))
        ends = offsets_of(queries.lengths[owners] + block.inverted.lengths[positions] + 1)
        room = min(self.max_values, MAX_RECHECKED_VALUES)
        start = 0
        while start < len(owners):
            stop = max(start + 1, int(np.searchsorted(ends, ends[start] + room, "right")) - 1)
            pairs = queries.take(owners[start:stop]), block.points.take(positions[start:stop])
            ranks[start:stop] = paired_ranks(self.metric, *pairs)
            start = stop
        return ranks


def _promising(bounds: Array, k: int) -> tuple[Array, Array]:
    """k low bounds of each query, and their positions. Finding the very lowest takes far longer."""
    runs = RUNS_PER_NEIGHBOUR * k
    length = bounds.shape[1] // runs
    if length < 2:
        return smallest(np, bounds, k)
    by_run = bounds[:, : runs * length].reshape(len(bounds), runs, length)
    positions = by_run.argmin(axis=2) + length * np.arange(runs)
    least, chosen = smallest(np, np.take_along_axis(bounds, positions, axis=1), k)
    return least, np.take_along_axis(positions, chosen, axis=1)


def _crowded(block: _Block, queries: SparseRows, survives: Array, k: int, is_exact: bool) -> Array:
    """The queries that have so many survivors that it is quicker to take each one by itself."""
    if np.count_nonzero(survives) <= 4 * k * queries.count and k < block.points.count:
        return np.arange(0)
    counts = np.array([np.count_nonzero(line) for line in survives])
    if is_exact:
        return np.flatnonzero(counts > k + COLUMN_COST / RECHECK_COST)
    lengths, rows = queries.lengths, block.points
    rechecking = counts * (lengths + rows.mean_stored) * RECHECK_COST
    ranking = CALL_COST + lengths * COLUMN_COST + (lengths + 1) * rows.count * ROW_COST
    return np.flatnonzero(rechecking > ranking)


def _nearest_mask(ranks: Array, limit: float, k: int) -> Array:
    """The first k by rank and then position, of the rows within a limit."""
    mask = ranks <= limit
    if np.count_nonzero(mask) > k:
        last = np.partition(ranks[mask], k - 1)[k - 1]
        mask = ranks < last
        mask[np.flatnonzero(ranks == last)[: k - np.count_nonzero(mask)]] = True
    return mask
