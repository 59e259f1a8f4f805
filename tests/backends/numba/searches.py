"""Searches whose statistics the tests read."""

import numpy as np

from knn_accel.backends.neighbours import Request
from knn_accel.backends.numba.search import NumbaSearcher
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import assert_same

from .tiles import CPUS


def traced(rows, queries, k, metric="euclidean"):
    """What each method did in a search with the same tiles on any CPU. The answer is checked."""
    record = resolve_metric(metric, 2)
    searcher = NumbaSearcher(CPUS["avx-vnni"], rows, record, 2**30, 2)
    (ranks, indices), statistics = searcher.trace(Request(queries, k), 2)
    expected = oracle.kneighbors_of_many(rows, queries, k, metric)
    assert_same((record.distances(np, ranks), indices), expected)
    return statistics
