"""Searches whose statistics the tests read."""

from unittest import mock

import numpy as np

from knn_accel.backends.numba.searcher import NumbaSearcher
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import assert_same

from .tiles import CPUS

CHECKED = 100


def new_searcher(rows, metric="euclidean", memory=2**30, p=2):
    """It has the same tiles on any CPU."""
    return NumbaSearcher(CPUS["avx-vnni"], Rows(rows), resolve_metric(metric, p), memory, 2)


def with_statistics(searcher, request, threads=2):
    """The lists of one batch, and what each method did for them."""
    with mock.patch.object(searcher, "count", wraps=searcher.count) as count:
        lists = searcher.find(request, 2**40, threads)
    return lists, count.call_args.args[0]


def trace(searcher, queries, k, metric="euclidean"):
    """What each method did in a search. The answer is checked."""
    request = Request(Rows(queries), k)
    searcher.expect(request, 2)
    (rdists, indices, _), statistics = with_statistics(searcher, request)
    some = slice(None, None, len(queries) // CHECKED or 1)
    expected = oracle.kneighbors_of_many(searcher.source.values, queries[some], k, metric)
    assert_same((searcher.metric.distances(np, rdists[some]), indices[some]), expected)
    return statistics


def traced(rows, queries, k, metric="euclidean"):
    return trace(new_searcher(rows, metric), queries, k, metric)


def answered_by(statistics, name):
    return sum(each.answered for each in statistics if name in each.method)
