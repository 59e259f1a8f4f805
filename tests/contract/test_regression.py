"""`KNNRegressor`, on every backend."""

import functools
import pickle

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

from knn_accel import KNNRegressor

from .. import hard_inputs, oracle
from ..helpers import assert_same, normal

ROWS, QUERIES = hard_inputs.make("decimal_grid", 400, 30)
QUERIES = np.vstack([ROWS[:2], QUERIES])  # some at distance 0
TARGETS = normal(400, 3, seed=2).astype(float) * 1e3
TRUTH = normal(32, 3, seed=3).astype(float)
GROUPS = np.arange(400) % 5
OUTPUTS = pytest.mark.parametrize("outputs", [0, slice(1), slice(3)], ids=["flat", "one", "three"])


@pytest.fixture
def regressor(backend):
    return functools.partial(KNNRegressor, backend=backend)


@OUTPUTS
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_prediction_is_the_weighted_mean_in_neighbour_order(regressor, weights, outputs):
    targets = TARGETS[:, outputs]
    model = regressor(7, weights=weights).fit(ROWS, targets, GROUPS)
    expected = oracle.means(*oracle.kneighbors(ROWS, QUERIES, 7), targets, weights)
    assert_same([model.predict(QUERIES)], [expected])
    assert model.score(QUERIES, TRUTH[:, outputs]) == r2_score(TRUTH[:, outputs], expected)
    others = oracle.eligible_neighbors(ROWS, None, 7, GROUPS[:, None] != GROUPS)
    assert model.score(outside=True) == r2_score(targets, oracle.means(*others, targets, weights))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_short_list_has_the_mean_of_its_rows_and_an_empty_one_has_nan(regressor, weights):
    model, radii = regressor(7, weights=weights).fit(ROWS, TARGETS), np.linspace(0, 0.5, 32)
    expected = oracle.means(*oracle.up_to_k(ROWS, QUERIES, 7, True, radii), TARGETS, weights)
    assert 0 < np.isnan(expected).mean() < 1
    assert_same([model.predict(QUERIES, radius=radii, allow_fewer=True)], [expected])
    for method in (model.score, model.sweep):
        with pytest.raises(ValueError, match="has no neighbours"):
            method(QUERIES, TRUTH, radius=radii, allow_fewer=True)


def tapered(distances):
    return distances[:, -1:] - distances + 0.01


def worst_gap(truth, predictions):
    return -abs(truth - predictions).max()


@OUTPUTS
def test_each_cell_of_a_sweep_is_the_score_with_those_parameters(regressor, outputs):
    model, truth = regressor().fit(ROWS, TARGETS[:, outputs]), TRUTH[:, outputs]
    grid = {"ks": [1, 2, 9], "weights": ["uniform", "distance", "softmax", tapered]}
    importance = np.arange(32) + 1.0
    by_r2 = model.sweep(QUERIES, truth, sample_weight=importance, **grid)
    by_name = model.sweep(QUERIES, truth, scoring="neg_mean_absolute_error", **grid)
    by_function = model.sweep(QUERIES, truth, scoring=worst_gap, **grid)
    assert len(by_r2.scores) == 12
    for (k, weights), score in by_r2.scores.items():
        predictions = model.set_params(k=k, weights=weights).predict(QUERIES)
        assert score == model.score(QUERIES, truth, importance)
        assert by_name.scores[k, weights] == -mean_absolute_error(truth, predictions)
        assert by_function.scores[k, weights] == worst_gap(truth, predictions)


def test_updates_saves_and_pickles_answer_as_a_fresh_fit(regressor, tmp_path):
    model = regressor(4).partial_fit(ROWS[:380], TARGETS[:380], ids=np.arange(380) * 10)
    model.partial_fit(ROWS[380:], TARGETS[380:], ids=np.arange(380, 400) * 10).remove(ids=[0, 3900])
    model.save(tmp_path / "model")
    kept = np.delete(np.arange(400), [0, 390])
    fresh = KNNRegressor(4, backend="numpy").fit(ROWS[kept], TARGETS[kept])
    for each in (model, KNNRegressor.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same(
            [each.predict(QUERIES), each.predict()], [fresh.predict(QUERIES), fresh.predict()]
        )
        assert each.sweep().scores == fresh.sweep().scores
        found = each.lookup(each.kneighbors(QUERIES, return_distance=False))
        assert_same([found.labels, found.ids], [TARGETS[found.indices], found.indices * 10])


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_a_classification_scorer_is_refused_by_name(scoring):
    with pytest.raises(ValueError, match=f"scoring={scoring} measures a classification"):
        KNNRegressor().fit(ROWS, TARGETS[:, 0]).sweep(scoring=scoring)
