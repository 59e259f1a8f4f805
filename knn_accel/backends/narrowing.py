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


class Costs(NamedTuple):
    """What a search of all the rows costs a query, and what turning one row away adds."""

    query: float
    rejection: float = 0.0


class Way(NamedTuple):
    """What searching a span costs. A *cohort* is the queries that have the same span."""

    cohort: float
    row: float
    """For each row of a cohort's span."""
    query: float
    pair: float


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


def narrow(
    request: Request, costs: Costs, ways: Sequence[Way], max_rows: int, together: bool = False
) -> Narrowed | None:
    """The cheapest way for each query, unless that is to search all the rows for them all.

    A span may have at most `max_rows`. With `together`, all the queries go one way.
    """
    eligible, queries = request.eligible, request.queries.count
    if eligible.is_open or not ways or (shares := eligible.shares()).min() >= WIDE_SHARE:
        return None
    term, starts, stops = _shortest_spans(eligible, queries)
    sizes, rows = stops - starts, eligible.rows
    rejections = PASSES * (request.k or 1) * (1 / np.maximum(shares, 1 / rows) - 1)
    whole = costs.query + np.minimum(rejections, rows) * costs.rejection
    table = [np.broadcast_to(whole, queries)]
    cohort_sizes: Any = 1
    if any(way.cohort or way.row for way in ways):
        _, cohorts, counts = np.unique(starts * (rows + 1) + sizes, False, True, True)
        cohort_sizes = counts[cohorts]
    for way in ways:
        cost = (way.cohort + sizes * way.row) / cohort_sizes + way.query + sizes * way.pair
        table.append(np.where(sizes <= max_rows, cost, np.inf))
    if together:
        chosen = np.full(queries, np.argmin([each.sum() for each in table]) + ALL_ROWS)
    else:
        chosen = np.argmin(table, axis=0) + ALL_ROWS
    if (chosen == ALL_ROWS).all():
        return None
    if term is None:
        return Narrowed(eligible.unbarred_positions(), starts, stops, chosen)
    positions = eligible.orders[term]
    if (overhang := int(stops[chosen != ALL_ROWS].max()) - rows) > 0:  # a span goes round the end
        positions = np.concatenate([positions, positions[:overhang]])
    return Narrowed(positions, starts, stops, chosen)
