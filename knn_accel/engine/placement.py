"""Where an index's segments are searched: on which backend, and within how much memory."""

import math

import numpy as np

from ..backends.protocol import Backend, Searcher
from ..backends.request import Budget, Request
from ..inputs.rows import Rows
from . import memory
from .dispatch import choose_backend, load_backend, outgrows_numpy
from .segments import Segments
from .settings import Settings

Place = tuple[Backend, Searcher]


class Placement:
    """It remembers what it has learnt about a model, through all of the model's updates."""

    def __init__(self, label_bytes: int) -> None:
        self.label_bytes = label_bytes
        self._outgrew_numpy = False
        self._default_memory: dict[str, int] = {}

    def backend(self, segments: Segments, settings: Settings) -> Backend:
        """The backend of the first segment, which is the largest."""
        return self._backend_for(_first_rows(segments), settings, self._outgrew_numpy)

    @staticmethod
    def _backend_for(rows: Rows, settings: Settings, prefers_numba: bool) -> Backend:
        return choose_backend(settings.backend, rows.values, prefers_numba)

    def _least_memory(self, segments: Segments, backend: Backend, k: int, query_bytes: int) -> int:
        searcher_bytes = memory.least_for_searcher(
            backend, segments.metric, _first_rows(segments), k
        )
        return memory.least_memory(searcher_bytes, k, query_bytes) + self.label_bytes

    def _memory(self, backend: Backend, settings: Settings, least: int) -> int:
        """The bytes for searchers and batches. By default, half of what was free at first."""
        limit = settings.memory_limit
        if limit is None:
            limit = self._default_memory.get(backend.name, 0)
            if limit < least:
                limit = max(backend.free_memory() // 2, least)
                self._default_memory[backend.name] = limit
        elif limit < least:
            raise memory.too_small(limit, least)
        return limit - self.label_bytes

    def place(
        self, segments: Segments, settings: Settings, k: int, query_bytes: int
    ) -> tuple[list[Place], int]:
        """Each segment's backend and searcher, and the bytes that they and a batch share."""
        backend = self.backend(segments, settings)
        total = self._memory(
            backend, settings, self._least_memory(segments, backend, k, query_bytes)
        )
        shared = memory.for_searchers(total)
        places: list[Place] = []
        for part in segments.parts:
            rows, size = part.store.rows, shared
            if places:  # a small segment follows the first onto numba, but not onto a GPU
                backend = self._backend_for(rows, settings, backend.name == "numba")
            if places or (len(segments.parts) > 1 and settings.memory_limit):
                share = memory.LATER_SEGMENT_SHARE if places else memory.FIRST_SEGMENT_SHARE
                least = memory.least_for_searcher(backend, segments.metric, rows, k)
                size = max(int(share * shared), least)
            places.append((backend, part.store.searcher(backend, size, settings.threads)))
        return places, total

    def place_request(
        self, segments: Segments, settings: Settings, request: Request, query_bytes: int
    ) -> tuple[list[Place], Budget]:
        """`place`, for a request whose caller allocates `query_bytes` for each query of a batch."""
        k = request.k or 1
        query_bytes += 2 * request.queries.read_bytes  # two batches' rows are alive at once
        if settings.backend == "auto" and self.backend(segments, settings).name == "numpy":
            self._outgrew_numpy = self._should_leave_numpy(segments, settings, request, query_bytes)
        places, total = self.place(segments, settings, k, query_bytes)
        if request.k is None or len(places) > 1 or not request.row_filter.is_open:
            query_bytes += 2 * request.queries.row_bytes  # some queries may be copied
        max_queries = memory.max_queries(total, k, query_bytes)
        return places, Budget(settings.threads, max_queries, memory.max_entries(total))

    def _should_leave_numpy(
        self, segments: Segments, settings: Settings, request: Request, query_bytes: int
    ) -> bool:
        k = request.k or 1
        rows = _first_rows(segments).values
        if not outgrows_numpy(rows, segments.metric, request.queries.count, k):
            return False
        # A limit that suits NumPy must not become an error.
        least = self._least_memory(segments, load_backend("numba"), k, query_bytes)
        return least <= (settings.memory_limit or math.inf)


def _first_rows(segments: Segments) -> Rows:
    if segments.parts:
        return segments.parts[0].store.rows
    return Rows(np.empty((0, segments.features)))
