"""A subclass that overrides a search is used as scikit-learn would use it."""

import numpy as np
import pytest
from sklearn import neighbors as theirs

from knn_accel import neighbors as ours

from ..helpers import normal
from .test_neighbors import assert_close

X, QUERIES = normal(60, 3).astype(float), normal(9, 3, seed=1).astype(float)
Y = np.arange(60.0) % 3


def mirrored(library, name, method, **parameters):
    """A model whose `method` works on the queries' mirror images."""
    base = getattr(library, name)

    def override(self, X=None, *arguments, **keywords):
        return getattr(base, method)(self, -X, *arguments, **keywords)

    return type("Mirrored", (base,), {method: override})(algorithm="kd_tree", **parameters).fit(
        X, Y
    )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("KNeighborsClassifier", "kneighbors"),
        ("KNeighborsClassifier", "predict"),
        ("KNeighborsRegressor", "kneighbors"),
        ("RadiusNeighborsClassifier", "radius_neighbors"),
        ("RadiusNeighborsClassifier", "predict_proba"),
        ("RadiusNeighborsRegressor", "radius_neighbors"),
    ],
)
def test_an_override_reaches_every_method_that_it_does_in_scikit_learn(name, method, weights):
    parameters = {"weights": weights} | ({"radius": 2.5} if "Radius" in name else {})
    actual, expected = (mirrored(each, name, method, **parameters) for each in (ours, theirs))
    plain = getattr(ours, name)(**parameters).fit(X, Y)
    assert (actual.predict(QUERIES) != plain.predict(QUERIES)).any()
    assert actual.score(QUERIES, Y[:9]) == pytest.approx(expected.score(QUERIES, Y[:9]))
    for call in ("predict", "predict_proba"):
        if hasattr(expected, call):
            assert_close(getattr(actual, call)(QUERIES), getattr(expected, call)(QUERIES))
    graph = "radius_neighbors_graph" if "Radius" in name else "kneighbors_graph"
    assert_close(*(getattr(each, graph)(QUERIES).toarray() for each in (actual, expected)))


@pytest.mark.parametrize("name", ["KNeighborsRegressor", "RadiusNeighborsRegressor"])
def test_a_huge_weight_times_a_huge_target_does_not_overflow(name):
    model = getattr(ours, name)(2, weights="distance").fit([[0], [1e-150]], [1e200, 1e200])
    assert model.predict([[3e-151]]) == pytest.approx([1e200], rel=1e-15)
