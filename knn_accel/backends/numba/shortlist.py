"""Rows that passed a screen, and wait in case a tighter bound spares their recheck.

A query's `bound` is the level beyond which rows are dropped. The k-th least upper bound is always
safe, but lets through several times as many rows as a good *guess* at the final k-th level does.
A guess risks nothing but time: if the k-th exact level ends up within the bound, every dropped row
is proven farther. If not, the query is searched again without guessing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from .bounds import Bounds, level
from .compiling import helper
from .reading import Table
from .topk import Nearest, Scratch, recheck

# How many standard deviations a guess keeps in hand.
GUESS_DEVIATIONS = 3.5
# Rows side by side are often alike, so a guess also allows for a whole run of neighbours.
GUESS_RUN = 16
# Fewer new candidates than this do not repay a search for a tighter bound.
LEAST_ARRIVALS = 16
BISECTIONS = 16


class Guess(NamedTuple):
    doubt: float
    """Where a row's level is taken to be, from 0 at its lower bound to 1 at its upper."""
    extrapolate: bool
    """Whether the rows seen so far are a fair sample of the rest."""
    early: bool = True
    """Whether bounds are guessed before the first row is screened."""


NO_GUESS = Guess(1.0, False, False)


class Shortlist(NamedTuple):
    lowers: Array
    """[query][slot], of which each query's first `waiting` are in use. So are the next two."""
    uppers: Array
    indices: Array
    estimates: Array
    chosen: Array
    guess: Guess


def rounding_doubt(features: int) -> float:
    """Bounds allow for rounding errors that all point one way. In d dimensions they seldom do."""
    return 0.5 + 0.5 * min(1.0, GUESS_DEVIATIONS / math.sqrt(features))


def capacity(k: int) -> int:
    """Room for the rows that int8 bounds cannot tell from the k-th on high-dimensional data."""
    return 6 * k + 640


def query_bytes(k: int) -> int:
    return 18 * capacity(k)


def new_shortlist(queries: int, k: int, guess: Guess) -> Shortlist:
    room = capacity(k)
    # As one allocation, glibc keeps this for the next block. As three, it returns the pages.
    indices, both = np.empty((2, queries, room), np.int64)
    lowers, uppers = both.view(np.float32).reshape(2, queries, room)
    chosen = np.empty(room, np.int64)
    return Shortlist(lowers, uppers, indices, np.empty(room, np.float32), chosen, guess)


@helper
def _estimate(lower: float, upper: float, doubt: float) -> float:
    """Exactly `upper` for a doubt of 1, and NaN for a wild row."""
    return upper - (1 - doubt) * (upper - lower)


@helper
def _count_within(values: Array, count: int, limit: Any) -> int:
    within = np.int32(0)
    for c in range(count):
        within = np.int32(within + (values[c] <= limit))
    return int(within)


@helper
def wanted_so_far(guess: Guess, k: int, seen: float) -> int:
    """How many of the final k can be among the share `seen` of the rows: a binomial."""
    spread = GUESS_DEVIATIONS * math.sqrt(k * seen * (1 - seen))
    return min(k, int(k * seen + spread) + GUESS_RUN) if guess.extrapolate else k


@helper
def cutoff(values: Array, count: int, wanted: int, ceiling: Any) -> float:
    """A low value with at least `wanted` of the first `count` at or below it, or else `ceiling`."""
    low: Any = np.inf
    high: Any = -np.inf
    for c in range(count):
        low = values[c] if values[c] < low else low
        high = values[c] if high < values[c] < np.inf else high
    middle = np.float32(min(high, ceiling))
    for _ in range(BISECTIONS):
        within = _count_within(values, count, middle)
        if within >= wanted:
            ceiling = high = min(ceiling, middle)
        else:
            low = middle
        if wanted <= within <= wanted + wanted // 32 or not low < min(high, ceiling):
            break
        middle = np.float32(0.5 * low + 0.5 * high)
    return ceiling


@helper
def tighten(query: Any, i: int, shortlist: Shortlist, k: int, seen: float) -> None:
    """Lower query i's bound, with the share `seen` of the rows behind it, and drop what it can."""
    lowers, uppers, indices = shortlist.lowers[i], shortlist.uppers[i], shortlist.indices[i]
    estimates, count = shortlist.estimates, query.waiting
    for c in range(count):
        estimates[c] = _estimate(lowers[c], uppers[c], shortlist.guess.doubt)
    bound = cutoff(estimates, count, wanted_so_far(shortlist.guess, k, seen), query.bound)
    kept = 0
    for c in range(count):
        lower = lowers[c]
        lowers[kept], uppers[kept], indices[kept] = lower, uppers[c], indices[c]
        kept += lower <= bound
    query.bound, query.waiting = bound, kept


@helper
def next_due(waiting: int) -> int:
    """How many candidates may wait before the next `tighten`."""
    return waiting + waiting // 2 + LEAST_ARRIVALS


@helper
def _sift(query: Any, i: int, shortlist: Shortlist, doubt: float) -> int:
    """Move the candidates estimated within the bound to `chosen`, and return how many."""
    lowers, uppers, indices = shortlist.lowers[i], shortlist.uppers[i], shortlist.indices[i]
    bound, kept, moved = query.bound, 0, 0
    for c in range(query.waiting):
        lower, upper, index = lowers[c], uppers[c], indices[c]
        far = (_estimate(lower, upper, doubt) if doubt else lower) > bound
        lowers[kept], uppers[kept], indices[kept] = lower, upper, index
        shortlist.chosen[moved] = index
        kept += far & (lower <= bound)
        moved += not far
    query.waiting = kept
    return moved


@helper
def settle(
    bounds: Bounds,
    rows: Table,
    query: Any,
    i: int,
    shortlist: Shortlist,
    nearest: Nearest,
    scratch: Scratch,
    leave: int,
    allowance: int,
) -> None:
    """Recheck query i's candidates, likeliest first, until at most `leave` are waiting.

    Each round's exact ranks tighten the bound for the next. The query gives up instead if that
    would take its rechecks past `allowance`.
    """
    for doubt in (shortlist.guess.doubt, 0.5, 0.0):
        if query.waiting <= leave:
            return
        count = _sift(query, i, shortlist, doubt)
        query.rechecked += count
        if query.rechecked > allowance:
            query.given_up, query.waiting = True, 0
            return
        recheck(rows, nearest, i, shortlist.chosen[:count], scratch)
        query.bound = min(query.bound, level(bounds, nearest.ranks[i, 0]))
