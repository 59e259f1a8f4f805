"""Rows that passed a screen, and wait in case a tighter bound spares their recheck."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from .bounds import Bounds, level
from .compiling import helper
from .reading import Table
from .topk import Nearest, Scratch, recheck

CANDIDATE = np.dtype([("lower", np.float64), ("upper", np.float64), ("index", np.int64)])


class Shortlist(NamedTuple):
    candidates: Array
    """[query][slot], of which each query's first `waiting` are in use."""
    uppers: Array
    """[query]: a max-heap of the k least upper bounds, and one slot of −∞ after it."""
    chosen: Array


def capacity(k: int) -> int:
    """Room for the rows that int8 bounds cannot tell from the k-th on high-dimensional data."""
    return 6 * k + 512


def query_bytes(k: int) -> int:
    return CANDIDATE.itemsize * capacity(k) + 8 * (k + 1)


def new_shortlist(queries: int, k: int) -> Shortlist:
    uppers = np.full((queries, k + 1), np.inf)
    uppers[:, k] = -np.inf
    return Shortlist(
        np.empty((queries, capacity(k)), CANDIDATE), uppers, np.empty(capacity(k), np.int64)
    )


@helper
def replace_largest(heap: Array, value: float) -> None:
    slot, child = 0, 1
    while child < len(heap) - 1:
        child += heap[child + 1] > heap[child]
        if heap[child] <= value:
            break
        heap[slot] = heap[child]
        slot, child = child, 2 * child + 1
    heap[slot] = value


@helper
def _sift(query: Any, candidates: Array, chosen: Array, doubt: float) -> int:
    """Drop the candidates that are out of reach, and move to `chosen` those that look near.

    A candidate looks near if the point `doubt` of the way from its lower to its upper bound is
    within the query's bound. Returns how many were moved.
    """
    bound, kept, moved = query.bound, 0, 0
    for c in range(query.waiting):
        lower, upper, index = candidates[c].lower, candidates[c].upper, candidates[c].index
        far = lower + doubt * (upper - lower) > bound  # false for a wild row's NaN
        candidates[kept].lower, candidates[kept].upper = lower, upper
        candidates[kept].index = chosen[moved] = index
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
    # An infinite doubt only drops, and a doubt of 0 takes all that are left.
    for doubt in (np.inf, 1.0, 0.5, 0.0):
        count = _sift(query, shortlist.candidates[i], shortlist.chosen, doubt)
        query.rechecked += count
        if query.rechecked > allowance:
            query.given_up, query.waiting = True, 0
            return
        recheck(rows, nearest, i, shortlist.chosen[:count], scratch)
        query.bound = min(query.bound, level(bounds, nearest.ranks[i, 0]))
        if query.waiting <= leave:
            return
