"""The method that scores every row by the inverted index, and rechecks the survivors."""

from threading import Event

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW

from ...sparse.blocks import Blocks
from ..exact import topk
from ..jit import inlined, kernel
from ..jit.array_types import Int64_1D, Int64_2D
from ..jit.signatures import Out
from ..method import Blocking, Outcome
from . import inverted_index, sparse_costs
from .block_scores import (
    ScoringScratch,
    list_survivors,
    look_up,
    new_scratch,
    nth_least,
    put_best_first,
    score,
    set_strangers_apart,
)
from .inverted_index import SETS, InvertedBlock, Rule
from .long_points import LEAST_RATIO, NOT_LONG, LongPoints, long_number, measure_long
from .points import Points, SparseTable, measure, prefetch, read
from .score_bounds import ScoreBound, greatest_score, stranger_score
from .sparse_batch import SparseBatch, SparseMethod

# A kernel call returns once it has merged this many values, so that Ctrl-C is prompt.
CALL_VALUES = 2**23
# A query gives up when the exhaustive method would have been quicker. But it may first have so many
# rechecks, so many for each neighbour, and those for a share of the rows.
LEAST_RECHECKS, NEIGHBOUR_RECHECKS, HEAD_START = 32, 6, 1 / 8
# With this many times as many survivors it gives up at once, unless the bound can rule out ties.
CROWD = 2
GIVEN_UP = -1
# It is above any score but a stranger's, as the query's size is limited.
MAX_SCORE = 2.0**100
PREFETCHED_ROWS = 8


def rechecks_for_a_row(batch: SparseBatch) -> float:
    """What the exhaustive method would spend on each row, for each of the batch's queries."""
    lengths = batch.rows.mean_stored, batch.queries.mean_stored
    pair = sparse_costs.exhaustive_pair(batch.queries.count, *lengths)
    return pair / sparse_costs.recheck(*lengths)


@inlined
def _limit(
    rule: Rule,
    block: InvertedBlock,
    bound: ScoreBound,
    sink: topk.Sink,
    found: Array,
    i: int,
    row: int,
) -> float:
    """The greatest score with which query i may want a row, or any after it."""
    return min(greatest_score(rule, block, bound, sink.rdists[i, 0], found[i, 0] < row), MAX_SCORE)


@inlined
def _offer_strangers(
    rdist: float, block: InvertedBlock, sums: Array, sink: topk.Sink, found: Array, i: int
) -> None:
    """They all tie, so none is measured, and after the first that loses none is offered."""
    for row in range(block.start, block.start + block.rows):
        if rdist > sink.rdists[i, 0] or (rdist == sink.rdists[i, 0] and found[i, 0] < row):
            break
        if sums[row - block.start] == np.inf:
            sink.offer(i, rdist, row)


@inlined
def _recheck(
    rows: SparseTable,
    block: InvertedBlock,
    row: int,
    queries: Points,
    long_queries: LongPoints,
    query: int,
    scratch: ScoringScratch,
) -> int:
    """Put a pair's rdist in `scratch.rdist`, and return how many values they have."""
    row_length = rows.offsets[row + 1] - rows.offsets[row]
    query_length = queries.offsets[query + 1] - queries.offsets[query]
    long_row = long_number(block.long_rows, row - block.start)
    long_query = long_number(long_queries, query)
    if long_row != NOT_LONG and row_length >= LEAST_RATIO * query_length:
        measure_long(block.long_rows, long_row, queries, query, scratch.links, scratch.rdist)
        return row_length + query_length
    read(rows, row, row + 1, scratch.row)
    if long_query != NOT_LONG and query_length >= LEAST_RATIO * row_length:
        measure_long(long_queries, long_query, scratch.row, 0, scratch.links, scratch.rdist)
    else:
        measure(rows, queries, query, scratch.row, 0, scratch.rdist)
    return row_length + query_length


@kernel
def _search_block(
    rule: Rule,
    rows: SparseTable,
    block: InvertedBlock,
    queries: Points,
    long_queries: LongPoints,
    sink: topk.Sink,
    found: Int64_2D,
    first: int,
    allowed: int,
    rechecks: Out[Int64_1D],
    scratch: ScoringScratch,
) -> int:
    """Offer survivors to the sink's queries from number `first` on. Returns the next to take.

    `found[i, 0]` is the row that a tie must come before. `rechecks[i]` becomes GIVEN_UP once it
    is above `allowed`.
    """
    k, merged = sink.rdists.shape[1], 0
    promising = int(k / sink.selector.eligible_share)
    for i in range(first, len(rechecks)):
        if merged > CALL_VALUES:
            return i
        if rechecks[i] == GIVEN_UP:
            continue
        query = int(sink.points[i, 0])
        bound, rare, frequent, common = look_up(rule, block, queries, query, scratch)
        if not bound.is_valid:
            rechecks[i] = GIVEN_UP
            continue
        reach = greatest_score(rule, block, bound, sink.rdists[i, 0], False)
        if not common and reach >= stranger_score(rule, block, bound):
            set_strangers_apart(block, rare, frequent, scratch)
            _offer_strangers(rule.stranger_rdist, block, scratch.sums, sink, found, i)
        limit = _limit(rule, block, bound, sink, found, i, block.start)
        hits = score(block, bound, rare, frequent, limit, scratch)
        if not hits:
            continue
        # The best scores go first, so that most of the others need no recheck.
        middle = np.inf
        if hits > promising:
            least_scores = scratch.least_scores[:hits]
            middle = nth_least(least_scores, promising, scratch.heap_scores, scratch.heap_hits)
        for low, high in ((-np.inf, middle), (middle, np.inf)):
            high = min(high, _limit(rule, block, bound, sink, found, i, block.start))
            count = list_survivors(block, hits, low, high, sink.selector, i, scratch)
            if count > CROWD * allowed and not (bound.is_whole or rule.form == SETS):
                rechecks[i] = allowed + 1
                break
            survivors = scratch.survivors[:count]
            put_best_first(block, survivors, scratch)
            fetched = 0
            for c, row in enumerate(survivors):
                limit = _limit(rule, block, bound, sink, found, i, row)
                if scratch.scores[row - block.start] > limit:
                    continue
                if c >= fetched:
                    fetched = c + PREFETCHED_ROWS
                    prefetch(rows, survivors[c:fetched])
                rechecks[i] += 1
                if rechecks[i] > allowed:
                    break
                merged += _recheck(rows, block, row, queries, long_queries, query, scratch)
                if scratch.rdist[0] <= sink.rdists[i, 0]:
                    sink.offer(i, scratch.rdist[0], row)
        if rechecks[i] > allowed:
            rechecks[i] = GIVEN_UP
    return len(rechecks)


class InvertedSearch(SparseMethod):
    """With `guesses`, it looks only for rows within those rdists, and gives up if they are too few.

    That spares a query the mass of rows that share no column with it, unless it needs them.
    """

    blocking = Blocking(least_queries=16, most_queries=1024)

    def __init__(
        self,
        batch: SparseBatch,
        blocks: Blocks[InvertedBlock],
        long_queries: LongPoints,
        guesses: Array | None = None,
    ) -> None:
        super().__init__(batch, "inverted index" if guesses is None else "inverted index, guessing")
        self.blocks = blocks
        self.long_queries = long_queries
        self.guesses = guesses

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        batch, (count, k) = self.batch, sink.rdists.shape
        rule = Rule.of(batch.metric)
        found, queries = topk.last_rows(sink), (batch.points, self.long_queries)
        is_guessed = np.zeros(count, bool)
        if self.guesses is not None:
            guesses = self.guesses[self.numbers(sink)]
            is_guessed = guesses < sink.rdists[:, 0]
            sink.rdists[is_guessed] = guesses[is_guessed, None]
        block_rows = min(inverted_index.MAX_BLOCK_ROWS, batch.rows.count)
        longest = batch.queries.max_stored, batch.rows.max_stored
        scratch = new_scratch(rule, block_rows, k, *longest)
        rechecks = np.zeros(count, np.int64)
        rows_seen = int(HEAD_START * (span.stop - span.start))
        least_allowed = LEAST_RECHECKS + NEIGHBOUR_RECHECKS * k
        row_rechecks = rechecks_for_a_row(batch)
        for number, rows in enumerate(self.blocks.spans):
            if not span.start <= rows.start < span.stop:
                continue
            if cancelled.is_set() or rechecks.max() == GIVEN_UP:
                break
            rows_seen += rows.stop - rows.start
            allowed = least_allowed + int(rows_seen * row_rechecks)
            searched = rule, batch.table, self.blocks.index(number), *queries, sink, found
            done = 0
            while done < count and not cancelled.is_set():
                done = _search_block(*searched, done, allowed, rechecks, scratch)
            del searched  # before the next block is built
        given_up = (rechecks == GIVEN_UP) | (is_guessed & (found[:, 0] == NO_ROW))
        return Outcome(given_up, int(rechecks[~given_up].sum()), count * self.cost)
