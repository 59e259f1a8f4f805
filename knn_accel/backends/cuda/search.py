"""Fitting a search into device memory: rows stay on the card, or stream through it in shards."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ...arrays import Array, spans
from ...metrics import PARTIAL_SUMS, Metric
from ..tiled.search import PAIR_BYTES, VALUE_BYTES
from .gpu import Gpu
from .programs import Tile, has_product_form
from .screens import packed_bytes
from .shard import Shard
from .transfer import device_dtype, upload

Result = TypeVar("Result")
Search = Callable[[Array, int], tuple[Array, Array]]

# Kernels hold a row's position in 32 bits, with room to step past the end.
MOST_SHARD_ROWS = 2**30
# Packing pads the rows by fewer than this.
PADDING_ROWS = 256
# Rows may take this many quarters of the memory. A batch and its scratch share what they leave.
ROW_QUARTERS = 3
# For each neighbour: two results side by side, and what a stable argsort allocates for both.
MERGE_BYTES = 160
# Ctrl-C waits for a batch, so one holds at most this many terms: a fraction of a second at the
# nominal rate of a small card's tensor cores, or of its other units.
TENSOR_BATCH_TERMS = 2**43
PLAIN_BATCH_TERMS = 2**37
# Fewer queries than this would leave most of a thread block idle.
LEAST_BATCH = 128


def least_memory(features: int, k: int) -> int:
    """Eight times the least scratch: a few rows of the tiled path, or one query's list."""
    return 8 * max(2**18, 32 * VALUE_BYTES * (features + PARTIAL_SUMS), 8 * PAIR_BYTES * k)


class _Plan(NamedTuple):
    memory: int
    shard_rows: int
    scratch: int
    """The bytes for a shard's search. A batch of queries may take as many again."""
    resident: Shard | None


class CudaSearcher:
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
        shard_rows = min(count, MOST_SHARD_ROWS, max(1, room // row_bytes) if row_bytes else count)
        scratch = (memory - shard_rows * row_bytes - PADDING_ROWS * packed) // 2
        if shard_rows < count:
            return _Plan(memory, shard_rows, scratch, None)
        resident = Shard(self.gpu, self.rows, self.metric, scratch, self.tile)
        self.gpu.synchronize()  # queries may come on another stream
        return _Plan(memory, shard_rows, scratch, resident)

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

    def batch_size(self, threads: int) -> int:
        plan = self._plan
        # Streamed rows are uploaded again for every batch, so no batch is too large.
        return self._prompt_size(plan) if plan and plan.resident else sys.maxsize

    def _prompt_size(self, plan: _Plan) -> int:
        """The most queries to queue on a shard before waiting for the card."""
        fast = self.tile and has_product_form(self.metric.primitive)
        terms = TENSOR_BATCH_TERMS if fast else PLAIN_BATCH_TERMS
        return max(LEAST_BATCH, terms // (plan.shard_rows * self.rows.shape[1]))

    def search(self, queries: Array, k: int, threads: int) -> tuple[Array, Array]:
        row_bytes = queries.shape[1] * device_dtype(queries.dtype).itemsize

        def work(plan: _Plan) -> tuple[Array, Array]:
            size = max(1, plan.scratch // (row_bytes + MERGE_BYTES * k))
            search = plan.resident.search if plan.resident else partial(self._stream, plan)
            return self._in_parts(search, queries, k, size)

        return self._shrinking(work, k)

    def _in_parts(self, search: Search, queries: Array, k: int, size: int) -> tuple[Array, Array]:
        if size >= len(queries):
            return search(queries, k)
        xp = self.gpu.xp
        ranks, indices = xp.empty((len(queries), k)), xp.empty((len(queries), k), np.int64)
        for span in spans(len(queries), size):
            ranks[span], indices[span] = search(queries[span], k)
        return ranks, indices

    def _stream(self, plan: _Plan, queries: Array, k: int) -> tuple[Array, Array]:
        xp = self.gpu.xp
        queries = upload(xp, queries)
        ranks, indices = xp.empty((len(queries), 0)), xp.empty((len(queries), 0), np.int64)
        for span in spans(len(self.rows), plan.shard_rows):
            shard = Shard(self.gpu, self.rows[span], self.metric, plan.scratch, self.tile)
            wanted, size = min(k, span.stop - span.start), self._prompt_size(plan)
            new_ranks, new_indices = self._in_parts(shard.search, queries, wanted, size)
            del shard  # before the next is allocated
            ranks = xp.concatenate([ranks, new_ranks], axis=1)
            indices = xp.concatenate([indices, new_indices + span.start], axis=1)
            # Shards come in rising order, so a stable sort gives a tie to the earlier row.
            order = xp.argsort(ranks, axis=1, kind="stable")[:, :k]
            ranks = xp.take_along_axis(ranks, order, axis=1)
            indices = xp.take_along_axis(indices, order, axis=1)
        return ranks, indices
