"""Our backends and their peers, each as fit(rows, workload) -> search(queries) -> (_, indices)."""

import functools
import math
import os

import pytest
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info

from knn_accel import KNN
from knn_accel.inputs.parameters import thread_count

THREADS = thread_count(None)
TREE_FEATURES = 16
NUMPY_PAIRS = 10**9
# The metrics that are Minkowski distance with a fixed power.
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}


# The OpenBLAS in Faiss's wheel is too old to know recent CPUs, and then uses slow instructions. It
# is told, before it loads, what NumPy's newer one has found.
for library in threadpool_info():
    if library.get("prefix") == "libscipy_openblas":
        os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])


def ours(backend, rows, workload):
    pairs = workload.rows * (workload.queries or workload.rows)
    if backend == "numpy" and (
        workload.metric in ("manhattan", "minkowski") or pairs > NUMPY_PAIRS
    ):
        pytest.skip("the numpy backend takes minutes for this")
    return (
        KNN(workload.k, metric=workload.metric, p=workload.p, backend=backend).fit(rows).kneighbors
    )


def peer(fit):
    """Let a tool search the rows for themselves, by finding one more and dropping the first."""

    def fit_any(rows, workload):
        if workload.queries:
            return fit(rows, workload)
        search = fit(rows, workload._replace(k=workload.k + 1))
        return lambda queries: (None, search(rows if queries is None else queries)[1][:, 1:])

    return fit_any


def scikit_learn(rows, w):
    model = NearestNeighbors(n_neighbors=w.k, metric=w.metric, p=w.p, n_jobs=THREADS)
    return model.fit(rows).kneighbors


def intelex(rows, workload):
    neighbors = pytest.importorskip("sklearnex.neighbors")
    model = neighbors.NearestNeighbors(
        n_neighbors=workload.k,
        metric=workload.metric,
        p=workload.p,
        algorithm="brute",
        n_jobs=THREADS,
    )
    return model.fit(rows).kneighbors


def faiss(rows, workload):
    library = pytest.importorskip("faiss")
    library.omp_set_num_threads(THREADS)
    if workload.p != 2:
        pytest.skip("IndexFlat takes minutes for other powers")
    # The rows of each cosine workload have one length, so inner products rank them.
    kinds = {
        "euclidean": library.METRIC_L2,
        "minkowski": library.METRIC_L2,
        "manhattan": library.METRIC_L1,
        "chebyshev": library.METRIC_Linf,
        "cosine": library.METRIC_INNER_PRODUCT,
        "inner_product": library.METRIC_INNER_PRODUCT,
    }
    if workload.metric not in kinds:
        pytest.skip(f"IndexFlat has no {workload.metric} metric")
    index = library.IndexFlat(rows.shape[1], kinds[workload.metric])
    index.add(rows)
    return lambda queries: index.search(queries, workload.k)


def kd_tree(rows, workload):
    if rows.shape[1] > TREE_FEATURES:
        pytest.skip("cKDTree needs few features")
    if workload.metric not in (*POWERS, "minkowski"):
        pytest.skip(f"cKDTree has no {workload.metric} metric")
    p = POWERS.get(workload.metric, workload.p)
    return functools.partial(cKDTree(rows).query, k=workload.k, p=p, workers=THREADS)


def py_kd_tree(rows, workload):
    library = pytest.importorskip("pykdtree.kdtree")
    if rows.shape[1] > TREE_FEATURES or workload.metric != "euclidean":
        pytest.skip("pykdtree needs few features, and Euclidean distance")
    return functools.partial(library.KDTree(rows).query, k=workload.k)


OURS = {name: functools.partial(ours, name) for name in ("numba", "numpy")}
PEERS = {
    "scikit-learn": peer(scikit_learn),
    "intelex": peer(intelex),
    "faiss": peer(faiss),
    "cKDTree": peer(kd_tree),
    "pykdtree": peer(py_kd_tree),
}
