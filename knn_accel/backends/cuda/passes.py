"""One block of queries on its way through a screen. Nothing here waits for the card."""

import numpy as np

from knn_accel.arrays import Array

from .records import Packed, Results, Shortlists
from .screens import Screen

# With this many sampled groups for each neighbour, few of the sample's best k share a group.
GROUPS_PER_NEIGHBOUR = 4
# Thread blocks for each multiprocessor: enough that a last, partial wave costs little.
BLOCKS_PER_PROCESSOR = 16
# As in best.cuh.
FINISH_THREADS = 128
COUNTERS_BYTES = 1040
SLOT_BYTES = 12


def slots_for(k: int) -> int:
    return 1 << (k + FINISH_THREADS - 1).bit_length()


class Passes:
    """Device `queries`, with lists of `capacity` candidates that take up to k copies of a row."""

    def __init__(self, screen: Screen, queries: Array, capacity: int, k: int) -> None:
        self.screen, self.gpu, self.block = screen, screen.gpu, screen.block(queries)
        xp, count, capacity = self.gpu.xp, len(queries), min(capacity, screen.rows.points)
        entries, counts = xp.empty((count, capacity), np.uint64), xp.empty(count, np.uint32)
        self.lists = Shortlists(entries, counts, xp.empty(count, np.uint64), count, capacity, k)

    def nearest(self, results: Results, share: int) -> None:
        """Find the k nearest within the limit that one row in `share` sets, or report overflow."""
        sampled = self.lists.capacity < self.screen.rows.points
        if sampled:
            self.restart(results.reports, limited=False)
            self._sample(share)
            self._finish(results, rounds=1)
        self.restart(results.reports, limited=sampled)
        self.scan()
        self._finish(results, rounds=2)

    def nearest_unscreened(self, results: Results) -> None:
        """Find the k nearest by the exact formula alone."""
        screen, lists = self.screen, self.lists
        self.block = self.block._replace(packed=Packed())
        shares = min(-(-screen.rows.points // FINISH_THREADS), lists.capacity // results.k)
        grid = (lists.queries, min(shares, self._splits(1)))
        self.restart(results.reports, limited=False)
        self._launch("rank_all", grid, lists, results, slots=results.slots)
        self._finish(results, rounds=2)

    def restart(self, reports: Array, *, limited: bool) -> None:
        """Empty the lists. If `limited`, they admit only what may be as good as the reports."""
        screen, lists = self.screen, self.lists
        arguments = (screen.geometry, screen.rows, self.block.packed, lists, reports, int(limited))
        self.gpu.launch_threads(screen.program, "restart_lists", lists.queries, *arguments)

    def scan(self) -> None:
        count, shape = self.screen.rows.points, self.block.shape
        splits = min(-(-count // shape.rows), self._splits(shape.queries))
        self.screen.run("full_pass", self.block, self.lists, count, splits)

    def ranked(self, offsets: Array, total: int) -> tuple[Array, Array]:
        """The ranks and indices of as much of each list as the device's `offsets` allow."""
        ranks, indices = self.gpu.xp.empty(total, np.float64), self.gpu.xp.empty(total, np.int64)
        arguments = (self.block.packed, self.lists, offsets, ranks, indices)
        self._launch("rank_lists", (self.lists.queries,), *arguments)
        return ranks, indices

    def _splits(self, block_queries: int) -> int:
        """Ways to split the rows so that even one query fills the card."""
        blocks = -(-self.lists.queries // block_queries)
        return -(-BLOCKS_PER_PROCESSOR * self.gpu.processors // blocks)

    def _sample(self, share: int) -> None:
        """There are more rows than a list holds, and so whole tiles for at least k groups."""
        shape, lists = self.block.shape, self.lists
        whole_tiles = self.screen.rows.points // shape.rows
        least = min(whole_tiles, -(-GROUPS_PER_NEIGHBOUR * lists.k // shape.groups))
        tiles = max(least, whole_tiles // share)
        splits = min(tiles, max(least, self._splits(shape.queries)), lists.capacity // shape.groups)
        self.screen.run("sample_pass", self.block, lists, tiles * shape.rows, splits)

    def _finish(self, results: Results, rounds: int) -> None:
        arguments = (self.block.packed, self.lists, results, rounds)
        self._launch("finish", (self.lists.queries,), *arguments, slots=results.slots)

    def _launch(self, name: str, grid: tuple[int, ...], *rest: object, slots: int = 0) -> None:
        screen, shared = self.screen, COUNTERS_BYTES + SLOT_BYTES * slots
        arguments = (screen.geometry, self.block.table, screen.rows, *rest)
        self.gpu.launch(screen.program, name, grid, FINISH_THREADS, *arguments, shared_bytes=shared)
