"""The kernels answer by themselves, exactly, and with little rechecking."""

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import fused, screens
from knn_accel.index import dispatch
from tests import hard_inputs, oracle
from tests.helpers import METRICS, assert_same, normal

from .searches import assert_fused_is_exact, rechecks, resident_rows


@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("minkowski", 1.5), ("minkowski", 0.5)])
def test_gaussian_data_needs_no_fallback_and_few_rechecks(cuda, metric, p):
    rows, queries = normal(6000, 64), normal(40, 64, seed=1)
    outcome = assert_fused_is_exact(cuda, rows, queries, 10, metric, p)
    assert not outcome.retried
    assert rechecks(outcome).mean() < 22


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
    assert not assert_fused_is_exact(cuda, rows, normal(3, 6, seed=1), k, metric).retried


@pytest.mark.parametrize(("architecture", "queries"), [(75, 5), (75, 40), (89, 40)])
def test_other_cards_have_their_own_instructions_or_tile(emulated, request, architecture, queries):
    if request.config.getoption("--gpu"):
        pytest.skip("the device has only its own architecture")
    emulated.architecture = architecture
    cuda = request.getfixturevalue("cuda")
    outcome = assert_fused_is_exact(cuda, normal(1500, 170), normal(queries, 170, seed=1), 5)
    assert rechecks(outcome).mean() < 13


def on_a_sphere(count, features=12):
    """Different rows, all exactly as far from the origin, and not whole numbers."""
    bits = np.arange(count)[:, None] >> np.arange(features) & 1
    return bits[np.random.default_rng(0).permutation(count)] - 0.5


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_more_ties_than_slots_are_settled_in_rounds(cuda, metric):
    rows = normal(2000, 12) + 9
    rows[::4] = on_a_sphere(500)
    outcome = assert_fused_is_exact(cuda, rows, np.zeros((2, 12)), 10, metric)
    assert rechecks(outcome).min() >= 500


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_list_that_overflows_is_retried(cuda, monkeypatch, metric):
    monkeypatch.setattr(fused, "list_capacity", lambda k: 64)
    outcome = assert_fused_is_exact(cuda, normal(8000, 8), normal(50, 8, seed=1), 4, metric)
    (retried,) = outcome.retried
    assert 0 < retried < 50


@pytest.mark.parametrize(("metric", "attempts"), [("euclidean", 3), ("manhattan", 2)])
def test_only_queries_that_always_overflow_measure_every_row(cuda, monkeypatch, metric, attempts):
    monkeypatch.setattr(screens, "FLOAT64_TERMS", 0)  # so that they go one at a time
    rows, queries = normal(3000, 12) + 9, normal(6, 12, seed=1) + 9
    rows[::2], queries[[1, 4]] = on_a_sphere(1500), 0
    assert assert_fused_is_exact(cuda, rows, queries, 3, metric).retried == (2,) * attempts


@pytest.mark.parametrize(("rows", "k"), [(1, 1), (130, 130), (2100, 1), (2100, 300)])
def test_measuring_every_row_keeps_the_tie_order(cuda, rows, k):
    table = normal(rows + 2, 3).round(1)
    assert_fused_is_exact(cuda, table[2:], table[:2], k, only=slice(-1, None))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int16, np.int64, bool])
def test_the_direct_screen_reads_every_dtype(cuda, dtype):
    table = abs(30 * normal(1510, 19)).clip(0, 255).round(1) * (normal(1510, 19, seed=1) > 0)
    rows = table[10:].astype(dtype)
    for queries in (table[:10], table[:10].astype(dtype)):
        outcome = assert_fused_is_exact(cuda, rows, queries, 5, "manhattan")
        assert rechecks(outcome).mean() < 20


def test_a_power_too_small_for_float32_still_finds_an_equal_row(cuda):
    model = KNN(1, metric="minkowski", p=1e-50, backend="cuda").fit(np.arange(100.0)[:, None])
    assert model.kneighbors([[50.0]], return_distance=False).tolist() == [[50]]


def test_a_hash_collision_makes_no_row_a_copy(emulated):
    line = "hash = mixed(mixed(hash + 1) + identity(number));"
    emulated.edit_source = lambda source: source.replace(line, "")
    cuda, rows = dispatch.load_backend("cuda"), normal(700, 4)
    assert resident_rows(cuda, rows).fused.screens[0].rows.repeats is None
    assert_fused_is_exact(cuda, rows, rows[-3:], 2)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product"])
def test_a_radius_too_wide_for_a_list_troubles_no_other_query(cuda, metric):
    rows, queries = normal(1500, 6), normal(7, 6, seed=1)
    distances, indices = oracle.kneighbors(rows, queries, len(rows), metric)
    counts = np.array([3, 1400, 1, 40, 1100, 1024, 9])
    inside = np.arange(len(rows)) < counts[:, None]
    model = KNN(metric=metric, backend="cuda").fit(rows)
    actual = model.radius_neighbors(queries, radius=distances[np.arange(7), counts - 1])
    assert_same(actual, (distances[inside], indices[inside], np.r_[0, counts.cumsum()]))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_query_beyond_fp16_troubles_no_other(cuda, metric):
    queries = normal(5, 16, seed=1)
    queries[2] *= 1e7
    outcome = assert_fused_is_exact(cuda, normal(3000, 16), queries, 5, metric)
    assert (rechecks(outcome) > 20).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("name", "metric"),
    [(name, "euclidean") for name in ("offset", "outliers", "near_1e20", "uint8_pixels")]
    + [("farthest_first", "euclidean"), ("outliers", "inner_product")],
)
def test_offsets_outliers_and_order_do_not_spoil_the_screen(cuda, name, metric):
    rows, queries = hard_inputs.make(name, 5000, 20)
    outcome = assert_fused_is_exact(cuda, rows, queries[:-1], 10, metric)  # the last is an outlier
    assert not outcome.retried
    assert rechecks(outcome).mean() < 25


def test_zero_rows_do_not_spoil_the_cosine_screen(cuda):
    rows = hard_inputs.make("zero_vectors", 5000, 0)[0]
    assert rechecks(assert_fused_is_exact(cuda, rows, normal(9, 12), 10, "cosine")).mean() < 25
