"""The fused path by itself, with nothing to fall back on."""

import numpy as np

from knn_accel.arrays import spans
from knn_accel.backends.cuda.resident import ResidentRows
from knn_accel.backends.cuda.restriction import Restriction
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import assert_same


def resident_rows(cuda, rows, metric="euclidean", p=2):
    return ResidentRows(cuda.gpu, rows, resolve_metric(metric, p), 2**26, cuda.tile)


def assert_fused_is_exact(cuda, rows, queries, k, metric="euclidean", p=2, only=slice(None)):
    """Search with all the attempts or `only` some, and return the outcome."""
    fused = resident_rows(cuda, rows, metric, p).fused
    blocks = spans(len(queries), 200)
    unfiltered = Restriction(cuda.gpu, Request(Rows(queries), k))
    attempts = fused.attempts(k)[only]
    outcome = fused.begin(cuda.to_device(queries), blocks, k, attempts, unfiltered)()
    rdists, indices = map(cuda.to_host, outcome.found.arrays)
    distances = resolve_metric(metric, p).over(rows.shape[1]).distances(np, rdists)
    expected = oracle.kneighbors(rows, queries, k, metric, p)
    assert_same([indices], expected[1:])
    np.testing.assert_allclose(distances, expected[0], rtol=0 if p == int(p) else 1e-12)
    return outcome


def rechecks(outcome):
    """For each query. An ordinary one has k for its sample, and a little over k for its list."""
    return outcome.reports["rechecks"]
