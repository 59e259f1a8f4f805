"""Fitting a search into device memory: rows stay on the card, or stream through it in slabs."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.lists import Found, Lists
from knn_accel.core.numbering import Numbering
from knn_accel.core.request import Budget, Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..batches import Find, in_batches
from ..portable.dense_scan import PAIR_BYTES, VALUE_BYTES
from ..protocol import Backend
from .gpu import Gpu
from .programs import TensorTile
from .resident import ResidentRows
from .screens import packed_bytes
from .transfer import device_dtype, upload

Result = TypeVar("Result")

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


class CudaSearcher:
    """It searches host or device `rows` in `memory` bytes, or fewer if the card runs out."""

    def __init__(
        self,
        gpu: Gpu,
        device: int,
        metric: Metric,
        tile: TensorTile | None,
        rows: Rows,
        memory: int,
        joiner: Backend,
    ) -> None:
        self.gpu, self.device, self.metric, self.tile = gpu, device, metric, tile
        self.rows: Array = rows.readable_from(device).values
        self.joiner = joiner
        """What joins the lists of slabs."""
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
            size = min(size, self._room(plan, request) // 2)
        return max(1, size)

    def _room(self, plan: _Plan, request: Request) -> int:
        """How many of its queries and their results fit on the card at a time."""
        queries = request.queries
        row_bytes = queries.features * device_dtype(queries.dtype).itemsize
        return max(1, plan.scratch // (row_bytes + MERGE_BYTES * (request.k or 1)))

    def _readable(self, request: Request) -> Request:
        return request._replace(queries=request.queries.readable_from(self.device))

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        size = min(self.batch_size(request), budget.max_queries)
        if request.k is None:
            return in_batches(self._find_now, request, budget, size)
        return self._overlapped(request, size)

    def _overlapped(self, request: Request, size: int) -> Iterator[Found]:
        """A batch is queued before the one ahead of it is waited for, so the card never idles."""
        requested: list[tuple[slice, Request]] = []
        queued: list[Callable[[], Lists]] = []  # for the first of those

        def finish() -> Found:
            span, batch = requested.pop(0)
            if queued:
                with contextlib.suppress(MemoryError):
                    return Found(span, queued.pop(0)())
            queued.clear()  # what is queued holds the rows, which may have to make room
            return Found(span, self._find_now(batch, 0))

        for span in spans(request.queries.count, size):
            requested.append((span, self._readable(request.part(span))))
            queued += self._begin(requested[-1][1])
            while len(requested) > 1 or len(requested) > len(queued):
                yield finish()
        if requested:
            yield finish()

    def _begin(self, request: Request) -> list[Callable[[], Lists]]:
        """What `ResidentRows.begin` returns, or nothing if the batch has no room beside another."""
        plan = self._plan
        if plan and plan.resident and request.queries.count <= self._room(plan, request) // 2:
            with contextlib.suppress(MemoryError):
                return [plan.resident.begin(request)]
        return []

    def _find_now(self, request: Request, max_entries: int) -> Lists:
        request = self._readable(request)

        def work(plan: _Plan) -> Lists:
            find = plan.resident.find if plan.resident else partial(self._stream, plan)
            return self._in_parts(find, request, max_entries, self._room(plan, request))

        return self._shrinking(work, request.k or 1)

    def _in_parts(self, find: Find, request: Request, max_entries: int, size: int) -> Lists:
        count = request.queries.count
        if request.k is None or size >= count:
            return find(request, max_entries)
        lists = Lists.allocate(self.gpu.xp, count, request.k)
        for span in spans(count, size):
            found = find(request.part(span), 0)
            lists.put(span, Lists(*map(self.joiner.to_device, found.arrays)))
        return lists

    def _stream(self, plan: _Plan, request: Request, max_entries: int) -> Lists:
        if request.k is not None:
            request = request._replace(queries=Rows(upload(self.gpu.xp, request.queries.values)))
        lists = None
        for span in spans(len(self.rows), plan.slab_rows):
            slab = ResidentRows(self.gpu, self.rows[span], self.metric, plan.scratch, self.tile)
            part, positions = request, range(span.start, span.stop)
            if not request.eligible.is_open:
                part = request._replace(eligible=request.eligible.of_rows(np.array(positions)))
            room = max_entries - (0 if lists is None else int(lists.lengths.sum()))
            found = self._in_parts(slab.find, part, room, slab.prompt_queries())
            del slab  # before the next is allocated
            found = self.joiner.renumbered(found, Numbering.of(positions))
            lists = found if lists is None else self.joiner.merged(lists, found)
        assert lists
        return lists
