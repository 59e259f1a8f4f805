"""Fitting a search into device memory: rows stay on the card, or stream through it in slabs."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.inputs.rows import Rows
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..batches import collect
from ..neighbours import Found, Neighbours, Pairs, Ragged, allocate, merge_nearest
from ..portable.search import PAIR_BYTES, VALUE_BYTES
from ..request import Request
from .gpu import Gpu
from .programs import Tile
from .resident import ResidentRows
from .screens import packed_bytes
from .transfer import device_dtype, upload

Result = TypeVar("Result")
Search = Callable[[Array, int], Neighbours]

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


class CudaSearch:
    """A `PlainSearch` of host or device `rows` in `memory` bytes, or fewer if the card runs out."""

    def __init__(
        self, gpu: Gpu, device: int, metric: Metric, tile: Tile | None, rows: Rows, memory: int
    ) -> None:
        self.gpu, self.device, self.metric, self.tile = gpu, device, metric, tile
        self.rows: Array = rows.readable_from(device).values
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

    def batch_size(self, request: Request) -> int:
        plan = self._plan
        if not plan or not plan.resident:  # streamed rows are uploaded again for every batch
            return sys.maxsize
        size = plan.resident.prompt_queries()
        if request.k is not None:  # two batches are on the card at once
            size = min(size, self._room(plan, request.queries.values, request.k) // 2)
        return max(1, size)

    def _room(self, plan: _Plan, queries: Array, k: int) -> int:
        """How many such queries and their results fit on the card at a time."""
        row_bytes = queries.shape[1] * device_dtype(queries.dtype).itemsize
        return max(1, plan.scratch // (row_bytes + MERGE_BYTES * k))

    def _readable(self, request: Request) -> Request:
        return request._replace(queries=request.queries.readable_from(self.device))

    def nearest(self, batches: Iterable[Request], threads: int) -> Iterator[Found]:
        """A batch is queued before the one ahead of it is waited for, so the card never idles."""
        requested: list[tuple[Array, int]] = []
        queued: list[Callable[[], Found]] = []  # for the first of those

        def finish() -> Found:
            queries, k = requested.pop(0)
            if queued:
                with contextlib.suppress(MemoryError):
                    return queued.pop(0)()
            queued.clear()  # what is queued holds the rows, which may have to make room
            return Found(slice(0, len(queries)), self._nearest_now(queries, k))

        for request in map(self._readable, batches):
            assert request.k
            requested.append((request.queries.values, request.k))
            queued += self._begin(*requested[-1])
            while len(requested) > 1 or len(requested) > len(queued):
                yield finish()
        if requested:
            yield finish()

    def _begin(self, queries: Array, k: int) -> list[Callable[[], Found]]:
        """What `ResidentRows.begin` returns, or nothing if the batch has no room beside another."""
        plan = self._plan
        if plan and plan.resident and len(queries) <= self._room(plan, queries, k) // 2:
            with contextlib.suppress(MemoryError):
                return [plan.resident.begin(queries, k)]
        return []

    def _nearest_now(self, queries: Array, k: int) -> Neighbours:
        def work(plan: _Plan) -> Neighbours:
            search = plan.resident.nearest if plan.resident else partial(self._stream, plan)
            return self._in_parts(search, queries, k, self._room(plan, queries, k))

        return self._shrinking(work, k)

    def _in_parts(self, search: Search, queries: Array, k: int, size: int) -> Neighbours:
        if size >= len(queries):
            return search(queries, k)
        lists = allocate(self.gpu.xp, len(queries), k)
        for span in spans(len(queries), size):
            lists.put(span, search(queries[span], k))
        return lists

    def _slab(self, plan: _Plan, span: slice) -> ResidentRows:
        return ResidentRows(self.gpu, self.rows[span], self.metric, plan.scratch, self.tile)

    def _stream(self, plan: _Plan, queries: Array, k: int) -> Neighbours:
        xp = self.gpu.xp
        queries = upload(xp, queries)
        lists = allocate(xp, len(queries), 0)
        for span in spans(len(self.rows), plan.slab_rows):
            slab = self._slab(plan, span)
            slab_k = min(k, span.stop - span.start)
            ranks, indices = self._in_parts(slab.nearest, queries, slab_k, slab.prompt_queries())
            del slab  # before the next is allocated
            lists = merge_nearest(xp, k, [lists, Neighbours(ranks, indices + span.start)])
        return lists

    def within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        request = self._readable(request)

        def candidates(plan: _Plan) -> Iterator[Pairs]:
            if plan.resident:
                yield from plan.resident.candidates(request)
                return
            for span in spans(len(self.rows), plan.slab_rows):
                for pairs in self._slab(plan, span).candidates(request):
                    yield pairs._replace(indices=pairs.indices + span.start)

        return self._shrinking(lambda plan: collect(request, max_entries, candidates(plan)), k=1)
