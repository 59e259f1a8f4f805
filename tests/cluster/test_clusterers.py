"""`DBSCAN` and `HDBSCAN` beside scikit-learn's."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from knn_accel.cluster import DBSCAN, HDBSCAN

from ..contract.test_spanning_tree import clumps
from ..helpers import assert_same, normal
from ..index.test_large_jobs import scratch_bytes

ROWS = clumps(300)


def fitted_pair(owner, X, own=None, fit=None, **parameters):
    theirs = getattr(sklearn.cluster, owner.__name__)(**parameters)
    return owner(**parameters, **own or {}).fit(X, **fit or {}), theirs.fit(X, **fit or {})


def assert_same_dbscan(ours, theirs):
    names = ("labels_", "core_sample_indices_", "components_")
    dense = [
        [
            sparse.csr_array(v).toarray() if sparse.issparse(v) else v
            for v in map(vars(each).get, names)
        ]
        for each in (ours, theirs)
    ]
    assert_same(*dense)


@pytest.mark.cpu_only
@given(
    seed=st.integers(0, 2**32),
    eps=st.sampled_from([0.5, 1, 2**0.5, 2, 3, 99]),
    min_samples=st.sampled_from([1, 2, 4, 9, 30, 140]),
    weighted=st.booleans(),
)
def test_dbscan_has_scikit_learn_s_labels_and_cores(backend, seed, eps, min_samples, weighted):
    """Rows on a grid put many at the very edge, and border rows between clusters."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(rng.integers(2, 30), size=(rng.integers(1, 300), 2)).astype(float)
    fit = {"sample_weight": rng.integers(-1, 9, len(rows)) / 2 + 0.25} if weighted else None
    options = {"eps": eps, "min_samples": min_samples, "algorithm": "kd_tree", "leaf_size": 999}
    assert_same_dbscan(*fitted_pair(DBSCAN, rows, {"backend": backend}, fit, **options))


@pytest.mark.parametrize(
    ("X", "parameters"),
    [
        (ROWS.astype("f4"), {"eps": 1.1}),
        (ROWS, {"metric": "minkowski", "p": 3, "eps": 1}),
        (ROWS, {"metric": "cosine", "eps": 1e-4}),
        (ROWS[:, :2] / 99, {"metric": "haversine", "eps": 0.005}),
    ],
)
def test_dbscan_runs_each_metric_on_each_backend(backend, X, parameters):
    ours, theirs = fitted_pair(DBSCAN, X, {"backend": backend}, **parameters)
    assert_same_dbscan(ours, theirs)
    assert (ours.backend_, ours.labels_.max() > 3, ours.labels_.min()) == (backend, True, -1)


def test_a_zero_row_counts_itself_under_cosine():
    rows = np.vstack([np.zeros((3, 2)), np.eye(2)])
    assert_same_dbscan(*fitted_pair(DBSCAN, rows, eps=0.1, min_samples=1, metric="cosine"))


def test_weights_that_just_reach_min_samples_are_added_as_scikit_learn_does():
    fit = {"sample_weight": np.full(10, 0.1)}
    ours, theirs = fitted_pair(DBSCAN, np.zeros((10, 1)), fit=fit, eps=1, min_samples=1)
    assert ours.labels_.tolist() == theirs.labels_.tolist() == [0] * 10


@pytest.mark.parametrize("p", [3, 4, 5, 2.5])
def test_a_gap_of_just_eps_is_inside_under_any_power(p):
    for eps in np.arange(1, 20) / 10:
        model = DBSCAN(eps, min_samples=2, metric="minkowski", p=p, backend="numba")
        assert model.fit_predict([[0], [eps]]).tolist() == [0, 0]


def test_sparse_rows_are_clustered_here():
    X = sparse.csr_matrix(np.maximum(ROWS, -5) + 5)
    ours, theirs = fitted_pair(DBSCAN, X, eps=1)
    assert_same_dbscan(ours, theirs)
    assert (
        adjusted_rand_score(*(each.labels_ for each in fitted_pair(HDBSCAN, X, copy=True))) > 0.98
    )
    assert ours.backend_ != "sklearn"


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, np.ones(1500)])
def test_dbscan_never_holds_all_the_neighbourhoods(weights):
    model, rows = DBSCAN(99, memory_limit="10MB", backend="numba"), normal(1500, 3)
    assert scratch_bytes(lambda: [model.fit(rows, sample_weight=weights).labels_]) <= 10e6
    assert not model.labels_.any()


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"metric": "manhattan", "cluster_selection_method": "leaf"},
        {"metric": "cosine", "max_cluster_size": 40},
        {"metric": "minkowski", "metric_params": {"p": 3}, "store_centers": "both"},
    ],
)
def test_without_ties_hdbscan_is_scikit_learn_s(backend, parameters):
    options = {"min_cluster_size": 8, "min_samples": 1, "copy": True, **parameters}
    ours, theirs = fitted_pair(HDBSCAN, ROWS, {"backend": backend}, **options)
    assert_same([ours.labels_], [theirs.labels_])
    for name in ("probabilities_", "centroids_", "medoids_"):
        np.testing.assert_allclose(vars(ours).get(name, 0), vars(theirs).get(name, 0), atol=1e-7)
    ours = pickle.loads(pickle.dumps(ours))
    assert_same([ours.dbscan_clustering(1.0, 4)], [theirs.dbscan_clustering(1.0, 4)])


def test_hdbscan_with_cores_copies_and_rows_that_are_not_finite():
    X = np.vstack([ROWS, np.zeros((30, 3)), [[np.nan, 0, 0], [np.inf, 0, 0]]])
    ours, theirs = fitted_pair(HDBSCAN, X, min_cluster_size=10, copy=True)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) > 0.98
    np.testing.assert_allclose(ours.probabilities_[300:], theirs.probabilities_[300:])
    assert ours.labels_[-2:].tolist() == ours.dbscan_clustering(2)[-2:].tolist() == [-3, -2]


@pytest.mark.parametrize(
    ("owner", "parameters"),
    [
        (DBSCAN, {"metric": "precomputed"}),
        (DBSCAN, {"metric": "canberra"}),
        (HDBSCAN, {"metric": "precomputed", "copy": True}),
        (HDBSCAN, {"alpha": 2.0, "copy": True}),
    ],
)
def test_the_rest_goes_to_scikit_learn_unless_a_backend_is_named(owner, parameters):
    X = abs(ROWS[:60, :1] - ROWS[:60, 0])
    ours, theirs = fitted_pair(owner, X, **parameters)
    assert (ours.backend_, ours.labels_.tolist()) == ("sklearn", theirs.labels_.tolist())
    with pytest.raises(ValueError, match="backend='numpy' does not cover"):
        owner(backend="numpy", **parameters).fit(X)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (DBSCAN(), [[0, np.nan]], "NaN, first in row 0, column 1"),
        (DBSCAN(eps=-1), ROWS, "'eps' parameter"),
        (DBSCAN(metric="haversine"), ROWS[:, :2], "radians"),
        (DBSCAN(memory_limit="1MB"), ROWS, "minimum of"),
        (HDBSCAN(backend="gpu"), ROWS, "Unknown backend"),
        (HDBSCAN(), ROWS[:3], "min_samples=5 is more than the 3 rows"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing_behind(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")


@parametrize_with_checks([DBSCAN(), HDBSCAN()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
