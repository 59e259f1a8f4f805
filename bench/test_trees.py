"""Our trees beside the originals, building included, and whole scripts under the accelerator."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.spatial
import sklearn.neighbors
from sklearn.metrics import pairwise_distances_argmin

from knn_accel import accel, neighbors, spatial
from tests.helpers import ROOT

from . import real_data
from .measure import best_in_turn, record
from .workloads import load

UMAP_SCRIPT = """
import sys, numpy, umap
rows = numpy.load(sys.argv[1])
umap.UMAP().fit(rows[:30_000]).transform(rows[30_000:35_000])
"""


def flights():
    rows, queries = load("flights")
    return rows[:100_000].astype(float), queries[:20_000].astype(float)


def towns():
    places = real_data.places()
    return places[20_000:], places[:20_000]


def cube():
    return (np.random.default_rng(0).random((500_000, 3)),) * 2


def few():
    return np.random.default_rng(0).random((2, 100, 2))


def in_a_loop(tree, queries):
    return [tree.query(query, 5) for query in queries[:10_000]]


def many_times(owner, rows, queries):
    return [owner(rows).query(queries, 5) for _ in range(200)]


SKLEARN, SCIPY = (neighbors, sklearn.neighbors), (spatial, scipy.spatial)
JOBS = {
    "KDTree": (SKLEARN, flights, lambda m, X, Q: m.KDTree(X).query(Q, 10), 20),
    "BallTree": (SKLEARN, towns, lambda m, X, Q: m.BallTree(X, metric="haversine").query(Q), 40),
    "cKDTree": (SCIPY, flights, lambda m, X, Q: m.cKDTree(X).query(Q, 10, workers=-1), 10),
    "cube": (SCIPY, cube, lambda m, X, Q: m.cKDTree(X).query(Q, 8, workers=-1), 3),
    "loop": (SCIPY, towns, lambda m, X, Q: in_a_loop(m.cKDTree(X), Q), 0.8),
    "tiny": (SCIPY, few, lambda m, X, Q: many_times(m.cKDTree, X, Q), 0.8),
}


def ratio(benchmark, ours, theirs, rounds):
    def measurement():
        mine, plain = best_in_turn(ours, theirs, rounds=rounds)
        return {"ratio": plain / mine, "ours s": mine, "theirs s": plain}

    return record(benchmark, measurement)["ratio"]


@pytest.mark.parametrize("name", JOBS)
def test_a_tree(benchmark, name):
    (ours, theirs), make, run, target = JOBS[name]
    tables = make()
    neighbors.NearestNeighbors(backend="numba").fit(tables[0][:99])  # which loads the backend
    assert ratio(benchmark, lambda: run(ours, *tables), lambda: run(theirs, *tables), 3) >= target


def test_argmin(benchmark):
    rows = load("graph")[0].astype(float)

    def accelerated():
        accel.install()
        try:
            return pairwise_distances_argmin(rows, rows[:2000])
        finally:
            accel.uninstall()

    for _ in range(20):  # a process loads the backend only once enough has been asked
        accelerated()
    assert (
        ratio(benchmark, accelerated, lambda: pairwise_distances_argmin(rows, rows[:2000]), 5) >= 4
    )


def test_a_whole_umap_script(benchmark, tmp_path):
    pytest.importorskip("umap")
    np.save(tmp_path / "rows.npy", load("graph")[0])
    (tmp_path / "script.py").write_text(UMAP_SCRIPT)

    def seconds(*before):
        command = [sys.executable, *before, tmp_path / "script.py", tmp_path / "rows.npy"]
        # Each has a cache of its own, as a first run does.
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / f"cache {len(before)}")}
        start = time.perf_counter()
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
        return time.perf_counter() - start

    def measurement():
        mine, plain = seconds("-m", "knn_accel.accel"), seconds()
        return {"ratio": plain / mine, "ours s": mine, "theirs s": plain}

    assert record(benchmark, measurement)["ratio"] >= 3
