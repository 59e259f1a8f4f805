"""The numba backend: SIMD screens fused with selection, on all cores.

A query tries a short list of methods (`method`) and stays with the first that does not give up:
a k-d tree in low dimensions (`prune.tree`), an int8 and then a float32 screen (`scan`), and last
the exact formula on every row. All of them end in the same exact heap (`topk`).

The loops are *kernels*, which Numba compiles when the package is built (`jit`). Whatever depends on
the CPU, the dtype or the metric is a small *routine*, emitted as vector IR (`simd`) and called
through its address: reading rows (`reading`), the exact formula (`distance`), rounding (`rounding`)
and the tile (`microkernel`).

Sparse rows, and dense ones that are nearly all zero, have methods of their own, in `sparse`.
"""

from knn_accel.arrays import Array
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import Metric

from ..host import HostBackend
from ..protocol import Ballots, Searcher
from . import executor, searcher, vote
from .jit import KERNELS
from .screen import tiles
from .screen.tiles import Cpu
from .sparse.mostly_zero import sparse_copy
from .sparse.sparse_planner import SparseSearcher

KERNELS.freeze()  # the imports above have defined them all


def _search_dense(cpu: Cpu, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
    if copy := sparse_copy(rows, metric, memory):
        return SparseSearcher(copy, metric, memory - copy.nbytes, threads)
    return searcher.NumbaSearcher(cpu, rows, metric, memory, threads)


def _search_sparse(cpu: Cpu, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
    return SparseSearcher(SparseRows.of(rows), metric, memory, threads)


SEARCHERS = {"dense": _search_dense, "sparse": _search_sparse}


class NumbaBackend(HostBackend):
    name = "numba"

    def __init__(self) -> None:
        KERNELS.load()
        self.cpu = tiles.target_cpu()

    def describe(self) -> str:
        names = [tile.name for tile in (self.cpu.codes, self.cpu.floats) if tile]
        return f"CPU, using {' and '.join(names)}"

    def least_memory(self, features: int, k: int) -> int:
        return executor.least_memory(self.cpu, features, k)

    def prepare(self, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
        return SEARCHERS[rows.form](self.cpu, rows, metric, memory, threads)

    def vote(self, ballots: Ballots) -> Array:
        return vote.tally(*ballots)

    def elect(self, ballots: Ballots) -> Array:
        return vote.elect(*ballots)
