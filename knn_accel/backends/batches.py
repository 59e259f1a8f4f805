"""Cutting a search into batches. Nobody knows beforehand how long lists by radius will be."""

import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..arrays import spans
from ..core.lists import Found, Lists, Pairs
from ..core.request import Budget, Request

# The next batch is sized to fill this share of the budget, if its lists are like the last one's.
TARGET_FILL = 0.7
# The first batch has this many queries at most, so that little is lost if its lists are too long.
FIRST_BATCH_QUERIES = 2**12

Find = Callable[[Request, int], Lists]
"""Gives a batch's lists. By radius it gives just the counts, if they add up to over a limit."""


def in_batches(find: Find, request: Request, budget: Budget, max_queries: int) -> Iterator[Found]:
    """The lists of one span of the queries after another."""
    max_queries = min(max_queries, budget.max_queries)
    if request.k is None and not request.count_only:
        return _adaptive_batches(find, request, budget, max_queries)
    batches = spans(request.queries.count, max_queries)
    return (Found(span, find(request.part(span), 0)) for span in batches)


def _adaptive_batches(
    find: Find, request: Request, budget: Budget, max_queries: int
) -> Iterator[Found]:
    """A span that finds too much is cut down."""
    count = request.queries.count
    length = min(max_queries, FIRST_BATCH_QUERIES)
    start = 0
    while start < count:
        span = slice(start, min(start + length, count))
        length = span.stop - start
        lists = find(request.part(span), budget.max_entries if length > 1 else sys.maxsize)
        fitting = int(TARGET_FILL * budget.max_entries / max(lists.lengths.mean(), 1))
        if lists.is_listed:
            yield Found(span, lists)
            start = span.stop
            length = max(1, min(fitting, max_queries))
        else:
            length = max(1, min(fitting, length // 2))


def collect(request: Request, max_entries: int, candidates: Iterable[Pairs]) -> Lists:
    """A `Find`'s result by radius, from host pairs of eligible rows that include all of it."""
    max_rdists = request.each_max_rdist()
    counts = np.zeros(len(max_rdists), np.int64)
    parts = []
    room = max_entries
    for pairs in candidates:
        parts.append(pairs.only(pairs.rdists <= max_rdists[pairs.owners]))
        np.add.at(counts, parts[-1].owners, 1)
        room -= len(parts[-1].owners)
        if room < 0:
            parts.clear()
    return Lists.of_counts(counts) if room < 0 else Lists.of_pairs(len(counts), parts)
