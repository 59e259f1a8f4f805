"""An index in this process: rows, a metric, and a searcher that follows the settings."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import humanfriendly
import numpy as np

from ..arrays import Array, spans
from ..backends.neighbours import Found, Neighbours, Request, allocate, without_own
from ..backends.protocol import Backend, Searcher
from ..backends.within import Ball, Within
from ..inputs.edits import glimpse, may_change
from ..inputs.foreign import device_of, take, to_host
from ..inputs.magnitudes import (
    check_suits,
    finite_magnitude,
    may_underflow,
    refuse_overflow,
    row_chunks,
    warn_of_underflow,
)
from ..inputs.tables import StoredTable
from ..metrics import Metric
from . import sphere
from .batch import NEIGHBOUR_BYTES, Batch, Question, Uploads, batch_queries
from .dispatch import choose_backend, load_backend, outgrows_numpy
from .gather import Part, gather
from .index import Settings, check_k, progress_of

# Of the memory limit, one part in this many is for a batch's results and the rest for the searcher.
BATCH_SHARE = 4
# How many of a batch's queries, of those with all neighbours at 0, are examined for underflow.
UNDERFLOW_SAMPLE = 4
# And how many of those are fetched at a time.
UNDERFLOW_PAIRS = 32
EDITED = "The array that the model was fitted on has been changed since: fit again."


class _Prepared(NamedTuple):
    key: tuple[str, int | None]
    backend: Backend
    searcher: Searcher
    memory: int
    uploads: Uploads


class LocalIndex:
    """Exact search over `rows`, which it refers to and never changes.

    `held` is the bytes that the owner keeps beside it (labels), which count toward the limit.
    `magnitude`, if known from an earlier index of the same rows, spares reading them. Otherwise
    they are checked at once or, if `deferred`, at first use.
    """

    def __init__(
        self,
        rows: Array,
        metric: Metric,
        held: int = 0,
        magnitude: float | None = None,
        deferred: bool = False,
    ) -> None:
        self.rows, self.metric, self.held = rows, metric.over(rows.shape[1]), held
        if magnitude is not None or not deferred:
            self.magnitude = self._check_rows() if magnitude is None else magnitude
        self._glimpse = glimpse(rows) if may_change(rows) else None
        self._prepared: _Prepared | None = None
        self._outgrew_numpy = False
        # One lock for each process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalIndex, (to_host(self.rows), self.metric, self.held, self.magnitude)

    def _check_rows(self) -> float:
        magnitude = finite_magnitude(self.rows)
        check_suits(self.metric, self.rows)
        refuse_overflow(self.metric, self.rows, self.rows, magnitude)
        return magnitude

    @functools.cached_property
    def magnitude(self) -> float:
        try:
            return self._check_rows()
        except ValueError as error:
            raise ValueError(f"The model's training rows are damaged. {error}") from None

    def current(self) -> "LocalIndex":
        """This index, or a new one if the caller has visibly edited the rows."""
        if self._glimpse is None or (now := glimpse(self.rows)) == self._glimpse:
            return self
        try:
            if now.shape != self._glimpse.shape:
                raise ValueError(f"Its shape was {self._glimpse.shape}, and is now {now.shape}.")
            return LocalIndex(self.rows, self.metric, self.held)
        except ValueError as error:
            raise ValueError(f"{EDITED} {error}") from None

    def _backend(self, settings: Settings) -> Backend:
        return choose_backend(settings.backend, self.rows, self._outgrew_numpy)

    def backend_name(self, settings: Settings) -> str:
        return self._backend(settings).name

    def _least_memory(self, backend: Backend, k: int, query_bytes: int) -> int:
        searcher = backend.least_memory(self.rows.shape[1], k)
        if self.metric.on_sphere:
            searcher = sphere.least_memory(backend, len(self.rows), k)
        shares = max(-(-searcher // (BATCH_SHARE - 1)), k * NEIGHBOUR_BYTES + query_bytes)
        return BATCH_SHARE * shares + self.held

    def check_limit(self, settings: Settings, k: int, query_bytes: int = 0) -> int:
        """The least memory for such a search, which the limit must allow."""
        limit, least = (
            settings.memory_limit,
            self._least_memory(self._backend(settings), k, query_bytes),
        )
        if limit is not None and limit < least:
            raise ValueError(
                f"memory_limit is {humanfriendly.format_size(limit)}, but this search needs a "
                f"minimum of {least} bytes ({humanfriendly.format_size(least)})."
            )
        return least

    def within_share(self, settings: Settings, share: float, k: int) -> Settings:
        """Settings with a share of the memory limit, or the least that will do."""
        if settings.memory_limit is None or share == 1:
            return settings
        least = self._least_memory(self._backend(settings), k, 0)
        return settings._replace(memory_limit=max(int(share * settings.memory_limit), least))

    def prepare(self, settings: Settings, k: int, query_bytes: int = 0) -> _Prepared:
        """The searcher for these settings, built unless it is the one in hand."""
        backend, limit = self._backend(settings), settings.memory_limit
        least = self.check_limit(settings, k, query_bytes)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            prepared, key = self._prepared, (backend.name, limit)
            if prepared is None or prepared.key != key or prepared.memory + self.held < least:
                prepared = self._prepared = None  # free the old packed rows first
                memory = (limit or max(backend.free_memory() // 2, least)) - self.held
                share = memory - memory // BATCH_SHARE
                with backend.current():
                    rows = _readable(backend, self.rows)
                    searcher: Searcher = (
                        sphere.SphereSearcher(backend, rows, share, settings.threads)
                        if self.metric.on_sphere
                        else backend.prepare(rows, self.metric, share, settings.threads)
                    )
                prepared = self._prepared = _Prepared(key, backend, searcher, memory, Uploads())
            return prepared

    def _prepare_for(self, request: Request, settings: Settings, query_bytes: int) -> _Prepared:
        if settings.backend == "auto" and self._backend(settings).name == "numpy":
            self._outgrew_numpy = outgrows_numpy(self.rows, self.metric, request) and (
                # A limit that suits NumPy must not become an error.
                self._least_memory(load_backend("numba"), request.k, query_bytes)
                <= (settings.memory_limit or math.inf)
            )
        return self.prepare(settings, request.k, query_bytes)

    def check_queries(self, queries: Array, own: bool) -> None:
        """Refuse queries that have no answer. Its `own` rows need only their first check."""
        magnitude = self.magnitude
        if not own:
            magnitude = max(finite_magnitude(queries), magnitude)
            check_suits(self.metric, queries)
            refuse_overflow(self.metric, queries, self.rows, magnitude)

    def _check_underflow(self, queries: Array, zeros: list[tuple[int, int]]) -> None:
        """Examine queries whose last neighbours, given by index, are at 0."""
        numbers, indices = np.array(zeros).T
        if isinstance(queries, StoredTable):
            queries = np.vstack([queries[i : i + 1] for i in numbers.tolist()])
            numbers = np.arange(len(queries))
        pairs = take(queries, numbers), take(self.rows, indices)
        warn_of_underflow(self.metric, *map(to_host, pairs))

    def search(
        self, request: Request, settings: Settings, query_bytes: int = 0
    ) -> Generator[tuple[_Prepared, slice, Neighbours], None, None]:
        """The neighbours of one span of the queries after another, and who found them.

        `query_bytes` is what the caller will allocate for each query of a span. There is at least
        one. The backend's device is current from the first until the generator ends or is closed.
        """
        check_k(request, len(self.rows))
        self.check_queries(request.queries, request.own_start is not None)
        count, threads = len(request.queries), settings.threads
        if isinstance(request.queries, StoredTable):  # two batches' rows are alive at once
            query_bytes += 2 * request.queries.shape[1] * request.queries.dtype.itemsize
        wider = request._replace(k=request.k + (request.own_start is not None))
        prepared = self._prepare_for(wider, settings, query_bytes)
        backend, searcher = prepared.backend, prepared.searcher
        room = batch_queries(prepared.memory // BATCH_SHARE, wider.k, query_bytes)
        with backend.current(), progress_of(settings, count) as progress:
            if not count:
                yield prepared, slice(0, 0), allocate(backend.xp, 0, request.k)
                return
            size, whole = min(room, searcher.expect(wider, threads)), None
            if same_table(request.queries, self.rows):
                whole = searcher.search_own(wider.k, threads, progress.advance)
            parts = (wider.part(span) for span in spans(count, size))
            requests = (part._replace(queries=_readable(backend, part.queries)) for part in parts)
            batches = (
                (
                    Found.of(Neighbours(*(each[span] for each in whole)))
                    for span in spans(count, size)
                )
                if whole
                else searcher.search_each(requests, threads)
            )
            zeros: list[tuple[int, int]] = []
            for span, (found, last) in zip(spans(count, size), batches, strict=True):
                if not math.isfinite(last.ranks.max()):
                    raise ValueError(f"{EDITED} It now has NaN or infinity.")
                if not last.ranks.all() and may_underflow(self.metric, request.queries, self.rows):
                    some = np.flatnonzero(last.ranks == 0)[:UNDERFLOW_SAMPLE]
                    zeros += zip(some + span.start, last.indices[some], strict=True)
                if (own := request.own_start) is not None:
                    own_rows = backend.xp.arange(own + span.start, own + span.stop)
                    found = without_own(backend.xp, found, own_rows)
                yield prepared, span, found
                progress.reach(span.stop)
            # Reading rows from a GPU waits for it, so this is left until the end.
            for span in spans(len(zeros), UNDERFLOW_PAIRS):
                self._check_underflow(request.queries, zeros[span])

    def ask(
        self, request: Request, question: Question, settings: Settings, like: object, start: int = 0
    ) -> tuple[Any, ...]:
        """As `Index.ask`, with no filter. These are the call's queries from number `start` on."""

        def answer(prepared: _Prepared, span: slice, found: Neighbours) -> tuple[Part, ...]:
            backend, places = prepared.backend, slice(start + span.start, start + span.stop)
            measure = functools.partial(self.metric.distances, backend.xp, found.ranks)
            return question.answer(Batch(backend, places, found.indices, measure, prepared.uploads))

        with contextlib.closing(self.search(request, settings, question.query_bytes)) as parts:
            return gather((answer(*part) for part in parts), len(request.queries), like)

    def neighbours(self, request: Request, settings: Settings) -> Neighbours:
        """All of `search`, on the host."""
        with contextlib.closing(self.search(request, settings)) as parts:
            return Neighbours(*gather((part[2] for part in parts), len(request.queries), None))

    def expect(self, ball: Ball, settings: Settings) -> int:
        """As `Searcher.expect`. This and the next two take checked queries."""
        prepared = self._prepare_for(Request(ball.queries, 1), settings, 0)
        with prepared.backend.current():
            return prepared.searcher.expect(ball, settings.threads)

    def within(self, ball: Ball, most: int, settings: Settings) -> Within:
        _, backend, searcher, *_ = self.prepare(settings, 1)
        with backend.current():
            readable = ball._replace(queries=_readable(backend, ball.queries))
            return searcher.search_within(readable, most, settings.threads)

    def own_within(
        self, limit: float, most: int, settings: Settings, advance: Callable[[int], None]
    ) -> Within | None:
        searcher = self.prepare(settings, 1).searcher
        return searcher.search_own_within(limit, most, settings.threads, advance)

    def take(self, positions: Array) -> Array:
        """A copy of some rows, where they are."""
        return take(self.rows, positions)

    def subset(self, positions: Array) -> "LocalIndex":
        """An index of a copy of some rows, which "auto" leaves on a backend that is loaded."""
        index = LocalIndex(self.take(positions), self.metric, magnitude=self.magnitude)
        index._outgrew_numpy = bool(self._prepared and self._prepared.backend.name == "numba")
        return index


def same_table(queries: Array, rows: Array) -> bool:
    """Whether the queries are the training rows, as in `fit(X).kneighbors(X)`."""
    hosts = isinstance(queries, np.ndarray) and isinstance(rows, np.ndarray)
    if queries is rows or not hosts or queries.shape != rows.shape:
        return queries is rows
    return all(np.array_equal(queries[span], rows[span]) for span in row_chunks(rows))


def _readable(backend: Backend, table: Array) -> Array:
    """`table`, or a host copy if it is on a GPU that is not the backend's."""
    return table if device_of(table) == backend.device else to_host(table)
