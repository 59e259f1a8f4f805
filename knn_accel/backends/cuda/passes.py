"""One block of queries on its way through a screen. Nothing here waits for the card."""

import numpy as np

from knn_accel.arrays import Array, ceil_div
from knn_accel.core.lists import Lists

from .device_lists import described
from .gpu import PLAIN_THREADS
from .records import NO_POSITION, DeviceLists, Packed, Results, Shortlists
from .restriction import Restriction
from .screens import FusedScreen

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
    """Device `queries`, which are the `chosen` of a request's, with lists of `capacity` rows."""

    def __init__(
        self,
        screen: FusedScreen,
        queries: Array,
        capacity: int,
        k: int | None,
        restriction: Restriction,
        chosen: slice | Array,
    ) -> None:
        self.screen, self.gpu = screen, screen.gpu
        self.restriction, self.chosen = restriction, chosen
        self.rows, self.filter = screen.rows_under(restriction), restriction.for_block(chosen)
        self.block = screen.block(queries, restriction, self.filter)
        xp, count, capacity = self.gpu.xp, len(queries), min(capacity, screen.rows.points)
        entries, counts = xp.empty((count, capacity), np.uint64), xp.empty(count, np.uint32)
        copies = k if k and restriction.eligible.is_open else NO_POSITION
        self.lists = Shortlists(
            entries, counts, xp.empty(count, np.uint64), count, capacity, copies
        )

    def nearest(self, results: Results, share: int) -> None:
        """Find the k nearest within the limit that one row in `share` sets, or report overflow."""
        sampled = self.lists.capacity < self.rows.points and not self.restriction.narrowed
        if sampled:
            self.restart(results.reports, limited=False)
            self._sample(share, results.k)
            self._finish(results, rounds=1)
        self.restart(results.reports, limited=sampled)
        self.scan()
        self._finish(results, rounds=2)

    def nearest_unscreened(self, results: Results) -> None:
        """Find the k nearest by the exact formula alone."""
        lists = self.lists
        self.block = self.block._replace(packed=Packed())
        shares = min(ceil_div(self.rows.points, FINISH_THREADS), lists.capacity // results.k)
        grid = (lists.queries, max(1, min(shares, self._splits(1))))
        self.restart(results.reports, limited=False)
        self._launch("measure_all", grid, lists, results, slots=results.slots)
        self._finish(results, rounds=2)

    def by_radius(self, reports: Array, is_listing: bool) -> DeviceLists | None:
        """Report each query's count as its index, or overflow. The lists are each in a line."""
        xp, count = self.gpu.xp, self.lists.queries
        self.restart(reports, limited=False)
        self.scan()
        width, lines = 1 << (self.lists.capacity - 1).bit_length(), None
        if is_listing:
            lines = described(self.gpu, Lists.allocate(xp, count, width))
        outputs = (lines.rdists, lines.indices) if lines else (None, None)
        arguments = (self.block.packed, self.lists, reports, *outputs, width)
        self._launch("finish_by_radius", (count,), *arguments)
        return lines

    def restart(self, reports: Array, *, limited: bool) -> None:
        """Empty the lists. If `limited`, they admit only what may be as good as the reports."""
        screen, lists = self.screen, self.lists
        searched = (screen.geometry, self.rows, self.filter, self.block.packed)
        arguments = (*searched, lists, reports, int(limited))
        self.gpu.launch_threads(screen.program, "restart_lists", lists.queries, *arguments)

    def scan(self) -> None:
        """Fill the lists: from the screen, or with all the few rows that a filter leaves."""
        screen, lists, shape = self.screen, self.lists, self.block.shape
        if self.restriction.narrowed:
            self.block = self.block._replace(packed=Packed())
            arguments = (self.filter, lists, *self.restriction.listed(self.chosen))
            self.gpu.launch(
                screen.program, "list_rows", (lists.queries,), PLAIN_THREADS, *arguments
            )
            return
        splits = min(ceil_div(self.rows.points, shape.rows), self._splits(shape.queries))
        screen.run("full_pass", self.block, lists, self.rows.points, splits)

    def _splits(self, block_queries: int) -> int:
        """Ways to split the rows so that even one query fills the card."""
        blocks = -(-self.lists.queries // block_queries)
        return -(-BLOCKS_PER_PROCESSOR * self.gpu.processors // blocks)

    def _sample(self, share: int, k: int) -> None:
        """There are more rows than a list holds, and so whole tiles for at least k groups."""
        shape, lists = self.block.shape, self.lists
        whole_tiles = self.screen.rows.points // shape.rows
        least = min(whole_tiles, -(-GROUPS_PER_NEIGHBOUR * k // shape.groups))
        tiles = max(least, whole_tiles // share)
        splits = min(tiles, max(least, self._splits(shape.queries)), lists.capacity // shape.groups)
        self.screen.run("sample_pass", self.block, lists, tiles * shape.rows, splits)

    def _finish(self, results: Results, rounds: int) -> None:
        arguments = (self.block.packed, self.lists, results, rounds)
        self._launch("finish", (self.lists.queries,), *arguments, slots=results.slots)

    def _launch(self, name: str, grid: tuple[int, ...], *rest: object, slots: int = 0) -> None:
        screen, shared = self.screen, COUNTERS_BYTES + SLOT_BYTES * slots
        arguments = (screen.geometry, self.block.table, self.rows, self.filter, *rest)
        self.gpu.launch(screen.program, name, grid, FINISH_THREADS, *arguments, shared_bytes=shared)
