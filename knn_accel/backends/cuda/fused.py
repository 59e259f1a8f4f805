"""The fused search of device rows: a quick attempt, and surer ones for the lists that overflow."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.lists import Lists
from knn_accel.core.request import Request

from ..download import Download
from ..narrowing import Costs, Way, narrow
from . import screens
from .device_lists import allocate_by_radius, copy_lists, described, joined
from .passes import Passes, slots_for
from .records import OVERFLOWED, REPORT, Results
from .restriction import Restriction
from .screens import FusedScreen
from .transfer import upload

# Twice k slots of 12 bytes must fit the 48 kB of shared memory that needs no special request.
LARGEST_K = 1024
# The sample is one row in this many, so about this many times k rows pass the limit that it sets.
SAMPLE_SHARE = 16
# Later attempts have lists up to this many times as long.
RETRY_GROWTH = 16
# But a recheck costs about as much as the direct screen does for this many pairs.
RECHECK_COST = 32
# A candidate; and by radius its two entries, as a line is padded to a power of two.
CANDIDATE_BYTES, RADIUS_BYTES = 8, 40
# A radius search has the lists of a search for this k, and a block of them at most so many entries.
RADIUS_K, RADIUS_ENTRIES = 16, 2**23
# A multiprocessor rechecks about this many queries' lists at a time.
RESIDENT_BLOCKS = 8


class Attempt(NamedTuple):
    screen: FusedScreen
    capacity: int
    share: int | None
    """The sample is one row in this many. None stands for the exact formula on every row."""


class Settled(NamedTuple):
    """The answers of a batch, and how they were reached."""

    found: Lists
    reports: Array
    """A `REPORT` for each query, on the host."""
    retried: tuple[int, ...]
    """How many queries each attempt after the first was given."""


def list_capacity(k: int) -> int:
    """Twice the expected length, and more for a small k, whose lengths vary most."""
    return 2 * SAMPLE_SHARE * k + 512


class FusedSearch:
    """Searches with `screens`, quickest first, within `memory`.

    A query takes `query_bytes` beside its list.
    """

    def __init__(self, screens: list[FusedScreen], query_bytes: int, memory: int) -> None:
        self.screens, self.gpu, self.xp = screens, screens[0].gpu, screens[0].gpu.xp
        self.query_bytes, self.memory = query_bytes, memory

    def restricted(self, request: Request) -> Restriction:
        """A request's filter, with the few rows that it leaves if those are the quicker way."""
        first, count = self.screens[0], request.queries.count
        if request.eligible.rows != first.rows.points:  # it is open, or these rows are one slab
            return Restriction(self.gpu, request)
        # In pairs of the first screen. A block takes a list, so a few leave most of the card idle.
        idle = max(1, RESIDENT_BLOCKS * self.gpu.processors / count)
        listing = Way(cohort=0, row=0, query=0, pair=first.recheck_cost * idle)
        costs = Costs(first.rows.points * max(1, first.least_queries / count))
        max_rows = self.memory // 4 // RADIUS_BYTES
        return Restriction(self.gpu, request, narrow(request, costs, [listing], max_rows, True))

    def attempts(self, k: int, restriction: Restriction | None = None) -> list[Attempt]:
        """Each mends a cause of overflow that the one before cannot.

        A sample of all rows finds a limit inside a mass of ties that only a few rows beat. The
        direct screen parts close rows far from the centre, and ties among whole numbers.
        """
        first, *others = self.screens
        if restriction and (narrowed := restriction.narrowed):
            return [
                Attempt(self.screens[-1], max(1, int((narrowed.stops - narrowed.starts).max())), 1)
            ]
        short, room = list_capacity(k), self.memory // 4 // CANDIDATE_BYTES
        long = max(short, min(RETRY_GROWTH * short, first.rows.points // RECHECK_COST, room))
        return [
            Attempt(first, short, SAMPLE_SHARE),
            Attempt(first, long, 1),
            *(Attempt(screen, long, SAMPLE_SHARE) for screen in others),
            Attempt(self.screens[-1], long, None),
        ]

    def block_size(self, capacity: int) -> int:
        """How many queries with such lists fit in memory at a time."""
        return max(1, self.memory // (capacity * CANDIDATE_BYTES + self.query_bytes))

    def begin(
        self,
        queries: Array,
        blocks: Iterable[slice],
        k: int,
        attempts: list[Attempt],
        restriction: Restriction,
    ) -> Callable[[], Settled]:
        """Queue the first attempt, a block at a time. Call the result to wait and make the rest."""
        found = Lists.allocate(self.xp, len(queries), k)
        first = self._queue(attempts[0], queries, blocks, found, restriction)

        def settle() -> Settled:
            reports, retried = first.result().view(REPORT)[:, 0].copy(), []
            for attempt in attempts[1:]:
                if not len(chosen := np.flatnonzero(reports["index"] == OVERFLOWED)):
                    break
                retried.append(len(chosen))
                for some in (chosen[span] for span in spans(len(chosen), self._size(attempt))):
                    rechecks = reports["rechecks"][some]
                    again = self._queue(attempt, queries, [slice(None)], found, restriction, some)
                    reports[some] = again.result().view(REPORT)[:, 0]
                    reports["rechecks"][some] += rechecks
            return Settled(found, reports, tuple(retried))

        return settle

    def _size(self, attempt: Attempt) -> int:
        screen, size = attempt.screen, self.block_size(attempt.capacity)
        if attempt.share is None:
            return max(1, min(size, screens.FLOAT64_TERMS // screen.rows.values.size))
        return min(size, screen.prompt_queries)

    def _queue(
        self,
        attempt: Attempt,
        queries: Array,
        blocks: Iterable[slice],
        found: Lists,
        restriction: Restriction,
        some: Array | None = None,
    ) -> Download:
        """Write to `found`, and start to fetch the reports. `some` of the queries are one block."""
        places = None if some is None else self.xp.asarray(some)
        queries = queries if places is None else queries[places]
        k, reports = found.rdists.shape[1], self.xp.empty((len(queries), 2), np.uint64)
        for span in blocks:
            chosen = span if some is None else some
            passes = Passes(attempt.screen, queries[span], attempt.capacity, k, restriction, chosen)
            lines = (found.rdists[span], found.indices[span])
            results = Results(*lines, places, reports[span], k, slots_for(k))
            if attempt.share is None:
                passes.nearest_unscreened(results)
            else:
                passes.nearest(results, attempt.share)
            del passes  # before the next lists are allocated
        return Download(reports, aside=False)

    def by_radius(self, request: Request, max_entries: int) -> Lists:
        """A `Find`'s result. The last attempt has lists for all the rows, and cannot overflow."""
        queries, restriction = upload(self.xp, request.queries.values), self.restricted(request)
        attempts = self.attempts(RADIUS_K, restriction)
        if not restriction.narrowed:
            attempts[-1] = Attempt(self.screens[-1], self.screens[-1].rows.points, 1)
        counts = np.zeros(len(queries), np.int64)
        pending, pieces = np.arange(len(queries)), []
        attempts = list(dict.fromkeys(each._replace(share=1) for each in attempts))  # none samples
        for attempt in attempts:
            if attempt is not attempts[0] and len(pending) <= self._radius_size(attempts[-1]):
                attempt = attempts[-1]  # one block settles them all
            overflowed = [pending[:0]]
            for span in spans(len(pending), self._radius_size(attempt)):
                chosen, room = pending[span], max_entries - int(counts.sum())
                piece, is_lost = self._list(attempt, queries, restriction, chosen, room)
                counts[chosen] = piece.lengths
                pieces.append((chosen, piece))
                overflowed.append(chosen[is_lost])
            pending = np.concatenate(overflowed)
        if not 0 < counts.sum() <= max_entries:
            return Lists.of_counts(counts)
        return joined(self.gpu, counts, [each for each in pieces if len(each[1].indices)])

    def _radius_size(self, attempt: Attempt) -> int:
        """How many queries a block may have."""
        capacity = min(attempt.capacity, attempt.screen.rows.points)
        fitting = self.block_size(capacity * RADIUS_BYTES // CANDIDATE_BYTES)
        return max(1, min(fitting, self._size(attempt), RADIUS_ENTRIES // capacity))

    def _list(
        self, attempt: Attempt, queries: Array, restriction: Restriction, chosen: Array, room: int
    ) -> tuple[Lists, Array]:
        """Some queries' lists if they fit in `room`, and a mask of those that overflowed."""
        some = queries if len(chosen) == len(queries) else queries[self.xp.asarray(chosen)]
        passes = Passes(attempt.screen, some, attempt.capacity, None, restriction, chosen)
        reports = self.xp.empty((len(chosen), 2), np.uint64)
        lines = passes.by_radius(reports, is_listing=room > 0)
        reported = self.xp.asnumpy(reports).view(REPORT)[:, 0]["index"].astype(np.int64)
        is_lost = reported == OVERFLOWED
        counts = np.where(is_lost, 0, reported)
        if lines is None or not 0 < counts.sum() <= room:
            return Lists.of_counts(counts), is_lost
        lists = allocate_by_radius(self.gpu, counts)
        copy_lists(self.gpu, lines, described(self.gpu, lists), len(chosen))
        return lists, is_lost
