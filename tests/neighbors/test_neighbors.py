"""The drop-ins against scikit-learn's own classes, and against the contract."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
import sklearn.neighbors
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import knn_accel.neighbors
from knn_accel import neighbors as ours

from .. import hard_inputs, oracle
from ..helpers import assert_same, normal

pytestmark = pytest.mark.cpu_only

ROWS, QUERIES = normal(90, 5).astype(float), normal(20, 5, seed=1).astype(float)
LABELS = np.random.default_rng(0).integers(3, size=(90, 3))
NAMES = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer", "NearestNeighbors"]
each_class = pytest.mark.parametrize("name", NAMES)


def both(name, backend="auto", **parameters):
    return getattr(ours, name)(backend=backend, **parameters), getattr(theirs, name)(**parameters)


def is_ragged(array):
    return array.dtype == object and isinstance(array[0], np.ndarray)


def assert_close(actual, expected):
    """Results of any kind that agree in type, shape and dtype, and in value up to rounding."""
    assert type(actual) is type(expected)
    if sparse.issparse(expected):
        assert actual.shape == expected.shape
        np.testing.assert_array_equal(actual.indptr, expected.indptr)
        np.testing.assert_array_equal(actual.indices, expected.indices)
        assert_close(actual.data, expected.data)
    elif isinstance(expected, list | tuple) or is_ragged(expected):
        for left, right in zip(actual, expected, strict=True):
            assert_close(left, right)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@parametrize_with_checks(
    [getattr(ours, name)(backend=b) for name in NAMES for b in ("auto", "numba")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_class
def test_signatures_are_scikit_learn_s_with_four_more_parameters(name):
    def described(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    mine, other = both(name)
    assert described(type(mine))[:-4] == described(type(other))
    assert [p[0] for p in described(type(mine))[-4:]] == [
        "backend",
        "memory_limit",
        "progress",
        "copy",
    ]
    for method, function in inspect.getmembers(type(other), inspect.isfunction):
        if not method.startswith("_"):
            assert described(getattr(type(mine), method)) == described(function), method


@each_class
@pytest.mark.parametrize(
    "parameters",
    [{}, {"p": 1}, {"p": 3}, {"p": np.inf}, {"metric": "l2"}, {"metric": "canberra"}],
    ids=str,
)
def test_fitted_attributes_are_scikit_learn_s(name, parameters):
    frame = pd.DataFrame(ROWS, columns=list("abcde"))
    mine, other = (model.fit(frame, LABELS[:, 0]) for model in both(name, **parameters))
    attributes = [key for key in vars(other) if key.endswith("_") and not key.startswith("_")]
    assert len(attributes) >= 5
    for key in attributes:
        np.testing.assert_equal(getattr(mine, key), getattr(other, key), err_msg=key)


@each_class
@pytest.mark.parametrize("metric", ["minkowski", "canberra"])
def test_feature_names_are_checked(name, metric):
    check_dataframe_column_names_consistency(name, getattr(ours, name)(metric=metric))
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c", "d", "sparse"])
    model = getattr(ours, name)(metric=metric).fit(frame, LABELS[:, 0])
    assert (model.backend_ == "sklearn") == (metric == "canberra")
    with pytest.raises(ValueError, match="same order"):
        model.kneighbors(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "parameters",
    [
        *({"metric": name} for name in ["l1", "l2", "cityblock", "infinity", "cosine"]),
        {"metric": "euclidean", "p": None, "algorithm": "kd_tree", "leaf_size": 2},
        {"metric": "manhattan", "p": 3, "metric_params": {}},
        {"metric": "p", "p": 1},
        {"metric": "p", "p": None, "metric_params": {"p": 3}},
        {"p": None, "metric_params": {"p": 1, "w": None}},
        {"p": 1.5},
    ],
    ids=str,
)
def test_the_engine_runs_scikit_learn_s_metrics_under_all_their_names(backend, parameters):
    mine, other = (model.fit(ROWS) for model in both("NearestNeighbors", backend, **parameters))
    assert mine.backend_ == backend
    for queries in (QUERIES, None):
        assert_close(mine.kneighbors(queries), other.kneighbors(queries))


def test_a_p_in_metric_params_wins_with_a_warning():
    with pytest.warns(SyntaxWarning, match="overrides"):
        model = ours.NearestNeighbors(p=2, metric_params={"p": 1}).fit([[0, 0]])
    assert model.kneighbors([[3, 4]], 1)[0].tolist() == [[7]]


@each_class
@pytest.mark.parametrize("data", ["timestamps", "binary"])
def test_neighbours_follow_the_contract_where_scikit_learn_s_do_not(name, backend, data):
    rows, queries = hard_inputs.make(data, 200, 30)
    model = getattr(ours, name)(backend=backend).fit(rows, np.arange(200) % 2)
    for X in (queries, None):
        assert_same(model.kneighbors(X, 7), oracle.kneighbors(rows, X, 7))


@pytest.mark.parametrize("weights", ["uniform", None, "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("KNeighborsClassifier", LABELS[:, 0]),
        ("KNeighborsClassifier", LABELS * [1, 5, 0]),
        ("KNeighborsClassifier", LABELS > 0),
        ("KNeighborsClassifier", np.array(["no", "yes", "maybe"])[LABELS].tolist()),
        ("KNeighborsClassifier", pd.DataFrame(np.array(["no", "yes", "maybe"])[LABELS])),
        ("KNeighborsRegressor", LABELS[:, 0]),
        ("KNeighborsRegressor", ROWS[:, :1]),
        ("KNeighborsRegressor", pd.DataFrame(ROWS[:, :3])),
    ],
)
def test_predictions_are_scikit_learn_s_for_one_output_or_several(name, y, backend, weights):
    mine, other = (model.fit(ROWS, y) for model in both(name, backend, weights=weights))
    for queries in (np.vstack([QUERIES, ROWS[:3]]), None):
        if name == "KNeighborsRegressor":
            assert_close(mine.predict(queries), other.predict(queries))
        else:
            assert_same([mine.predict(queries)], [other.predict(queries)])
            assert_close(mine.predict_proba(queries), other.predict_proba(queries))


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_scores_are_scikit_learn_s(name):
    mine, other = (model.fit(ROWS, LABELS[:, 0]) for model in both(name))
    for arguments in [(None, LABELS[:, 0]), (ROWS, LABELS[:, 1], np.arange(90))]:
        assert mine.score(*arguments) == pytest.approx(other.score(*arguments))


def test_densified_multilabel_targets_are_several_outputs():
    targets = sparse.csr_matrix(LABELS > 0).todense()
    assert_same([ours.KNeighborsClassifier(1).fit(ROWS, targets).predict(ROWS)], [LABELS > 0])


def test_a_column_of_labels_is_one_output_with_a_warning():
    with pytest.warns(DataConversionWarning):
        model = ours.KNeighborsClassifier().fit(ROWS, LABELS[:, :1])
    assert (model.outputs_2d_, model.predict(QUERIES).shape) == (False, (20,))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("memory_limit", [None, "4MB"])
def test_means_are_added_in_neighbour_order(backend, weights, memory_limit):
    rows, queries = hard_inputs.make("decimal_grid", 300, 80)
    targets, expected = normal(300, 400).astype(float) / 3, []
    for distances, indices in zip(*oracle.kneighbors(rows, queries, 20), strict=True):
        shares = distances == 0 if distances[0] == 0 else 1 / distances
        total = weight = 0.0
        for share, index in zip(
            shares if weights == "distance" else [1] * 20, indices, strict=True
        ):
            total, weight = total + share * targets[index], weight + share
        expected.append(total / weight)
    model = ours.KNeighborsRegressor(20, weights=weights, backend=backend)
    model.set_params(memory_limit=memory_limit).fit(rows, targets)
    assert_same([model.predict(queries)], [np.array(expected)])


def test_a_mean_under_huge_weights_does_not_overflow(backend):
    model = ours.KNeighborsRegressor(2, weights="distance", p=1, backend=backend)
    assert model.fit([[1e-250], [3e-250]], [0, 4e100]).predict([[0]]) == pytest.approx([1e100])


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_are_scikit_learn_s(backend, mode):
    mine, other = both("KNeighborsTransformer", backend, mode=mode, n_neighbors=4)
    assert_close(mine.fit_transform(ROWS), other.fit_transform(ROWS))
    assert_close(mine.transform(QUERIES), other.transform(QUERIES))
    assert_close(mine.get_feature_names_out(), other.get_feature_names_out())
    for X in (QUERIES, None):
        assert_close(mine.kneighbors_graph(X, 3, mode), other.kneighbors_graph(X, 3, mode))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
def test_graphs_follow_the_configured_sparse_interface():
    mine, other = both("KNeighborsTransformer")
    with sklearn.config_context(sparse_interface="sparray"):
        assert_close(mine.fit_transform(ROWS), other.fit_transform(ROWS))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("mode", "k"), [("distance", 3), ("connectivity", 3), ("connectivity", 1)])
def test_only_fit_transform_puts_a_row_ahead_of_its_duplicates(backend, metric, mode, k):
    rows = np.random.default_rng(0).integers(3, size=(40, 2))  # zero vectors too
    model = ours.KNeighborsTransformer(mode=mode, n_neighbors=k, metric=metric, backend=backend)
    graph, width = model.fit_transform(rows), k + (mode == "distance")
    distances, indices = oracle.kneighbors(rows, rows, width, metric)
    others = oracle.kneighbors(rows, None, width - 1, metric)[1]
    np.testing.assert_array_equal(graph.indices.reshape(40, -1), np.c_[np.arange(40), others])
    np.testing.assert_array_equal(graph.data, distances.ravel() if mode == "distance" else 1)
    np.testing.assert_array_equal(model.transform(rows).indices.reshape(40, -1), indices)
    assert_same(model.kneighbors(rows, width), (distances, indices))


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_an_empty_batch_gives_empty_results(metric):
    empty = np.empty((0, 5))
    classifier = ours.KNeighborsClassifier(metric=metric).fit(ROWS, LABELS)
    regressor = ours.KNeighborsRegressor(metric=metric, weights="distance").fit(ROWS, ROWS[:, :2])
    assert classifier.predict(empty).shape == (0, 3)
    assert [shares.shape for shares in classifier.predict_proba(empty)] == [(0, 3)] * 3
    assert regressor.predict(empty).shape == (0, 2)
    assert regressor.kneighbors_graph(empty).shape == (0, 90)


def test_n_neighbors_may_wait_for_the_query():
    model = ours.NearestNeighbors(n_neighbors=None).fit(ROWS)
    assert model.kneighbors(QUERIES, 2)[1].shape == (20, 2)
    with pytest.raises(ValueError, match="n_neighbors must be a positive integer"):
        model.kneighbors(QUERIES)


def test_progress_is_shown_on_request(capsys):
    ours.KNeighborsTransformer(progress=True).fit_transform(ROWS)
    assert "query" in capsys.readouterr().err


@each_class
def test_an_unfitted_model_says_so(name):
    model = getattr(ours, name)()
    for use in (model.kneighbors, model.kneighbors_graph, lambda: model.backend_):
        with pytest.raises(NotFittedError):
            use()


@pytest.mark.parametrize(
    ("name", "change", "y", "cause"),
    [
        ("NearestNeighbors", {"n_neighbors": 0}, None, "n_neighbors must be a positive"),
        ("NearestNeighbors", {"algorithm": "fast"}, None, "Valid values: auto, ball_tree"),
        ("NearestNeighbors", {"leaf_size": 0}, None, "leaf_size must be a positive"),
        ("NearestNeighbors", {"radius": -1}, None, "radius must be"),
        ("NearestNeighbors", {"metric": "taxi"}, None, "cityblock"),
        ("NearestNeighbors", {"metric_params": 3}, None, "metric_params must be a dict"),
        ("NearestNeighbors", {"p": 0}, None, "p must be a positive"),
        ("NearestNeighbors", {"backend": "tpu", "metric": "canberra"}, None, "Valid backends"),
        ("NearestNeighbors", {"memory_limit": "lots"}, None, "memory_limit must be"),
        ("KNeighborsTransformer", {"mode": "edges"}, None, "Valid values: connectivity"),
        ("KNeighborsClassifier", {"weights": "near"}, [0, 1], "Valid values: uniform"),
        ("KNeighborsClassifier", {}, [[0, 1], [1, 0.5]], "fractional label, first in row 1"),
        ("KNeighborsClassifier", {}, [["a", "b"], ["a", None]], "missing label.*row 1"),
        ("KNeighborsClassifier", {}, np.ma.masked_equal([[0, 1], [1, 9]], 9), "missing.*row 1"),
        ("KNeighborsClassifier", {}, sparse.eye(2), "y is sparse"),
        ("KNeighborsRegressor", {}, [[0, 1], [np.nan, 1]], "y has NaN.*row 1"),
        ("KNeighborsRegressor", {}, np.ma.array([1, 2], mask=[0, 1]), "masked value.*row 1"),
        ("KNeighborsRegressor", {}, [1, 2, 3], "2 rows, 3 targets"),
    ],
)
def test_a_refused_fit_names_the_cause_and_leaves_the_model_as_it_was(name, change, y, cause):
    model = getattr(ours, name)().fit(ROWS, LABELS[:, 0]).set_params(**change)
    before = dict(vars(model))
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit([[0], [1]], y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[key] is value for key, value in before.items())


def test_too_few_rows_for_a_graph_leave_the_transformer_as_it_was():
    model = ours.KNeighborsTransformer().fit(ROWS)
    with pytest.raises(ValueError, match=r"asks for 6 .*n_samples_fit=5"):
        model.fit_transform(ROWS[:5])
    assert model.transform(QUERIES).shape == (20, 90)


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_bad_queries_are_refused(metric):
    model = ours.NearestNeighbors(metric=metric).fit(ROWS)
    for arguments, cause in [
        ((QUERIES, 91), "n_neighbors asks for 91.*n_samples_fit=90"),
        ((None, 90), "left out"),
        ((QUERIES[:, :4],), "4 features"),
        ((QUERIES * np.nan,), "NaN"),
        ((QUERIES, 2, "edges"), "Unknown mode"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.kneighbors_graph(*arguments)
    for changed in ("cosine", "braycurtis"):
        model.set_params(metric=changed)
        for search in (model.kneighbors, model.radius_neighbors):
            with pytest.raises(ValueError, match="Call fit again"):
                search()


@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_a_graph_has_scikit_learn_s_index_dtypes(method):
    rows = np.random.default_rng(0).random((30, 2))
    ours, theirs = (
        getattr(module.NearestNeighbors().fit(rows), method)()
        for module in (knn_accel.neighbors, sklearn.neighbors)
    )
    assert (type(ours), ours.indices.dtype) == (type(theirs), theirs.indices.dtype)
    assert ours.indptr.dtype == theirs.indptr.dtype
