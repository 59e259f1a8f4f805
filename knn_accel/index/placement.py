"""Where an index's segments are searched: on which backend, and within how much memory."""

import math
import time
import weakref
from typing import Any, NamedTuple

from ..backends.protocol import Backend, Searcher
from ..core.request import Budget, Request
from ..core.rows import Rows
from . import memory
from .auto import Load, choose_backend, outgrows_numpy, suits_gpu
from .dispatch import check_backend, cuda_name, is_usable, load_backend
from .segments import Segments
from .settings import Settings

Place = tuple[Backend, Searcher]

# Finding out how much memory is free takes longer than fitting a small table. So a table of up to
# this many bytes goes by a reading that may be this old.
SMALL_TABLE_BYTES, STALE_SECONDS = 2**22, 1.0

_readings: dict[str, tuple[float, int]] = {}


class _Decision(NamedTuple):
    """What a query like the last one need not work out again."""

    segments: weakref.ref[Segments]
    key: tuple[object, ...]
    shares: list[tuple[Backend, int]]
    """Each segment's backend, and the bytes for its searcher."""
    total: int
    """The bytes for the searchers and a batch together."""


def _free_memory(backend: Backend, rows: Rows) -> int:
    now = time.monotonic()
    when, free = _readings.get(backend.name, (-math.inf, 0))
    is_small = backend.device is None and rows.count * rows.row_bytes <= SMALL_TABLE_BYTES
    if not is_small or now - when > STALE_SECONDS:
        free = backend.free_memory()
        _readings[backend.name] = now, free
    return free


class Placement:
    """It remembers what it has learnt about a model, through all of the model's updates."""

    def __init__(self, column_bytes: int) -> None:
        self.column_bytes = column_bytes
        self._outgrew_numpy = False
        self._on_gpu: bool | None = None
        self._default_memory: dict[str, int] = {}
        self._decision: _Decision | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, (self.column_bytes,)

    def backend(self, segments: Segments, settings: Settings) -> Backend:
        """The backend of the first segment, which is the largest."""
        rows = _first_rows(segments)
        return choose_backend(settings.backend, rows, self._outgrew_numpy, self._on_gpu)

    def _least_memory(self, segments: Segments, backend: Backend, k: int, query_bytes: int) -> int:
        searcher_bytes = memory.least_for_searcher(
            backend, segments.metric, _first_rows(segments), k
        )
        return memory.least_memory(searcher_bytes, k, query_bytes) + self.column_bytes

    def _memory(self, backend: Backend, rows: Rows, settings: Settings, least: int) -> int:
        """The bytes for searchers and batches. By default, half of what was free at first."""
        limit = settings.memory_limit
        if limit is None:
            limit = self._default_memory.get(backend.name, 0)
            if limit < least:
                limit = max(_free_memory(backend, rows) // 2, least)
                self._default_memory[backend.name] = limit
        elif limit < least:
            raise memory.too_small(limit, least)
        return limit - self.column_bytes

    def _decide(
        self, segments: Segments, settings: Settings, k: int, query_bytes: int
    ) -> _Decision:
        check_backend(settings.backend)
        learnt = self._outgrew_numpy, self._on_gpu
        key = settings.backend, settings.memory_limit, learnt, k, query_bytes
        last = self._decision
        if last and last.segments() is segments and last.key == key:
            return last
        backend = self.backend(segments, settings)
        least = self._least_memory(segments, backend, k, query_bytes)
        total = self._memory(backend, _first_rows(segments), settings, least)
        shared = memory.for_searchers(total)
        shares: list[tuple[Backend, int]] = []
        for part in segments.parts:
            rows, size = part.store.rows, shared
            if shares and backend.device is None:  # a later segment may be worth numba by itself
                backend = choose_backend(settings.backend, rows, backend.name == "numba", False)
            if shares or (len(segments.parts) > 1 and settings.memory_limit):
                share = memory.LATER_SEGMENT_SHARE if shares else memory.FIRST_SEGMENT_SHARE
                least = memory.least_for_searcher(backend, segments.metric, rows, k)
                size = max(int(share * shared), least)
            shares.append((backend, size))
        self._decision = decision = _Decision(weakref.ref(segments), key, shares, total)
        return decision

    def place(
        self, segments: Segments, settings: Settings, k: int, query_bytes: int, threads: int
    ) -> tuple[list[Place], int]:
        """Each segment's backend and searcher, and the bytes that they and a batch share."""
        decision = self._decide(segments, settings, k, query_bytes)
        places = []
        for part, (backend, size) in zip(segments.parts, decision.shares, strict=True):
            places.append((backend, part.store.searcher(backend, size, threads)))
        return places, decision.total

    def place_request(
        self,
        segments: Segments,
        settings: Settings,
        request: Request,
        query_bytes: int,
        threads: int,
    ) -> tuple[list[Place], Budget]:
        """`place`, for a request whose caller allocates `query_bytes` for each query of a batch."""
        k = request.k or 1
        query_bytes += 2 * request.queries.read_bytes  # two batches' rows are alive at once
        if settings.backend == "auto":
            self._weigh(segments, settings, request, query_bytes)
        places, total = self.place(segments, settings, k, query_bytes, threads)
        if request.k is None or len(places) > 1 or not request.row_filter.is_open:
            query_bytes += 2 * request.queries.row_bytes  # some queries may be copied
        max_queries = memory.max_queries(total, k, query_bytes, threads)
        return places, Budget(threads, max_queries, memory.max_entries(total))

    def _weigh(
        self, segments: Segments, settings: Settings, request: Request, query_bytes: int
    ) -> None:
        """Go over to a backend that would be quicker with this request, move included."""
        rows, metric, k = _first_rows(segments), segments.metric, request.k or 1

        def can_run(name: str) -> bool:  # a limit that suits one backend must not become an error
            if not is_usable(name):
                return False
            least = self._least_memory(segments, load_backend(name), k, query_bytes)
            return least <= (settings.memory_limit or math.inf)

        was_on_gpu = rows.device is not None if self._on_gpu is None else self._on_gpu
        job = Load(rows, metric, request.queries, k, settings.threads, settings.memory_limit)
        on_gpu = suits_gpu(job, was_on_gpu)
        if on_gpu and not was_on_gpu:
            job = job._replace(share=_eligible_share(segments, request))
            on_gpu = suits_gpu(job, False) and can_run(cuda_name(rows.device))
        if on_gpu != was_on_gpu:
            self._on_gpu = on_gpu
        if not self._outgrew_numpy and self.backend(segments, settings).name == "numpy":
            has_outgrown = outgrows_numpy(rows, metric, request.queries.count, k)
            self._outgrew_numpy = has_outgrown and can_run("numba")


def _eligible_share(segments: Segments, request: Request) -> float:
    """About what share of the first segment's rows a query may find."""
    segment, (mask, terms) = segments.parts[0], request.row_filter
    eligible = segment.unmasked(mask)
    if terms:
        eligible = segment.meeting(eligible, terms, request.queries.count)
    return float(eligible.shares().mean())


def _first_rows(segments: Segments) -> Rows:
    if segments.parts:
        return segments.parts[0].store.rows
    return segments.no_rows
