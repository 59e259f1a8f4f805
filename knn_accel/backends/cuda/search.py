"""Fitting a search into device memory: rows stay on the card, or stream through it in slabs."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..neighbours import Found, Neighbours, Request, allocate, merge
from ..portable.search import PAIR_BYTES, VALUE_BYTES
from ..protocol import Searcher
from ..within import Ball, Within, merge_within
from .gpu import Gpu
from .programs import Tile
from .resident import ResidentRows
from .screens import packed_bytes
from .transfer import device_dtype, upload

Result = TypeVar("Result")
Search = Callable[[Request], Neighbours]

# Kernels hold a row's position in 32 bits, with room to step past the end.
MOST_SLAB_ROWS = 2**30
# Packing pads the rows by fewer than this.
PADDING_ROWS = 256
# Rows may take this many quarters of the memory. A batch and its scratch share what they leave.
ROW_QUARTERS = 3
# For each neighbour: two results side by side, and what the merge's sorts allocate for both.
MERGE_BYTES = 192


def least_memory(features: int, k: int) -> int:
    """Eight times the least scratch: a few rows of the portable path, or one query's list."""
    return 8 * max(2**18, 32 * VALUE_BYTES * (features + PARTIAL_SUMS), 8 * PAIR_BYTES * k)


class _Plan(NamedTuple):
    memory: int
    slab_rows: int
    scratch: int
    """The bytes for a slab's search. A batch of queries may take as many again."""
    resident: ResidentRows | None


class CudaSearcher(Searcher):
    """Searches host or device `rows` within `memory` bytes, or fewer if the card runs out."""

    def __init__(
        self, gpu: Gpu, rows: Array, metric: Metric, memory: int, tile: Tile | None
    ) -> None:
        self.gpu, self.rows, self.metric, self.tile = gpu, rows, metric, tile
        self._memory, self._planning = memory, threading.Lock()
        self._plan: _Plan | None = None
        self._shrinking(lambda plan: None, k=1)

    def _current_plan(self) -> _Plan:
        with self._planning:
            if self._plan is None:
                self._plan = self._make_plan(self._memory)
            return self._plan

    def _make_plan(self, memory: int) -> _Plan:
        count, features = self.rows.shape
        packed = packed_bytes(self.metric, features) if self.tile else 0
        on_host = isinstance(self.rows, np.ndarray)
        row_bytes = packed + on_host * features * device_dtype(self.rows.dtype).itemsize
        room = memory // 4 * ROW_QUARTERS - PADDING_ROWS * packed
        slab_rows = min(count, MOST_SLAB_ROWS, max(1, room // row_bytes) if row_bytes else count)
        scratch = (memory - slab_rows * row_bytes - PADDING_ROWS * packed) // 2
        if slab_rows < count:
            return _Plan(memory, slab_rows, scratch, None)
        resident = ResidentRows(self.gpu, self.rows, self.metric, scratch, self.tile)
        self.gpu.synchronize()  # queries may come on another stream
        return _Plan(memory, slab_rows, scratch, resident)

    def _shrinking(self, work: Callable[[_Plan], Result], k: int) -> Result:
        """Do `work`, with half the memory each time that the card has too little."""
        while True:
            memory = self._memory
            try:
                return work(self._current_plan())
            except MemoryError:  # CuPy's OutOfMemoryError, or a failure inside Thrust
                if memory // 2 < least_memory(self.rows.shape[1], k):
                    raise
            with self._planning:
                if self._memory == memory:  # else another thread has seen to it
                    self._memory, self._plan = memory // 2, None

    def expect(self, request: Request | Ball, threads: int) -> int:
        plan = self._plan
        if not plan or not plan.resident:  # streamed rows are uploaded again for every batch
            return sys.maxsize
        room = self._room(plan, request) // 2 if isinstance(request, Request) else sys.maxsize
        return max(1, min(plan.resident.prompt_queries(), room))

    def _room(self, plan: _Plan, request: Request) -> int:
        """How many such queries and their results fit on the card at a time."""
        row_bytes = request.queries.shape[1] * device_dtype(request.queries.dtype).itemsize
        return max(1, plan.scratch // (row_bytes + MERGE_BYTES * request.k))

    def search(self, request: Request, threads: int) -> Neighbours:
        def work(plan: _Plan) -> Neighbours:
            search = plan.resident.search if plan.resident else partial(self._stream, plan)
            return self._in_parts(search, request, self._room(plan, request))

        return self._shrinking(work, request.k)

    def search_each(self, requests: Iterable[Request], threads: int) -> Iterator[Found]:
        """A batch is queued before the one ahead of it is waited for, so the card never idles."""
        requested: list[Request] = []
        queued: list[Callable[[], Found]] = []  # for the first of those

        def finish() -> Found:
            request = requested.pop(0)
            if queued:
                with contextlib.suppress(MemoryError):
                    return queued.pop(0)()
            queued.clear()  # what is queued holds the rows, which may have to make room
            return Found.of(self.search(request, threads))

        for request in requests:
            requested.append(request)
            queued += self._begin(request)
            while len(requested) > 1 or len(requested) > len(queued):
                yield finish()
        if requested:
            yield finish()

    def _begin(self, request: Request) -> list[Callable[[], Found]]:
        """What `ResidentRows.begin` returns, or nothing if the batch has no room beside another."""
        plan = self._plan
        if plan and plan.resident and len(request.queries) <= self._room(plan, request) // 2:
            with contextlib.suppress(MemoryError):
                return [plan.resident.begin(request)]
        return []

    def search_within(self, ball: Ball, most: int, threads: int) -> Within:
        def work(plan: _Plan) -> Within:
            if plan.resident:
                return plan.resident.search_within(ball, most)
            parts, left = [], most
            for span in spans(len(self.rows), plan.slab_rows):
                slab = ResidentRows(self.gpu, self.rows[span], self.metric, plan.scratch, self.tile)
                part = slab.search_within(ball, left)
                del slab  # before the next is allocated
                parts.append(part._replace(indices=part.indices + span.start))
                left -= int(part.counts.sum())
            return merge_within(parts)

        return self._shrinking(work, k=1)

    def _in_parts(self, search: Search, request: Request, size: int) -> Neighbours:
        if size >= (count := len(request.queries)):
            return search(request)
        found = allocate(self.gpu.xp, count, request.k)
        for span in spans(count, size):
            found.ranks[span], found.indices[span] = search(request.part(span))
        return found

    def _stream(self, plan: _Plan, request: Request) -> Neighbours:
        xp = self.gpu.xp
        queries = upload(xp, request.queries)
        found = allocate(xp, len(queries), 0)
        for span in spans(len(self.rows), plan.slab_rows):
            slab = ResidentRows(self.gpu, self.rows[span], self.metric, plan.scratch, self.tile)
            within = Request(queries, min(request.k, span.stop - span.start))
            ranks, indices = self._in_parts(slab.search, within, slab.prompt_queries())
            del slab  # before the next is allocated
            found = merge(xp, request.k, [found, Neighbours(ranks, indices + span.start)])
        return found
