"""The loop around a tile: stripes of panels, then groups of queries, then the hits."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...arrays import Array
from . import microkernel as mk
from .bounds import enclose, level
from .compiling import call, helper, kernel
from .packing import Groups, Panels, Screen, publish
from .reading import Table
from .shortlist import Shortlist, cutoff, next_due, settle, tighten, wanted_so_far
from .topk import Nearest, Scratch

# A stripe of panels stays in the L2 cache while every group passes over it.
STRIPE_BYTES = 2**17


class Hits(NamedTuple):
    fields: Array
    scores: Array


class Slab(NamedTuple):
    """The panels that one call screens, out of a search's `total`, with `done` before them."""

    panels: Panels
    done: int
    total: int
    allowance: int
    """The rechecks after which a query gives up."""


def new_hits(screen: Screen) -> Hits:
    room = mk.HITS_WANTED + mk.RUN_SLOTS
    return Hits(
        np.empty((room, mk.HIT_FIELDS), np.int64), np.empty((room, screen.panel_rows), np.float32)
    )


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


@helper
def _stripe_panels(screen: Screen) -> int:
    return max(1, STRIPE_BYTES // (4 * screen.panel_rows * (screen.depth + mk.ROW_TERMS)))


@helper
def _guess_bounds(screen: Screen, slab: Slab, groups: Groups, shortlist: Shortlist, k: int) -> None:
    """Start each query's bound from the least scores in a stripe, which cost no branch to find.

    Otherwise half of all candidates would come from that stripe, while the bound is still loose.
    """
    words, terms, _ = slab.panels
    stop, minima = min(_stripe_panels(screen), len(terms)), shortlist.estimates
    wanted = wanted_so_far(shortlist.guess, k, stop / slab.total)
    if wanted > mk.BUCKETS:
        return
    # The rows that scored least are not known, so middling terms stand in for theirs.
    lanes = screen.panel_rows
    residual = cutoff(terms[0, mk.ROW_RESIDUAL], lanes, lanes // 2, np.inf)
    margin = cutoff(terms[0, mk.ROW_MARGIN], lanes, lanes // 2, np.inf)
    for group in range(len(groups.words)):
        for bucket in range(screen.height * mk.BUCKETS):
            minima[bucket] = np.inf
        rows = (words, terms, stop, screen.depth, screen.steps)
        queries = (groups.words[group], groups.starts[group], groups.terms[group])
        call(screen.sample_panels, (*rows, *queries, minima))
        for member, query in enumerate(groups.queries[group * screen.height :][: screen.height]):
            score = cutoff(minima[member * mk.BUCKETS :], mk.BUCKETS, wanted, np.inf)
            if not query.given_up:
                query.bound = enclose(screen.bounds, query, score, residual, margin)[1]
                query.due = next_due(wanted)
                publish(screen, query, groups.terms[group], member)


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
    """Screen a slab for a block of queries. After the last slab, complete their heaps."""
    bounds, height, (_, terms, origins) = screen.bounds, screen.height, slab.panels
    k, room = nearest.ranks.shape[1], shortlist.indices.shape[1] - screen.panel_rows
    stripe = _stripe_panels(screen)
    if shortlist.guess.early and not slab.done:
        _guess_bounds(screen, slab, groups, shortlist, k)
    for start in range(0, len(terms), stripe):
        stop = min(start + stripe, len(terms))
        for group in range(len(groups.words)):
            resume = start
            while resume < stop and _any_searching(groups.queries[group * height :][:height]):
                count = screen_group(screen, slab.panels, resume, stop, groups, group, hits)
                resume = hits.fields[count, mk.HIT_PANEL]
                for hit in range(count):
                    panel, member = hits.fields[hit, mk.HIT_PANEL], hits.fields[hit, mk.HIT_MEMBER]
                    i, mask = group * height + member, hits.fields[hit, mk.HIT_MASK]
                    query = groups.queries[i]
                    while mask:
                        lane, slot = trailing_zeros(mask), query.waiting
                        mask &= mask - 1
                        lower, upper = enclose(
                            bounds,
                            query,
                            np.float64(hits.scores[hit, lane]),
                            np.float64(terms[panel, mk.ROW_RESIDUAL, lane]),
                            np.float64(terms[panel, mk.ROW_MARGIN, lane]),
                        )
                        shortlist.lowers[i, slot], shortlist.uppers[i, slot] = lower, upper
                        shortlist.indices[i, slot] = origins[panel] + lane
                        query.waiting += lower <= query.bound  # it may have fallen since the test
                    if query.waiting >= query.due:
                        tighten(query, i, shortlist, k, (slab.done + panel + 1) / slab.total)
                        leave, most = 3 * room // 4, slab.allowance
                        if query.waiting > leave:
                            settle(bounds, rows, query, i, shortlist, nearest, scratch, leave, most)
                        query.due = min(room, next_due(query.waiting))
                        publish(screen, query, groups.terms[group], member)
    for i in range(len(groups.queries) if slab.done + len(terms) == slab.total else 0):
        query = groups.queries[i]
        if not query.given_up:
            tighten(query, i, shortlist, k, 1.0)
            settle(bounds, rows, query, i, shortlist, nearest, scratch, np.int64(0), rows.rows)
            query.unproven = level(bounds, nearest.ranks[i, 0]) > query.bound
