"""The products for rows with missing values bound every pair's level from both sides."""

import numpy as np
import pytest
from hypothesis import given, settings

from knn_accel.backends.portable import screen
from knn_accel.backends.portable.missing import SharedScreen, frame_with_holes
from knn_accel.metrics import UNRELATED, resolve_metric

from ... import oracle
from ...holes import awkward_holey_tables, holey


def broken_bounds(rows, queries, precision):
    metric = resolve_metric("nan_euclidean", 2)
    with np.errstate(all="ignore"):
        bounds = SharedScreen(np, metric, frame_with_holes(rows), precision)
        left, right = bounds.queries(queries), bounds.rows(rows)
        scores = bounds.scores(left, right)
        rdists = np.minimum(oracle.rdists(queries[:, None], rows, "nan_euclidean"), UNRELATED)
        levels = bounds.levels(rdists)
        columns = np.broadcast_to(np.arange(len(rows)), scores.shape)
        is_too_high = scores + bounds.offsets(left)[:, None] > levels
        is_too_low = bounds.uppers(left, right, scores, columns) < levels
    return np.count_nonzero(is_too_high & ~right.wild), np.count_nonzero(is_too_low)


@pytest.mark.parametrize("precision", [screen.FLOAT32, screen.FLOAT64], ids=["float32", "float64"])
@settings(max_examples=40)
@given(awkward_holey_tables())
def test_the_bounds_hold_for_every_pair(precision, tables):
    assert broken_bounds(*tables, precision) == (0, 0)


def test_the_slack_is_needed_on_both_sides():
    table = holey(200, 3) + np.resize([-1e3, 1e3], (200, 1))
    too_hopeful = screen.Precision(np.float32, 2.0**-30, 2.0**-30)
    assert broken_bounds(table, table[:20], screen.FLOAT32) == (0, 0)
    assert min(broken_bounds(table, table[:20], too_hopeful)) > 0
