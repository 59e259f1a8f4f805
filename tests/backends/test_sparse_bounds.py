"""The sparse screens' bounds hold where they are tightest, and each method does its share."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import sparse

from knn_accel import KNN
from knn_accel.backends.numba.pipeline import Pipeline
from knn_accel.backends.numba.sparse import (
    column_numbers,
    column_sweep,
    long_points,
    sparse_costs,
)
from knn_accel.backends.numba.sparse.sparse_methods import SparseMethods
from knn_accel.backends.sparse import screen
from knn_accel.backends.sparse.distance import as_points
from knn_accel.backends.sparse.inverted import Inverted
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import resolve_metric

from .. import oracle
from ..helpers import assert_same, searcher_of
from ..sparse_inputs import ALL_METRICS, SPARSE_METRICS, awkward_sparse_tables, texts

csr = sparse.csr_array
SCREENED, GUESSING, SWEEP = "inverted index", "inverted index, guessing", "column sweep"
REAL_METRICS = ["euclidean", "manhattan", "cosine", "inner_product"]


def points(table, metric):
    return as_points(SparseRows.of(Rows(table)), metric)


def numpy_bounds(rows, queries, name):
    metric = resolve_metric(name, 2)
    block = points(rows, metric)
    with np.errstate(all="ignore"):
        return screen.SparseScreen(block, Inverted(block, metric)).lower_bounds(
            points(queries, metric)
        )


@pytest.mark.parametrize("metric", [*SPARSE_METRICS, "hamming"])
@given(tables=awkward_sparse_tables())
@settings(max_examples=25)
def test_numpy_s_bound_is_never_above_the_rdist(metric, tables):
    rows, queries = tables
    bounds, is_exact = numpy_bounds(rows, queries, metric)
    rdists = oracle.rdists(queries[:, None], rows, metric)
    if metric == "hamming":
        rdists = np.round(rdists * rows.shape[1])
    assert (bounds == rdists).all() if is_exact else (bounds <= rdists).all()


@pytest.mark.parametrize(
    ("metric", "scale", "constants"),
    [(metric, 1, ["VALUE_ERROR", "FIXED_ERROR"]) for metric in REAL_METRICS]
    + [("euclidean", 1e-161, ["UNDERFLOW"])],
)
def test_numpy_s_bound_needs_its_allowances(monkeypatch, metric, scale, constants):
    rows = texts(100) * scale
    rdists = oracle.rdists(rows[:, None], rows, metric)
    assert (numpy_bounds(rows, rows, metric)[0] <= rdists).all()
    for constant in constants:
        monkeypatch.setattr(screen, constant, 0.0)
    assert (numpy_bounds(rows, rows, metric)[0] > rdists).any()


@pytest.mark.parametrize(("name", "p"), ALL_METRICS)
def test_numpy_measures_a_whole_block_by_the_formula(name, p):
    metric = resolve_metric(name, p).over(120)
    rows, queries = texts(60) * np.resize([1, -1, 1], 120), texts(8, seed=1)
    queries[0] = 0
    inverted = Inverted(points(rows, metric), metric)
    rdists = np.array([inverted.rdists_from(points(query[None], metric)) for query in queries])
    expected = oracle.root(oracle.rdists(queries[:, None], rows, name, p), name, p)
    assert_same([metric.distances(np, rdists)], [expected])


def answered(model):
    return set(+searcher_of(model).answered)


def assert_nearest_survives(rows, queries, metric):
    """At a radius of just its distance, the nearest row is lost if its score is at all too high."""
    model = KNN(1, metric=metric, backend="numba").fit(csr(rows))
    radii = oracle.root(oracle.rdists(queries[:, None], rows, metric).min(axis=1), metric, 2)
    counts = model.radius_neighbors(csr(queries), radius=radii, count_only=True)
    assert (counts >= 1).all()
    assert answered(model) == {SCREENED}


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("copies", [1, 10], ids=["postings", "frequent"])
@pytest.mark.parametrize("sign", [1, -1], ids=["lifted", "signed"])
def test_numba_allows_for_values_that_all_round_down(metric, copies, sign):
    value = (1 + 0.99 * 2**-8) / 4
    row = sign * np.r_[np.full(15, value), np.sqrt(1 - 15 * value**2)]
    rows = np.vstack([np.tile(row, (copies, 1)), np.zeros((20, 16))])
    assert_nearest_survives(rows, rows[:1], metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_numba_allows_for_values_that_round_up_against_a_negative_query(metric):
    value = (1 + 1.01 * 2**-8) / 4
    rows = np.r_[np.full(15, value), np.sqrt(1 - 15 * value**2)][None]
    assert_nearest_survives(rows, -rows, metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_rows_that_share_little_are_told_apart(monkeypatch, metric):
    """Their rdists differ by much less than 2⁻⁸ of themselves."""
    statistics = []
    monkeypatch.setattr(Pipeline, "count", lambda _, each: statistics.extend(each))
    shared = np.random.default_rng(0).uniform(0, 1e-3, 200)
    own = 1 - shared if metric == "manhattan" else np.sqrt(1 - shared**2)
    rows, query = np.column_stack([shared, np.diag(own)]), np.eye(201)[:1]
    model = KNN(1, metric=metric, backend="numba").fit(csr(rows))
    assert_same(model.kneighbors(csr(query)), oracle.kneighbors(rows, query, 1, metric))
    assert 0 < sum(each.rechecks for each in statistics) < 10


def test_numba_allows_for_many_terms_that_float32_drops():
    row = np.r_[1 + 0.99 * 2**-8, np.full(2**15, 0.99 * 2**-24)]
    model = KNN(1, metric="manhattan", backend="numba").fit(csr(row[None]))
    assert model.radius_neighbors(csr(row[None]), radius=0, count_only=True).tolist() == [1]
    assert answered(model) == {SCREENED}


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("gap", [1e-3, 30], ids=["below float32's step", "above it"])
def test_numba_allows_for_gaps_between_rounded_common_values(metric, gap):
    """The two values round away from each other."""
    middle = 2**24 + 1
    rows = np.full((12, 4), middle + gap)
    assert_nearest_survives(rows, np.full((1, 4), middle - 1e-3), metric)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize("scale", [1e-22, 1e-162])
def test_numba_allows_for_underflow(scale):
    rows = texts(14, 30) * scale
    rows[-1] = scale > 1e-100  # which sets the block's scale
    assert_nearest_survives(rows, rows[:-1] * 1.001, "euclidean")


def test_numba_allows_for_the_rounding_of_a_ratio():
    assert_nearest_survives(texts(14, 60), texts(40, 60, seed=1), "jaccard")


@pytest.mark.parametrize(
    ("metric", "earlier", "later"),
    [("jaccard", (19, 19), (20, 21)), ("manhattan", (20, 1), (20, 0)), ("hamming", (9, 1), (9, 0))],
)
def test_a_later_row_wins_by_the_least_step(monkeypatch, metric, earlier, later):
    """Each row has so many of the query's 20 columns, and so many others."""
    monkeypatch.setattr("knn_accel.backends.numba.sparse.inverted_index.MAX_BLOCK_ROWS", 1)

    def row(shared, others):
        return np.r_[np.arange(20) < shared, np.arange(40) < others]

    rows, query = np.array([row(*earlier), row(*later)]), row(20, 0)[None]
    actual = KNN(1, metric=metric, backend="numba").fit(csr(rows)).kneighbors(csr(query))
    assert actual[1].tolist() == [[1]]


def numba_methods(rows, queries, metric, p=2):
    model = KNN(5, metric=metric, p=p, backend="numba").fit(csr(rows))
    assert_same(model.kneighbors(csr(queries)), oracle.kneighbors(rows, queries, 5, metric, p))
    return answered(model)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_large_value_in_every_row_does_not_defeat_the_screen(metric):
    table = texts(2010, 40)
    table[:, 7] += 2000
    assert SWEEP not in numba_methods(table[10:], table[:10], metric)


@pytest.mark.parametrize(
    ("metric", "method"),
    [*((metric, SCREENED) for metric in ("jaccard", "manhattan", "cosine")), ("euclidean", SWEEP)],
)
def test_exact_ties_are_screened_and_near_ties_go_to_the_sweep(metric, method):
    """No two rows are copies, and none shares a column with a query."""
    rows = np.eye(2002)[:2000] * (0.1 if metric == "euclidean" else 1)
    assert numba_methods(rows, np.eye(2002)[2000:], metric) == {method}


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
@pytest.mark.parametrize("value", [1e-3, -1e-3, 1e-60], ids=["near", "far", "underflowing"])
@pytest.mark.parametrize("sharers", [2, 200], ids=["postings", "frequent"])
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_a_row_that_barely_shares_a_column_is_no_stranger(metric, value, sharers, name):
    rows = np.eye(1001)[:1000]
    rows[-sharers:, -1] = value * np.linspace(1, 2, sharers)
    model, query = KNN(5, metric=metric, backend=name).fit(csr(rows)), np.eye(1001)[-1:]
    assert_same(model.kneighbors(csr(query)), oracle.kneighbors(rows, query, 5, metric))
    radius = oracle.rdists(query, rows[:1], metric)[0]
    inside = np.count_nonzero(oracle.rdists(query, rows, metric) <= radius)
    assert model.radius_neighbors(csr(query), radius=radius, count_only=True) == [inside]


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("side", ["rows", "queries"])
def test_a_few_long_points_are_measured_in_steps(monkeypatch, metric, side):
    """The last has all its values in one lane, so it is merged like any other."""
    laid_out, lay_out = [], long_points._lay_out
    monkeypatch.setattr(
        long_points, "_lay_out", lambda *a: laid_out.append(len(a[1])) or lay_out(*a)
    )
    rows, queries = texts(30, 900), texts(20, 900, seed=1)
    table = rows if side == "rows" else queries
    table[:4] = np.random.default_rng(0).uniform(-0.01, 0.02, (4, 900)) * (np.arange(900) % 7 > 0)
    table[3] *= np.arange(900) % 8 == 0
    rows[5] = queries[5] = 0
    model = KNN(1, metric=metric, backend="numba").fit(csr(rows))
    found = model.radius_neighbors(csr(queries), radius=1e9)
    assert_same(found, oracle.radius_neighbors(rows, queries, 1e9, metric))
    assert (laid_out, answered(model)) == ([3], {SCREENED})


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("is_hashed", [False, True])
def test_a_first_small_batch_indexes_only_its_own_columns(monkeypatch, metric, is_hashed):
    monkeypatch.setattr(column_numbers, "FREE_COLUMNS", -np.inf if is_hashed else np.inf)
    rows, queries = texts(600), texts(6, seed=1)
    rows[:, 7] += 2000  # a common column, which no query has
    queries[:, 7] = 0
    model = KNN(3, metric=metric, backend="numba").fit(csr(rows))
    methods = searcher_of(model).methods
    for batch, is_first in ((queries[:3], True), (queries[3:], False)):
        assert_same(model.kneighbors(csr(batch)), oracle.kneighbors(rows, batch, 3, metric))
        assert (methods.blocks is None) == is_first
    assert bool(len(methods.blocks.index(0).columns.slots)) == is_hashed


@pytest.mark.parametrize(("metric", "p"), ALL_METRICS)
def test_copies_of_sparse_rows_are_folded_with_and_without_a_filter(metric, p):
    """Some rows differ only in the middle, which their hashes do not take in."""
    distinct = np.vstack([texts(6, 300), np.zeros((1, 300)), np.ones((2, 300))])
    distinct[-1, 150] = 2
    rows, where = distinct[np.random.default_rng(0).integers(9, size=400)], np.arange(400) % 3 == 1
    model = KNN(7, metric=metric, p=p, backend="numba").fit(csr(rows))
    assert searcher_of(model).methods.rows.count < 100
    assert_same(model.kneighbors(csr(distinct)), oracle.kneighbors(rows, distinct, 7, metric, p))
    distances, indices = oracle.kneighbors(rows[where], distinct, 7, metric, p)
    expected = distances, np.flatnonzero(where)[indices]
    assert_same(model.kneighbors(csr(distinct), where=where), expected)


def test_a_narrow_filter_on_sparse_rows_searches_a_copy_of_its_own(monkeypatch):
    monkeypatch.setattr(sparse_costs, "NEW_TABLE", 1)
    monkeypatch.setattr(sparse_costs, "INDEXED_VALUE", 0)
    sizes, take = [], SparseRows.take
    monkeypatch.setattr(SparseRows, "take", lambda s, at: sizes.append(len(at)) or take(s, at))
    rows, queries, groups = np.tile(texts(300), (9, 1)), texts(30, seed=1), np.arange(2700) % 9
    model = KNN(5, backend="numba").fit(csr(rows), groups=groups)
    for group, line in enumerate(
        zip(*model.kneighbors(csr(queries), within=np.arange(30) % 9), strict=True)
    ):
        own = np.flatnonzero(groups == group % 9)
        distances, indices = oracle.kneighbors(rows[own], queries[group : group + 1], 5)
        assert_same(line, (distances[0], own[indices[0]]))
    assert sizes.count(300) == 9


def test_a_guess_serves_queries_that_share_columns_with_enough_rows():
    assert numba_methods(texts(900) + np.eye(120)[0], np.eye(120)[:3], "cosine") == {GUESSING}


@pytest.mark.parametrize(("metric", "p"), ALL_METRICS)
@pytest.mark.parametrize("call_cost", [1, 1e9], ids=["a call each", "one call"])
def test_no_query_of_a_couple_changes_the_other_s_bits(monkeypatch, metric, p, call_cost):
    """Some share all their columns, some none, one has no values, and the last has no partner."""
    monkeypatch.setattr(SparseMethods, "_is_too_long", lambda *arguments: True)
    monkeypatch.setattr(column_sweep, "CALL_COST", call_cost)
    monkeypatch.setattr(column_sweep, "_merge_all", None)
    rows, queries = texts(700) - texts(700, seed=2), texts(21, seed=1) - texts(21, seed=3)
    queries[1], queries[2], queries[5] = -2 * queries[0], 0, queries[4] == 0
    assert numba_methods(rows, queries, metric, p) == {SWEEP}


@pytest.mark.parametrize("count", [2, 40], ids=["merged", "swept"])
def test_the_sweep_takes_long_queries_and_long_rows(count):
    rows, queries = texts(12, 5000), texts(count, 5000, seed=1)
    rows[5], queries[1, :200] = 0.01, 0.3
    assert numba_methods(rows, queries, "minkowski", 3) == {SWEEP}


def test_a_long_query_that_is_left_over_is_swept_and_not_merged_with_each_row(monkeypatch):
    monkeypatch.setattr(column_sweep, "_merge_all", None)
    rows, queries = texts(300, 5000), texts(400, 5000, seed=1)
    queries[7] = 1e40  # which no screen takes
    model = KNN(3, backend="numba").fit(csr(rows))
    found = [each[:9] for each in model.kneighbors(csr(queries))]
    assert_same(found, oracle.kneighbors(rows, queries[:9], 3))
    assert searcher_of(model).answered[SWEEP] == 1


def test_a_long_list_takes_about_one_recheck_for_each_neighbour(monkeypatch):
    statistics, k = [], 150
    monkeypatch.setattr(Pipeline, "count", lambda searcher, found: statistics.extend(found))
    table = sparse.random_array((3010, 2000), density=0.02, format="csr", random_state=0)
    model = KNN(k, metric="cosine", backend="numba", n_jobs=1).fit(table[10:])
    found = model.kneighbors(table[:10])
    assert_same(found, oracle.kneighbors(table[10:].toarray(), table[:10].toarray(), k, "cosine"))
    assert {each.method for each in statistics} == {GUESSING}
    assert sum(each.rechecks for each in statistics) < 1.05 * 10 * k


def test_dense_rows_that_are_nearly_all_zero_get_an_inverted_index():
    rows = texts(200, 600)
    model = KNN(5, metric="cosine", backend="numba").fit(rows)
    assert_same(model.kneighbors(rows[:9]), oracle.kneighbors(rows, rows[:9], 5, "cosine"))
    assert GUESSING in answered(model)
    rows[1::13] = 1  # which the first sample misses
    model.fit(rows).kneighbors(rows[:9])
    assert not answered(model) & {GUESSING, SCREENED, SWEEP}
