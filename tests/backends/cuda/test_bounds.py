"""Each screen's bound, tested on every pair and apart from any search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_accel.backends.cuda.passes import Passes
from knn_accel.backends.cuda.records import REPORT
from knn_accel.backends.cuda.resident import portable_device
from knn_accel.backends.cuda.restriction import Restriction
from knn_accel.backends.portable import screen as portable
from knn_accel.backends.portable.dense_scan import DenseScan
from knn_accel.backends.portable.distance import as_points
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import UNRELATED, resolve_metric
from tests import oracle
from tests.helpers import METRICS, awkward_tables, normal

from .searches import resident_rows

# A metric, its p, and which of its screens.
TENSOR = [(name, 2, 0) for name in ("euclidean", "cosine", "inner_product")]
DIRECT = [(name, p, -1) for name, p in METRICS if name != "inner_product"]
DIRECT += [("minkowski", p, -1) for p in (0.5, 1.5)] + [("hamming", 2, -1), ("jaccard", 2, -1)]


def excluded(cuda, rows, queries, metric, p=2, screen=0):
    """How often a row's limit shuts out that row or a better one. It never may."""
    passes = Passes(
        resident_rows(cuda, rows, metric, p).fused.screens[screen],
        cuda.to_device(queries),
        len(rows),
        None,
        Restriction(cuda.gpu, Request(Rows(queries), 1)),
        slice(None),
    )
    lists, reports = passes.lists, np.zeros((len(queries), 1), REPORT)
    passes.restart(cuda.to_device(reports.view(np.uint64)), limited=False)
    passes.scan()
    assert (cuda.to_host(lists.counts) == len(rows)).all()
    keys, indices = np.divmod(cuda.to_host(lists.entries), np.uint64(2**32))
    if passes.block.packed.fragments is not None:
        indices = indices * np.uint64(passes.screen.rows.shuffle) % np.uint64(len(rows))
    assert (np.sort(indices) == np.arange(len(rows))).all()
    with np.errstate(over="ignore", under="ignore"):
        rdists = oracle.rdists(queries[:, None], rows[indices], metric, p)
    rdists = np.rint(rdists * rows.shape[1]) if metric == "hamming" else rdists
    rdists = np.minimum(rdists, UNRELATED) if metric == "nan_euclidean" else rdists
    order = np.lexsort((indices, rdists))
    candidates, rdists, indices = (
        np.take_along_axis(each, order, 1)
        for each in (keys << np.uint64(32) | indices, rdists, indices)
    )
    failures = 0
    for place, worst in enumerate(np.maximum.accumulate(candidates, axis=1).T):
        reports["rdist"][:, 0], reports["index"][:, 0] = rdists[:, place], indices[:, place]
        passes.restart(cuda.to_device(reports.view(np.uint64)), limited=True)
        failures += (worst > cuda.to_host(lists.limits)).sum()
    return failures


def truncating_rows(features=256):
    """Exact in fp16, with one large product that makes the tensor cores drop all the others."""
    row = np.full(features, 2.0**-14 * 1.375)
    row[0] = 0.5
    return np.array([row, -row])


@pytest.mark.parametrize(("metric", "p", "screen"), TENSOR + DIRECT)
@given(tables=awkward_tables(most_rows=24), form=st.sampled_from(["as it is", "float32", "whole"]))
@pytest.mark.slow
def test_a_limit_admits_every_row_that_is_as_good(cuda, metric, p, screen, tables, form):
    if form == "float32":
        tables = [table.clip(-3e38, 3e38).astype(np.float32) for table in tables]
    elif form == "whole":
        tables = [np.rint(table) for table in tables]
    assert not excluded(cuda, *tables, metric, p, screen)


@given(tables=awkward_tables(most_rows=24), share=st.sampled_from([0, 0.3, 0.9]))
@pytest.mark.slow
def test_a_limit_admits_every_row_with_holes_that_is_as_good(cuda, tables, share):
    rng = np.random.default_rng(0)
    tables = [np.where(rng.random(table.shape) < share, np.nan, table) for table in tables]
    assert not excluded(cuda, *tables, "nan_euclidean")


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_bound_holds_where_truncation_is_the_only_error(cuda, metric):
    assert not excluded(cuda, truncating_rows(), truncating_rows(), metric)


@pytest.mark.parametrize("p", [16, 40])
def test_the_bound_holds_on_both_sides_of_the_largest_power(cuda, p):
    rows = normal(40, 3) * np.logspace(-6, 3, 40)[:, None]
    assert not excluded(cuda, rows, rows[::3] * 1.0001, "minkowski", p)


def portable_bounds(cuda, rows, queries, name, precision):
    """Lower bounds, true levels and upper bounds of the portable screen."""
    xp, metric = cuda.xp, resolve_metric(name, 2)
    device = portable_device(cuda.gpu)._replace(precisions=(precision,))
    (screen,) = DenseScan(device, rows, metric, 2**24).screens
    left = screen.queries(as_points(xp, device.upload(queries), metric))
    right = screen.rows(as_points(xp, device.upload(rows), metric))
    scores = screen.scores(left, right)
    lowers = xp.where(right.wild, -np.inf, scores + screen.offsets(left)[:, None])
    uppers = screen.uppers(left, right, scores, xp.arange(len(rows))[None])
    with np.errstate(over="ignore"):
        levels = screen.levels(oracle.rdists(queries[:, None], rows, name))
    return cuda.to_host(lowers), levels, cuda.to_host(uppers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@given(tables=awkward_tables())
def test_the_portable_bounds_hold_under_tf32(cuda, metric, tables):
    lowers, levels, uppers = portable_bounds(cuda, *tables, metric, portable.TF32)
    assert (lowers <= levels).all()
    assert (levels <= uppers).all()
