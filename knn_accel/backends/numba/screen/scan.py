"""The loop around a tile: stripes of panels, then groups of queries, then the hits.

A scan knows nothing of k. It lists the rows that may be within each query's `bound`, and hands
them to a *collector*, which decides what becomes of them and of the bound.
"""

from typing import NamedTuple, Protocol

import numpy as np

from knn_accel.arrays import Array

from ..jit import caller, dispatched, helper, inlined, kernel, trailing_zeros
from ..jit.array_types import Float32_2D, Int64_2D
from ..jit.signatures import Out
from . import microkernel as mk
from .bounds import QueryRecord, enclose
from .packing import CompiledScreen, Groups, Panels, publish

# A stripe of panels stays in the L2 cache while every group passes over it.
STRIPE_BYTES = 2**17

_call_screen = caller(mk.screen_panels)


class Hits(NamedTuple):
    """What one call of a tile passed: see `microkernel.screen_panels`."""

    fields: Out[Int64_2D]
    scores: Out[Float32_2D]


class Candidates(NamedTuple):
    """Bounds on levels, and rows: [query][slot], of which a query's first `waiting` are in use."""

    lowers: Out[Float32_2D]
    uppers: Out[Float32_2D]
    indices: Out[Int64_2D]


class Collector(Protocol):
    """A named tuple whose methods kernels call. They may lower `bound`, or set `given_up`."""

    @property
    def candidates(self) -> Candidates: ...

    def admits(self, i: int, row: int) -> bool:
        """Whether a row may be a candidate of query i. One that is not must tighten no bound."""

    def drain(self, query: QueryRecord, i: int, panels_done: int, last: bool) -> None:
        """Query i has `due` candidates, or its `last`. Set `due`, with room for a panel more."""


dispatched(Collector.admits, inline=True)
dispatched(Collector.drain)


def new_hits(screen: CompiledScreen) -> Hits:
    room = mk.HITS_WANTED + mk.RUN_SLOTS
    return Hits(
        np.empty((room, mk.HIT_FIELDS), np.int64), np.empty((room, screen.panel_rows), np.float32)
    )


def new_candidates(queries: int, room: int) -> Candidates:
    # As one allocation, glibc keeps this for the next block. As three, it returns the pages.
    indices, both = np.empty((2, queries, room), np.int64)
    lowers, uppers = both.view(np.float32).reshape(2, queries, room)
    return Candidates(lowers, uppers, indices)


@helper
def _any_searching(queries: Array) -> bool:
    searching = False
    for i in range(len(queries)):
        searching |= not queries[i].given_up
    return searching


@helper
def stripe_panels(screen: CompiledScreen) -> int:
    return max(1, STRIPE_BYTES // (4 * screen.panel_rows * (screen.depth + mk.ROW_TERMS)))


@inlined
def scan_run(
    screen: CompiledScreen,
    panels: Panels,
    groups: Groups,
    hits: Hits,
    collector: Collector,
    group: int,
    start: int,
    stop: int,
) -> None:
    """Screen the panels from `start` to `stop` for one group."""
    (lowers, uppers, indices), (words, terms, ids) = collector.candidates, panels
    height = screen.height
    while start < stop and _any_searching(groups.queries[group * height :][:height]):
        rows = (words, terms, start, stop, screen.depth, screen.steps)
        queries = (groups.words[group], groups.starts[group], groups.terms[group])
        count = _call_screen(screen.screen_panels, (*rows, *queries, hits.fields, hits.scores))
        start = hits.fields[count, mk.HIT_PANEL]
        for hit in range(count):
            panel, member = hits.fields[hit, mk.HIT_PANEL], hits.fields[hit, mk.HIT_MEMBER]
            i, mask = group * height + member, hits.fields[hit, mk.HIT_MASK]
            query = groups.queries[i]
            while mask:
                lane, slot = trailing_zeros(mask), query.waiting
                mask &= mask - 1
                if not collector.admits(i, ids[panel, lane]):
                    continue
                lower, upper = enclose(
                    screen.bounds,
                    query,
                    np.float64(hits.scores[hit, lane]),
                    np.float64(terms[panel, mk.ROW_RESIDUAL, lane]),
                    np.float64(terms[panel, mk.ROW_MARGIN, lane]),
                )
                lowers[i, slot], uppers[i, slot] = lower, upper
                indices[i, slot] = ids[panel, lane]
                query.waiting += lower <= query.bound  # it may have fallen since the test
            if query.waiting >= query.due:
                collector.drain(query, i, panel + 1, bool(np.bool_(False)))
                publish(screen, query, groups.terms[group], member)


@kernel
def scan(
    screen: CompiledScreen,
    panels: Panels,
    groups: Groups,
    hits: Hits,
    collector: Collector,
    last: bool,
) -> int:
    """Screen `panels`, perhaps a search's `last`, for a block. Return 0 if all have given up."""
    count, stripe = len(panels.ids), stripe_panels(screen)
    for start in range(0, count, stripe):
        stop = min(start + stripe, count)
        for group in range(len(groups.words)):
            scan_run(screen, panels, groups, hits, collector, group, start, stop)
    for i in range(len(groups.queries) if last else 0):
        if not groups.queries[i].given_up:
            collector.drain(groups.queries[i], i, count, last)
    return int(_any_searching(groups.queries))
