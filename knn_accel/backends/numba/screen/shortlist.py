"""Rows that passed a screen, and wait in case a tighter bound spares their recheck.

A query's `bound` is the level beyond which rows are dropped. The k-th least upper bound is always
safe, but lets through several times as many rows as a good *guess* at the final k-th level does.
A guess risks nothing but time: if the k-th exact level ends up within the bound, every dropped row
is proven farther. If not, the query is searched again without guessing.

A query is *crowded* when it cannot afford to recheck the rows that tie with its k-th so far, or
that the screen cannot tell from it. It then guesses that k nearer rows are still to come, and puts
its bound below half of the crowd. If that proves wrong, it goes to the next method.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ..exact.reading import Table
from ..exact.selector import any_eligible
from ..exact.topk import Nearest, Scratch, new_scratch, recheck
from ..jit import caller, helper, implements, kernel
from ..jit.array_types import Float32_1D, Int64_1D
from ..jit.signatures import Out
from . import microkernel as mk
from .bounds import INNER, TINY, Bounds, QueryRecord, enclose, level
from .packing import CompiledScreen, Groups, Panels, new_groups, publish
from .scan import Candidates, Collector, Hits, new_candidates, new_hits, stripe_panels
from .tiles import MAX_HEIGHT, MAX_PANEL_ROWS

# How many standard deviations a guess keeps in hand.
GUESS_DEVIATIONS = 3.5
# Rows side by side are often alike, so a guess also allows for a whole run of neighbours.
GUESS_RUN = 16
# Fewer new candidates than this do not repay a search for a tighter bound.
LEAST_ARRIVALS = 16
BISECTIONS = 16

_call_sample = caller(mk.sample_panels)


class Guess(NamedTuple):
    caution: float
    """Where a row's level is taken to be, from 0 at its lower bound to 1 at its upper."""
    extrapolate: bool
    """Whether the rows seen so far are a fair sample of the rest."""
    early: bool = True
    """Whether bounds are guessed before the first row is screened."""


NO_GUESS = Guess(1.0, False, False)


class ScanProgress(NamedTuple):
    """Where the panels in hand lie among those that a search screens."""

    done: int
    total: int
    allowance: int
    """The rechecks that a query can afford over all of them, before it is crowded."""
    most_rechecks: int
    """And those past which the next method would be quicker."""


@implements(Collector)
class Shortlist(NamedTuple):
    """The collector of the k nearest rows, for a screen that bounds levels from both sides."""

    candidates: Candidates
    estimates: Out[Float32_1D]
    chosen: Out[Int64_1D]
    guess: Guess
    progress: ScanProgress
    room: int
    bounds: Bounds
    rows: Table
    nearest: Nearest
    scratch: Scratch

    def admits(self, i: int, row: int) -> bool:
        return any_eligible(self.nearest.selector, i, row)

    def drain(self, query: QueryRecord, i: int, panels_done: int, last: bool) -> None:
        """Tighten the bound. If too many candidates still wait, recheck them, likeliest first.

        Each round's exact rdists tighten the bound for the next.
        """
        guess, candidates, rdists = self.guess, self.candidates, self.nearest.rdists
        seen, crowd = (self.progress.done + panels_done) / self.progress.total, 3 * self.room // 4
        before = query.bound
        tighten(query, i, candidates, self.estimates, guess, rdists.shape[1], seen)
        query.crowded &= query.bound >= 0.98 * before  # else it has left the crowd behind
        affordable = query.rechecked + query.waiting <= self.progress.allowance * seen
        if query.waiting > crowd and not affordable and not last:
            middle = cutoff(candidates.lowers[i], query.waiting, query.waiting // 2, query.bound)
            query.bound, query.crowded = middle - abs(middle) * 2.0**-20 - TINY, True
            drop_beyond(query, i, candidates)
            if not query.bound > (-np.inf if self.bounds.geometry == INNER else 0.0):
                query.given_up, query.waiting = True, 0
        for caution in (guess.caution, 0.5, 0.0):
            if query.waiting <= (0 if last else crowd):
                break
            count = _sift(query, i, candidates, self.chosen, caution)
            still_due = query.waiting // 2 if last else 0  # about, as the bound will tighten
            if query.rechecked + count + still_due > self.progress.most_rechecks:
                query.given_up, query.waiting = True, 0
                break
            query.rechecked += count
            recheck(self.rows, self.nearest, i, self.chosen[:count], self.scratch)
            query.bound = min(query.bound, level(self.bounds, rdists[i, 0]))
        query.due = min(self.room, next_due(query.waiting))
        query.unproven = last and level(self.bounds, rdists[i, 0]) > query.bound


def rounding_caution(features: float) -> float:
    """Bounds allow for rounding errors that all point one way. In d dimensions they seldom do."""
    return 0.5 + 0.5 * min(1.0, GUESS_DEVIATIONS / math.sqrt(features))


def capacity(k: int) -> int:
    """Room for the rows that int8 bounds cannot tell from the k-th on high-dimensional data."""
    return 6 * k + 640


assert capacity(1) >= MAX_HEIGHT * MAX_PANEL_ROWS  # a group's minima borrow `estimates`


def query_bytes(k: int) -> int:
    return 18 * capacity(k)


class Workspace(NamedTuple):
    """All that a scan for the k nearest rows writes, apart from the heaps."""

    groups: Groups
    hits: Hits
    candidates: Candidates
    estimates: Out[Float32_1D]
    chosen: Out[Int64_1D]
    minima: Out[Float32_1D]
    scratch: Scratch


def new_workspace(screen: CompiledScreen, rows: Table, queries: int, k: int) -> Workspace:
    size = capacity(k)
    return Workspace(
        new_groups(screen, queries),
        new_hits(screen),
        new_candidates(queries, size),
        np.empty(size, np.float32),
        np.empty(size, np.int64),
        new_minima(screen),
        new_scratch(rows.width),
    )


def new_shortlist(
    screen: CompiledScreen,
    work: Workspace,
    guess: Guess,
    progress: ScanProgress,
    rows: Table,
    nearest: Nearest,
) -> Shortlist:
    room = len(work.chosen) - screen.panel_rows
    lists = work.candidates, work.estimates, work.chosen
    return Shortlist(*lists, guess, progress, room, screen.bounds, rows, nearest, work.scratch)


@helper
def _estimate(lower: float, upper: float, caution: float) -> float:
    """Exactly `upper` for a caution of 1, and NaN for a wild row."""
    return upper - (1 - caution) * (upper - lower)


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
def tighten(
    query: QueryRecord,
    i: int,
    candidates: Candidates,
    estimates: Array,
    guess: Guess,
    k: int,
    seen: float,
) -> None:
    """Lower query i's bound, with the share `seen` of the rows behind it, and drop what it can."""
    lowers, uppers, count = candidates.lowers[i], candidates.uppers[i], query.waiting
    for c in range(count):
        estimates[c] = _estimate(lowers[c], uppers[c], guess.caution)
    query.bound = cutoff(estimates, count, wanted_so_far(guess, k, seen), query.bound)
    drop_beyond(query, i, candidates)


@helper
def drop_beyond(query: QueryRecord, i: int, candidates: Candidates) -> None:
    lowers, uppers, indices = candidates.lowers[i], candidates.uppers[i], candidates.indices[i]
    bound, kept = query.bound, 0
    for c in range(query.waiting):
        lower = lowers[c]
        lowers[kept], uppers[kept], indices[kept] = lower, uppers[c], indices[c]
        kept += lower <= bound
    query.waiting = kept


@helper
def next_due(waiting: int) -> int:
    """How many candidates may wait before the next `tighten`."""
    return waiting + waiting // 2 + LEAST_ARRIVALS


@helper
def _sift(query: QueryRecord, i: int, candidates: Candidates, chosen: Array, caution: float) -> int:
    """Move the candidates estimated within the bound to `chosen`, and return how many."""
    lowers, uppers, indices = candidates.lowers[i], candidates.uppers[i], candidates.indices[i]
    bound, kept, moved = query.bound, 0, 0
    for c in range(query.waiting):
        lower, upper, index = lowers[c], uppers[c], indices[c]
        far = (_estimate(lower, upper, caution) if caution else lower) > bound
        lowers[kept], uppers[kept], indices[kept] = lower, upper, index
        chosen[moved] = index
        kept += far & (lower <= bound)
        moved += not far
    query.waiting = kept
    return moved


@kernel
def start_bounds(
    screen: CompiledScreen,
    panels: Panels,
    work: Workspace,
    guess: Guess,
    nearest: Nearest,
    total: int,
) -> None:
    """Put each query's bound at its radius, or at a guess from the first stripe of `total` panels.

    Otherwise half of all candidates would come from that stripe, while the bound is still loose.
    """
    groups, rdists = work.groups, nearest.rdists
    for i, query in enumerate(groups.queries):
        if rdists[i, 0] < np.inf:
            query.bound = level(screen.bounds, rdists[i, 0])
            publish(screen, query, groups.terms[i // screen.height], i % screen.height)
    stripe = min(stripe_panels(screen), len(panels.ids))
    eligible = wanted_so_far(guess, rdists.shape[1], stripe / total)
    wanted = round(eligible / nearest.selector.eligible_share)  # the guess ignores the filter
    if guess.early and wanted <= mk.BUCKETS:
        _guess_bounds(screen, panels, stripe, groups, wanted, 1.0, work.minima)


def new_minima(screen: CompiledScreen) -> Array:
    return np.empty(screen.height * mk.BUCKETS, np.float32)


@kernel
def guess_bounds(
    screen: CompiledScreen,
    panels: Panels,
    groups: Groups,
    wanted: int,
    caution: float,
    minima: Out[Float32_1D],
) -> None:
    _guess_bounds(screen, panels, len(panels.ids), groups, wanted, caution, minima)


@helper
def _guess_bounds(
    screen: CompiledScreen,
    panels: Panels,
    stop: int,
    groups: Groups,
    wanted: int,
    caution: float,
    minima: Array,
) -> None:
    """Set each bound to about the `wanted`-th least level in `stop` panels, with no branch."""
    words, terms, _ = panels
    # The rows that scored least are not known, so middling terms stand in for theirs.
    lanes = screen.panel_rows
    residual = cutoff(terms[0, mk.ROW_RESIDUAL], lanes, lanes // 2, np.inf)
    margin = cutoff(terms[0, mk.ROW_MARGIN], lanes, lanes // 2, np.inf)
    for group in range(len(groups.words)):
        for bucket in range(screen.height * mk.BUCKETS):
            minima[bucket] = np.inf
        rows = (words, terms, stop, screen.depth, screen.steps)
        queries = (groups.words[group], groups.starts[group], groups.terms[group])
        _call_sample(screen.sample_panels, (*rows, *queries, minima))
        for member, query in enumerate(groups.queries[group * screen.height :][: screen.height]):
            score = cutoff(minima[member * mk.BUCKETS :], mk.BUCKETS, wanted, np.inf)
            if not query.given_up:
                lower, upper = enclose(screen.bounds, query, score, residual, margin)
                if upper < np.inf:
                    query.bound = min(query.bound, _estimate(lower, upper, caution))
                query.due = next_due(wanted)
                publish(screen, query, groups.terms[group], member)
