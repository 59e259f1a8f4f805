"""The loop around a tile: stripes of panels, then groups of queries, then the hits."""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...arrays import Array
from . import microkernel as mk
from .bounds import enclose
from .compiling import call, helper, kernel
from .packing import Groups, Panels, Screen, publish
from .reading import Table
from .shortlist import Shortlist, replace_largest, settle
from .topk import Nearest, Scratch

# A stripe of panels stays in the L2 cache while every group passes over it.
STRIPE_BYTES = 2**17


class Hits(NamedTuple):
    fields: Array
    scores: Array


class Slab(NamedTuple):
    """Consecutive packed rows, and how to go through them."""

    panels: Panels
    first_row: int
    stripe_panels: int
    stripe_stride: int
    allowance: int
    """The rechecks after which a query gives up."""
    last: bool


def new_hits(screen: Screen) -> Hits:
    room = mk.HITS_WANTED + screen.height
    return Hits(
        np.empty((room, mk.HIT_FIELDS), np.int64), np.empty((room, screen.panel_rows), np.float32)
    )


def scattered_stride(count: int) -> int:
    """A stride that visits all of range(count), far apart, so sorted rows are no worst case."""
    stride = max(1, round(count * 0.618))
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


def new_slab(panels: Panels, first_row: int, allowance: int, last: bool) -> Slab:
    stripe = max(1, STRIPE_BYTES // (panels.words[0].nbytes + panels.terms[0].nbytes))
    stride = scattered_stride(-(-len(panels.words) // stripe))
    return Slab(panels, first_row, stripe, stride, allowance, last)


@helper
def _any_searching(queries: Array) -> bool:
    searching = False
    for i in range(len(queries)):
        searching |= not queries[i].given_up
    return searching


@helper
def screen_group(
    screen: Screen, panels: Panels, start: int, stop: int, groups: Groups, group: int, hits: Hits
) -> int:
    """Run the tile: see `microkernel.screen_panels`."""
    rows = (panels.words, panels.terms, start, stop, screen.depth, screen.steps)
    queries = (groups.words[group], groups.starts[group], groups.terms[group])
    return call(screen.screen_panels, (*rows, *queries, hits.fields, hits.scores))


@kernel
def scan(
    screen: Screen,
    rows: Table,
    slab: Slab,
    groups: Groups,
    hits: Hits,
    shortlist: Shortlist,
    nearest: Nearest,
    scratch: Scratch,
) -> None:
    """Screen a slab for a block of queries. After the last one, their heaps are complete."""
    bounds, height, terms = screen.bounds, screen.height, slab.panels.terms
    room = shortlist.candidates.shape[1] - screen.panel_rows
    stripes = -(-len(terms) // slab.stripe_panels)
    for visit in range(stripes):
        start = visit * slab.stripe_stride % stripes * slab.stripe_panels
        stop = min(start + slab.stripe_panels, len(terms))
        for group in range(len(groups.words)):
            resume = start
            while resume < stop and _any_searching(groups.queries[group * height :][:height]):
                count = screen_group(screen, slab.panels, resume, stop, groups, group, hits)
                resume = hits.fields[count, mk.HIT_PANEL]
                for hit in range(count):
                    panel, member = hits.fields[hit, mk.HIT_PANEL], hits.fields[hit, mk.HIT_MEMBER]
                    i, mask = group * height + member, hits.fields[hit, mk.HIT_MASK]
                    query, before = groups.queries[i], groups.queries[i].bound
                    while mask:
                        lane = trailing_zeros(mask)
                        mask &= mask - 1
                        lower, upper = enclose(
                            bounds,
                            query,
                            np.float64(hits.scores[hit, lane]),
                            np.float64(terms[panel, mk.ROW_RESIDUAL, lane]),
                            np.float64(terms[panel, mk.ROW_MARGIN, lane]),
                        )
                        candidate = shortlist.candidates[i, query.waiting]
                        candidate.lower, candidate.upper = lower, upper
                        candidate.index = slab.first_row + panel * screen.panel_rows + lane
                        query.waiting += lower <= query.bound
                        if upper < query.bound:
                            replace_largest(shortlist.uppers[i], upper)
                            query.bound = min(query.bound, shortlist.uppers[i, 0])
                    if query.waiting > room:
                        leave, allowance = room // 2, slab.allowance
                        settle(
                            bounds, rows, query, i, shortlist, nearest, scratch, leave, allowance
                        )
                    if query.bound < before or query.given_up:
                        publish(screen, query, groups.terms[group], member)
    for i in range(len(groups.queries) if slab.last else 0):
        if not groups.queries[i].given_up:
            leave, allowance = np.int64(0), rows.rows
            settle(
                bounds, rows, groups.queries[i], i, shortlist, nearest, scratch, leave, allowance
            )
