"""The numpy backend: the portable search on NumPy. It needs no compiler."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Array
from ..core.lists import NO_ROW, Found, Lists, Pairs
from ..core.request import Budget, Request
from ..core.rows import Rows
from ..metrics import Metric
from .batches import collect, in_batches
from .host import HostBackend, blas, blas_threads
from .narrowing import ALL_ROWS, Costs, Way, narrow
from .portable import dense_scan, scanning, screen, vote
from .portable.scanning import Scan
from .protocol import Ballots, Searcher
from .sparse.sparse_scan import SparseScan

# 2²¹ float32 scores stay in a last-level cache between the product and the comparison.
DEVICE = dense_scan.Device(
    xp=np,
    upload=np.asarray,
    precisions=(screen.FLOAT32, screen.FLOAT64),
    slab_pairs=2**21,
    chunk_values=2**17,
)
# A copy of some rows, with their positions, takes at most one part in this many of the memory.
COPY_SHARE, POSITION_BYTES, MAX_COPY_BYTES = 8, 48, 2**30
# Rough costs, in nanoseconds: of a pair, and each of its features; and of starting a scan.
PAIR_COST, PAIR_FEATURE_COST, SCAN_COST = 2.0, 0.02, 3e5
# A pass over some rows costs as much as this many queries, however few there are.
PASS_QUERIES = 60


def _scan_dense(rows: Rows, metric: Metric, memory: int) -> Scan:
    return dense_scan.DenseScan(DEVICE, rows.to_array(), metric, memory)


SCANS: dict[str, Callable[[Rows, Metric, int], Scan]] = {"dense": _scan_dense, "sparse": SparseScan}


class NumpySearcher:
    def __init__(self, rows: Rows, metric: Metric, memory: int) -> None:
        self.scan = SCANS[rows.form](rows, metric, memory)
        self.row_count = rows.count
        self.pair_cost = PAIR_COST + PAIR_FEATURE_COST * rows.mean_stored
        room = min(memory // COPY_SHARE, MAX_COPY_BYTES)
        self.max_copied = room // (rows.row_bytes + POSITION_BYTES)

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        find = functools.partial(self._find, threads=budget.threads)
        return in_batches(find, request, budget, self.scan.batch_size(request))

    def _find(self, request: Request, max_entries: int, threads: int) -> Lists:
        with blas_threads(threads):
            if request.k is None:
                return collect(request, max_entries, self._radius_candidates(request))
            if request.eligible.is_open:
                return scanning.nearest(self.scan, request)
            lists = Lists.empty(request.queries.count, request.k)
            for owners, part, scan, positions in self._shares(request):
                rdists, found, _ = scanning.nearest(scan, part)
                if positions is not None:
                    found = np.where(found == NO_ROW, NO_ROW, positions.take(found, mode="clip"))
                lists.put(owners, Lists(rdists, found))
            return lists

    def _radius_candidates(self, request: Request) -> Iterator[Pairs]:
        for owners, part, scan, positions in self._shares(request):
            for pairs in scanning.radius_candidates(scan, part):
                found = pairs.indices if positions is None else positions[pairs.indices]
                yield Pairs(owners[pairs.owners], found, pairs.rdists)

    def _shares(self, request: Request) -> Iterator[tuple[Array, Request, Scan, Array | None]]:
        """Some queries and their request, what they scan, and its positions if it is a copy."""
        count, pair = request.queries.count, self.pair_cost
        costs = Costs(self.row_count * pair * (1 + PASS_QUERIES / count))
        copying = Way(cohort=SCAN_COST, row=2 * PASS_QUERIES * pair, query=0, pair=pair)
        narrowed = narrow(request, costs, [copying], self.max_copied)
        rest = np.flatnonzero(narrowed.ways == ALL_ROWS) if narrowed else np.arange(count)
        if len(rest):
            yield rest, request.take(rest), self.scan, None
        for owners, positions in narrowed.cohorts(0, request.eligible) if narrowed else ():
            if len(positions):
                part = request.take(owners)
                part = part._replace(eligible=part.eligible.of_rows(positions))
                yield owners, part, self.scan.only(positions), positions


class NumpyBackend(HostBackend):
    name = "numpy"

    def describe(self) -> str:
        libraries = sorted({library.internal_api for library in blas().lib_controllers})
        return f"CPU, tiled matmul ({', '.join(libraries) or 'built-in BLAS'})"

    def least_memory(self, features: int, k: int) -> int:
        return dense_scan.least_memory(features, k)

    def prepare(self, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
        return NumpySearcher(rows, metric, memory)

    def vote(self, ballots: Ballots) -> Array:
        return vote.tally(np, ballots)

    def elect(self, ballots: Ballots) -> Array:
        return vote.elect(np, ballots)
