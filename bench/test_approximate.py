"""Approximate indexes, each built and searched with the least effort that reaches 99% recall."""

import time

import numpy as np
import pytest

from .measure import best_seconds, record
from .tools import OURS, THREADS
from .workloads import WORKLOADS, load

RECALL, TARGET = 0.99, 2


def hnsw(rows, queries, k):
    """Yields the seconds for a build and a search, and the indices, at rising effort."""
    faiss = pytest.importorskip("faiss")
    faiss.omp_set_num_threads(THREADS)
    index = faiss.IndexHNSWFlat(rows.shape[1], 16)
    building = best_seconds(lambda: index.add(rows), 1)
    for index.hnsw.efSearch in (16, 24, 32, 48, 64, 96, 128, 256):
        start = time.perf_counter()
        indices = index.search(rows if queries is None else queries, k)[1]
        yield building + time.perf_counter() - start, indices


def nn_descent(rows, queries, k):
    library = pytest.importorskip("pynndescent")
    library.NNDescent(rows[:3000], n_jobs=THREADS).query(rows[:10])  # compiling is not timed
    for degree in (k + 4, 20 + k // 2, 30 + k // 2, 60):
        start = time.perf_counter()
        index = library.NNDescent(rows, n_neighbors=degree, n_jobs=THREADS, random_state=0)
        if queries is None:
            yield time.perf_counter() - start, index.neighbor_graph[0][:, :k]
            continue
        built = time.perf_counter() - start
        index.query(queries[:1])  # this prepares the graph, but also compiles, so it is not timed
        for epsilon in (0.1, 0.15, 0.2, 0.3):
            start = time.perf_counter()
            indices = index.query(queries, k, epsilon)[0]
            yield built + time.perf_counter() - start, indices


@pytest.mark.parametrize("tool", [hnsw, nn_descent], ids=["HNSW", "pynndescent"])
@pytest.mark.parametrize("name", ["images", "graph"])
def test_exact_search_beats_an_approximate_index_with_its_build(benchmark, request, name, tool):
    (rows, queries), w = load(name), WORKLOADS[name]
    exact, own = OURS["numba"](rows, w)(queries)[1], queries is None

    def measurement():
        ours = best_seconds(lambda: OURS["numba"](rows, w)(queries))
        for seconds, indices in tool(rows, queries, w.k + own):
            recall = np.mean((exact[:, :, None] == indices[:, None]).any(axis=2))
            if recall >= RECALL:
                return {"seconds": seconds, "recall": recall, "ours": ours}
        pytest.skip(f"its recall stops at {recall}")

    benchmark.extra_info.update(workload=name, approximate=request.node.callspec.id.split("-")[1])
    figures = record(benchmark, measurement)
    assert figures["seconds"] >= TARGET * figures["ours"]
