"""Our backends and their peers, each as fit(rows, workload) -> search(queries) -> (_, indices)."""

import functools

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from knn_accel import KNN
from knn_accel.inputs.parameters import thread_count

THREADS = thread_count(None)
TREE_FEATURES = 16
TEXTBOOK_PAIRS = 4 * 10**8


def ours(backend, rows, workload):
    if backend == "numpy" and workload.metric == "manhattan":
        pytest.skip("no matrix product gives Manhattan distances, so this takes minutes")
    model = KNN(workload.k, metric=workload.metric, backend=backend).fit(rows)
    return model.kneighbors


def scikit_learn(rows, workload):
    model = NearestNeighbors(n_neighbors=workload.k, metric=workload.metric, n_jobs=THREADS)
    return model.fit(rows).kneighbors


def intelex(rows, workload):
    neighbors = pytest.importorskip("sklearnex.neighbors")
    model = neighbors.NearestNeighbors(
        n_neighbors=workload.k, metric=workload.metric, algorithm="brute", n_jobs=THREADS
    )
    return model.fit(rows).kneighbors


def faiss(rows, workload):
    library = pytest.importorskip("faiss")
    library.omp_set_num_threads(THREADS)
    # The cosine workload's rows are unit vectors, so inner products rank them.
    kinds = {"cosine": library.METRIC_INNER_PRODUCT, "manhattan": library.METRIC_L1}
    index = library.IndexFlat(rows.shape[1], kinds.get(workload.metric, library.METRIC_L2))
    index.add(rows)
    return lambda queries: index.search(queries, workload.k)


def kd_tree(rows, workload):
    if rows.shape[1] > TREE_FEATURES:
        pytest.skip("too many features for a k-d tree")
    return functools.partial(cKDTree(rows).query, k=workload.k, workers=THREADS)


def textbook(rows, workload):
    """The full distance matrix and `argsort`, a few queries at a time to fit in memory."""
    if workload.rows * workload.queries > TEXTBOOK_PAIRS:
        pytest.skip("sorting so many distances takes too long")

    def nearest(queries):
        if workload.metric == "manhattan":
            matrix = cdist(queries, rows, "cityblock")
        else:
            matrix = (queries**2).sum(1)[:, None] - 2 * queries @ rows.T + (rows**2).sum(1)
        return np.argsort(matrix, axis=1)[:, : workload.k].copy()

    return lambda queries: (
        None,
        np.vstack([nearest(queries[s : s + 500]) for s in range(0, len(queries), 500)]),
    )


OURS = {name: functools.partial(ours, name) for name in ("numba", "numpy")}
PEERS = {
    "scikit-learn": scikit_learn,
    "intelex": intelex,
    "faiss": faiss,
    "cKDTree": kd_tree,
    "textbook": textbook,
}
