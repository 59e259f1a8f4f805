"""The collector that trusts lower bounds alone: it rechecks the lowest to learn a query's bound."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ..exact.reading import Table
from ..exact.selector import any_eligible
from ..exact.topk import Nearest, Scratch, Sink, new_scratch, recheck
from ..jit import helper, implements, kernel
from ..jit.array_types import Float64_1D, Float64_2D, Int64_1D
from ..jit.signatures import Out
from .bounds import Bounds, QueryRecord, level
from .packing import CompiledScreen, Groups, publish
from .scan import Candidates, Collector, new_candidates
from .shortlist import LEAST_ARRIVALS, capacity, cutoff, drop_beyond


class Reach(NamedTuple):
    """Query i must see all rows that its screen puts within level · `factor` + `extra[i]`."""

    bounds: Bounds
    factor: float
    extra: Float64_1D


@helper
def _needed(reach: Reach, rdists: Array, i: int) -> float:
    return level(reach.bounds, rdists[i, 0]) * reach.factor + reach.extra[i]


@implements(Collector)
class Lowest(NamedTuple):
    """It needs no upper bounds, and no fair order of the rows."""

    candidates: Candidates
    chosen: Out[Int64_1D]
    room: int
    allowance: int
    """The rechecks after which a query gives up."""
    reach: Reach
    rows: Table
    sink: Sink
    wanted: int
    """How many rows are rechecked to set a bound."""
    scratch: Scratch

    def admits(self, i: int, row: int) -> bool:
        return any_eligible(self.sink.selector, i, row)

    def drain(self, query: QueryRecord, i: int, panels_done: int, last: bool) -> None:
        lowers, indices = self.candidates.lowers[i], self.candidates.indices[i]
        k = self.wanted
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
            recheck(self.rows, self.sink, i, self.chosen[:count], self.scratch)
            query.bound = min(query.bound, _needed(self.reach, self.sink.rdists, i))
            drop_beyond(query, i, self.candidates)
            if not last and query.waiting <= 3 * self.room // 4:
                break
            wanted *= 3
        query.due = min(self.room, 2 * query.waiting + 2 * k + LEAST_ARRIVALS)


def new_lowest(
    size: int, room: int, allowance: int, reach: Reach, rows: Table, sink: Sink
) -> Lowest:
    """A radius does not tighten, so all of its candidates are rechecked at once."""
    candidates, chosen = new_candidates(len(sink.points), size), np.empty(size, np.int64)
    wanted = sink.rdists.shape[1] if isinstance(sink, Nearest) else size
    return Lowest(
        candidates, chosen, room, allowance, reach, rows, sink, wanted, new_scratch(rows.width)
    )


@kernel
def _set_bounds(screen: CompiledScreen, groups: Groups, reach: Reach, rdists: Float64_2D) -> None:
    """Put each query's bound at the greatest rdist that its sink wants."""
    for i, query in enumerate(groups.queries):
        query.bound = _needed(reach, rdists, i)
        publish(screen, query, groups.terms[i // screen.height], i % screen.height)


def begin(
    screen: CompiledScreen, groups: Groups, allowance: int, reach: Reach, rows: Table, sink: Sink
) -> Lowest:
    """A collector for a scan, with each query's bound at what its sink wants so far."""
    size = capacity(sink.rdists.shape[1])
    collector = new_lowest(size, size - screen.panel_rows, allowance + size, reach, rows, sink)
    groups.queries["due"] = min(collector.room, 3 * collector.wanted)
    _set_bounds(screen, groups, reach, sink.rdists)
    return collector
