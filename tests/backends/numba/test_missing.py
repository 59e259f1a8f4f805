"""The screen for rows with missing values: its bound, and when it runs."""

from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings

from knn_accel import KNN
from knn_accel.backends.numba.exact import topk
from knn_accel.backends.numba.exact.reading import open_table
from knn_accel.backends.numba.exact.selector import EVERY_ROW
from knn_accel.backends.numba.missing import shared_scan
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.index.dispatch import load_backend
from knn_accel.metrics import UNRELATED, resolve_metric

from ... import oracle
from ...helpers import assert_same, searcher_of
from ...holes import awkward_holey_tables, holey, with_holes
from .searches import with_statistics

METRIC = "nan_euclidean"


def lost_pairs(rows, queries, lanes=8, **changes):
    """How many pairs the screen passes over, if each query's limit is from that pair's rdist."""
    load_backend("numba")
    metric = resolve_metric(METRIC, 2).over(rows.shape[1])
    method = shared_scan.SharedScan(open_table(rows, metric), lanes, metric, next_cost=1e15)
    method.layout = method.layout._replace(bound=method.layout.bound._replace(**changes))
    rdists = np.minimum(oracle.rdists(queries[:, None], rows, METRIC), UNRELATED)
    owners, wanted = np.indices(rdists.shape).reshape(2, -1)
    asked = queries[owners]
    table, block = open_table(asked, metric), np.arange(len(asked))
    heaps = topk.empty_heaps(table, block, rdists.ravel(), len(rows), EVERY_ROW)
    method.search(heaps, slice(0, len(rows)), Event())
    return np.count_nonzero(~(heaps.indices == wanted[:, None]).any(axis=1))


@pytest.mark.parametrize("lanes", [4, 8, 16])
@settings(max_examples=15)
@given(awkward_holey_tables(most_rows=70))
def test_the_bound_holds_for_every_pair(lanes, tables):
    rows, queries = tables
    assert lost_pairs(rows, queries[-3:], lanes) == 0


def far_apart(rng):
    return rng.standard_normal((60, 5)) + rng.choice([-1e4, 1e4], (60, 1))


def around_the_queries(rng):
    return rng.standard_normal((60, 200)) * (np.arange(60) >= 6)[:, None]


@pytest.mark.parametrize(
    ("make", "tighter"),
    [
        (far_apart, {"peak_error": 2.0**-26}),
        (around_the_queries, {"growth": 1 + 2.0**-23}),
        (lambda rng: rng.standard_normal((60, 5)) * 1e-162, {"underflow": 0.0}),
    ],
)
def test_each_term_of_the_bound_is_needed(make, tighter):
    table = with_holes(make(np.random.default_rng(0)))
    assert lost_pairs(table, table[:6]) == 0
    assert lost_pairs(table, table[:6], **tighter) > 0


@pytest.mark.parametrize("kind", ["plain", "offset", "sorted", "outlier"])
def test_few_rows_are_rechecked(kind):
    rows = holey(6000, 6, 0.1)
    if kind == "offset":
        rows = with_holes(rows + 1e9, 0.2, seed=9)
    elif kind == "sorted":
        rows[:, 1:] *= 1e-3
        rows = rows[np.argsort(rows[:, 0])]
    elif kind == "outlier":
        rows[5] = 1e100
    queries = rows[~np.isnan(rows[:, 0])][-50:]
    model = KNN(5, metric=METRIC, backend="numba", n_jobs=1).fit(rows)
    request = Request(Rows(queries), 5)
    lists, (statistics,) = with_statistics(searcher_of(model), request, 1)
    np.testing.assert_array_equal(lists.indices, oracle.kneighbors(rows, queries, 5, METRIC)[1])
    assert (statistics.method, statistics.answered) == (shared_scan.SharedScan.name, 50)
    assert statistics.rechecks < 50 * 400


def test_queries_that_float32_cannot_serve_go_on_to_the_exact_formula():
    rows = holey(4000, 6) + np.random.default_rng(0).choice([-1e10, 1e10], (4000, 1))
    rows[::3] = holey(1334, 6, seed=2) * 1e10
    model = KNN(5, metric=METRIC, backend="numba").fit(rows)
    assert_same(model.kneighbors(rows[:30]), oracle.kneighbors(rows, rows[:30], 5, METRIC))
    assert set(+searcher_of(model).answered) == {shared_scan.SharedScan.name, "exhaustive"}


def test_threads_may_divide_the_rows():
    rows = holey(30_001, 16)
    model = KNN(5, metric=METRIC, backend="numba", n_jobs=3).fit(rows)
    assert_same(model.kneighbors(rows[-24:]), oracle.kneighbors(rows, rows[-24:], 5, METRIC))
    assert searcher_of(model).answered[shared_scan.SharedScan.name] == 24
