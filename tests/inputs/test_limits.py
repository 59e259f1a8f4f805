"""Values at the edge of float64: the answer is right, or it is refused."""

import numpy as np
import pytest
from scipy import sparse

from knn_accel import KNN, KNNRegressor, neighbors
from knn_accel.impute import KNNImputer
from knn_accel.neighbors import KNeighborsClassifier

from .. import oracle
from ..helpers import assert_same, normal

LARGEST = np.finfo(float).max
UNIFORM = np.random.default_rng(0).random((400, 3))


@pytest.mark.parametrize(
    ("metric", "p", "scale"),
    [
        ("minkowski", 100, 0.004),  # only the nearest few of a list underflow
        ("euclidean", 2, 1e-170),
        ("euclidean", 2, 1e-157),  # no square is 0, but they have lost their digits
        ("inner_product", 2, 1e-170),
    ],
)
def test_distances_that_underflow_are_refused(knn, metric, p, scale):
    model = knn(50, metric=metric, p=p).fit(UNIFORM * scale)
    radius = 0 if metric == "inner_product" else scale / 10
    for search in (
        model.kneighbors,
        lambda: model.kneighbors(UNIFORM[:30] * scale * 0.99),
        lambda: model.radius_neighbors(radius=radius),
        lambda: model.radius_neighbors(radius=radius, count_only=True),
    ):
        with pytest.raises(ValueError, match=r"underflow.*Scale the data up"):
            search()


def test_underflow_is_refused_in_float32_and_between_places(knn):
    with pytest.raises(ValueError, match="smaller p"):
        knn(metric="minkowski", p=100).fit(np.float32(UNIFORM * 0.004)).kneighbors()
    with pytest.raises(ValueError, match="underflow"):
        knn(metric="haversine").fit(UNIFORM[:, :2] * 1e-170).kneighbors()


@pytest.mark.parametrize(("metric", "p"), [("minkowski", 100), ("euclidean", 2)])
def test_copies_and_harmless_tiny_values_are_no_underflow(knn, metric, p):
    rows = np.repeat(UNIFORM[:40], 3, axis=0) * [9, 9, 1e-200]
    model = knn(5, metric=metric, p=p).fit(rows)
    assert_same(model.kneighbors(), oracle.kneighbors(rows, None, 5, metric, p))
    assert model.radius_neighbors(radius=0, count_only=True).tolist() == [2] * 120


def test_the_smallest_gap_whose_square_keeps_its_digits_is_the_limit():
    model = KNN(1).fit([[0.0], [1.0]])
    assert model.kneighbors([[2.0**-511]])[0] == 2.0**-511
    with pytest.raises(ValueError, match="underflow"):
        model.kneighbors([[2.0**-511 * (1 - 2.0**-40)]])


def test_neighbouring_floats_that_are_not_themselves_tiny_can_underflow():
    value = 2.0**-460
    with pytest.raises(ValueError, match="underflow"):
        KNN(1).fit([[value], [1.0]]).kneighbors([[np.nextafter(value, 1)]])


def test_underflow_in_one_of_many_batches_or_segments_is_refused(monkeypatch):
    monkeypatch.setattr("knn_accel.index.memory.max_queries", lambda *arguments: 1)
    queries = np.zeros((40, 1))
    queries[7] = 1e-200
    model = KNN(1, backend="numpy").fit(np.arange(1.0, 20)[:, None]).partial_fit([[0.0]])
    with pytest.raises(ValueError, match="underflow"):
        model.kneighbors(queries)


HASHES = 2**62 + np.random.default_rng(0).integers(4, size=(120, 6))


def differing_shares(rows, queries, k):
    shares = (queries[:, None].astype(object) != rows.astype(object)).sum(axis=2) / rows.shape[1]
    indices = np.argsort(shares, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(shares, indices, axis=1), indices


@pytest.mark.parametrize(
    ("rows", "queries"),
    [
        (HASHES[:100], HASHES[100:] + 1),
        (-HASHES[:100], -HASHES[100:]),
        (np.uint64(HASHES[:100]) * 3, np.uint64(HASHES[100:]) * 3),
        (HASHES[:100], np.uint64(HASHES[100:])),
        (-HASHES[:100], (-HASHES[100:]).view(np.uint64)),
        (HASHES[:100], np.float64(HASHES[100:])),
        (np.float64(HASHES[:100]), HASHES[100:]),
        (HASHES[:100] - 2**62 + 2**53 - 3, HASHES[100:] - 2**62 + 2**53),
    ],
)
def test_hamming_tells_apart_integers_that_float64_does_not(knn, rows, queries):
    model = knn(5, metric="hamming").fit(rows[:95]).partial_fit(rows[95:])
    assert_same(model.kneighbors(queries), differing_shares(rows, queries, 5))


def test_hamming_is_exact_on_sparse_hashes_and_in_a_drop_in():
    rows = HASHES * (HASHES % 4 > 0)
    model = neighbors.NearestNeighbors(metric="hamming").fit(sparse.csr_array(rows[:100]))
    assert_same(model.kneighbors(rows[100:]), differing_shares(rows[:100], rows[100:], 5))


def test_hamming_refuses_large_integers_that_another_type_would_round():
    pandas = pytest.importorskip("pandas")
    model = KNN(1, metric="hamming").fit(HASHES[:, :2])
    for call in (
        lambda: model.kneighbors([[2**62 + 1, 0.5]]),
        lambda: model.fit([[2**63 + 1, -1]]),
        lambda: model.fit(HASHES.astype(object)),
        lambda: model.fit(pandas.DataFrame({0: HASHES[:, 0], 1: 0.5})),
        lambda: model.partial_fit([[0.5, 1.5]]),
    ):
        with pytest.raises(ValueError, match="one dtype"):
            call()
    assert model.kneighbors([[2**62, 1e300]])[0] == 0.5


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_the_mean_of_huge_targets_is_not_infinite(backend, weights):
    small = np.random.default_rng(0).uniform(0.5, 1, (400, 2)) * [1, -1]
    small[:50] = 1
    scale = 2.0**1023

    def predict(targets):
        model = KNNRegressor(7, weights=weights, backend=backend).fit(UNIFORM, targets)
        return model.predict(), model.score(), model.sweep(ks=[1, 7]).scores[7, weights]

    (means, score, swept), (huge_means, *huge_scores) = predict(small), predict(small * scale)
    assert_same([huge_means], [means * scale])
    assert huge_scores == [score, swept]
    assert (predict(np.full(400, LARGEST))[0] > LARGEST * (1 - 1e-15)).all()
    assert np.isfinite(predict(np.full(400, LARGEST))[0]).all()


def test_the_drop_ins_and_the_imputer_take_the_mean_of_huge_values():
    targets = np.full(400, 2.0**1023)
    for model in (neighbors.KNeighborsRegressor(4), neighbors.RadiusNeighborsRegressor(0.5)):
        assert model.fit(UNIFORM, targets).predict(UNIFORM[:2]).tolist() == [2.0**1023] * 2
    filled = KNNImputer().fit(targets[:, None]).transform([[np.nan]])
    assert filled.tolist() == [[2.0**1023]]


def test_sizes_past_a_limit_are_refused_at_once():
    rows, labels = normal(80, 4), np.arange(80) % 3
    model = KNN().fit(rows, labels)
    for call in (
        lambda: model.sweep(ks=range(1, 10**10)),
        lambda: model.sweep(top=range(1, 10**10)),
        lambda: KNN(10**9).fit(rows, labels).sweep(),
    ):
        with pytest.raises(ValueError, match="limit"):
            call()
    for model in (
        KNN(metric="minkowski", p=10**400),
        KNeighborsClassifier(p=10**400),
        KNN(temperature=10**400),
    ):
        with pytest.raises(ValueError, match="must be a positive number"):
            model.fit(rows, labels)
