"""The bounds by which rows are skipped: projections, leads, and the floors of boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_accel import KNN
from knn_accel.backends.frame import choose_frame
from knn_accel.backends.numba.exact import reading, topk
from knn_accel.backends.numba.prune import cells, order, projection
from knn_accel.backends.numba.prune.row_copies import framed
from knn_accel.index.dispatch import load_backend
from knn_accel.metrics import resolve_metric
from tests import hard_inputs, oracle
from tests.contract.test_search import hard_case
from tests.helpers import assert_same, awkward_tables, normal

from .forcing import force
from .samples import call_routine
from .tiles import CPUS, DISTINCT_CPUS


def excess(name, rows, queries, share=1.0, skew=0.0, tamper=lambda basis: basis):
    """The most by which a distance between projections or leads passes the query's reach."""
    metric = resolve_metric(name, 2)
    points, others = (
        topk.points_of(reading.open_table(table, metric), np.arange(len(table)))
        for table in (queries, rows)
    )
    frame = choose_frame(others[:, : rows.shape[1]], metric)
    length = max(1, int(share * rows.shape[1]))
    directions = projection.principal_directions(framed(others, frame), length, 2)
    directions += skew * directions[:, :1]
    basis = tamper(projection.new_projection(directions, frame, CPUS["native"].floats, 2))
    *own, norms = projection.project(basis, points)
    rdists = oracle.rdists(queries[:, None], rows, name)
    levels = np.sqrt(rdists * (2 if metric.unit_rows else 1)) * frame.scale
    reach = (1 + basis.error) * levels + basis.extra_reach(norms)[:, None]
    return max(
        (np.linalg.norm(a[:, None].astype(float) - b, axis=2) - reach).max()
        for a, b in zip(own, projection.project(basis, others)[:2], strict=True)
    )


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@given(tables=awkward_tables(40), share=st.sampled_from([0.3, 1]), skew=st.sampled_from([0, 0.5]))
def test_projections_and_leads_are_no_farther_apart_than_the_reach(name, tables, share, skew):
    assert excess(name, *tables, share, skew) <= 0


def test_a_reach_without_one_of_its_allowances_is_caught(monkeypatch):
    close = np.repeat([[1.0], [-1.0]], 20, axis=0) + 1e-7 * normal(40, 30).astype(float)
    tiny, plain = normal(40, 16).astype(float) * 1e-162, normal(40, 16)
    for table, field in [(close, "error"), (tiny, "underflow")]:
        tables = "euclidean", table[3:], table[:3]
        assert (
            excess(*tables) <= 0 < excess(*tables, tamper=lambda b, f=field: b._replace(**{f: 0.0}))
        )
    assert excess("euclidean", plain[3:], plain[:3], skew=0.5) <= 0
    monkeypatch.setattr(projection, "_shrunk", lambda c, _: c / np.linalg.norm(c, axis=0))
    assert excess("euclidean", plain[3:], plain[:3], skew=0.5) > 0


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize("cpu", DISTINCT_CPUS)
@pytest.mark.parametrize("method", ["int8-projections", "float32-projections"])
@pytest.mark.slow
def test_every_cpus_tiles_screen_projections_exactly(request, monkeypatch, cpu, method):
    monkeypatch.setattr(load_backend("numba"), "cpu", CPUS[cpu])
    force(method, request)
    for name in hard_inputs.MAKERS:
        rows, queries, expected = hard_case(name, "euclidean")
        assert_same(KNN(backend="numba").fit(rows).kneighbors(queries), expected)


def test_a_box_at_exactly_the_limit_is_near():
    """Its float32 distance may round up, and then only the allowance keeps it."""
    address, missed = cells.routine(cells.near_boxes, 1), 0
    for lead, corner in normal(200, 2, projection.LEAD):
        boxes = np.tile(corner[:, None, None], (2, cells.CELL_LEAVES))
        limit = np.sum(np.square(lead.astype(float) - corner))
        assert call_routine(address, lead, np.float32([limit * cells.BOX_ALLOWANCE]), boxes)
        assert not call_routine(address, lead, np.float32([limit * 0.999]), boxes)
        missed += not call_routine(address, lead, np.float32([limit]), boxes)
    assert missed


@pytest.mark.parametrize("p", [0.4, 1.5, 9.5])
def test_rough_floors_keep_rows_that_are_all_but_tied(request, p):
    """The rows' rdists differ by far less than a rough power's error."""
    force("tree", request)
    rows = normal(3000, 3).astype(float)
    rows /= (abs(rows) ** p).sum(axis=1, keepdims=True) ** (1 / p)
    rows *= 1 + 1e-10 * np.arange(3000)[:, None]
    model = KNN(20, metric="minkowski", p=p, backend="numba").fit(rows)
    assert model.kneighbors(np.zeros((1, 3)))[1].tolist() == [list(range(20))]


@pytest.mark.parametrize("count", [1, 16, 17, 1000, 20_000])
def test_each_row_is_ordered_into_its_home_leaf(count):
    values = normal(count, 5).astype(float)
    ids, splits = order.order_rows(values, 16, 3)
    assert sorted(ids) == list(range(count))
    assert order.home_leaves(splits, values[ids]).tolist() == [i // 16 for i in range(count)]


def test_a_huge_fractional_power_leaves_floors_finite(request):
    force("tree", request)
    rows, p = np.repeat(normal(300, 6) > 0, 8, axis=1), 1e7 + 0.5
    actual = KNN(20, metric="minkowski", p=p, backend="numba").fit(rows).kneighbors(rows[:9])
    assert_same(actual[1:], oracle.kneighbors(rows, rows[:9], 20, "minkowski", p)[1:])
