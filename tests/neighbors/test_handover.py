"""Searches that the engine does not cover, which scikit-learn runs for the drop-ins."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.model_selection import cross_val_score

from knn_accel import neighbors as ours

from .. import oracle
from ..helpers import assert_same
from .test_neighbors import LABELS, QUERIES, ROWS, assert_close, both, each_class

pytestmark = pytest.mark.cpu_only


def largest_gap(u, v):
    return abs(u - v).max()


def with_gaps(table):
    return np.where(table > 1.8, -9, table)


# Name: (parameters, what turns a dense table into the input).
UNCOVERED = {
    "precomputed": ({"metric": "precomputed"}, lambda table: cdist(table, ROWS)),
    "callable": ({"metric": largest_gap}, np.asarray),
    "canberra": ({"metric": "canberra", "algorithm": "ball_tree"}, np.ndarray.tolist),
    "weighted": ({"metric_params": {"w": np.arange(1.0, 6)}}, np.asarray),
    "mahalanobis": ({"metric": "mahalanobis", "metric_params": {"VI": np.eye(5)}}, np.asarray),
    "missing": ({"metric": "nan_euclidean", "metric_params": {"missing_values": -9}}, with_gaps),
}


@each_class
@pytest.mark.parametrize("case", UNCOVERED)
def test_uncovered_searches_give_scikit_learn_s_results_even_after_pickling(name, case):
    parameters, convert = UNCOVERED[case]
    mine, other = both(name, **parameters)
    if "weights" in other.get_params():
        mine.weights = other.weights = "distance"
    mine, other = (model.fit(convert(ROWS), LABELS) for model in (mine, other))
    methods = ["kneighbors", "predict", "predict_proba", "transform", "radius_neighbors"]
    for model in (mine, pickle.loads(pickle.dumps(mine))):
        assert model.backend_ == "sklearn"
        assert_close(model.kneighbors_graph(), other.kneighbors_graph())
        for method in filter(lambda method: hasattr(other, method), methods):
            queries = convert(QUERIES)
            assert_close(getattr(model, method)(queries), getattr(other, method)(queries))


@pytest.mark.parametrize("case", UNCOVERED)
def test_a_named_backend_refuses_what_it_does_not_cover(backend, case):
    parameters, convert = UNCOVERED[case]
    refusal = f"backend='{backend}' does not cover"
    with pytest.raises(ValueError, match=f"{refusal} metric="):
        ours.NearestNeighbors(backend=backend, **parameters).fit(convert(ROWS))
    model = ours.NearestNeighbors(**parameters).fit(convert(ROWS)).set_params(backend=backend)
    with pytest.raises(ValueError, match=refusal):
        model.kneighbors()


def test_sparse_queries_of_a_wide_dense_fit_are_exact():
    rows = np.zeros((60, 2000))
    rows[:, :4] = 1.7e9 + np.random.default_rng(0).standard_normal((60, 4))
    found = ours.NearestNeighbors().fit(rows[:50]).kneighbors(sparse.csr_matrix(rows[50:]))
    assert_same(found, oracle.kneighbors(rows[:50], rows[50:], 5))


def test_a_sparse_graph_of_distances_is_handed_over_even_after_pickling():
    graph = theirs.kneighbors_graph(ROWS, 8, mode="distance", include_self=True)
    mine, other = (each.fit(graph) for each in both("NearestNeighbors", metric="precomputed"))
    for model in (mine, pickle.loads(pickle.dumps(mine))):
        assert model.backend_ == "sklearn"
        assert_close(model.kneighbors_graph(), other.kneighbors_graph())


def test_a_refit_moves_between_the_engine_and_scikit_learn():
    model = ours.NearestNeighbors(n_neighbors=1, radius=0.5)
    for rows, backend, nearest in [
        ([[0], [5]], "numpy", 1),
        (theirs.KDTree([[5.0], [0]]), "sklearn", 0),
        (sparse.csr_matrix([[0], [5.0]]), "numpy", 1),
        ([[0], [1], [5]], "numpy", 2),
    ]:
        assert model.fit(rows).backend_ == backend
        assert model.kneighbors([[5]])[1].tolist() == [[nearest]]
        assert model.radius_neighbors([[5]])[1][0].tolist() == [nearest]


def test_a_refused_sparse_fit_leaves_the_model_as_it_was():
    model = ours.KNeighborsClassifier().fit(ROWS, LABELS[:, 0])
    expected = model.predict_proba(QUERIES)
    for rows, labels, cause in [([[np.nan], [1]], [7, 8], "NaN"), (np.empty((0, 1)), [], "0 sam")]:
        with pytest.raises(ValueError, match=cause):
            model.fit(sparse.csr_matrix(rows), labels)
    assert_same([model.predict_proba(QUERIES)], [expected])


@pytest.mark.parametrize(
    "build",
    [theirs.KDTree, theirs.NearestNeighbors().fit, ours.NearestNeighbors().fit],
    ids=["tree", "theirs", "ours"],
)
def test_a_tree_or_a_fitted_model_may_stand_in_for_rows(build):
    model = ours.NearestNeighbors().fit([[0]]).fit(build(ROWS))
    assert_close(model.kneighbors(QUERIES), theirs.NearestNeighbors().fit(ROWS).kneighbors(QUERIES))


def test_cross_validation_splits_both_axes_of_precomputed_distances():
    model = ours.KNeighborsClassifier(metric="precomputed")
    expected = cross_val_score(theirs.KNeighborsClassifier(), ROWS, LABELS[:, 0])
    assert_same([cross_val_score(model, cdist(ROWS, ROWS), LABELS[:, 0])], [expected])


@pytest.mark.parametrize("metric", ["euclidean", "precomputed", largest_gap])
def test_fit_transform_puts_a_row_ahead_of_its_duplicates_here_too(metric):
    rows = np.repeat([[1.0], [2], [4]], [6, 2, 1], axis=0)
    X = cdist(rows, rows) if metric == "precomputed" else rows
    model = ours.KNeighborsTransformer(n_neighbors=2, metric=metric)
    graph = model.fit_transform(sparse.csr_matrix(X) if metric == "euclidean" else X)
    indices = graph.indices.reshape(9, 3)
    assert indices[:, 0].tolist() == list(range(9))
    assert all(len(set(line)) == 3 for line in indices)
    np.testing.assert_array_equal(graph.data.reshape(9, 3), abs(rows - rows[indices, 0]))


def test_fit_transform_invents_no_edge_where_a_row_is_not_its_own_nearest():
    distances = cdist(ROWS, ROWS) + 100 * np.eye(90)
    mine, other = both("KNeighborsTransformer", metric="precomputed")
    assert_close(mine.fit_transform(distances), other.fit_transform(distances))
