"""Each screen's bound, tested on every pair and apart from any search."""

import numpy as np
import pytest
from hypothesis import given

from knn_accel.backends.cuda.records import Shortlists
from knn_accel.backends.cuda.resident import portable_device
from knn_accel.backends.portable import screen as portable
from knn_accel.backends.portable.distance import as_points
from knn_accel.backends.portable.search import PortableSearcher
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import METRICS, awkward_tables

from .searches import resident_rows

CANDIDATE = np.dtype([("key", np.uint32), ("position", np.int32)])


def keys_and_limits(cuda, rows, queries, metric, p=2):
    """Each pair's key, and the limit that its own exact rank sets."""
    xp, screen = cuda.xp, resident_rows(cuda, rows, metric, p).fused.screen
    count, block = len(queries), screen.block(cuda.to_device(queries))
    counts, limits = xp.empty(count, np.uint32), xp.empty(count, np.uint32)
    lists = Shortlists(xp.empty((count, len(rows)), np.uint64), counts, limits, count, len(rows))

    def limits_of(ranks):
        arguments = (screen.geometry, screen.rows, block.packed, lists, ranks, 1)
        cuda.gpu.launch_threads(screen.program, "restart_lists", count, *arguments)
        return cuda.to_host(limits)

    limits_of(None)
    screen.run("full_pass", block, lists, len(rows), 1)
    assert (cuda.to_host(counts) == len(rows)).all()
    entries = cuda.to_host(lists.entries).view(CANDIDATE)
    indices = entries["position"].astype(np.int64) * screen.rows.shuffle % len(rows)
    assert (np.sort(indices) == np.arange(len(rows))).all()
    ranks = oracle.ranks(queries[:, None], rows[indices], metric, p)
    return entries["key"], np.column_stack([limits_of(cuda.to_device(each)) for each in ranks.T])


def truncating_rows(features=256):
    """Exact in fp16, with one large product that makes the tensor cores drop all the others."""
    row = np.full(features, 2.0**-14 * 1.375)
    row[0] = 0.5
    return np.array([row, -row])


@pytest.mark.parametrize(("metric", "p"), METRICS)
@given(tables=awkward_tables(most_rows=24))
def test_a_pairs_key_is_within_the_limit_of_its_rank(cuda, metric, p, tables):
    keys, limits = keys_and_limits(cuda, *tables, metric, p)
    assert (keys <= limits).all()


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_bound_holds_where_truncation_is_the_only_error(cuda, metric):
    keys, limits = keys_and_limits(cuda, truncating_rows(), truncating_rows(), metric)
    assert (keys <= limits).all()


def portable_bounds(cuda, rows, queries, name, precision):
    """Lower bounds, true levels and upper bounds of the portable screen."""
    xp, metric = cuda.xp, resolve_metric(name, 2)
    device = portable_device(cuda.gpu)._replace(precisions=(precision,))
    (screen,) = PortableSearcher(device, rows, metric, 2**24).screens
    left = screen.queries(as_points(xp, device.upload(queries), metric))
    right = screen.rows(as_points(xp, device.upload(rows), metric))
    scores = screen.scores(left, right)
    lowers = xp.where(right.wild, -np.inf, scores + screen.offsets(left)[:, None])
    uppers = screen.uppers(left, right, scores, xp.arange(len(rows))[None])
    with np.errstate(over="ignore"):
        levels = screen.levels(oracle.ranks(queries[:, None], rows, name))
    return cuda.to_host(lowers), levels, cuda.to_host(uppers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@given(tables=awkward_tables())
def test_the_portable_bounds_hold_under_tf32(cuda, metric, tables):
    lowers, levels, uppers = portable_bounds(cuda, *tables, metric, portable.TF32)
    assert (lowers <= levels).all()
    assert (levels <= uppers).all()
