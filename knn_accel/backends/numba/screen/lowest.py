"""The collector that trusts lower bounds alone: it rechecks the lowest to learn a query's bound."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ..exact.reading import Table
from ..exact.topk import Nearest, Scratch, new_scratch, recheck
from .bounds import Bounds, QueryRecord, level
from .scan import Candidates
from .shortlist import LEAST_ARRIVALS, cutoff, drop_beyond


class Reach(NamedTuple):
    """Query i must see all rows that its screen puts within level · `factor` + `extra[i]`."""

    bounds: Bounds
    factor: float
    extra: Array


class Lowest(NamedTuple):
    """It needs no upper bounds, and no fair order of the rows."""

    candidates: Candidates
    chosen: Array
    room: int
    allowance: int
    """The rechecks after which a query gives up."""
    reach: Reach
    rows: Table
    nearest: Nearest
    scratch: Scratch

    def drain(self, query: QueryRecord, i: int, panels_done: int, last: bool) -> None:
        lowers, indices = self.candidates.lowers[i], self.candidates.indices[i]
        k, reach = self.nearest.ranks.shape[1], self.reach
        wanted = k if last or not query.rechecked else k // 2 + 1
        while query.waiting:
            most = np.inf
            if query.waiting > wanted + wanted // 2:
                most = cutoff(lowers, query.waiting, wanted, query.bound)
            count = kept = 0
            for c in range(query.waiting):
                lower, index = lowers[c], indices[c]
                lowers[kept], indices[kept], self.chosen[count] = lower, index, index
                kept += lower > most
                count += lower <= most
            query.waiting, query.rechecked = kept, query.rechecked + count
            if query.rechecked > self.allowance:
                query.given_up, query.waiting = True, 0
                break
            recheck(self.rows, self.nearest, i, self.chosen[:count], self.scratch)
            needed = level(reach.bounds, self.nearest.ranks[i, 0]) * reach.factor + reach.extra[i]
            query.bound = min(query.bound, needed)
            drop_beyond(query, i, self.candidates)
            if not last and query.waiting <= 3 * self.room // 4:
                break
            wanted *= 3
        query.due = min(self.room, 2 * query.waiting + 2 * k + LEAST_ARRIVALS)


def new_lowest(
    candidates: Candidates, room: int, allowance: int, reach: Reach, rows: Table, nearest: Nearest
) -> Lowest:
    chosen = np.empty(candidates.lowers.shape[1], np.int64)
    return Lowest(
        candidates, chosen, room, allowance, reach, rows, nearest, new_scratch(rows.width)
    )
