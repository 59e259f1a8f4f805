"""The fused search of device rows: sample, screen, finish, and retry what overflowed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans

from .programs import Shape
from .records import Results, Shortlists
from .screens import Block, DirectScreen

# Twice k slots of 12 bytes must fit the 48 kB of shared memory that needs no special request.
LARGEST_K = 1024
# The sample is one row in this many, so about this many times k rows pass the limit that it sets.
SAMPLE_SHARE = 16
# With this many sampled groups for each neighbour, few of the sample's best k share a group.
GROUPS_PER_NEIGHBOUR = 4
# Thread blocks for each multiprocessor: enough that a last, partial wave costs little.
BLOCKS_PER_PROCESSOR = 16
# A second try has longer lists, as well as a tighter limit.
RETRY_GROWTH = 16
# As in finish.cu.
FINISH_THREADS = 128
COUNTERS_BYTES = 1040
SLOT_BYTES = 12
CANDIDATE_BYTES = 8


class Outcome(NamedTuple):
    """The answers of a batch, and how they were reached."""

    ranks: Array
    indices: Array
    rechecks: Array
    """For each query, the pairs that took the exact formula in its last pass."""
    retried: int
    unsettled: Array
    """The queries whose lists overflowed to the last. Their answers are not to be used."""


def list_capacity(k: int) -> int:
    """Twice the expected length, and more for a small k, whose lengths vary most."""
    return 2 * SAMPLE_SHARE * k + 512


class FusedSearch:
    """Searches with `screen`. A query takes `query_bytes` beside its list, within `memory`."""

    def __init__(self, screen: DirectScreen, query_bytes: int, memory: int) -> None:
        self.screen, self.gpu, self.xp = screen, screen.gpu, screen.gpu.xp
        self.query_bytes, self.memory = query_bytes, memory

    def block_size(self, k: int, capacity: int | None = None) -> int:
        """How many queries fit in memory at a time."""
        each = (capacity or list_capacity(k)) * CANDIDATE_BYTES + 16 * k + self.query_bytes
        return max(1, self.memory // each)

    def search(self, queries: Array, blocks: Iterable[slice], k: int) -> Outcome:
        """Search `queries` a block at a time. Nothing waits for the card until all are queued."""
        xp, count = self.xp, len(queries)
        results, capacity = self._results(count, k), min(list_capacity(k), self.screen.rows.points)
        lengths = xp.empty(count, np.uint32)
        for span in blocks:
            ranks, indices, rechecks = (array[span] for array in results[:3])
            part = Results(ranks, indices, rechecks, k, results.slots)
            block, lists = self.screen.block(queries[span]), self._lists(lengths[span], capacity)
            sampled = capacity < self.screen.rows.points
            if sampled:
                self._sample(block, lists, part)
            self._scan(block, lists, part, limited=sampled)
            del block, lists  # before the next are allocated
        overflowed = xp.flatnonzero(lengths > capacity)
        unsettled = self._retry(queries, overflowed, results) if len(overflowed) else overflowed
        return Outcome(results.ranks, results.indices, results.rechecks, len(overflowed), unsettled)

    def _retry(self, queries: Array, chosen: Array, results: Results) -> Array:
        """The k-th best of a list that overflowed is still a limit, and mostly a tighter one."""
        xp, k = self.xp, results.k
        longest = min(RETRY_GROWTH * list_capacity(k), self.memory // 2 // CANDIDATE_BYTES)
        capacity = min(max(longest, list_capacity(k)), self.screen.rows.points)
        lengths = xp.empty(len(chosen), np.uint32)
        for span in spans(len(chosen), self.block_size(k, capacity)):
            some = chosen[span]
            part = self._results(len(some), k)._replace(ranks=results.ranks[some])
            block = self.screen.block(queries[some])
            self._scan(block, self._lists(lengths[span], capacity), part, limited=True)
            results.ranks[some], results.indices[some] = part.ranks, part.indices
            results.rechecks[some] = part.rechecks
            del block, part
        return chosen[xp.flatnonzero(lengths > capacity)]

    def _results(self, count: int, k: int) -> Results:
        xp, slots = self.xp, 1 << (k + FINISH_THREADS - 1).bit_length()
        ranks, indices = xp.empty((count, k), np.float64), xp.empty((count, k), np.int64)
        return Results(ranks, indices, xp.empty(count, np.uint32), k, slots)

    def _lists(self, lengths: Array, capacity: int) -> Shortlists:
        count = len(lengths)
        entries = self.xp.empty((count, capacity), np.uint64)
        return Shortlists(entries, lengths, self.xp.empty(count, np.uint32), count, capacity)

    def _splits(self, shape: Shape, queries: int) -> int:
        """Ways to split the rows so that even one query fills the card."""
        return -(-BLOCKS_PER_PROCESSOR * self.gpu.processors // -(-queries // shape.queries))

    def _sample(self, block: Block, lists: Shortlists, results: Results) -> None:
        """Put the exact k best of a sample in `results`.

        There are more rows than `list_capacity`, and so whole tiles for at least k groups.
        """
        shape = block.shape
        whole_tiles = self.screen.rows.points // shape.rows
        least = min(whole_tiles, -(-GROUPS_PER_NEIGHBOUR * results.k // shape.groups))
        tiles = max(least, whole_tiles // SAMPLE_SHARE)
        wanted = max(least, self._splits(shape, lists.queries))
        splits = min(tiles, wanted, lists.capacity // shape.groups)
        self._restart(block, lists, None, results.k)
        self.screen.run("sample_pass", block, lists, tiles * shape.rows, splits)
        self._finish(block, lists, results)

    def _scan(self, block: Block, lists: Shortlists, results: Results, *, limited: bool) -> None:
        """Search all rows. If `limited`, only for those as near as the k-th now in `results`."""
        count = self.screen.rows.points
        self._restart(block, lists, results.ranks if limited else None, results.k)
        splits = min(-(-count // block.shape.rows), self._splits(block.shape, lists.queries))
        self.screen.run("full_pass", block, lists, count, splits)
        self._finish(block, lists, results)

    def _restart(self, block: Block, lists: Shortlists, ranks: Array | None, k: int) -> None:
        screen = self.screen
        arguments = (screen.geometry, screen.rows, block.packed, lists, ranks, k)
        self.gpu.launch_threads(screen.program, "restart_lists", lists.queries, *arguments)

    def _finish(self, block: Block, lists: Shortlists, results: Results) -> None:
        screen = self.screen
        self.gpu.launch(
            screen.program,
            "finish",
            (lists.queries,),
            FINISH_THREADS,
            *(screen.geometry, block.table, screen.rows, block.packed, lists, results),
            shared_bytes=COUNTERS_BYTES + SLOT_BYTES * results.slots,
        )
