"""The k nearest eligible rows of one local index, by whichever of three exact ways is cheapest.

1. Search all rows for more than k, and keep the eligible ones. If those are k or more they are the
   answer, as a longer list begins with a shorter one. If not, ask for more.
2. Index a copy of the eligible rows, and search that.
3. Rank the eligible rows where they lie, if the backend can.

No backend sees a row that it must ignore, so no ineligible row can tighten a bound.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..arrays import Array, spans
from ..backends.neighbours import Neighbours, Request, Run, merge
from .batch import batch_queries
from .filters import Filter
from .index import Settings
from .local import LocalIndex

NOBODY = np.iinfo(np.int64).max
# A query that found too few eligible rows next asks for this many times as many.
GROWTH = 6
# What an index may need for each neighbour asked of it, and a copy of rows at most, in bytes.
FETCH_BYTES, MOST_COPIED = 2**14, 2**30
# Rough costs in nanoseconds: a neighbour in a list, making an index, and a run of way 3.
NEIGHBOUR_COST, INDEX_COST, RUN_COST = 400, 2e6, 3e4
# A run has at most this many values of queries, and costs about this much, so Ctrl-C is prompt.
RUN_VALUES, MOST_RUN_COST = 2**14, 5e7


def nobody(queries: int, k: int) -> Neighbours:
    """Lists with no rows yet."""
    return Neighbours(np.full((queries, k), np.inf), np.full((queries, k), NOBODY))


def _put(found: Neighbours, lines: Array | slice, part: Neighbours) -> None:
    for whole, some in zip(found, part, strict=True):
        whole[lines, : some.shape[1]] = some


def _by_kind(values: Array, kinds: Array) -> list[Array]:
    """`values` in a list for each kind that occurs, in rising order of kind."""
    order = np.argsort(kinds, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(kinds[order])) + 1).tolist(), len(order)]
    values = values[order]
    return [values[start:stop] for start, stop in itertools.pairwise(edges) if stop]


class _Search:
    def __init__(
        self, index: LocalIndex, queries: Array, k: int, only: Filter, settings: Settings
    ) -> None:
        self.index, self.queries, self.k, self.only, self.settings = (
            index,
            queries,
            k,
            only,
            settings,
        )
        self.found, self.rows = nobody(len(queries), k), len(index.rows)
        self.keys = np.zeros(len(queries), np.int64) if only.keys is None else only.keys
        self.eligible = only.counts(len(queries), self.rows)
        self.memory = settings.memory_limit or 8 * MOST_COPIED

    def _costs(self, pending: Array, widths: Array) -> Array:
        """What each way would cost a query, with those of its group sharing what they can."""
        features, size = self.index.rows.shape[1], self.eligible[pending]
        _, kinds, sharing = np.unique(self.keys[pending], return_inverse=True, return_counts=True)
        pair, sharing = 0.2 + 0.01 * features, sharing[kinds]
        longer = self.rows * pair * (1 + 8 / len(pending)) + widths * NEIGHBOUR_COST
        copied = (INDEX_COST + size * (60 + 2 * features)) / sharing + size * pair
        in_place = (RUN_COST + size * (20 + 0.4 * features)) / sharing + size * (
            3 + 0.13 * features
        )
        longer[widths > max(self.k, self.memory // FETCH_BYTES)] = np.inf
        if not self.index.prepare(self.settings, 1).searcher.searches_among:
            in_place += np.inf
        return np.array([longer, copied, in_place])

    def _members(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The chosen queries of each group, and the rows that are eligible for them."""
        lists, only = _by_kind(chosen, self.keys[chosen]), self.only
        if only.groups is None or not only.inside or len(lists) < 8:
            for some in lists:
                one = only.for_queries(some[:1])
                mask = np.ones(self.rows, bool) if one.where is None else one.where
                if one.groups is not None and one.keys is not None:
                    mask = mask & ((one.groups == int(one.keys[0])) == one.inside)
                yield some, np.flatnonzero(mask)
            return
        wanted = np.isin(only.groups, self.keys[chosen])
        rows = np.flatnonzero(wanted if only.where is None else wanted & only.where)
        yield from zip(lists, _by_kind(rows, only.groups[rows]), strict=True)

    def _fetch(self, chosen: Array, width: int) -> Array:
        """Way 1. Return the queries that need a longer list."""
        short, k = [], min(self.k, width)
        for span in spans(len(chosen), batch_queries(self.memory // 8, width, 0)):
            some = chosen[span]
            queries = self.queries if len(some) == len(self.queries) else self.queries[some]
            ranks, indices = self.index.neighbours(Request(queries, width), self.settings)
            admitted = self.only.admits(some[:, None], indices)
            first = np.argsort(~admitted, axis=1, kind="stable")[:, :k]
            lists = np.where(admitted, ranks, np.inf), np.where(admitted, indices, NOBODY)
            _put(self.found, some, Neighbours(*(np.take_along_axis(a, first, 1) for a in lists)))
            short.append(some[admitted.sum(axis=1) < np.minimum(self.k, self.eligible[some])])
        return np.concatenate(short)

    def _copy(self, chosen: Array) -> None:
        """Way 2."""
        size = max(1, self.memory // 8 // (self.index.rows.shape[1] * self.index.rows.itemsize))
        for some, members in self._members(chosen):
            best = nobody(len(some), 0)
            for span in spans(len(members), size):
                index, k = self.index.subset(members[span]), min(self.k, span.stop - span.start)
                settings = index.within_share(self.settings, 1 / 4, k)
                ranks, indices = index.neighbours(Request(self.queries[some], k), settings)
                part = Neighbours(ranks, members[span][indices])
                best = merge(np, self.k, [best, part]) if span.start else part
                del index  # before the next is made
            _put(self.found, some, best)

    def _in_place(self, chosen: Array) -> None:
        """Way 3."""
        runs: list[Run] = []
        order, features = [], self.index.rows.shape[1]
        for some, members in self._members(chosen):
            size = min(
                RUN_VALUES // features, int(MOST_RUN_COST / (len(members) * (3 + features / 8)))
            )
            done = runs[-1].queries.stop if runs else 0
            runs += [Run(span, members) for span in spans(done + len(some), size + 1, done)]
            order.append(some)
        chosen, searcher = np.concatenate(order), self.index.prepare(self.settings, self.k).searcher
        found = searcher.search_among(
            Request(self.queries[chosen], self.k), runs, self.settings.threads
        )
        assert found  # or this way would have cost infinity
        found.indices[found.ranks == np.inf] = NOBODY
        _put(self.found, chosen, found)

    def run(self) -> Neighbours:
        pending = np.flatnonzero(self.eligible)
        wanted = np.minimum(self.k, self.eligible)
        share = np.maximum(self.eligible, 1) / self.rows
        # Enough for all but about one query in 200, if eligible rows are as near as any others.
        widths = np.ceil((wanted + (2.5 * np.sqrt(wanted) + 3) * np.sqrt(1 - share)) / share)
        while len(pending):
            widths = np.minimum(widths, wanted + self.rows - self.eligible).astype(np.int64)
            ways = self._costs(pending, widths[pending]).argmin(axis=0)
            for way, search in ((1, self._copy), (2, self._in_place)):
                if (ways == way).any():
                    search(pending[ways == way])
            longer = pending[ways == 0]
            alike = _by_kind(longer, np.log2(widths[longer]).astype(int))
            short = [self._fetch(some, int(widths[some].max())) for some in alike]
            pending, widths = np.sort(np.concatenate([longer[:0], *short])), GROWTH * widths
        return self.found


def find_eligible(
    index: LocalIndex, queries: Array, k: int, only: Filter, settings: Settings
) -> Neighbours:
    """Host neighbours of checked host queries. A list with too few ends in NOBODY, at infinity."""
    if not only.is_open:
        return _Search(index, queries, k, only, settings).run()
    found = nobody(len(queries), k)
    _put(found, slice(None), index.neighbours(Request(queries, min(k, len(index.rows))), settings))
    return found
