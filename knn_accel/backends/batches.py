"""Cutting a radius search into batches, whose lists have lengths that nobody knows beforehand."""

import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .neighbours import Found, Pairs, Ragged, as_ragged, counts_only
from .request import Budget, Request

# The next batch is sized to fill this share of the budget, if its lists are like the last one's.
TARGET_FILL = 0.7
# The first batch has this many queries at most, so that little is lost if its lists are too long.
FIRST_BATCH_QUERIES = 2**12

RadiusSearch = Callable[[Request, int], Ragged]
"""Gives the counts, and the lists too if they hold at most so many entries in all."""


def radius_batches(
    search: RadiusSearch, request: Request, budget: Budget, max_queries: int
) -> Iterator[Found]:
    """The lists of one span of queries after another. A span that finds too much is cut down."""
    count = request.queries.count
    max_queries = min(max_queries, budget.max_queries)
    length = max_queries if request.count_only else min(max_queries, FIRST_BATCH_QUERIES)
    start = 0
    while start < count:
        span = slice(start, min(start + length, count))
        length = span.stop - start
        if request.count_only:
            yield Found(span, counts_only(search(request.part(span), 0).counts))
            start = span.stop
            continue
        lists = search(request.part(span), budget.max_entries if length > 1 else sys.maxsize)
        fitting = int(TARGET_FILL * budget.max_entries / max(lists.counts.mean(), 1))
        if lists.is_listed:
            yield Found(span, lists)
            start = span.stop
            length = max(1, min(fitting, max_queries))
        else:
            length = max(1, min(fitting, length // 2))


def collect(request: Request, max_entries: int, candidates: Iterable[Pairs]) -> Ragged:
    """A `RadiusSearch`'s result, from host pairs that include all of it."""
    max_ranks = request.each_max_rank()
    counts = np.zeros(len(max_ranks), np.int64)
    parts = []
    room = max_entries
    for pairs in candidates:
        wanted = pairs.ranks <= max_ranks[pairs.owners]
        if not request.row_filter.is_open:
            wanted &= request.row_filter.admits(pairs.owners, pairs.indices)
        parts.append(pairs.only(wanted))
        np.add.at(counts, parts[-1].owners, 1)
        room -= len(parts[-1].owners)
        if room < 0:
            parts.clear()
    return counts_only(counts) if room < 0 else as_ragged(len(counts), parts)
