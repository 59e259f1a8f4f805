"""The numpy backend: the portable search on NumPy. It needs no compiler."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..arrays import Array
from ..inputs.rows import Rows
from ..metrics import Metric
from .batches import collect
from .filtering import FilteringSearcher
from .host import HostBackend, blas, blas_threads
from .neighbours import Found, Ragged
from .portable import screen, search, vote
from .protocol import Searcher
from .request import Request
from .sparse import search as sparse_search

# 2²¹ float32 scores stay in a last-level cache between the product and the comparison.
DEVICE = search.Device(
    xp=np,
    upload=np.asarray,
    precisions=(screen.FLOAT32, screen.FLOAT64),
    slab_pairs=2**21,
    chunk_values=2**17,
)
# A batch on fewer rows than this has several blocks of queries, to spread its fixed cost.
SMALL_ROWS = 2**17


class _NumpySearch:
    """A `PlainSearch`."""

    def __init__(self, rows: Rows, metric: Metric, memory: int) -> None:
        self.row_count = rows.count
        self.portable = search.PortableSearch(DEVICE, rows.to_array(), metric, memory)

    def batch_size(self, request: Request) -> int:
        return search.BLOCK_QUERIES * max(1, SMALL_ROWS // self.row_count)

    def nearest(self, batches: Iterable[Request], threads: int) -> Iterator[Found]:
        for request in batches:
            assert request.k
            with blas_threads(threads):
                lists = self.portable.nearest(request.queries.to_array(), request.k)
            yield Found(slice(0, request.queries.count), lists)

    def within(self, request: Request, max_entries: int, threads: int) -> Ragged:
        candidates = self.portable.candidates(request.queries.to_array(), request.each_max_rank())
        with blas_threads(threads):
            return collect(request, max_entries, candidates)


class NumpyBackend(HostBackend):
    name = "numpy"

    def describe(self) -> str:
        libraries = sorted({library.internal_api for library in blas().lib_controllers})
        return f"CPU, tiled matmul ({', '.join(libraries) or 'built-in BLAS'})"

    def least_memory(self, features: int, k: int) -> int:
        return search.least_memory(features, k)

    def prepare(self, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
        if rows.is_sparse:
            return sparse_search.searcher(rows, metric, memory)

        def open_search(rows: Rows, memory: int) -> _NumpySearch:
            return _NumpySearch(rows, metric, memory)

        return FilteringSearcher(open_search, self.least_memory, rows, memory)

    def vote(self, codes: Array, weights: Array | None, classes: int) -> Array:
        return vote.tally(np, codes, weights, classes)

    def elect(self, codes: Array, weights: Array | None, classes: int) -> Array:
        return vote.elect(np, self.vote, codes, weights, classes)
