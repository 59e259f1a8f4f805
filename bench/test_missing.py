"""Filling holes, against scikit-learn's imputer."""

import functools

import numpy as np
import pytest
from sklearn import impute

from knn_accel.impute import KNNImputer
from tests import oracle

from . import real_data
from .measure import best_seconds, in_subprocess, record

MISSING_SHARE = 0.1
CHECKED_ROWS = 40
# Name: (the source, its rows, the target).
TABLES = {"flights": (real_data.flights, 20_000, 40), "graph": (real_data.components, 10_000, 20)}


def with_holes(table, share=MISSING_SHARE):
    holes = np.random.default_rng(0).random(table.shape) < share
    return np.where(holes, np.nan, table.astype(np.float64))


def check(table, filled):
    expected = oracle.impute(table, table[:CHECKED_ROWS], 5)
    np.testing.assert_array_equal(filled[:CHECKED_ROWS], expected)


def fit_transform_seconds(imputer, table, rounds):
    return best_seconds(functools.partial(imputer.fit_transform, table), rounds)


@pytest.mark.parametrize("name", TABLES)
def test_a_tenth_missing(benchmark, name):
    source, rows, target = TABLES[name]
    table = with_holes(source()[:rows])
    check(table, KNNImputer().fit_transform(table))

    def measurement():
        peer = fit_transform_seconds(impute.KNNImputer(), table, 1)
        ours = fit_transform_seconds(KNNImputer(), table, 5)
        on_numpy = fit_transform_seconds(KNNImputer(backend="numpy"), table, 1)
        return {"ratio": peer / ours, "ours": ours, "numpy": on_numpy, "peer": peer}

    figures = record(benchmark, measurement)
    assert figures["ratio"] >= target
    assert figures["numpy"] <= figures["peer"]


def rare_column(table):
    table = with_holes(table)
    table[20:, 0] = np.nan
    return table


def blank_rows(table):
    table = with_holes(table)
    table[::3] = np.nan
    return table


def two_sources(table):
    """Each half of the rows lacks other columns, and is far from the donors of those."""
    table = with_holes(table)
    table[::2, :10] = np.nan
    table[1::2, 10:20] = np.nan
    table[::2] += 10 * np.nanstd(table)
    return table


def sorted_rows(table):
    return with_holes(table[np.argsort(table[:, 0])])


def half_missing(table):
    return with_holes(table, 0.5)


def mostly_missing(table):
    return with_holes(table, 0.9)


PATTERNS = [rare_column, blank_rows, two_sources, sorted_rows, half_missing, mostly_missing]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_pattern_of_holes_is_a_cliff(benchmark, pattern):
    table = pattern(real_data.components()[:5000])
    check(table, KNNImputer().fit_transform(table))

    def measurement():
        peer = fit_transform_seconds(impute.KNNImputer(), table, 1)
        ours = fit_transform_seconds(KNNImputer(), table, 3)
        on_numpy = fit_transform_seconds(KNNImputer(backend="numpy"), table, 1)
        return {"ratio": peer / ours, "ours": ours, "numpy": on_numpy, "peer": peer}

    assert record(benchmark, measurement)["ratio"] >= 5


def test_all_the_flights(benchmark):
    setup = """
from bench import real_data, test_missing
from knn_accel.impute import KNNImputer
table = test_missing.with_holes(real_data.flights())
test_missing.check(table, KNNImputer().fit(table).transform(table[: test_missing.CHECKED_ROWS]))
"""
    figures = record(benchmark, lambda: in_subprocess(setup, "KNNImputer().fit_transform(table)"))
    assert figures["megabytes"] < 12 * real_data.flights().size * 8 / 1e6
