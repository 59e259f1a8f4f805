"""A segment's rows, and what has been worked out from them: their checks and their searcher."""

import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.protocol import Backend, Searcher
from ..inputs.magnitudes import may_overflow
from ..inputs.rows import Rows
from ..inputs.sparse import narrowed
from ..metrics import Metric
from . import sphere

EDITED = "The array that the model was fitted on has been changed since: fit again."


def refuse_overflow(
    metric: Metric, tables: Sequence[Rows], queries: Sequence[Rows], magnitude: float
) -> None:
    """Raise if a rank from `queries` to `tables` could overflow. `magnitude` bounds them all."""
    both = [*tables, *queries]
    terms = min(tables[0].features, 2 * max(rows.max_stored for rows in both))
    if not may_overflow(metric, terms, magnitude):
        return
    both = list(narrowed(both))
    corners = Rows(np.vstack([rows.corners() for rows in both[: len(tables)]])).corners()
    for rows in both[len(tables) :]:
        rows.refuse_overflow(metric, corners)


class Prepared(NamedTuple):
    """A searcher, and what it was made for."""

    backend: Backend
    memory: int
    searcher: Searcher


class Store:
    """All that it holds besides `rows` and `metric` is a cache, which follows the caller's edits.

    `magnitude`, a bound on the rows' values, spares reading them if it is known. Otherwise they
    are checked at once on `threads` or, if `deferred`, at first use.
    """

    def __init__(
        self,
        rows: Rows,
        metric: Metric,
        magnitude: float | None = None,
        deferred: bool = False,
        from_file: bool = False,
        threads: int = 1,
    ) -> None:
        self.rows = rows
        self.metric = metric
        self._from_file = from_file
        self.prepared: Prepared | None = None
        self._magnitude = self._check(threads) if magnitude is None and not deferred else magnitude
        self._fingerprint = rows.fingerprint() if rows.may_change else None
        # One lock for each process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.rows.readable_from(None), self.metric, self.magnitude)

    def _check(self, threads: int = 1) -> float:
        magnitude = self.rows.check(self.metric, self._from_file, threads)
        refuse_overflow(self.metric, [self.rows], [self.rows], magnitude)
        return magnitude

    @property
    def magnitude(self) -> float:
        if self._magnitude is None:
            try:
                self._magnitude = self._check()
            except ValueError as error:
                raise ValueError(f"The model's training rows are damaged. {error}") from None
        return self._magnitude

    def notice_edits(self) -> None:
        """Check the rows again and drop their searcher, if the caller has visibly edited them."""
        before = self._fingerprint
        if before is None or (now := self.rows.fingerprint()) == before:
            return
        self.prepared = None  # it may hold an address that is no longer the array's
        if now.shape != before.shape:
            raise ValueError(f"{EDITED} Its shape was {before.shape}, and is now {now.shape}.")
        try:
            self.rows.check_layout()
            self._magnitude = self._check()
        except ValueError as error:
            raise ValueError(f"{EDITED} {error}") from None
        self._fingerprint = now

    def searcher(self, backend: Backend, memory: int, threads: int) -> Searcher:
        """The searcher for this backend and memory, built unless it is the one in hand."""
        if searcher := self._in_hand(backend, memory):
            return searcher
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if searcher := self._in_hand(backend, memory):  # another thread has built it
                return searcher
            self.prepared = None  # free the old packed rows first
            with backend.current():
                if self.metric.on_sphere:
                    searcher = sphere.SphereSearcher(backend, self.rows, memory, threads)
                else:
                    searcher = backend.prepare(self.rows, self.metric, memory, threads)
            self.prepared = Prepared(backend, memory, searcher)
            return searcher

    def _in_hand(self, backend: Backend, memory: int) -> Searcher | None:
        prepared = self.prepared
        if prepared and prepared.backend is backend and prepared.memory == memory:
            return prepared.searcher
        return None
