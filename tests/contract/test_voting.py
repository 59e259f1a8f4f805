"""The contract for predictions, on every backend."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from knn_accel import KNN
from knn_accel.backends.portable.vote import FEW_CLASSES

from .. import hard_inputs, oracle
from ..helpers import assert_same, normal


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_votes_are_added_in_neighbour_order(knn, weights, leave_one_out):
    rows, queries = hard_inputs.make("decimal_grid", 400, 60)
    rows[200:220] = rows[:20]
    queries = None if leave_one_out else queries
    labels = np.random.default_rng(0).integers(4, size=400) * 3
    classes, votes, totals = oracle.tallies(*oracle.kneighbors(rows, queries, 12), labels, weights)
    model = knn(12, weights=weights).fit(rows, labels)
    tolerance = 1e-12 if weights == "softmax" else 0
    np.testing.assert_allclose(model.predict_proba(queries), votes / totals, rtol=tolerance)
    assert_same([model.predict(queries)], [classes[votes.argmax(axis=1)]])
    if leave_one_out:
        assert model.score() == model.score(None, labels) == np.mean(model.predict() == labels)


def test_a_tied_vote_goes_to_the_first_class(knn):
    assert knn(2).fit([[0], [3]], ["z", "a"]).predict([[1]]).tolist() == ["a"]


def test_only_exact_matches_vote_under_distance_weights(knn):
    model = knn(3, weights="distance").fit([[0], [1e-9], [1e-9]], [1, 0, 0])
    assert model.predict_proba([[0]]).tolist() == [[0, 1]]


def test_weights_do_not_overflow(knn):
    model = knn(2, metric="manhattan", weights="distance").fit([[1e-320], [3e-320]], [0, 1])
    np.testing.assert_allclose(model.predict_proba([[0.0]]), [[0.75, 0.25]])
    model = knn(2, metric="inner_product", weights="softmax").fit([[1e6], [-1e6]], [0, 1])
    assert model.predict_proba([[1e6]]).tolist() == [[1, 0]]


def test_a_callable_gets_host_distances(knn):
    def farthest_wins(distances):
        assert (type(distances), distances.dtype) == (np.ndarray, np.float64)
        return distances

    model = knn(2, weights=farthest_wins).fit([[1], [3]], [0, 1])
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]


def assert_predicts_its_own_labels(knn, labels):
    rows = [[0], [1], [2]]
    model = knn(1).fit(rows, labels)
    assert_same([model.predict(rows)], [np.asarray(labels)])
    assert model.score(rows, labels) == 1


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["cat", "=dog", "007"]),
        np.array(["cat", "dog", ""], object),
        np.int8([-1, 1, 1]),
        np.float32([0, 1, 2]),
        np.array([True, False, True]),
        np.uint64([2**64 - 1, 2**40, 2**64 - 2]),
        np.array([3, 5_000_000, 3]),
        np.array([7, 7, 7]),
        np.array(["2020-01-01", "2021-01-01", "1999-01-01"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predictions_come_back_in_the_labels_type(knn, labels):
    assert_predicts_its_own_labels(knn, labels)


@pytest.mark.parametrize(
    "labels",
    [
        [2**63 + 1, 2**63 + 2, 5],
        [2**53 + 1, 2**53, 1.0],
        [2**70, 1, 2],
        [1e19, 2e19, 0.0],
        ["a", "a\0", "b"],
        [b"a", b"b", b"c"],
        np.array(["a", "b", "c"], np.dtypes.StringDType()),
    ],
    ids=str,
)
def test_distinct_labels_stay_distinct(labels):
    rows = [[0], [1], [2]]
    model = KNN(1).fit(rows, labels)
    assert model.predict(rows).tolist() == list(labels)
    assert model.score(rows, labels) == 1
    assert model.score(rows, labels[::-1], sample_weight=[1, 2, 1]) == 0.5


def test_ten_thousand_classes(knn):
    rows, labels = normal(10_000, 8), np.arange(10_000)[::-1]
    assert_same([knn(1).fit(rows, labels).predict(rows[:40])], [labels[:40]])


def test_the_textbook_iris_script_scores_one(knn):
    X, y = load_iris(return_X_y=True)
    split = train_test_split(X[:100], y[:100].astype(float), test_size=0.3, random_state=0)
    X_train, X_test, y_train, y_test = split
    assert knn().fit(X_train, y_train).score(X_test, y_test) == 1.0


def test_predictions_equal_the_textbook_formula_on_overlapping_classes(knn):
    labels = np.arange(600) % 3
    rows, queries = normal(600, 4) + 0.5 * labels[:, None], normal(100, 4, seed=1)
    nearest = labels[np.argsort(cdist(queries, rows))[:, :3]]
    expected = [np.argmax(np.bincount(line)) for line in nearest]
    assert knn(k=3).fit(rows, labels).predict(queries).tolist() == expected


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("k", [1, 7, 150])
def test_a_vote_among_many_classes_tallies_only_those_present(knn, weights, k):
    rng = np.random.default_rng(0)
    rows, queries = rng.integers(6, size=(900, 3)), rng.integers(6, size=(40, 3)) / 2
    labels = rows @ [1, 6, 36] + rng.integers(3, size=900) * 50
    classes, votes, _ = oracle.tallies(*oracle.kneighbors(rows, queries, k), labels, weights)
    assert len(classes) > max(k, FEW_CLASSES)
    model = knn(k, weights=weights).fit(rows, labels)
    assert_same([model.predict(queries)], [classes[votes.argmax(axis=1)]])
