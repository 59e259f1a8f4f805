"""Lists that are much of the table, and masses of exact ties."""

import numpy as np
import pytest
from scipy import sparse

from knn_accel import KNN
from knn_accel.backends import ties
from knn_accel.backends.numba import all_pairs, exhaustive
from knn_accel.backends.numba.exact import grid, reservoir
from knn_accel.backends.numba.planner import Planner
from knn_accel.backends.numba.sparse.sparse_methods import SparseMethods
from knn_accel.backends.portable import dense_scan
from knn_accel.backends.sparse import inverted, sparse_scan

from .. import oracle
from ..helpers import assert_same, normal, searcher_of
from ..sparse_inputs import ALL_METRICS, texts

pytestmark = pytest.mark.cpu_only

SPREADS = {
    "even": lambda rng: rng.random((700, 1)),
    "one outlier": lambda rng: np.r_[1e150, rng.random(699)][:, None],
    "few values": lambda rng: rng.integers(3, size=(700, 1)),
    "near ties": lambda rng: rng.integers(1, 4, (700, 1)) + rng.integers(9, size=(700, 1)) / 2**50,
    "every size": lambda rng: 2.0 ** rng.integers(-900, 400, (700, 1)),
    "rising": lambda rng: np.arange(700)[:, None],
    "all equal": lambda rng: np.ones((700, 1)),
    "subnormal": lambda rng: rng.integers(99, size=(700, 1)) * 5e-324,
}


@pytest.mark.parametrize("k", [20, 65, 300, 700])
@pytest.mark.parametrize("spread", SPREADS)
def test_long_lists_are_in_order_however_their_distances_spread(knn, spread, k):
    rows = SPREADS[spread](np.random.default_rng(0))
    model, queries = knn(k, metric="manhattan").fit(rows), rows[1:10]
    distances, indices = oracle.kneighbors(rows, queries, k, "manhattan")
    assert_same(model.kneighbors(queries), (distances, indices))
    radius = distances[:, k // 2]
    is_inside = distances <= radius[:, None]
    expected = np.where(is_inside, distances, np.inf), np.where(is_inside, indices, -1)
    assert_same(model.kneighbors(queries, radius=radius, allow_fewer=True), expected)


@pytest.mark.parametrize(
    ("lanes", "features", "share"),
    [(8, 21, 0.2), (16, 21, 0.2), (16, 2 * grid.STRIP_COLUMNS + 9, 0.03)],
)
@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"]
)
def test_a_grid_of_pairs_has_the_formula_s_bits(monkeypatch, metric, lanes, features, share):
    """Neither count is a multiple of a grid's side, and some pairs share no column."""
    side, build, sides = exhaustive.grid_side, exhaustive.routine, set()
    monkeypatch.setattr(exhaustive, "LEAST_GRID_TERMS", 0)
    monkeypatch.setattr("knn_accel.backends.numba.searcher.DIRECT_COST", 0)
    monkeypatch.setattr(exhaustive, "grid_side", lambda _, metric: side(lanes, metric))
    monkeypatch.setattr(exhaustive, "routine", lambda *a: sides.add(a[1].side) or build(*a))
    table = normal(190, features) * (np.random.default_rng(1).random((190, features)) < share)
    table[[0, 50]] = 0
    queries, rows = np.split(table, [41])
    model = KNN(149, metric=metric, backend="numba", n_jobs=1).fit(rows)
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 149, metric))
    assert sides == {lanes // 4}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "chebyshev"])
@pytest.mark.parametrize("k", [3, 100])
def test_wide_rows_that_no_screen_can_part_measure_each_pair_once(metric, k):
    rows = (
        np.linalg.qr(normal(600, 150))[0].T if metric != "chebyshev" else np.sign(normal(150, 600))
    )
    rows[7] = 0
    model = KNN(k, metric=metric, backend="numba", n_jobs=2).fit(rows)
    assert_same(model.kneighbors(rows), oracle.kneighbors(rows, rows, k, metric))
    assert searcher_of(model).answered[all_pairs.NAME] == 150


@pytest.mark.parametrize(("metric", "p"), ALL_METRICS)
def test_long_lists_of_sparse_rows(knn, metric, p):
    rows, queries = texts(600) * np.resize([1, -1, 1], 120), texts(40, seed=1)
    queries[0] = 0
    model = knn(400, metric=metric, p=p).fit(sparse.csr_array(rows))
    expected = oracle.kneighbors(rows, queries, 400, metric, p)
    assert_same(model.kneighbors(sparse.csr_array(queries)), expected)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["manhattan", "inner_product"])
@pytest.mark.parametrize("distinct", [2048, 40], ids=["few ties", "copies"])
def test_a_reservoir_keeps_the_nearest_through_its_trims(monkeypatch, layout, metric, distinct):
    poured, pour = [], reservoir._pour
    monkeypatch.setattr(reservoir, "_pour", lambda *a: poured.append(len(a[1].rdists)) or pour(*a))
    monkeypatch.setattr("knn_accel.backends.numba.searcher.DIRECT_COST", 0)
    monkeypatch.setattr(Planner, "worth_trying", lambda self, stages, *_: stages[-1:])
    monkeypatch.setattr(SparseMethods, "_is_too_long", lambda *_: True)
    count, k = 2048, 100
    queries, rows = np.split(normal(distinct + 20, 12).round(1), [20])
    rows = np.resize(rows, (count, 12))
    model = KNN(k, metric=metric, backend="numba", n_jobs=1).fit(layout(rows))
    distances, indices = oracle.kneighbors(rows, queries, k, metric)
    assert_same(model.kneighbors(layout(queries)), (distances, indices))
    assert sum(poured) == len(queries)

    radius = distances[:, k // 2]
    is_inside = distances <= radius[:, None]
    expected = np.where(is_inside, distances, np.inf), np.where(is_inside, indices, -1)
    assert_same(model.kneighbors(layout(queries), radius=radius, allow_fewer=True), expected)
    kept = np.flatnonzero(np.arange(count) % 5)
    distances, indices = oracle.kneighbors(rows[kept], queries, k, metric)
    found = model.kneighbors(layout(queries), where=np.arange(count) % 5 > 0)
    assert_same(found, (distances, kept[indices]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_numpy_passes_over_late_copies_but_not_those_that_a_filter_needs(monkeypatch, metric):
    dropped, thin = [], ties.without_late_copies

    def counted(points, admitted, k):
        kept = thin(points, admitted, k)
        dropped.append(admitted.sum() - kept.sum())
        return kept

    monkeypatch.setattr(ties, "without_late_copies", counted)
    rows, groups = normal(3000, 12), np.arange(3000) // 1000
    rows[::3], rows[1::6] = 0, rows[1]
    model, queries = KNN(4, metric=metric, backend="numpy").fit(rows, groups=groups), rows[:30]
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 4, metric))
    distances, indices = oracle.kneighbors(rows[1000:], queries, 4, metric)
    assert_same(model.kneighbors(queries, outside=0), (distances, indices + 1000))
    assert min(dropped) > 0


def count_rdists(monkeypatch, *formulas):
    """A list that gains the size of each result of these (owner, name)."""
    measured = []

    def counting(measure):
        def counted(*arguments):
            rdists = measure(*arguments)
            measured.append(rdists.size)
            return rdists

        return counted

    for owner, name in formulas:
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    return measured


def assert_measures_few(measured, rows, queries, filtered_queries, metric, layout):
    """The lists are right, also where a filter leaves out the first of the tied rows."""
    model = KNN(8, metric=metric, backend="numpy").fit(layout(rows))
    assert_same(model.kneighbors(layout(queries)), oracle.kneighbors(rows, queries, 8, metric))
    assert 0 < sum(measured) < len(queries) * len(rows) / 10
    distances, indices = oracle.kneighbors(rows[500:], filtered_queries, 8, metric)
    found = model.kneighbors(layout(filtered_queries), where=np.arange(len(rows)) >= 500)
    assert_same(found, (distances, indices + 500))


def zeros_of_both_signs(rng):
    return rng.standard_normal((3040, 40)) * (rng.random((3040, 1)) < 0.5)


def one_word_each(rng):
    return np.eye(1000)[rng.integers(1000, size=3040)]


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (zeros_of_both_signs, "euclidean"),
        (one_word_each, "cosine"),
        (one_word_each, "inner_product"),
    ],
)
def test_numpy_measures_few_of_a_mass_of_ties(monkeypatch, make, metric):
    measured = count_rdists(monkeypatch, (dense_scan, "exact_rdists"))
    queries, rows = np.split(make(np.random.default_rng(0)), [40])
    assert_measures_few(measured, rows, queries[:20], queries[20:], metric, np.asarray)


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
@pytest.mark.parametrize("block_rows", [700, 3000])
def test_numpy_measures_few_strangers_among_sparse_rows(monkeypatch, metric, block_rows):
    """Each query shares a column with about three rows, of either sign. The first is empty."""
    monkeypatch.setattr(sparse_scan, "MAX_BLOCK_ROWS", block_rows)
    formulas = (sparse_scan, "paired_rdists"), (inverted.Inverted, "rdists_from")
    measured = count_rdists(monkeypatch, *formulas)
    table = one_word_each(np.random.default_rng(0)) * normal(3040, 1)
    table[0] = 0
    queries, rows = table[:20], table[40:]
    assert_measures_few(measured, rows, queries, queries, metric, sparse.csr_array)
