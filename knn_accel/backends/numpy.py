"""The numpy backend: the portable search on NumPy. It needs no compiler."""

import numpy as np

from ..arrays import Array
from ..metrics import Metric
from .host import HostBackend, blas, blas_threads
from .neighbours import Neighbours, Request
from .portable import screen, search, vote
from .protocol import Searcher
from .within import Ball, Within

# 2²¹ float32 scores stay in a last-level cache between the product and the comparison.
DEVICE = search.Device(
    xp=np,
    upload=np.asarray,
    precisions=(screen.FLOAT32, screen.FLOAT64),
    slab_pairs=2**21,
    chunk_values=2**17,
)


def _ignoring_flags() -> np.errstate:
    """On an Apple M4, Accelerate raises these flags in products whose results are right."""
    return np.errstate(divide="ignore", over="ignore", invalid="ignore")


class _Searcher(search.PortableSearcher):
    def search(self, request: Request, threads: int) -> Neighbours:
        with blas_threads(threads), _ignoring_flags():
            return super().search(request, threads)

    def search_within(self, ball: Ball, most: int, threads: int) -> Within:
        with blas_threads(threads), _ignoring_flags():
            return super().search_within(ball, most, threads)


class NumpyBackend(HostBackend):
    name = "numpy"

    def describe(self) -> str:
        libraries = sorted({library.internal_api for library in blas().lib_controllers})
        return f"CPU, tiled matmul ({', '.join(libraries) or 'built-in BLAS'})"

    def least_memory(self, features: int, k: int) -> int:
        return search.least_memory(features, k)

    def prepare(self, rows: Array, metric: Metric, memory: int, threads: int) -> Searcher:
        return _Searcher(DEVICE, rows, metric, memory)

    def vote(self, codes: Array, weights: Array | None, classes: int) -> Array:
        return vote.tally(np, codes, weights, classes)
