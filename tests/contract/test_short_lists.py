"""Up to k neighbours: `allow_fewer`, `radius`, and the votes of short lists, on every backend."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .. import hard_inputs, oracle
from ..helpers import METRICS, assert_same, awkward_tables, normal

ROWS, QUERIES = hard_inputs.make("decimal_grid", 500, 24)
LABELS = np.array(["ant", "bee", "cat"])[np.arange(500) % 7 % 3]
# Tenant 0 has no rows, 1 has three, 2 has six and 3 has the rest.
TENANTS = np.select([np.arange(500) % 170 == 3, np.arange(500) % 80 == 50], [1, 2], 3)
ASKING = np.arange(24) % 4
ALLOWED = ASKING[:, None] == TENANTS
SHORT = {"within": ASKING, "allow_fewer": True}


def test_places_that_no_eligible_row_takes_are_minus_one_at_infinity(knn):
    model = knn(5).fit(ROWS, groups=TENANTS)
    expected = oracle.up_to_k(ROWS, QUERIES, 5, ALLOWED)
    assert (expected[1][:4] >= 0).sum(axis=1).tolist() == [0, 3, 5, 5]
    assert_same(model.kneighbors(QUERIES, **SHORT), expected)
    own = oracle.up_to_k(ROWS, None, 5, TENANTS[:, None] == TENANTS)
    assert_same(model.kneighbors(within=True, allow_fewer=True), own)


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.forced
def test_a_row_at_exactly_the_radius_is_kept_and_one_bit_beyond_is_not(knn, metric, p):
    model = knn(6, metric=metric, p=p).fit(ROWS[:400]).partial_fit(ROWS[400:420])
    exact = oracle.kneighbors(ROWS[:420], QUERIES, 24, metric, p)[0].diagonal()
    for radii in (exact, np.nextafter(exact, -np.inf if metric == "inner_product" else 0)):
        expected = oracle.up_to_k(ROWS[:420], QUERIES, 6, True, radii, metric, p)
        assert_same(model.kneighbors(QUERIES, radius=radii, allow_fewer=True), expected)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize(("metric", "p"), METRICS)
@given(tables=awkward_tables(80), k=st.integers(1, 90), seed=st.integers(0, 99))
@settings(max_examples=8)
@pytest.mark.forced
def test_any_table_filter_and_radius_get_the_exact_lists(
    knn, always_screen, metric, p, tables, k, seed
):
    (rows, queries), rng = tables, np.random.default_rng(seed)
    where = rng.random(len(rows)) < rng.choice([0.1, 0.7, 1])
    distances = oracle.kneighbors(rows, queries, len(rows), metric, p)[0]
    radii = distances[np.arange(len(queries)), rng.integers(len(rows), size=len(queries))]
    model = knn(k, metric=metric, p=p).fit(rows)
    actual = model.kneighbors(queries, where=where, radius=radii, allow_fewer=True)
    assert_same(actual, oracle.up_to_k(rows, queries, k, where, radii, metric, p))


@pytest.mark.parametrize("metric", ["haversine", "hamming", "jaccard"])
def test_places_and_counts_have_short_lists_too(knn, metric):
    rng = np.random.default_rng(0)
    table = rng.uniform(-1, 1, (524, 2)) if metric == "haversine" else rng.random((524, 40)) < 0.3
    table[100:130] = table[0]  # more copies than k
    rows, queries = table[:500], np.vstack([table[:4], table[-20:]])
    radius = {"haversine": 0.09, "hamming": 0.26, "jaccard": 0.6}[metric]
    model = knn(5, metric=metric).fit(rows, groups=TENANTS)
    for scope, allowed in [({"radius": radius}, True), ({"within": ASKING}, ALLOWED)]:
        expected = oracle.up_to_k(rows, queries, 5, allowed, scope.get("radius", np.inf), metric)
        distances, indices = model.kneighbors(queries, allow_fewer=True, **scope)
        assert 0 < np.mean(indices == -1) < 1
        assert_same([indices], expected[1:])
        np.testing.assert_allclose(distances, expected[0], rtol=1e-12)


def test_a_model_with_fewer_than_k_rows_or_none_answers_too(knn):
    model = knn(3).fit([[0], [4]], ["a", "b"])
    assert_same(model.kneighbors([[1]], allow_fewer=True), ([[1, 3, np.inf]], [[0, 1, -1]]))
    assert model.kneighbors(allow_fewer=True)[1].tolist() == [[1, -1, -1], [0, -1, -1]]
    assert model.predict_proba([[1]], allow_fewer=True).tolist() == [[0.5, 0.5]]
    model.remove([0, 1]).set_params(class_weight="balanced")
    assert_same(model.kneighbors([[1]], allow_fewer=True), ([[np.inf] * 3], [[-1] * 3]))
    assert model.kneighbors(allow_fewer=True)[1].shape == (0, 3)
    assert model.predict_proba([[1]], allow_fewer=True).shape == (1, 0)
    assert model.predict([[1]], allow_fewer=True, outlier_label="none").tolist() == ["none"]
    assert model.sweep([[1]], ["a"], allow_fewer=True).best_score == 0


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ({"k": 501}, "k=501 is larger"),
        ({"within": ASKING[::-1]}, "Query 2 has only 3 eligible rows"),
        ({"radius": np.where(np.arange(24) == 7, 1e-9, 99)}, "Query 7 has only 0 rows within"),
    ],
)
def test_a_short_list_is_otherwise_an_error_that_names_the_option(knn, scope, message):
    with pytest.raises(ValueError, match=f"{message}.*allow_fewer=True"):
        knn(5).fit(ROWS, groups=TENANTS).kneighbors(QUERIES + 0.01, **scope)


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
def test_votes_use_the_rows_that_there_are(knn, weights):
    model = knn(5, weights=weights).fit(ROWS, LABELS, TENANTS)
    shares, winners = np.zeros((24, 3)), np.full(24, "nobody")
    for i, (distances, indices) in enumerate(zip(*oracle.up_to_k(ROWS, QUERIES, 5, ALLOWED))):  # noqa: B905
        if (found := indices >= 0).any():
            classes, votes, total = oracle.tallies(
                [distances[found]], [indices[found]], LABELS, weights
            )
            shares[i], winners[i] = votes / total, classes[votes.argmax()]
    tolerance = 1e-12 if weights == "softmax" else 0
    np.testing.assert_allclose(model.predict_proba(QUERIES, **SHORT), shares, rtol=tolerance)
    assert_same([model.predict(QUERIES, outlier_label="nobody", **SHORT)], [winners])
    truth = np.where(winners == "nobody", "ant", winners)
    assert model.score(QUERIES, truth, **SHORT) == 0.75
    swept = model.sweep(QUERIES, truth, ks=[2, 5], **SHORT).scores
    assert swept[5, weights] == 0.75
    assert swept[2, weights] == model.set_params(k=2).score(QUERIES, truth, **SHORT)


def test_a_callable_may_give_any_weight_to_a_place_that_no_row_takes(knn):
    model = knn(3, weights=lambda d: np.where(np.isinf(d), np.nan, 1 + d)).fit([[0], [2]], [0, 1])
    shares = model.predict_proba([[0], [50]], radius=9, allow_fewer=True)
    assert shares.tolist() == [[0.25, 0.75], [0, 0]]


@pytest.mark.parametrize(
    ("classes", "label", "dtype"),
    [
        (np.uint8([1, 2]), 9, "uint8"),
        (np.uint8([1, 2]), -1, "int64"),
        ([1, 2], np.nan, "float64"),
        ([1, 2**60 + 1], 0.5, "object"),
        ([1, 2], "none", "object"),
        ([True, False], -1, "object"),
    ],
)
def test_a_query_with_no_neighbours_needs_an_outlier_label_of_any_type(knn, classes, label, dtype):
    model, scope = knn(1).fit([[0], [9]], classes), {"radius": 1, "allow_fewer": True}
    with pytest.raises(ValueError, match=r"Query 1 has no neighbours.*outlier_label"):
        model.predict([[9], [5]], **scope)
    predicted = model.predict([[9], [5]], outlier_label=label, **scope)
    np.testing.assert_array_equal(predicted, np.array([classes[1], label], dtype), strict=True)


def test_full_lists_are_the_same_with_the_option(knn):
    model, queries = knn().fit(normal(300, 5)), normal(9, 5, seed=1)
    assert_same(model.kneighbors(queries, radius=np.inf), model.kneighbors(queries))
    assert_same(model.kneighbors(queries, allow_fewer=True), model.kneighbors(queries))


def test_a_scorer_is_never_given_a_query_with_no_neighbours(knn):
    model = knn(1).fit([[0], [1]], ["a", "b"])
    with pytest.raises(ValueError, match="Query 1 has no neighbours, and so no prediction"):
        model.sweep([[0], [9]], ["a", "b"], radius=1, allow_fewer=True, scoring="accuracy")


def test_rows_at_the_very_radius_are_found_whatever_a_sample_held(knn):
    rows = np.full((4000, 4), 9)
    rows[:, 1] += np.arange(4000)
    rows[-300::100] = np.eye(4)[:3]
    model = knn(5, metric="manhattan").fit(rows)
    indices = model.kneighbors(np.zeros((2, 4)), radius=1, allow_fewer=True)[1]
    assert indices.tolist() == [[3700, 3800, 3900, -1, -1]] * 2
