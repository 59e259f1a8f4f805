"""The imputer's values, on every backend."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_accel.impute import KNNImputer
from knn_accel.reductions import imputation

from .. import oracle
from ..holes import awkward_holey_tables, holey

nan = np.nan


@pytest.fixture
def imputer(backend):
    return functools.partial(KNNImputer, backend=backend)


@pytest.fixture
def searches(monkeypatch):
    """For each search that follows, whether it was of all the rows."""
    record, search = [], imputation.Filling._search

    def recorded(self, columns, width, row_filter):
        record.append(row_filter.is_open)
        search(self, columns, width, row_filter)

    monkeypatch.setattr(imputation.Filling, "_search", recorded)
    return record


@pytest.mark.parametrize(
    ("rows", "k", "weights", "query", "expected"),
    [
        ([[2, 10], [nan, 50]], 2, "uniform", [3, nan], [3, 10]),
        ([[4, 7], [5, 100]], 2, "distance", [4, nan], [4, 7]),
        ([[0, nan, 7], [1, 20, 8], [9, 90, 9]], 1, "uniform", [0, nan, nan], [0, 20, 7]),
        ([[1e9 + 3, 1], [1e9 + 1, 2]], 1, "uniform", [1e9, nan], [1e9, 2]),
        ([[2, nan], [nan, 50], [nan, 60]], 1, "distance", [3, nan], [3, 55]),
        ([[2, 10], [4, 50]], 1, "uniform", [nan, nan], [3, 30]),
    ],
    ids=["unrelated", "copy", "two holes", "offset", "no related donor", "blank"],
)
def test_small_cases(imputer, rows, k, weights, query, expected):
    fitted = imputer(n_neighbors=k, weights=weights).fit(rows)
    assert fitted.transform([query]).tolist() == [expected]


@pytest.mark.filterwarnings("ignore:Distances between different rows underflow")
@settings(max_examples=10)
@given(awkward_holey_tables(60), st.integers(1, 7), st.sampled_from(["uniform", "distance"]))
def test_any_table_gives_the_oracle_s_bits(imputer, tables, k, weights):
    rows, queries = (table[:, :12] for table in tables)
    expected = oracle.impute(rows, queries, k, weights)[:, ~np.isnan(rows).all(axis=0)]
    filled = imputer(n_neighbors=k, weights=weights).fit(rows).transform(queries)
    np.testing.assert_array_equal(filled, expected)


def test_one_search_fills_many_patterns_of_holes(imputer, searches):
    rows, queries = holey(500, 20), holey(60, 20, seed=4)
    np.testing.assert_array_equal(
        imputer().fit(rows).transform(queries), oracle.impute(rows, queries, 5)
    )
    assert searches == [True]


def test_rare_columns_and_far_donors_get_searches_of_their_own(imputer, searches):
    rows = holey(1500, 8, 0.05)
    rows[3:, :2] = nan
    rows[:3, :2] = np.arange(6).reshape(3, 2)
    rows[::2, 2] = nan
    rows[::2] += 100
    np.testing.assert_array_equal(
        imputer().fit(rows).transform(rows[:40]), oracle.impute(rows, rows[:40], 5)
    )
    assert searches[0]
    assert searches.count(False) == 2  # the two rare columns have the same donors


def test_blank_rows_need_no_search(imputer, searches):
    rows = holey(50, 3)
    filled = imputer().fit(rows).transform(np.full((4, 3), nan))
    np.testing.assert_allclose(filled, np.tile(np.nanmean(rows, axis=0), (4, 1)))
    assert not searches
