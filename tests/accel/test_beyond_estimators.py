"""Trees, clusterers, argmin and UMAP under the accelerator."""

import pickle

import numpy as np
import pytest
import scipy.spatial
from sklearn import cluster, metrics, neighbors

from knn_accel.accel.tree_calls import OWN_ORDER

from ..contract.test_spanning_tree import clumps
from ..helpers import run_python
from ..trees import calls
from ..trees.calls import assert_alike, table

ROWS = clumps(300)


@pytest.fixture
def taken(eager, monkeypatch):
    monkeypatch.setattr("knn_accel.accel.tree_calls.MIN_QUERIES", 0)
    monkeypatch.setattr("knn_accel.accel.tree_calls.is_few", lambda given: False)
    return calls.take_every_call(monkeypatch)


@pytest.mark.parametrize("method", calls.SCIPY_METHODS)
@pytest.mark.parametrize("owner", [scipy.spatial.cKDTree, scipy.spatial.KDTree])
def test_scipy_s_trees(taken, accelerated, owner, method):
    before, routes = vars(scipy.spatial.cKDTree)[method], set()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        trees = [owner(table(rng, count, 2, False)) for count in (60, 25)]
        call, _ = calls.scipy_call(rng, method, 2, False)
        result, some = accelerated(lambda call=call, trees=trees: call(*trees))
        assert_alike(result, call(*trees))
        routes.update(some)
    assert (f"{owner.__name__}.{method}", "numba", "") in routes
    assert {route.reason for route in routes} <= {"", OWN_ORDER, "an approximate search"}
    assert vars(scipy.spatial.cKDTree)[method] is before


@pytest.mark.parametrize("method", calls.SKLEARN_METHODS)
@pytest.mark.parametrize(
    ("owner", "options"),
    [(neighbors.KDTree, {"p": 3}), (neighbors.BallTree, {"metric": "haversine"})],
)
def test_scikit_learn_s_trees_keep_their_order(taken, accelerated, owner, options, method):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        tree = owner(table(rng, 200, 2, False) / 3, **options)
        call, _ = calls.sklearn_call(rng, method, 2, False)
        result, routes = accelerated(lambda call=call, tree=tree: call(tree))
        assert_alike(result, call(tree))
        assert routes == [(f"{owner.__name__}.{method}", "numba", "")]


@pytest.mark.parametrize(
    "call",
    [
        lambda X: neighbors.BallTree(X[:, :1], metric="minkowski", p=3, w=[8]).query(X[:, :1], 3),
        lambda X: neighbors.KDTree(X).query(X, 5, sort_results=False),
        lambda X: scipy.spatial.cKDTree(X).query(X + 0.1, 5, eps=2),
    ],
    ids=["a weight", "unsorted", "approximate"],
)
def test_a_tree_keeps_the_calls_whose_answers_we_would_change(taken, accelerated, call):
    result, (route,) = accelerated(lambda: call(ROWS))
    assert route.reason
    np.testing.assert_array_equal(result, call(ROWS))


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: cluster.DBSCAN(1), ["labels_", "core_sample_indices_", "components_"]),
        (lambda: cluster.HDBSCAN(8, 1, copy=True), ["labels_", "probabilities_"]),
        (lambda: cluster.HDBSCAN(8, 1, metric="cosine", copy=True), ["labels_"]),
    ],
)
def test_a_clusterer_stays_scikit_learn_s_own(eager, accelerated, make, names):
    (ours, routes), theirs = accelerated(lambda: make().fit(ROWS), "numba"), make().fit(ROWS)
    assert routes == [(f"{type(theirs).__name__}.fit", "numba", "")]
    assert vars(ours).keys() == vars(theirs).keys()
    assert_alike(*(tuple(getattr(each, name) for name in names) for each in (ours, theirs)))
    assert b"knn_accel" not in pickle.dumps(ours)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_argmin(eager, accelerated, metric, dtype):
    X, Y = np.random.default_rng(0).standard_normal((2, 90, 5)).astype(dtype)

    def job():
        first = metrics.pairwise_distances_argmin(X, Y[:40], metric=metric, axis=0)
        return first, *metrics.pairwise_distances_argmin_min(X, Y, metric=metric)

    found, routes = accelerated(job, "numba")
    for ours, theirs in zip(found, job(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
    assert routes == [("pairwise_distances_argmin", "numba", "")]


@pytest.mark.slow
def test_umap_gets_the_exact_graph_only_once_it_is_imported():
    script = """
        import pickle, sys, tempfile
        import numpy as np
        from knn_accel import KNN, accel
        from knn_accel.accel.report import Report
        from knn_accel.accel.session import Session
        report = Report(tempfile.mkdtemp())
        accel.start(Session("numpy", report))
        assert not {"umap", "pynndescent", "sklearn.cluster"} & set(sys.modules)
        import umap

        rows = np.random.default_rng(0).standard_normal((220, 5), np.float32)
        model = umap.UMAP(5, force_approximation_algorithm=True, transform_mode="graph")
        graph = model.fit(rows[:200]).transform(rows[200:]).tocsr()
        exact = KNN(5).fit(rows[:200])
        assert (model._knn_indices == exact.kneighbors(rows[:200])[1]).all()
        assert (graph.indices.reshape(20, 5) == np.sort(exact.kneighbors(rows[200:])[1])).all()
        assert sorted(report.totals) == [("UMAP.fit", "numpy", ""), ("UMAP.transform", "numpy", "")]
        assert b"knn_accel" not in pickle.dumps(model)
    """
    # Its own loops are compiled as it is imported, which takes a minute.
    run_python(script, NUMBA_DISABLE_JIT="1")
