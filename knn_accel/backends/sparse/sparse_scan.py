"""The loops over blocks of rows and groups of queries."""

from collections.abc import Callable, Iterator

import numpy as np

from knn_accel.arrays import Array, Namespace, spans
from knn_accel.core.compressed import offsets_of
from knn_accel.core.lists import Pairs
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import Metric

from .. import ties
from ..portable.dense_scan import PAIR_BYTES, least_memory
from ..portable.topk import Limits, TopK, smallest
from .blocks import Blocks
from .distance import as_points, paired_rdists
from .inverted import Inverted
from .screen import SparseScreen, has_screen

MAX_BLOCK_ROWS, MAX_BLOCK_VALUES = 2**15, 2**21
# The fewer bounds in hand, the nearer their cache. But a group reads all of a block's dense lines,
# so it has at least this share of their size.
MIN_PAIRS, MAX_PAIRS, LINES_SHARE = 2**19, 2**21, 1 / 4
# The k promising rows are the best of this many times k runs of rows.
RUNS_PER_NEIGHBOUR = 8
MAX_BATCH_QUERIES = 2048
# A scan of some of the rows has one part in this many of the memory.
COPY_SHARE = 8
# Peak bytes for each value of a block while it is indexed, and of queries or pairs in hand.
BLOCK_VALUE_BYTES, VALUE_BYTES = 256, 96
MAX_RECHECKED_VALUES = 2**17
# Rough costs, in nanoseconds: a value of a rechecked pair; and for `Inverted.rdists_from`, the
# call, a column of the query, and a row for each such column.
RECHECK_COST = 30
CALL_COST, COLUMN_COST, ROW_COST = 6e4, 1e4, 4


class _Block:
    def __init__(self, rows: SparseRows, metric: Metric) -> None:
        self.points = as_points(rows, metric)
        self.inverted = Inverted(self.points, metric)
        self.screen = SparseScreen(self.points, self.inverted) if has_screen(metric) else None
        self.nbytes = self.points.data.nbytes + self.points.offsets.nbytes + self.inverted.nbytes
        self.nbytes += self.screen.nbytes if self.screen else 0


class SparseScan:
    """A `Scan`. Half of its memory is for kept blocks, and a quarter for building one."""

    def __init__(self, rows: Rows, metric: Metric, memory: int) -> None:
        table = SparseRows.of(rows)
        self.rows, self.metric, self.memory = table, metric, memory
        self.xp: Namespace = np
        self.upload: Callable[[Array], Array] = np.asarray
        self.max_pairs = min(MAX_PAIRS, memory // 8 // PAIR_BYTES)
        self.max_values = memory // 16 // VALUE_BYTES
        block_values = min(MAX_BLOCK_VALUES, memory // 4 // BLOCK_VALUE_BYTES)
        block_spans = list(table.blocks(min(MAX_BLOCK_ROWS, self.max_pairs), block_values))
        self.blocks = Blocks(
            block_spans, lambda span: _Block(table.part(span), metric), memory // 2
        )

    def batch_size(self, request: Request) -> int:
        return min(MAX_BATCH_QUERIES, request.queries.rows_within(self.max_values))

    def block_size(self, request: Request) -> int:
        return request.queries.count

    def only(self, positions: Array) -> "SparseScan":
        rows = self.rows.take(positions)
        memory = max(least_memory(rows.max_stored, 1), self.memory // COPY_SHARE)
        return SparseScan(rows, self.metric, memory)

    def directly(self, request: Request) -> None:
        return None

    def candidates(self, request: Request, best: TopK | Limits) -> Iterator[Pairs]:
        points, eligible = as_points(SparseRows.of(request.queries), self.metric), request.eligible
        for number, span in enumerate(self.blocks.spans):
            block = self.blocks.index(number)
            lines = len(block.screen.frequent) if block.screen else 0
            width = max(block.points.count, lines)
            pairs = min(self.max_pairs, max(MIN_PAIRS, int(LINES_SHARE * lines * width)))
            for group in spans(points.count, max(1, pairs // (width + min(best.k, width)))):
                worst = best.worst[group]
                if isinstance(best, TopK):  # a tie goes to the earlier row
                    worst = np.nextafter(worst, -np.inf)
                admitted = np.array(True)
                if not eligible.is_open:
                    owners = np.arange(group.start, group.stop)[:, None]
                    admitted = eligible.admits(owners, np.arange(span.start, span.stop))
                with np.errstate(all="ignore"):
                    found = self._search_block(block, points.part(group), worst, best.k, admitted)
                yield Pairs(found.owners + group.start, found.indices + span.start, found.rdists)
            del block  # before the next is built

    def _search_block(
        self, block: _Block, queries: SparseRows, limits: Array, k: int, admitted: Array
    ) -> Pairs:
        """Pairs that include each query's k nearest, of the `admitted` rows within its limit."""
        count = block.points.count
        if block.screen:
            bounds, is_exact = block.screen.lower_bounds(queries)
        else:
            bounds, is_exact = np.full((queries.count, count), -np.inf), False
        if admitted.ndim:
            np.copyto(bounds, np.inf, where=~admitted)
        survives = _survivors(block, queries, bounds, limits, k)
        if block.screen and k < count and np.count_nonzero(survives) > 4 * k * queries.count:
            least, positions = _promising(bounds, k)
            if not is_exact:
                owners = np.repeat(np.arange(queries.count), k)
                exact = self._recheck(block, queries, owners, positions.ravel()).reshape(-1, k)
                least = np.where(least < np.inf, exact, np.inf)
            limits = np.minimum(limits, least.max(axis=1))
            survives = _survivors(block, queries, bounds, limits, k)
        is_measured = np.full(queries.count, is_exact)
        for i in _crowded(block, queries, survives, k, is_exact):
            if not is_exact:
                exact = block.inverted.rdists_from(queries.part(slice(i, i + 1)))
                bounds[i] = np.where(survives[i], exact, np.inf)
            survives[i] = _nearest_mask(bounds[i], limits[i], k)
            is_measured[i] = True
        cells = np.flatnonzero(survives)
        owners, positions = np.divmod(cells, count)
        rdists = bounds.ravel()[cells]
        unsure = np.flatnonzero(~is_measured[owners])
        rdists[unsure] = self._recheck(block, queries, owners[unsure], positions[unsure])
        return Pairs(owners, positions, rdists)

    def _recheck(
        self, block: _Block, queries: SparseRows, owners: Array, positions: Array
    ) -> Array:
        rdists = np.empty(len(owners))
        ends = offsets_of(queries.lengths[owners] + block.inverted.lengths[positions] + 1)
        room = min(self.max_values, MAX_RECHECKED_VALUES)
        start = 0
        while start < len(owners):
            stop = max(start + 1, int(np.searchsorted(ends, ends[start] + room, "right")) - 1)
            pairs = queries.take(owners[start:stop]), block.points.take(positions[start:stop])
            rdists[start:stop] = paired_rdists(self.metric, *pairs)
            start = stop
        return rdists


def _survivors(block: _Block, queries: SparseRows, bounds: Array, limits: Array, k: int) -> Array:
    """A mask of the pairs that may be among the k nearest.

    No bound rules strangers out where one of them has set the limit, in this block or an earlier.
    """
    survives = bounds <= limits[:, None]
    rdist = ties.stranger_rdist(block.inverted.metric)
    tied = np.flatnonzero((limits == rdist) | (limits == np.nextafter(rdist, -np.inf)))
    if len(tied) and k < block.points.count:
        strangers = block.inverted.find_strangers(queries.take(tied))
        survives[tied] = ties.without_late_strangers(strangers, survives[tied], k)
    return survives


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
    measuring = CALL_COST + lengths * COLUMN_COST + (lengths + 1) * rows.count * ROW_COST
    return np.flatnonzero(rechecking > measuring)


def _nearest_mask(rdists: Array, limit: float, k: int) -> Array:
    """The first k by rdist and then position, of the rows within a limit."""
    mask = rdists <= limit
    if np.count_nonzero(mask) > k:
        last = np.partition(rdists[mask], k - 1)[k - 1]
        mask = rdists < last
        mask[np.flatnonzero(rdists == last)[: k - np.count_nonzero(mask)]] = True
    return mask
