"""The choice, under a filter, between searching all the rows and searching just some of them.

A kernel that searches all the rows turns the ineligible ones away. But the rows that meet a term
are a span of the rows in its column's order, and those that a mask leaves can be listed. If they
are few, a backend has cheaper *ways* that read nothing else. It says what each costs, and this
chooses.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.filters import Eligibility
from ..core.request import Request

# While a filter leaves this share of the rows, nothing beats a search of them all.
WIDE_SHARE = 0.75
# About this many rows pass a screen for each that stays in a list.
PASSES = 3
ALL_ROWS = -1
# Queries whose spans have about one length may form a cohort, if they start within so many lengths.
COHORT_REACHES = (1 / 4, 1, 4)


class Costs(NamedTuple):
    """What a search of all the rows costs a query, and what turning one row away adds."""

    query: float
    rejection: float = 0.0


class Way(NamedTuple):
    """What searching some rows costs. A *cohort* is queries that search one copy of them."""

    cohort: float
    row: float
    """For each row of a cohort's span."""
    query: float
    pair: float


class _Choice(NamedTuple):
    ways: Array
    starts: Array
    stops: Array
    cost: float


class Narrowed(NamedTuple):
    """All the rows that query i may find are among `positions[starts[i] : stops[i]]`."""

    positions: Array
    starts: Array
    stops: Array
    ways: Array
    """The number of each query's way, or ALL_ROWS."""

    def in_order(self, way: int) -> Array:
        """The queries that go one way, with each cohort together."""
        chosen = np.flatnonzero(self.ways == way)
        return chosen[np.lexsort((self.stops[chosen], self.starts[chosen]))]

    def cohorts(self, way: int, eligible: Eligibility) -> Iterator[tuple[Array, Array]]:
        """Each cohort that goes one way, and the unbarred rows of its span. Both rise."""
        chosen = self.in_order(way)
        starts, stops = self.starts[chosen], self.stops[chosen]
        firsts = np.flatnonzero(np.diff(starts, prepend=-1) | np.diff(stops, prepend=-1))
        for first, last in itertools.pairwise([*firsts.tolist(), len(chosen)]):
            positions = np.sort(self.positions[starts[first] : stops[first]])
            yield chosen[first:last], positions[eligible.are_unbarred(positions)]


def _shortest_spans(eligible: Eligibility, queries: int) -> tuple[int | None, Array, Array]:
    """The term that leaves the fewest rows, or None for the mask, and each query's span."""
    if eligible.spans is not None:
        totals = eligible.spans[:, :, 1].sum(axis=0, dtype=np.int64)
        term = int(totals.argmin())
        if totals[term] <= queries * eligible.unbarred:
            starts = eligible.spans[:, term, 0].astype(np.int64)
            return term, starts, starts + eligible.spans[:, term, 1]
    return None, np.zeros(queries, np.int64), np.full(queries, eligible.unbarred)


def _shared_spans(starts: Array, stops: Array, reach: float) -> tuple[Array, Array, Array]:
    """The span and size of each query's cohort. With no reach, only equal spans join."""
    if reach:
        lengths = np.frexp(stops - starts)[1].astype(np.int64)
        keys = (starts / (reach * 2.0**lengths)).astype(np.int64) * 64 + lengths
    else:
        keys = starts * (int(stops.max()) + 1) + stops
    _, cohorts, counts = np.unique(keys, return_inverse=True, return_counts=True)
    firsts, lasts = np.full(len(counts), stops.max()), np.zeros(len(counts), np.int64)
    np.minimum.at(firsts, cohorts, starts)
    np.maximum.at(lasts, cohorts, stops)
    return firsts[cohorts], lasts[cohorts], counts[cohorts]


def _rejections(request: Request, eligible_rows: Array, rows: Any) -> Array:
    """How many rows pass a screen of some `rows`, and are then turned away."""
    if request.eligible.bars_nearest:
        return rows - eligible_rows
    rejections = PASSES * (request.k or 1) * (rows / np.maximum(eligible_rows, 1) - 1)
    return np.minimum(rejections, rows)


def _choose(
    request: Request,
    costs: Costs,
    ways: Sequence[Way],
    own: tuple[Array, Array],
    limit: int,
    reach: float,
) -> _Choice:
    """The cheapest way for each query. Those that have a cost for a cohort share spans."""
    count, rows = request.queries.count, request.eligible.rows
    eligible_rows = np.broadcast_to(request.eligible.shares() * rows, count)
    ways_of = np.full(count, ALL_ROWS)
    best = costs.query + _rejections(request, eligible_rows, rows) * costs.rejection
    (starts, stops), shared = own, {}
    for number, way in enumerate(ways):
        way_reach = reach if way.cohort else 0
        if (way.cohort or way.row) and way_reach not in shared:
            shared[way_reach] = _shared_spans(*own, way_reach)
        firsts, lasts, members = shared.get(way_reach, (*own, 1))
        sizes = lasts - firsts
        cost = (way.cohort + sizes * way.row) / members + way.query + sizes * way.pair
        if way.cohort:
            cost += _rejections(request, eligible_rows, sizes) * costs.rejection
        is_better = (cost < best) & (sizes <= min(limit, rows))
        ways_of[is_better], best = number, np.where(is_better, cost, best)
        starts, stops = np.where(is_better, firsts, starts), np.where(is_better, lasts, stops)
    return _Choice(ways_of, starts, stops, float(best.sum()))


def _is_hopeless(request: Request, costs: Costs, ways: Sequence[Way], share: float) -> bool:
    """Whether no way can gain, where the narrowest filter leaves a `share` of the rows."""
    rows, count = share * request.eligible.rows, request.queries.count
    least = min((way.cohort + rows * way.row) / count + rows * way.pair for way in ways)
    return least * share > costs.query * share + PASSES * (request.k or 1) * costs.rejection


def narrow(
    request: Request, costs: Costs, ways: Sequence[Way], max_rows: int, together: bool = False
) -> Narrowed | None:
    """The cheapest way for each query, unless that is to search all the rows for them all.

    A span may have at most `max_rows`. With `together`, all the queries go the first way, or none.
    """
    eligible, queries = request.eligible, request.queries.count
    if eligible.is_open or not ways:
        return None
    share = eligible.least_share()
    is_costly = eligible.bars_nearest and costs.rejection > 0
    if not is_costly and (share >= WIDE_SHARE or _is_hopeless(request, costs, ways, share)):
        return None
    term, starts, stops = _shortest_spans(eligible, queries)
    rows, sizes = eligible.rows, stops - starts
    if together:
        cost = queries * ways[0].query + int(sizes.sum()) * ways[0].pair
        is_better = cost < queries * costs.query and sizes.max() <= max_rows
        chosen = np.full(queries, 0 if is_better else ALL_ROWS)
    else:
        reaches = COHORT_REACHES if term is not None and queries > 1 else ()
        choices = (
            _choose(request, costs, ways, (starts, stops), max_rows, r) for r in (0, *reaches)
        )
        chosen, starts, stops, _ = min(choices, key=lambda choice: choice.cost)
    if (chosen == ALL_ROWS).all():
        return None
    if term is None:
        return Narrowed(eligible.unbarred_positions(), starts, stops, chosen)
    positions = eligible.orders[term]
    if (overhang := int(stops[chosen != ALL_ROWS].max()) - rows) > 0:  # a span goes round the end
        positions = np.concatenate([positions, positions[:overhang]])
    return Narrowed(positions, starts, stops, chosen)
