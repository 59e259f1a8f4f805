"""The kernels answer by themselves, exactly, and with little rechecking."""

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import fused
from knn_accel.neighbors import KNeighborsClassifier, KNeighborsRegressor
from tests import hard_inputs, oracle
from tests.helpers import METRICS, assert_same, normal

from .searches import assert_fused_is_exact, fused_search


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_gaussian_data_needs_no_fallback_and_few_rechecks(cuda, metric, p):
    rows, queries = normal(6000, 64), normal(40, 64, seed=1)
    outcome = assert_fused_is_exact(cuda, rows, queries, 10, metric, p)
    assert outcome.retried == 0
    assert outcome.rechecks.mean() < 12


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "manhattan"])
@pytest.mark.parametrize(
    ("rows", "features", "queries", "k"),
    [
        (1, 1, 1, 1),
        (127, 31, 17, 127),
        (129, 33, 33, 3),
        (545, 96, 129, 1),  # the fewest rows that are sampled
        (1025, 128, 32, 7),  # queries stay in the ring
        (700, 161, 35, 2),
        (641, 5, 201, 4),
    ],
)
def test_ragged_sizes(cuda, metric, rows, features, queries, k):
    assert_fused_is_exact(
        cuda, normal(rows, features), normal(queries, features, seed=1), k, metric
    )


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_the_largest_k_with_a_sample(cuda, metric):
    k = fused.LARGEST_K
    rows = normal(fused.list_capacity(k) + 1, 6)
    assert assert_fused_is_exact(cuda, rows, normal(3, 6, seed=1), k, metric).retried == 0


@pytest.mark.parametrize("queries", [5, 40])
def test_turing_has_its_own_instructions(emulated, request, queries):
    if request.config.getoption("--gpu"):
        pytest.skip("the device has only its own architecture")
    emulated.architecture = 75
    cuda = request.getfixturevalue("cuda")
    outcome = assert_fused_is_exact(cuda, normal(1500, 170), normal(queries, 170, seed=1), 5)
    assert outcome.rechecks.mean() < 8


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_more_ties_than_slots_are_settled_in_rounds(cuda, metric):
    rows = normal(2000, 9)
    rows[::4] = 0
    outcome = assert_fused_is_exact(cuda, rows, np.zeros((2, 9)), 10, metric)
    assert outcome.rechecks.min() >= 500


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_list_that_overflows_is_retried(cuda, monkeypatch, metric):
    monkeypatch.setattr(fused, "list_capacity", lambda k: 64)
    outcome = assert_fused_is_exact(cuda, normal(8000, 8), normal(50, 8, seed=1), 4, metric)
    assert 0 < outcome.retried < 50


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_queries_that_overflow_twice_take_the_portable_path(cuda, monkeypatch, metric):
    monkeypatch.setattr(fused, "RETRY_GROWTH", 1)
    rows, queries = normal(3000, 8), normal(6, 8, seed=1)
    rows[::2] = queries[[1, 4]] = 5
    assert fused_search(cuda, rows, queries, 3, metric).unsettled.tolist() == [1, 4]
    actual = KNN(3, metric=metric, backend="cuda").fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, 3, metric))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_query_beyond_fp16_troubles_no_other(cuda, metric):
    queries = normal(5, 16, seed=1)
    queries[2] *= 1e7
    outcome = assert_fused_is_exact(cuda, normal(3000, 16), queries, 5, metric)
    assert (outcome.rechecks > 10).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("name", "metric"),
    [(name, "euclidean") for name in ("offset", "outliers", "near_1e20", "uint8_pixels")]
    + [("farthest_first", "euclidean"), ("outliers", "inner_product")],
)
def test_offsets_outliers_and_order_do_not_spoil_the_screen(cuda, name, metric):
    rows, queries = hard_inputs.make(name, 5000, 20)
    outcome = assert_fused_is_exact(cuda, rows, queries[:-1], 10, metric)  # the last is an outlier
    assert outcome.retried == 0
    assert outcome.rechecks.mean() < 15


def test_zero_rows_do_not_spoil_the_cosine_screen(cuda):
    rows = hard_inputs.make("zero_vectors", 5000, 0)[0]
    assert assert_fused_is_exact(cuda, rows, normal(9, 12), 10, "cosine").rechecks.mean() < 15


def test_a_sweep_gives_the_cpus_scores(backend):
    rows, labels = normal(200, 5), np.arange(200) % 3
    ours, theirs = (
        KNN(backend=name).fit(rows, labels).sweep(weights=["uniform", "distance"]).scores
        for name in (backend, "numpy")
    )
    assert ours == theirs


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_the_drop_ins_give_the_cpus_predictions(backend, kind):
    rows, targets = normal(200, 5), np.arange(400).reshape(200, 2) % 7
    ours, theirs = (
        kind(weights="distance", backend=name).fit(rows, targets).predict(rows[:30] + 1)
        for name in (backend, "numpy")
    )
    assert_same([ours], [theirs])
