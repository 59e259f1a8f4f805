"""The contract for neighbours and distances, on every backend."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax

from .. import hard_inputs, oracle
from ..backends.numba.forcing import FORCED
from ..helpers import METRICS, SCREENED_METRICS, assert_same, awkward_tables, normal


@functools.cache
def hard_case(name, metric):
    rows, queries = hard_inputs.make(name, 2000, 60)
    return rows, queries, oracle.kneighbors(rows, queries, 10, metric)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize("metric", SCREENED_METRICS)
@pytest.mark.parametrize("name", hard_inputs.MAKERS)
@pytest.mark.forced
def test_hard_inputs_get_the_exact_answer(knn, name, metric):
    rows, queries, expected = hard_case(name, metric)
    assert_same(knn(metric=metric).fit(rows).kneighbors(queries), expected)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize(("metric", "p"), METRICS)
@given(tables=awkward_tables(), share=st.sampled_from([0, 0.03, 0.1, 0.5, 1]))
@pytest.mark.forced
def test_any_table_gets_the_exact_answer(knn, always_screen, metric, p, tables, share):
    rows, queries = tables
    k = max(1, int(share * len(rows)))
    actual = knn(k, metric=metric, p=p).fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, k, metric, p))


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize(("metric", "p"), METRICS)
@given(tables=awkward_tables(), k=st.integers(1, 6))
@settings(max_examples=15)
@pytest.mark.forced(methods=FORCED)
@pytest.mark.slow
def test_any_table_gets_its_own_neighbours(knn, always_screen, metric, p, tables, k):
    rows = np.vstack(tables)
    k = min(k, len(rows) - 1)
    actual = knn(k, metric=metric, p=p).fit(rows).kneighbors()
    assert_same(actual, oracle.kneighbors(rows, None, k, metric, p))


@pytest.mark.parametrize("p", [0.3, 1.5, 7.25])
@pytest.mark.parametrize("name", ["offset", "far_clusters", "heavy_tails", "latitude_longitude"])
@pytest.mark.forced(metric="minkowski")
def test_fractional_powers_find_the_same_distances(knn, name, p):
    rows, queries = hard_inputs.make(name, 1500, 30)
    actual = knn(metric="minkowski", p=p).fit(rows).kneighbors(queries)[0]
    expected = oracle.kneighbors(rows, queries, 10, "minkowski", p)[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("metric", SCREENED_METRICS)
@pytest.mark.parametrize("k", [3, 80])
@pytest.mark.forced(methods=["tree", "folded", "sparse"])
@pytest.mark.slow
def test_sparse_rows_with_zero_rows_and_masses_of_ties(knn, metric, k):
    table = (np.random.default_rng(0).random((630, 1100)) < 0.002) * np.float32(-1)
    actual = knn(k, metric=metric).fit(table[30:]).kneighbors(table[:30])
    assert_same(actual, oracle.kneighbors(table[30:], table[:30], k, metric))


@pytest.mark.parametrize(
    ("metric", "name", "p"),
    [("euclidean", "euclidean", 2), ("manhattan", "cityblock", 2), ("cosine", "cosine", 2)]
    + [("chebyshev", "chebyshev", 2)]
    + [("minkowski", "minkowski", p) for p in (0.5, 1, 1.5, 2, 3, 6, np.inf)],
)
@pytest.mark.parametrize("features", [2, 13])
@pytest.mark.forced
def test_distances_are_scipys(knn, metric, name, p, features):
    rows, queries = normal(700, features), normal(20, features, seed=1)
    distances, indices = knn(5, metric=metric, p=p).fit(rows).kneighbors(queries)
    full = cdist(queries, rows, name, **({"p": p} if name == "minkowski" else {}))
    np.testing.assert_array_equal(indices, np.argsort(full)[:, :5])
    np.testing.assert_allclose(distances, np.sort(full)[:, :5], rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.forced(methods=FORCED)
def test_leave_one_out_drops_the_own_index_even_among_duplicates(knn, metric, p, features):
    rows = normal(60, features)[np.random.default_rng(0).integers(60, size=400)]
    actual = knn(4, metric=metric, p=p).fit(rows).kneighbors()
    assert_same(actual, oracle.kneighbors(rows, None, 4, metric, p))


@pytest.mark.parametrize("k", [1, 50, 1000, 1500])
@pytest.mark.forced
def test_any_k_up_to_all_rows(knn, k):
    rows, queries = hard_inputs.make("binary", 1500, 9)
    assert_same(knn().fit(rows).kneighbors(queries, k), oracle.kneighbors(rows, queries, k))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("decimal_grid", 1),
        ("decimal_grid", 130),
        ("low_dimensional_grid", 7),
        ("far_clusters", 7),
        ("far_clusters", 130),
    ],
)
@pytest.mark.forced(methods=["tree", "int8-projections", "float32-projections", "folded"])
@pytest.mark.slow
def test_threads_memory_and_batch_size_do_not_change_the_answer(knn, backend, name, count):
    size = 10_000 if backend == "cuda" else 40_000  # an emulated GPU is slow
    rows, queries = hard_inputs.make(name, size, count)
    expected = oracle.kneighbors_of_many(rows, queries, 10)
    for n_jobs, memory_limit in [(1, None), (3, None), (8, "3MB")]:
        model = knn(n_jobs=n_jobs, memory_limit=memory_limit).fit(rows)
        assert_same(model.kneighbors(queries), expected)


@pytest.mark.parametrize("metric", SCREENED_METRICS)
@pytest.mark.parametrize("scale", [1e-30, 1e4, 1e30, 1e120])
@pytest.mark.forced
def test_queries_far_outside_the_training_range(knn, metric, scale):
    rows, queries = normal(900, 12), normal(20, 12, seed=1).astype(np.float64)
    queries[::2] *= scale
    actual = knn(metric=metric).fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, 10, metric))


@pytest.mark.parametrize("features", [1, 100_000])
@pytest.mark.forced(methods=["tree", "folded", "sparse"])
@pytest.mark.slow
def test_one_feature_and_a_hundred_thousand(knn, features):
    signs = np.random.default_rng(0).choice(np.int8([-127, 127]), (6, features))
    rows = np.repeat(signs, 5, axis=0)  # equal rows give the largest possible integer sums
    rows[::2, ::7] = 0
    assert_same(knn(3).fit(rows).kneighbors(signs), oracle.kneighbors(rows, signs, 3))


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e200, 1e307])
@pytest.mark.forced(metric="cosine")
def test_cosine_ignores_any_magnitude(knn, scale):
    rows = normal(300, 9).astype(np.float64) * scale
    actual = knn(metric="cosine").fit(rows).kneighbors(rows[:20])
    assert_same(actual, oracle.kneighbors(rows, rows[:20], 10, "cosine"))
    assert (actual[0][:, 0] == 0).all()


@pytest.mark.forced(metric="cosine")
def test_a_zero_vector_is_at_one_from_every_row_under_cosine(knn):
    model = knn(4, metric="cosine").fit([[1, 0], [0, 0], [-3, 0], [2, 0]])
    distances, indices = model.kneighbors([[5, 0], [0, 0]])
    assert distances.tolist() == [[0, 0, 1, 2], [1, 1, 1, 1]]
    assert indices.tolist() == [[0, 3, 1, 2], [0, 1, 2, 3]]


@pytest.mark.forced
def test_a_huge_constant_column_is_no_overflow(knn):
    model = knn(1).fit([[1e300, 1.0], [1e300, 5.0]])
    assert_same(model.kneighbors([[1e300, 4.0]]), (np.array([[1.0]]), np.array([[1]])))


def test_an_empty_batch_gives_empty_arrays(knn):
    model = knn(3, weights="distance").fit(normal(20, 4), ["a", "b"] * 10)
    empty = np.empty((0, 4))
    assert_same(model.kneighbors(empty), (np.empty((0, 3)), np.empty((0, 3), np.int64)))
    assert_same([model.predict(empty)], [np.empty(0, "U1")])
    assert model.set_params(weights="uniform").predict_proba(empty).shape == (0, 2)


@pytest.mark.forced(metric="cosine")
def test_mostly_zero_rows_with_a_tiny_centre_keep_the_tie_order_under_cosine(knn):
    rng = np.random.default_rng(0)
    rows = softmax(rng.standard_normal((1500, 32)) * 100, axis=1) * (rng.random((1500, 1)) < 0.2)
    actual = knn(3, metric="cosine").fit(rows).kneighbors(rows[:30])
    assert_same(actual, oracle.kneighbors(rows, rows[:30], 3, "cosine"))


@pytest.mark.forced(metric="inner_product")
def test_inner_products_far_beyond_the_typical_ones(knn):
    rng = np.random.default_rng(0)
    rows, queries = rng.random((20_000, 8)) * 1e-150, rng.random((8, 8)) * 1e-140
    rows[1::10] = rng.random((2000, 8)) * 1e153
    actual = knn(3, metric="inner_product", n_jobs=1).fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, 3, "inner_product"))
