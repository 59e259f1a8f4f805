"""The GPU workloads, the tools that answer them, and how an answer is timed and checked."""

import functools
import time
from typing import NamedTuple

import numpy as np

from knn_accel import KNN
from knn_accel.index.auto import TREE_FEATURES
from knn_accel.index.dispatch import load_backend
from tests import oracle

CHECKED_QUERIES = 200
REPEATS = 3
# A run this long is not worth repeating.
LONG_SECONDS = 2
# PyTorch's score matrix for one chunk of queries.
SCORE_VALUES = 2**29
# The portable path answers only every n-th query of a workload with n times this many pairs.
PORTABLE_PAIRS = 10**10
# And PyTorch, or numba without a tree, of one with n times this many.
PEER_PAIRS = 10**11


class Workload(NamedTuple):
    rows: int
    features: int
    queries: int
    k: int = 10
    metric: str = "euclidean"
    on_host: bool = False
    """Queries and results are NumPy arrays, and their transfers are timed."""
    of_rows: bool = False
    """The queries are the rows."""

    def shrunk(self):
        """Small enough for the emulator."""
        return self._replace(
            rows=1500, features=max(3, self.features // 8), queries=min(self.queries, 40)
        )


WORKLOADS = {
    "dense": Workload(1_000_000, 128, 10_000),
    "cosine-k20": Workload(1_000_000, 768, 10_000, 20, "cosine"),
    "cosine-k200": Workload(1_000_000, 768, 10_000, 200, "cosine"),
    "graph": Workload(1_000_000, 50, 1_000_000, 15, of_rows=True),
    "three-features": Workload(1_000_000, 3, 1_000_000),
    "single": Workload(1_000_000, 128, 1),
    "host-to-host": Workload(100_000, 128, 1_000_000, on_host=True),
}


@functools.lru_cache(maxsize=1)
def tables(workload):
    """Standard normal float32 rows and queries, on the host."""
    shape = (workload.rows + workload.queries, workload.features)
    table = np.random.default_rng(0).standard_normal(shape, np.float32)
    first = 0 if workload.of_rows else workload.rows
    return table[: workload.rows], table[first : first + workload.queries]


def _rough_distances(queries, rows, metric):
    """By a float64 product, which on such data errs by far less than the margin of `truth`."""
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    products, squares = queries @ rows.T, np.einsum("ij,ij->i", rows, rows)
    return -products / np.sqrt(squares) if metric == "cosine" else squares - 2 * products


@functools.lru_cache(maxsize=1)
def truth(workload):
    """Some queries' positions, and their neighbours by the oracle, on the host."""
    (rows, queries), k, metric = tables(workload), workload.k, workload.metric
    checked = np.arange(0, len(queries), max(1, len(queries) // CHECKED_QUERIES))
    parts = np.array_split(rows, -(-len(rows) // 2**14))
    rough = np.hstack([_rough_distances(queries[checked], part, metric) for part in parts])
    neighbours = []
    for query, line in zip(queries[checked], rough, strict=True):
        near = np.flatnonzero(line <= np.partition(line, k - 1)[k - 1] + 1e-6)
        neighbours.append(near[oracle.kneighbors(rows[near], query[None], k, metric)[1][0]])
    return checked, np.array(neighbours)


class Ours:
    """A tool has `place` and `fetch` for transfers, `wait`, `fit`, and `search` for indices."""

    def __init__(self, workload, *, fused=True):
        self.backend, self.fused = load_backend("cuda"), fused
        self.place, self.fetch = self.backend.to_device, self.backend.to_host
        self.wait = self.backend.gpu.synchronize
        self.stride = 1 if fused else max(1, workload.rows * workload.queries // PORTABLE_PAIRS)
        self.model = KNN(workload.k, metric=workload.metric, backend="cuda")

    def fit(self, rows):
        if self.fused:
            self.model.fit(rows)
            if self.backend.portable_because:
                raise RuntimeError(self.backend.portable_because)
            return
        before, self.backend.portable_because = self.backend.portable_because, "measuring it"
        try:
            self.model.fit(rows)
        finally:
            self.backend.portable_because = before

    def search(self, queries):
        return self.model.kneighbors(queries)[1]


class OnHost:
    """The numba backend on all cores, or "auto" from host arrays."""

    place = fetch = staticmethod(np.asarray)

    def __init__(self, workload, *, backend):
        self.model = KNN(workload.k, metric=workload.metric, backend=backend, n_jobs=-1)
        is_long = backend == "numba" and workload.features > TREE_FEATURES
        self.stride = peer_stride(workload) if is_long else 1
        self.fit = self.model.fit

    def wait(self):
        pass

    def search(self, queries):
        return self.model.kneighbors(queries)[1]


def peer_stride(workload):
    return max(1, workload.rows * workload.queries // PEER_PAIRS)


class Torch:
    """A matrix product and `topk`, in chunks of queries."""

    def __init__(self, workload, *, dtype, device="cuda"):
        import torch

        self.torch, self.workload, self.device = torch, workload, device
        self.dtype, self.stride = getattr(torch, dtype), peer_stride(workload)
        self.wait = getattr(torch, device).synchronize

    def place(self, table):
        return self.torch.from_numpy(table).to(self.device)

    def fetch(self, indices):
        return indices if isinstance(indices, np.ndarray) else indices.cpu().numpy()

    def _points(self, table):
        if self.workload.metric == "cosine":
            table = self.torch.nn.functional.normalize(table)
        return table.to(self.dtype)

    def fit(self, rows):
        self.rows = self._points(rows)
        self.offsets = (-0.5 * self.rows.float().square().sum(dim=1)).to(self.dtype)

    def _nearest(self, points):
        chunks = points.split(max(1, SCORE_VALUES // len(self.rows)))
        scores = (self.torch.addmm(self.offsets, chunk, self.rows.T) for chunk in chunks)
        return self.torch.cat([each.topk(self.workload.k).indices for each in scores])

    def search(self, queries):
        if isinstance(queries, np.ndarray):
            return self.fetch(self.search(self.place(queries)))
        return self._nearest(self._points(queries))


class FlashLib(Torch):
    def _nearest(self, points):
        from flashlib import flash_knn

        return flash_knn(points, self.rows, self.workload.k)[1]


TOOLS = {
    "knn_accel fused": Ours,
    "knn_accel numba": functools.partial(OnHost, backend="numba"),
    "knn_accel auto": functools.partial(OnHost, backend="auto"),
    "PyTorch fp32": functools.partial(Torch, dtype="float32"),
    "PyTorch fp16": functools.partial(Torch, dtype="float16"),
    "FlashLib bf16": functools.partial(FlashLib, dtype="bfloat16"),
    "knn_accel portable": functools.partial(Ours, fused=False),
}


def best_time(work, wait):
    """The best of a few synchronised runs after one that warms up, and the last result."""
    times = []
    while len(times) < 2 or (len(times) <= REPEATS and times[-1] < LONG_SECONDS):
        wait()
        start = time.perf_counter()
        result = work()
        wait()
        times.append(time.perf_counter() - start)
    return min(times[1:]), result


def wrong_queries(workload, indices, stride=1):
    """How many checked queries have other neighbours than the oracle's, or another order."""
    checked, expected = truth(workload)
    return int((indices[checked // stride] != expected).any(axis=1).sum()), len(checked)


def measure(workload, tool):
    """One row of the report. Rows are on the card before the clock starts."""
    rows, queries = tables(workload)
    queries = queries[:: tool.stride]
    rows, queries = tool.place(rows), queries if workload.on_host else tool.place(queries)
    fit, _ = best_time(lambda: tool.fit(rows), tool.wait)
    search, indices = best_time(lambda: tool.search(queries), tool.wait)
    wrong, checked = wrong_queries(workload, tool.fetch(indices), tool.stride)
    times = {"fit ms": 1e3 * fit, "search ms": 1e3 * search}
    backend = {"backend": tool.model.backend_} if hasattr(tool, "model") else {}
    return {"queries": len(queries), **times, **backend, "wrong": wrong, "checked": checked}
