"""Filters, and k within a radius, for backends whose kernels know of neither.

A query's k nearest eligible rows are found in whichever of two exact ways is cheaper:

1. *Over-fetch.* Search all rows for more than k, and keep the eligible ones. If those are k or more
   they are the answer, as a longer list begins with a shorter one. If not, ask for more.
2. *Copy.* Search a copy of the eligible rows.

So no kernel sees a row that it must ignore, and no ineligible row can tighten a bound.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np

from ..arrays import Array, spans
from ..inputs.rows import Rows
from .batches import collect, radius_batches
from .filters import NO_FILTER, Filter
from .neighbours import Found, Neighbours, Pairs, Ragged, merge_nearest, no_neighbours
from .request import Budget, Request

# A query that found too few eligible rows next asks for this many times as many.
GROWTH = 6
# With this many standard deviations and spare rows, all but about one query in 200 finds enough
# at first, if eligible rows are as near as any others.
DEVIATIONS = 2.5
SPARE_ROWS = 3
# In bytes: what a search may need for each neighbour asked of one query, and what a neighbour in
# hand takes while it is filtered.
SEARCH_BYTES = 2**14
NEIGHBOUR_BYTES = 80
# Of the memory, one part in this many goes to longer lists, to a copy, and to searching a copy.
MEMORY_SHARE = 8
MAX_COPY_BYTES = 2**30
MAX_FETCH_BYTES = 2**26

# Rough costs, in nanoseconds.
NEIGHBOUR_COST = 400
PAIR_COST, PAIR_FEATURE_COST = 0.2, 0.01
COPY_COST, COPY_ROW_COST, COPY_VALUE_COST = 2e6, 60, 2
# A pass over the rows costs as much as this many queries, however few there are.
PASS_QUERIES = 8


class PlainSearch(Protocol):
    """A backend's kernels, on some rows. Queries are checked, and there is at least one."""

    def batch_size(self, request: Request) -> int:
        """How many queries a batch needs for full speed."""

    def nearest(self, batches: Iterable[Request], threads: int) -> Iterator[Found]:
        """The k nearest of all the rows, on the device. It may read one batch ahead."""

    def within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        """A `RadiusSearch`. Passing its candidates through `collect` applies the filter."""


def split_by(values: Array, keys: Array) -> dict[int, Array]:
    """The values that have each key, in their own order."""
    order = np.argsort(keys, kind="stable")
    present, starts = np.unique(keys[order], return_index=True)
    bounds = itertools.pairwise([*starts.tolist(), len(order)])
    values = values[order]
    return {key: values[a:b] for key, (a, b) in zip(present.tolist(), bounds, strict=True)}


def _keys(request: Request) -> Array:
    keys = request.row_filter.keys
    return np.zeros(request.queries.count, np.int64) if keys is None else keys


class FilteringSearcher:
    """A `Searcher` made from a `PlainSearch`, which `open_search` gives for rows and memory."""

    def __init__(
        self,
        open_search: Callable[[Rows, int], PlainSearch],
        least_memory: Callable[[int, int], int],
        rows: Rows,
        memory: int,
    ) -> None:
        self.open_search = open_search
        self.least_memory = least_memory
        self.rows = rows
        self.memory = memory
        self.plain = open_search(rows, memory)

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        size = min(budget.max_queries, self.plain.batch_size(request))
        if request.k is None:
            within = functools.partial(self._within, threads=budget.threads)
            yield from radius_batches(within, request, budget, size)
            return
        batches = list(spans(request.queries.count, size))
        is_plain = request.row_filter.is_open and request.max_ranks is None
        if is_plain and request.k <= self.rows.count:
            results = self.plain.nearest(map(request.part, batches), budget.threads)
            for span, found in zip(batches, results, strict=True):
                yield Found(span, found.lists)
            return
        for span in batches:
            batch = request.part(span)
            lists = self._nearest_eligible(batch, request.k, budget.threads)
            yield Found(span, lists.only(lists.ranks <= batch.each_max_rank()[:, None]))

    def _nearest_eligible(self, request: Request, k: int, threads: int) -> Neighbours:
        row_count = self.rows.count
        lists = no_neighbours(request.queries.count, k)
        eligible = self._eligible_counts(request)
        wanted = np.minimum(k, eligible)
        share = np.maximum(eligible, 1) / row_count
        spare = (DEVIATIONS * np.sqrt(wanted) + SPARE_ROWS) * np.sqrt(1 - share)
        widths = np.ceil((wanted + spare) / share)
        pending = np.flatnonzero(eligible)
        while len(pending):
            widths = np.minimum(widths, wanted + row_count - eligible).astype(np.int64)
            by_copy = self._copying_is_cheaper(request, pending, widths[pending])
            self._search_copies(request, pending[by_copy], lists, threads)
            pending = pending[~by_copy]
            for alike in split_by(pending, np.log2(widths[pending]).astype(int)).values():
                self._over_fetch(request, alike, int(widths[alike].max()), lists, threads)
            is_short = lists.ranks[pending, wanted[pending] - 1] == np.inf
            is_last_try = widths[pending] == (wanted + row_count - eligible)[pending]
            pending = pending[is_short & ~is_last_try]
            widths *= GROWTH
        return lists

    def _eligible_counts(self, request: Request) -> Array:
        if request.row_filter.is_open:
            return np.full(request.queries.count, self.rows.count)
        return request.row_filter.counts(request.queries.count)

    def _copying_is_cheaper(self, request: Request, pending: Array, widths: Array) -> Array:
        """For each pending query, with those of its group sharing one copy."""
        if request.row_filter.is_open:
            return np.zeros(len(pending), bool)
        features = self.rows.features
        sizes = self._eligible_counts(request)[pending]
        _, kinds, sharing = np.unique(_keys(request)[pending], False, True, True)
        pair = PAIR_COST + PAIR_FEATURE_COST * features
        scan = self.rows.count * pair * (1 + PASS_QUERIES / len(pending))
        copy = COPY_COST + sizes * (COPY_ROW_COST + COPY_VALUE_COST * features)
        is_cheaper = copy / sharing[kinds] + sizes * pair < scan + widths * NEIGHBOUR_COST
        return is_cheaper | (widths > max(request.k or 0, self.memory // SEARCH_BYTES))

    def _over_fetch(
        self, request: Request, chosen: Array, width: int, lists: Neighbours, threads: int
    ) -> None:
        k = min(width, lists.ranks.shape[1])
        room = min(self.memory // MEMORY_SHARE, MAX_FETCH_BYTES)
        size = max(1, room // (width * NEIGHBOUR_BYTES + request.queries.row_bytes))
        for span in spans(len(chosen), size):
            batch = request.take(chosen[span])
            longer = _host_nearest(self.plain, Request(batch.queries, width), threads)
            admitted = np.isfinite(longer.ranks)
            if not batch.row_filter.is_open:
                owners = np.arange(batch.queries.count)[:, None]
                admitted &= batch.row_filter.admits(owners, np.where(admitted, longer.indices, 0))
            first = np.argsort(~admitted, axis=1, kind="stable")[:, :k]
            kept = (np.take_along_axis(array, first, 1) for array in longer.only(admitted))
            lists.put(chosen[span], Neighbours(*kept))

    def _members(self, row_filter: Filter, keys: Array) -> Iterator[tuple[int, Array]]:
        """Each key with its eligible rows, which come in pieces if they are too many to copy."""
        room = min(self.memory // MEMORY_SHARE, MAX_COPY_BYTES)
        max_rows = max(1, room // (self.rows.row_bytes + NEIGHBOUR_BYTES))
        if row_filter.keys is not None and row_filter.inside:  # one pass serves all the groups
            for positions in row_filter.eligible_positions(keys, max_rows):
                yield from split_by(positions, row_filter.groups_at(positions)).items()
            return
        for key in keys.tolist():
            for positions in row_filter.eligible_positions(np.array([key]), max_rows):
                yield key, positions

    def _copies(
        self, request: Request, chosen: Array
    ) -> Iterator[tuple[Array, Array, PlainSearch]]:
        """Some of the `chosen` queries, rows that are eligible for them, and a search of those."""
        if not len(chosen):
            return
        queries_of = split_by(chosen, _keys(request)[chosen])
        least = self.least_memory(self.rows.features, request.k or 1)
        memory = max(least, self.memory // MEMORY_SHARE)
        for key, positions in self._members(request.row_filter, np.array(list(queries_of))):
            yield queries_of[key], positions, self.open_search(self.rows.take(positions), memory)

    def _search_copies(
        self, request: Request, chosen: Array, lists: Neighbours, threads: int
    ) -> None:
        k = lists.ranks.shape[1]
        lists.put(chosen, no_neighbours(len(chosen), k))
        for owners, positions, copy in self._copies(request, chosen):
            plain = Request(request.take(owners).queries, min(k, len(positions)))
            ranks, indices = _host_nearest(copy, plain, threads)
            del copy  # before the next is made
            found = Neighbours(ranks, positions.take(indices, mode="clip")).only(ranks < np.inf)
            lists.put(owners, merge_nearest(np, k, [lists.part(owners), found]))

    def _within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        everyone = np.arange(request.queries.count)
        if not self._copying_is_cheaper(request, everyone, np.zeros(len(everyone))).all():
            return self.plain.within(request, max_entries, threads)
        counts = np.zeros(len(everyone), np.int64)

        def candidates() -> Iterator[Pairs]:
            for owners, positions, copy in self._copies(request, everyone):
                plain = request.take(owners)._replace(row_filter=NO_FILTER)
                found = copy.within(plain, max(0, max_entries - int(counts.sum())), threads)
                del copy  # before the next is made
                counts[owners] += found.counts
                if found.is_listed:
                    pairs = found.pairs()
                    yield Pairs(owners[pairs.owners], positions[pairs.indices], pairs.ranks)

        return collect(request, max_entries, candidates())._replace(counts=counts)


def _host_nearest(search: PlainSearch, request: Request, threads: int) -> Neighbours:
    (found,) = search.nearest([request], threads)
    assert isinstance(found.lists, Neighbours)
    return found.lists.on_host()
