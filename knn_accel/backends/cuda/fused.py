"""The fused search of device rows: a quick attempt, and surer ones for the lists that overflow."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans

from ..download import Download
from ..neighbours import Neighbours, Pairs, allocate
from ..request import Request
from . import screens
from .passes import Passes, slots_for
from .records import NO_ROW, OVERFLOWED, REPORT, Results
from .screens import Screen
from .transfer import upload

# Twice k slots of 12 bytes must fit the 48 kB of shared memory that needs no special request.
LARGEST_K = 1024
# The sample is one row in this many, so about this many times k rows pass the limit that it sets.
SAMPLE_SHARE = 16
# Later attempts have lists up to this many times as long.
RETRY_GROWTH = 16
# But a recheck costs about as much as the direct screen does for this many pairs.
RECHECK_COST = 32
CANDIDATE_BYTES = 8
# A radius search has the lists of a search for this k, and a block of them at most so many entries.
RADIUS_K, RADIUS_ENTRIES = 16, 2**23


class Attempt(NamedTuple):
    screen: Screen
    capacity: int
    share: int | None
    """The sample is one row in this many. None stands for the exact formula on every row."""


class Outcome(NamedTuple):
    """The answers of a batch, and how they were reached."""

    found: Neighbours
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

    def __init__(self, screens: list[Screen], query_bytes: int, memory: int) -> None:
        self.screens, self.xp = screens, screens[0].gpu.xp
        self.query_bytes, self.memory = query_bytes, memory

    def attempts(self, k: int) -> list[Attempt]:
        """Each mends a cause of overflow that the one before cannot.

        A sample of all rows finds a limit inside a mass of ties that only a few rows beat. The
        direct screen parts close rows far from the centre, and ties among whole numbers.
        """
        first, *others = self.screens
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
        self, queries: Array, blocks: Iterable[slice], k: int, attempts: list[Attempt]
    ) -> Callable[[], Outcome]:
        """Queue the first attempt, a block at a time. Call the result to wait and make the rest."""
        found = allocate(self.xp, len(queries), k)
        first = self._queue(attempts[0], queries, blocks, found, None)

        def settle() -> Outcome:
            reports, retried = first.result().view(REPORT)[:, 0].copy(), []
            for attempt in attempts[1:]:
                if not len(chosen := np.flatnonzero(reports["index"] == OVERFLOWED)):
                    break
                retried.append(len(chosen))
                for some in (chosen[span] for span in spans(len(chosen), self._size(attempt))):
                    places, rechecks = self.xp.asarray(some), reports["rechecks"][some]
                    again = self._queue(attempt, queries[places], [slice(None)], found, places)
                    reports[some] = again.result().view(REPORT)[:, 0]
                    reports["rechecks"][some] += rechecks
            return Outcome(found, reports, tuple(retried))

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
        found: Neighbours,
        places: Array | None,
    ) -> Download:
        """Write to `found`, at `places` if there is one block, and start to fetch the reports."""
        k, reports = found.ranks.shape[1], self.xp.empty((len(queries), 2), np.uint64)
        for span in blocks:
            passes = Passes(attempt.screen, queries[span], attempt.capacity, k)
            lines = (found.ranks[span], found.indices[span])
            results = Results(*lines, places, reports[span], k, slots_for(k))
            if attempt.share is None:
                passes.nearest_unscreened(results)
            else:
                passes.nearest(results, attempt.share)
            del passes  # before the next lists are allocated
        return Download(reports, aside=False)

    def candidates(self, request: Request, settled: Array) -> Iterator[Pairs]:
        """Host pairs that include all those within the radius, for queries marked as `settled`."""
        # With no sample, some attempts are the same.
        for attempt in dict.fromkeys(a._replace(share=1) for a in self.attempts(RADIUS_K)[:-1]):
            chosen = np.flatnonzero(~settled)
            # Each candidate comes back as a rank and an index.
            size = min(self.block_size(3 * attempt.capacity), attempt.screen.prompt_queries)
            for span in spans(len(chosen), min(size, RADIUS_ENTRIES // attempt.capacity)):
                pairs, settled[chosen[span]] = self._listed(attempt, request.take(chosen[span]))
                yield pairs._replace(owners=chosen[span][pairs.owners])

    def _listed(self, attempt: Attempt, request: Request) -> tuple[Pairs, Array]:
        """The candidates of the queries whose lists hold them all, and a mask of those queries."""
        xp = self.xp
        reports = np.zeros((request.queries.count, 1), REPORT)
        reports["rank"][:, 0] = request.each_max_rank()
        reports["index"] = NO_ROW
        queries = upload(xp, request.queries.values)
        passes = Passes(attempt.screen, queries, attempt.capacity, NO_ROW)
        passes.restart(xp.asarray(reports.view(np.uint64)), limited=True)
        passes.scan()
        counts = xp.asnumpy(passes.lists.counts).astype(np.int64)
        whole = counts <= passes.lists.capacity
        offsets = np.concatenate([[0], np.cumsum(counts * whole)])
        ranks, indices = map(xp.asnumpy, passes.ranked(xp.asarray(offsets), int(offsets[-1])))
        return Pairs(np.repeat(np.arange(len(counts)), counts * whole), indices, ranks), whole
