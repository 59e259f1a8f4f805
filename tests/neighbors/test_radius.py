"""The radius drop-ins, the outlier factor and the graph functions, against scikit-learn's."""

import inspect
import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.utils.estimator_checks import parametrize_with_checks

from knn_accel import neighbors as ours

from ..helpers import ROOT
from .test_neighbors import LABELS, QUERIES, ROWS, assert_close, both

pytestmark = pytest.mark.cpu_only

CLASSES = [
    *(f"RadiusNeighbors{kind}" for kind in ("Classifier", "Regressor", "Transformer")),
    "LocalOutlierFactor",
]
FUNCTIONS = ["kneighbors_graph", "radius_neighbors_graph"]


def test_every_name_of_scikit_learns_imports_and_the_searches_are_ours():
    assert set(theirs.__all__) <= set(ours.__all__)
    own = {name for name in theirs.__all__ if getattr(ours, name) is not getattr(theirs, name)}
    assert own == {
        *CLASSES,
        *FUNCTIONS,
        *(n for n in theirs.__all__ if n.startswith("KNei")),
        *("NearestNeighbors", "KDTree", "BallTree"),
    }


@parametrize_with_checks(
    [*(getattr(ours, name)() for name in CLASSES), ours.LocalOutlierFactor(novelty=True)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_signatures_are_scikit_learns(name):
    mine, other = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]
        for module in (ours, theirs)
    )
    assert mine[: len(other)] == other
    assert hasattr(getattr(ours, name), "kneighbors") == hasattr(
        getattr(theirs, name), "kneighbors"
    )


def outcome(call):
    """The result or the type of error, and the types of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except Exception as error:
            result = type(error)
    return result, {warning.category for warning in caught} - {RuntimeWarning}


def assert_alike(mine, other, use):
    (actual, warned), (expected, due) = (outcome(lambda m=m: use(m)) for m in (mine, other))
    assert warned == due
    if isinstance(expected, type):
        assert isinstance(actual, type)
        assert issubclass(actual, expected)
    else:
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "weights", ["uniform", "distance", lambda d: 1 / (1 + d)], ids=["u", "d", "f"]
)
@pytest.mark.parametrize("outlier_label", [None, "most_frequent", 1, 9, "text", [1, 2]], ids=str)
@pytest.mark.parametrize("y", [LABELS[:, 0], LABELS], ids=["one output", "three"])
def test_the_classifier_agrees(weights, outlier_label, y):
    for radius, queries in [(1.4, np.vstack([QUERIES, ROWS[:3]])), (5, None)]:
        models = both(
            "RadiusNeighborsClassifier", radius=radius, weights=weights, outlier_label=outlier_label
        )
        assert_alike(*models, lambda m, q=queries: m.fit(ROWS, y).predict_proba(q))
        assert_alike(*models, lambda m, q=queries: m.fit(ROWS, y).predict(q))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize("y", [ROWS[:, 0], ROWS[:, :2]], ids=["one output", "two"])
def test_the_regressor_agrees(weights, metric, y):
    models = both("RadiusNeighborsRegressor", radius=1.4, weights=weights, metric=metric)
    assert_alike(*models, lambda m: m.fit(ROWS, y).predict(np.vstack([QUERIES, ROWS[:3]])))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_agree(backend, mode):
    models = both("RadiusNeighborsTransformer", backend, radius=2, mode=mode)
    assert_alike(*models, lambda m: m.fit_transform(ROWS).sorted_indices())
    assert_alike(*models, lambda m: m.radius_neighbors(QUERIES, 1.5, sort_results=True))
    assert_alike(*models, lambda m: m.radius_neighbors(QUERIES, 1.5, False, True))
    for name, size in zip(FUNCTIONS, (3, 2.0), strict=True):
        for X in (ROWS, sparse.csr_matrix(ROWS), theirs.NearestNeighbors().fit(ROWS)):
            for include_self in (False, True, "auto", "yes"):
                options = {"mode": mode, "include_self": include_self}
                graphs = [
                    outcome(partial(getattr(m, name), X, size, **options))[0]
                    for m in (ours, theirs)
                ]
                if include_self == "yes":
                    assert graphs[0] is graphs[1]
                else:
                    assert graphs[0].nnz == graphs[1].nnz
                    np.testing.assert_allclose(*(graph.toarray() for graph in graphs), atol=1e-7)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"contamination": 0.2}, {"n_neighbors": 200}, {"metric": "canberra"}],
    ids=str,
)
def test_the_outlier_factor_agrees(parameters):
    models = both("LocalOutlierFactor", **parameters)
    assert_alike(*models, lambda m: (m.fit_predict(ROWS), m.negative_outlier_factor_))
    assert_alike(*models, lambda m: m.score_samples(QUERIES))
    assert_alike(
        *models, lambda m: m.set_params(novelty=True).fit(ROWS).decision_function(QUERIES * 2)
    )
    assert_alike(*models, lambda m: m.predict(QUERIES * 2))


@pytest.mark.parametrize("name", [*CLASSES, "NearestNeighbors", "KNeighborsClassifier"])
@pytest.mark.parametrize(
    "parameters",
    [{"p": 0.5}, {"p": -1}, {"leaf_size": 0}, {"algorithm": "x"}, {"metric": "x"}, {"n_jobs": 1.5}],
    ids=str,
)
def test_bad_parameters_raise_or_warn_as_in_scikit_learn(name, parameters):
    assert_alike(
        *both(name, **parameters), lambda m: np.array([m.fit(ROWS, LABELS[:, 0]).n_samples_fit_])
    )


@pytest.mark.parametrize("name", CLASSES)
def test_stored_pickles_still_open(name):
    """Each was fitted on ROWS[:12] and LABELS[:12, 0]."""
    stored = pickle.loads((ROOT / "tests/fixtures/neighbors" / f"{name}.pickle").read_bytes())
    fresh = getattr(ours, name)(**stored.get_params()).fit(ROWS[:12], LABELS[:12, 0])
    method = next(m for m in ("score_samples", "predict", "transform") if hasattr(fresh, m))
    assert_close(getattr(stored, method)(QUERIES), getattr(fresh, method)(QUERIES))


@pytest.mark.parametrize(("p", "radius"), [(2, 3**0.5), (2, 6**0.5), (3, 2 ** (1 / 3)), (1, 2)])
def test_the_edge_of_a_radius_is_scikit_learn_s(backend, p, radius):
    grid = np.argwhere(np.ones((7, 7, 7))).astype(float)
    mine = ours.NearestNeighbors(radius=radius, p=p, backend=backend).fit(grid)
    other = theirs.NearestNeighbors(radius=radius, p=p, algorithm="brute").fit(grid)
    assert not (mine.radius_neighbors_graph() != other.radius_neighbors_graph()).nnz
