"""Bits, sets, codes and places, on every backend and with every kind of query."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs

from knn_accel import KNN
from knn_accel import neighbors as ours
from knn_accel.backends.numba.screen import planes
from knn_accel.index import sphere

from .. import oracle
from ..helpers import assert_same

COUNTING = ["hamming", "jaccard", "bit_hamming", "bit_jaccard"]
METRE = 1 / 6_371_000


def table_for(metric, count, bits=70):
    rng = np.random.default_rng(bits)
    if metric == "haversine":
        return rng.uniform(-1, 1, (count, 2))[rng.integers(count, size=count)] * [np.pi / 2, np.pi]
    flags = rng.random((count, bits)) < rng.choice(
        [0, 0.03, 0.5, 1], (count, 1), p=[0.02, 0.48, 0.48, 0.02]
    )
    return np.packbits(flags, axis=1) if metric.startswith("bit_") else flags


def assert_matches(metric, actual, expected):
    assert_same(actual[1:], expected[1:])
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-12 * (metric == "haversine"))


@pytest.mark.parametrize("metric", COUNTING)
@pytest.mark.parametrize("bits", [1, 13, 70, 530])
def test_any_width_keeps_the_tie_order(knn, metric, bits):
    table = table_for(metric, 1130, bits)
    actual = knn(12, metric=metric).fit(table[30:]).kneighbors(table[:30])
    assert_same(actual, oracle.kneighbors(table[30:], table[:30], 12, metric))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("binary_rows", [False, True])
def test_values_other_than_bits_are_as_in_scipy(knn, metric, binary_rows):
    table = np.random.default_rng(0).choice([0, -0.0, 1, 2.5, -1e300, 1e-320], (720, 11))
    rows, queries = table[20:] == 1 if binary_rows else table[20:], table[:20]
    queries[::2] = queries[::2] == 1
    full = (
        cdist(queries, rows, metric)
        if metric == "hamming"
        else cdist(queries != 0, rows != 0, metric)
    )
    expected = np.sort(full)[:, :10], np.argsort(full, kind="stable")[:, :10]
    assert_same(knn(metric=metric).fit(rows).kneighbors(queries), expected)


@pytest.mark.parametrize("metric", [*COUNTING, "haversine"])
def test_radius_filters_updates_sweeps_and_saving_all_work(knn, tmp_path, metric):
    rows, groups = table_for(metric, 700), np.arange(700) % 9
    model = knn(5, metric=metric, weights="distance").fit(
        rows[:660], groups[:660] % 2, groups[:660]
    )
    model.partial_fit(rows[660:], groups[660:] % 2, groups=groups[660:]).remove([4, 699])
    model.save(tmp_path / "model")
    alive, queries = ~np.isin(np.arange(700), [4, 699]), rows[:15]
    for each in (KNN.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        expected = oracle.eligible_neighbors(
            rows, queries, 5, alive & (groups[:15, None] == groups), metric
        )
        assert_matches(metric, each.kneighbors(queries, within=groups[:15]), expected)
    distances, indices = model.kneighbors(queries, 700 - 2)
    inside = distances <= distances[:, 20:21]
    expected = distances[inside], indices[inside], np.cumsum([0, *inside.sum(axis=1)])
    assert_same(model.radius_neighbors(queries, radius=distances[:, 20]), expected)
    counts = model.radius_neighbors(queries, radius=distances[:, 20], count_only=True)
    assert_same([counts], [inside.sum(axis=1)])
    assert model.sweep(queries, groups[:15] % 2, ks=5).best_score == model.score(
        queries, groups[:15] % 2
    )


@pytest.mark.parametrize(
    "centre",
    [(0.85, 0.04), (np.pi / 2, 1), (-np.pi / 2, 0), (0.3, np.pi)],
    ids=["city", "north", "south", "date line"],
)
def test_places_a_metre_apart_and_their_antipodes(knn, centre):
    rng = np.random.default_rng(0)
    rows = centre + rng.uniform(-10, 10, (300, 2)) * METRE
    rows[:, 0] = np.where(abs(rows[:, 0]) > np.pi / 2, 2 * centre[0] - rows[:, 0], rows[:, 0])
    rows[:, 1] += rng.uniform(-3, 3, 300) * (abs(centre[0]) > 1)
    rows[:, 1] -= 2 * np.pi * (rows[:, 1] > np.pi)
    model = knn(4, metric="haversine").fit(rows)
    assert_matches("haversine", model.kneighbors(), oracle.kneighbors(rows, None, 4, "haversine"))
    opposite = rows[:9] * [-1, 1] + [0, np.pi]
    expected = oracle.kneighbors(rows, opposite, 4, "haversine")[0]
    np.testing.assert_allclose(model.kneighbors(opposite)[0], expected, rtol=0, atol=2e-15)


def test_known_angles():
    model = KNN(3, metric="haversine").fit([[0, METRE], [np.pi / 2, 2], [0, np.pi - METRE]])
    np.testing.assert_allclose(
        model.kneighbors([[0, 0]])[0], [[METRE, np.pi / 2, np.pi - METRE]], 1e-15
    )


def test_a_chord_with_no_allowance_loses_rows_at_the_radius(monkeypatch):
    rows = 0.7 + np.random.default_rng(0).uniform(0, 100, (400, 2)) * METRE
    radii = KNN(3, metric="haversine").fit(rows).kneighbors()[0][:, -1]

    def counts():
        return KNN(metric="haversine").fit(rows).radius_neighbors(radius=radii, count_only=True)

    assert (counts() == 3).all()
    monkeypatch.setattr(sphere, "_chord_error", lambda places: 0.0)
    assert (counts() < 3).any()


def test_a_count_of_shared_bits_with_no_allowance_would_lose_rows():
    """The kernel's formula, for every pair of small sets at its own rdist."""
    total, shared = np.array([(t, s) for t in range(2, 300) for s in range(1, t // 2 + 1)]).T
    rdist = (total - 2 * shared) / (total - shared)
    needed = total * (1 - rdist) / (2 - rdist)
    assert (needed > shared).any()
    assert (needed - planes.ALLOWANCE <= shared).all()


@pytest.mark.parametrize(
    ("metric", "bad", "error", "message"),
    [
        ("bit_hamming", np.ones((5, 9), bool), TypeError, "uint8.*np.packbits"),
        ("bit_jaccard", np.ones((5, 9), np.int8), TypeError, "uint8.*np.packbits"),
        ("haversine", [[0, 0], [48.9, 2.3]], ValueError, r"48.9 in row 1.*np\.radians"),
        ("haversine", np.zeros((5, 3)), ValueError, "has 3"),
    ],
)
def test_rows_that_the_metric_cannot_measure_are_refused(metric, bad, error, message):
    model = KNN(metric=metric).fit(table_for(metric, 20))
    for use in (model.fit, model.kneighbors, model.partial_fit):
        with pytest.raises(error, match=message):
            use(bad)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "haversine"])
def test_the_drop_ins_run_these_metrics(backend, metric):
    rows = table_for(metric, 300)
    model = pickle.loads(
        pickle.dumps(ours.NearestNeighbors(metric=metric, backend=backend).fit(rows))
    )
    expected = (
        theirs.NearestNeighbors(metric=metric, algorithm="brute").fit(rows).kneighbors(rows[:40])[0]
    )
    np.testing.assert_allclose(model.kneighbors(rows[:40])[0], expected, atol=1e-12)


@pytest.mark.forced(metric="cosine")
def test_rows_that_share_no_column_are_at_exactly_1_under_cosine(knn):
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((300, 11)), rng.standard_normal((40, 11))
    rows[:, :5] = queries[:, 5:] = 0
    model = knn(7, metric="cosine").fit(rows)
    distances, indices = model.kneighbors(queries)
    assert (distances == 1).all()
    assert (indices == np.arange(7)).all()
    assert (model.radius_neighbors(queries, radius=1, count_only=True) == 300).all()
