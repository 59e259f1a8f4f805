"""The fused path by itself, with nothing to fall back on."""

import numpy as np

from knn_accel.arrays import spans
from knn_accel.backends.cuda.fused import Outcome
from knn_accel.backends.cuda.resident import ResidentRows
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import assert_same


def resident_rows(cuda, rows, metric="euclidean", p=2):
    return ResidentRows(cuda.gpu, rows, resolve_metric(metric, p), 2**26, cuda.tile)


def fused_search(cuda, rows, queries, k, metric="euclidean", p=2):
    """The outcome, on the host."""
    search = resident_rows(cuda, rows, metric, p).fused.search
    outcome = search(cuda.to_device(queries), spans(len(queries), 200), k)
    return Outcome(*map(cuda.to_host, outcome))


def assert_fused_is_exact(cuda, rows, queries, k, metric="euclidean", p=2):
    outcome = fused_search(cuda, rows, queries, k, metric, p)
    assert not len(outcome.unsettled)
    distances = resolve_metric(metric, p).distances(np, outcome.ranks)
    assert_same((distances, outcome.indices), oracle.kneighbors(rows, queries, k, metric, p))
    return outcome
