"""`nan_euclidean`, on every backend and with every kind of query."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.metrics.pairwise import nan_euclidean_distances

from knn_accel import KNN, KNNRegressor

from .. import hard_inputs, oracle
from ..helpers import assert_same
from ..holes import awkward_holey_tables, holey, with_holes

METRIC = "nan_euclidean"
nan = np.nan


@pytest.fixture
def model(knn):
    return lambda k=5, **others: knn(k, metric=METRIC, **others)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.filterwarnings("ignore:Distances between different rows underflow")
@settings(max_examples=20)
@given(awkward_holey_tables())
def test_any_table_gives_the_oracle_s_bits(model, always_screen, tables):
    rows, queries = tables
    k = min(4, len(rows))
    expected = oracle.kneighbors(rows, queries, k, METRIC)
    assert_same(model(k).fit(rows).kneighbors(queries), expected)


@pytest.mark.parametrize(
    "name", ["far_clusters", "timestamps", "outliers", "binary", "float16_pixels", "near_1e-25"]
)
def test_hard_inputs(model, name):
    rows, queries = (with_holes(each) for each in hard_inputs.make(name, 900, 16))
    assert_same(model().fit(rows).kneighbors(queries), oracle.kneighbors(rows, queries, 5, METRIC))


@pytest.mark.forced(methods=["folded"], metric=METRIC)
def test_copies_and_runs_of_zeros_count_as_shared_columns(model):
    table = holey(40, 75, share=0.05)
    table[:, 8:64] = 0
    rows = table[np.arange(400) % 30]
    assert_same(
        model(20).fit(rows).kneighbors(table[26:31]),
        oracle.kneighbors(rows, table[26:31], 20, METRIC),
    )


def test_the_meaning_is_scikit_learn_s(model):
    rows, queries = holey(60, 11), holey(9, 11, seed=5)
    expected = np.sort(nan_euclidean_distances(queries, rows), axis=1)
    np.testing.assert_allclose(model(60).fit(rows).kneighbors(queries)[0], expected, rtol=1e-12)


def test_without_holes_it_is_euclidean_to_the_bit(model):
    rows = holey(200, 7, share=0)
    assert_same(model().fit(rows).kneighbors(), oracle.kneighbors(rows, None, 5, "euclidean"))


def test_rows_with_no_column_in_common_come_last_at_infinity(model):
    fitted = model(3).fit([[nan, 1], [5, nan], [nan, nan], [nan, 2]])
    distances, indices = fitted.kneighbors([[4, nan], [nan, nan]])
    assert indices.tolist() == [[1, 0, 2], [0, 1, 2]]
    assert distances.tolist() == [[2**0.5, np.inf, np.inf], [np.inf] * 3]
    assert fitted.radius_neighbors([[4, nan]], radius=1e308)[1].tolist() == [1]
    assert fitted.radius_neighbors(radius=9, count_only=True).tolist() == [1, 0, 0, 1]
    assert fitted.kneighbors([[4, nan]], radius=9, allow_fewer=True)[1].tolist() == [[1, -1, -1]]


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
def test_votes_and_means_with_rows_at_infinity(backend, weights):
    rows, queries, y = holey(12, 3, 0.7), holey(30, 3, 0.6, seed=3), np.arange(12) % 3
    lists = oracle.kneighbors(rows, queries, 8, METRIC)
    assert 0 < np.isinf(lists[0][:, 0]).sum() < np.isinf(lists[0][:, -1]).sum()
    options = {"metric": METRIC, "weights": weights, "backend": backend}
    _, votes, totals = oracle.tallies(*lists, y, weights)
    shares = KNN(8, **options).fit(rows, y).predict_proba(queries)
    np.testing.assert_allclose(shares, votes / totals, rtol=1e-12 * (weights == "softmax"))
    if weights != "softmax":
        means = KNNRegressor(8, **options).fit(rows, y).predict(queries)
        np.testing.assert_array_equal(means, oracle.means(*lists, y, weights))


def test_radius_filters_updates_and_saving_all_work(model, tmp_path):
    rows, groups = holey(700, 5, 0.4), np.arange(700) % 9
    fitted = model().fit(rows[:660], groups=groups[:660])
    fitted.partial_fit(rows[660:], groups=groups[660:]).remove([4, 699])
    fitted.save(tmp_path / "model")
    alive, queries = ~np.isin(np.arange(700), [4, 699]), rows[:15]
    same_group, where = groups[:15, None] == groups, np.arange(700) % 5 < 2
    for each in (KNN.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        for scope, eligible in [
            ({"outside": groups[:15]}, ~same_group),
            ({"within": groups[:15]}, same_group),
            ({"where": where}, where),
        ]:
            expected = oracle.eligible_neighbors(rows, queries, 5, alive & eligible, METRIC)
            assert_same(each.kneighbors(queries, **scope), expected)
        expected = oracle.radius_neighbors(rows, queries, 0.4, METRIC, eligible=alive)
        assert_same(each.radius_neighbors(queries, radius=0.4), expected)


def test_a_self_search_leaves_out_each_row_even_a_blank_one(model):
    rows = holey(300, 3, 0.5)
    assert np.isnan(rows).all(axis=1).any()
    fitted = model().fit(rows)
    assert_same(fitted.kneighbors(), oracle.kneighbors(rows, None, 5, METRIC))
    expected = oracle.radius_neighbors(rows, None, 0.1, METRIC)
    assert_same(fitted.radius_neighbors(radius=0.1), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_infinity_is_still_refused(model, dtype):
    table = np.array([[nan, 1], [2, -np.inf]], dtype)
    with pytest.raises(ValueError, match="infinity, first in row 1, column 1"):
        model(1).fit(table)
    with pytest.raises(ValueError, match="infinity, first in row 1, column 1"):
        model(1).fit(table[:1]).kneighbors(table)


def test_holes_hide_no_overflow(model):
    rows = np.full((2, 64), nan)
    rows[:, 0] = 0, 2e153  # whose square is finite until it is scaled up to all columns
    rows = np.vstack([rows, np.full(64, nan)])
    with pytest.raises(ValueError, match=r"overflow float64, with values of up to 2e\+153"):
        model(1).fit(rows)
    assert model(1).fit(rows / 2).kneighbors()[0][0, 0] == pytest.approx(8e153)


def test_underflow_is_refused_but_a_hole_is_no_gap(model):
    assert model(1).fit([[1e-200, nan]]).kneighbors([[1e-200, 2]])[0].tolist() == [[0]]
    with pytest.raises(ValueError, match="underflow"):
        model(1).fit([[1e-200, nan]]).kneighbors([[0.0, 2]])


def test_other_metrics_point_here(knn):
    with pytest.raises(ValueError, match=r"NaN, first in row 0.*nan_euclidean.*KNNImputer"):
        knn(1).fit([[nan, 1]])
