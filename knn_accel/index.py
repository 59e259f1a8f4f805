"""Training rows, a metric, and a searcher that is rebuilt when the settings change."""

import os
import threading
from collections.abc import Generator
from typing import Any, NamedTuple

import humanfriendly
from tqdm.auto import tqdm

from .arrays import Array, spans
from .backends.protocol import Backend, Searcher
from .dispatch import choose_backend
from .foreign import device_of, to_host
from .magnitudes import finite_magnitude, refuse_overflow
from .metrics import Metric

# Of the memory limit, one part in this many is for a batch's results and the rest for the searcher.
BATCH_SHARE = 4
# Larger batches are no faster.
BATCH_MEMORY = 2**26
# A neighbour's rank and index, and their copies on the way to a weighted vote.
NEIGHBOUR_BYTES = 80


class Settings(NamedTuple):
    """How to run a search. None of this affects its result."""

    backend: str
    threads: int
    memory_limit: int | None
    progress: bool


class Batch(NamedTuple):
    """The neighbours of some consecutive queries, on the backend's device."""

    backend: Backend
    span: slice
    ranks: Array
    indices: Array


class _Prepared(NamedTuple):
    key: tuple[str, int | None]
    backend: Backend
    searcher: Searcher
    memory: int
    attachments: dict[int, tuple[Array, Array]]


class Index:
    """Exact search over `rows`, which it refers to and never changes.

    `held` is the bytes that the owner keeps beside it (labels), which count toward the limit.
    `magnitude`, if known from an earlier index of the same rows, spares reading them.
    """

    def __init__(
        self, rows: Array, metric: Metric, held: int = 0, magnitude: float | None = None
    ) -> None:
        if magnitude is None:
            magnitude = finite_magnitude(rows)
            refuse_overflow(metric, rows, rows, magnitude)
        self.rows, self.metric, self.held, self.magnitude = rows, metric, held, magnitude
        self._prepared: _Prepared | None = None
        # One lock for each process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (to_host(self.rows), self.metric, self.held, self.magnitude)

    def backend(self, settings: Settings) -> Backend:
        return choose_backend(settings.backend, self.rows)

    def _least_memory(self, backend: Backend, k: int, query_bytes: int) -> int:
        searcher = backend.least_memory(self.rows.shape[1], k)
        shares = max(-(-searcher // (BATCH_SHARE - 1)), k * NEIGHBOUR_BYTES + query_bytes)
        return BATCH_SHARE * shares + self.held

    def prepare(self, settings: Settings, k: int, query_bytes: int = 0) -> _Prepared:
        """The searcher for these settings, built unless it is the one in hand."""
        backend = self.backend(settings)
        limit, least = settings.memory_limit, self._least_memory(backend, k, query_bytes)
        if limit is not None and limit < least:
            raise ValueError(
                f"memory_limit is {humanfriendly.format_size(limit)}, but this search needs a "
                f"minimum of {least} bytes ({humanfriendly.format_size(least)})."
            )
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            prepared, key = self._prepared, (backend.name, limit)
            if prepared is None or prepared.key != key or prepared.memory + self.held < least:
                prepared = self._prepared = None  # free the old packed rows first
                memory = (limit or max(backend.free_memory() // 2, least)) - self.held
                share = memory - memory // BATCH_SHARE
                with backend.current():
                    rows = _readable(backend, self.rows)
                    searcher = backend.prepare(rows, self.metric, share, settings.threads)
                prepared = self._prepared = _Prepared(key, backend, searcher, memory, {})
            return prepared

    def lookup(self, batch: Batch, values: Array) -> Array:
        """`values[batch.indices]` for a host array with an entry for each training row."""
        prepared = self._prepared
        cache = prepared.attachments if prepared and prepared.backend is batch.backend else {}
        if id(values) not in cache:  # holding `values` keeps its id from being reused
            cache[id(values)] = values, batch.backend.to_device(values)
        return cache[id(values)][1][batch.indices]

    def check(self, queries: Array | None, k: int) -> None:
        """Refuse queries, or a k, that have no answer."""
        check_k(k, len(self.rows), leave_one_out=queries is None)
        if queries is not None:
            magnitude = max(finite_magnitude(queries), self.magnitude)
            refuse_overflow(self.metric, queries, self.rows, magnitude)

    def search(
        self, queries: Array | None, k: int, settings: Settings, query_bytes: int = 0
    ) -> Generator[Batch, None, None]:
        """The k nearest rows, in at least one batch. None queries each row against the others.

        `query_bytes` is what the caller will allocate for each query of a batch. The backend's
        device is current from the first batch until the generator ends or is closed.
        """
        self.check(queries, k)
        table, wanted = (self.rows, k + 1) if queries is None else (queries, k)
        _, backend, searcher, memory, _ = self.prepare(settings, wanted, query_bytes)
        xp = backend.xp
        if not len(table):
            with backend.current():
                yield Batch(backend, slice(0, 0), xp.empty((0, k)), xp.empty((0, k), xp.int64))
            return
        room = min(memory // BATCH_SHARE, BATCH_MEMORY) // (wanted * NEIGHBOUR_BYTES + query_bytes)
        size = max(1, min(room, searcher.batch_size(settings.threads)))
        bar = tqdm(total=len(table), unit="query", unit_scale=True) if settings.progress else None
        try:
            with backend.current():
                for span in spans(len(table), size):
                    part = _readable(backend, table[span])
                    ranks, indices = searcher.search(part, wanted, settings.threads)
                    if queries is None:
                        ranks, indices = without_self(xp, span, ranks, indices)
                    yield Batch(backend, span, ranks, indices)
                    if bar is not None:
                        bar.update(len(ranks))
        finally:
            if bar is not None:
                bar.close()


def check_k(k: int, rows: int, *, leave_one_out: bool) -> None:
    if k > (available := rows - leave_one_out):
        note = " once a row is left out" if leave_one_out else ""
        raise ValueError(
            f"k={k} is larger than the number of training rows{note}: n_samples={available}."
        )


def _readable(backend: Backend, table: Array) -> Array:
    """`table`, or a host copy if it is on a GPU that is not the backend's."""
    return table if device_of(table) == backend.device else to_host(table)


def without_self(xp: Any, span: slice, ranks: Array, indices: Array) -> tuple[Array, Array]:
    """Drop each row's own index, or the last neighbour if k+1 other rows came before it."""
    own = indices == xp.arange(span.start, span.stop)[:, None]
    shifted = xp.cumsum(own, axis=1)[:, :-1] > 0
    return (
        xp.where(shifted, ranks[:, 1:], ranks[:, :-1]),
        xp.where(shifted, indices[:, 1:], indices[:, :-1]),
    )
