"""Packets: the bounds in their lists, on every width of vector, and when they are chosen."""

import numpy as np
import pytest
from hypothesis import given

from knn_accel import KNN
from knn_accel.arrays import spans
from knn_accel.backends.frame import WILD_SQUARED_NORM, choose_frame
from knn_accel.backends.numba.exact import reading, topk
from knn_accel.backends.numba.prune import packets
from knn_accel.backends.numba.prune.packet_screen import (
    BUNDLE_ROWS,
    DISTRICT_CELLS,
    MAX_BUNDLES,
    SCORE_SHARE,
)
from knn_accel.backends.portable.screen import Precision
from knn_accel.index.dispatch import load_backend
from knn_accel.metrics import resolve_metric
from tests import hard_inputs, oracle
from tests.contract.test_search import hard_case
from tests.helpers import assert_same, awkward_tables, normal, searcher_of

from .forcing import force
from .samples import call_routine
from .tiles import CPUS

TILE = CPUS["native"].floats
WIDTHS = ["avx512-vnni", "avx2", "generic"]


def word(number):
    return int(np.float64(number).view(np.int64))


def screened(layout, points, length):
    """The lists of one packet, [place][lane], and its queries' squared norms."""
    (cells, features, _), (count, width) = layout.cell_boxes.shape, points.shape
    packet, lists = np.empty((width, TILE.lanes), "f4"), np.empty((length, TILE.lanes), "f4")
    norms = np.empty(TILE.lanes, "f4")
    chosen = points, width, np.arange(count), count
    call_routine(layout.fill_packet, *chosen, layout.centre, word(layout.scale), packet)
    slots = max(DISTRICT_CELLS, 1 << (cells - 1).bit_length())
    rows = features, layout.bundles, layout.cell_boxes, layout.district_boxes, cells, slots
    bounds = word(layout.slack), word(layout.floor)
    call_routine(layout.screen_packet, packet, *rows, 0, *bounds, length, lists, norms)
    return lists[:, :count], norms[:count]


def overstated(name, rows, queries, share=SCORE_SHARE, tamper=lambda layout: layout):
    """How many rows have a level below the score that a list gives for them."""
    metric = resolve_metric(name, 2)
    table = reading.open_table(rows, metric)
    frame = choose_frame(topk.points_of(table, np.arange(len(rows)))[:, : rows.shape[1]], metric)
    method = packets.build(table, metric, frame, np.dtype(float), TILE)
    if method is None:
        return 0
    layout = tamper(method.layout)
    points = topk.points_of(reading.open_table(queries, metric), np.arange(len(queries)))
    found = [screened(layout, points[span], length=3) for span in spans(len(points), TILE.lanes)]
    lists, norms = map(np.hstack, zip(*found, strict=True))
    with np.errstate(over="ignore"):
        levels = oracle.rdists(queries[:, None], rows[layout.ids[: len(rows)]], name)
        levels *= layout.level_factor
    count = 0
    for scores, norm, true in zip(lists.T, norms, levels, strict=True):
        if norm < WILD_SQUARED_NORM:
            bounds = np.full(MAX_BUNDLES, float(scores[-1]))
            listed = scores[scores < packets.NO_SCORE / 2]
            bounds[listed.view(np.int32) & (MAX_BUNDLES - 1)] = listed
            count += np.count_nonzero(true < share * bounds.repeat(BUNDLE_ROWS)[: len(rows)])
    return count


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@given(tables=awkward_tables(600))
def test_no_row_is_nearer_than_its_list_says(name, tables):
    assert overstated(name, *tables) == 0


def test_a_bound_without_the_share_for_bundle_numbers_is_caught():
    rows, queries = normal(8000, 4), 20 * normal(16, 4)
    assert overstated("euclidean", rows, queries) == 0
    assert overstated("euclidean", rows, queries, share=1) > 0


def test_a_bound_without_its_slack_is_caught(monkeypatch):
    table = np.tile([[1.0], [-1.0]], (300, 1)) + 1e-4 * normal(600, 30).astype(float)
    queries, rows = np.split(table, [200])
    assert overstated("euclidean", rows, queries) == 0
    monkeypatch.setattr(packets, "FLOAT32", Precision(np.float32, 0, 0))
    assert overstated("euclidean", rows, queries) > 0


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize("cpu", WIDTHS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_packets_of_every_width_are_exact(request, monkeypatch, cpu, metric):
    monkeypatch.setattr(load_backend("numba"), "cpu", CPUS[cpu])
    force("packets", request)
    for name in hard_inputs.MAKERS:
        rows, queries, expected = hard_case(name, metric)
        assert_same(KNN(metric=metric, backend="numba").fit(rows).kneighbors(queries), expected)


@pytest.mark.parametrize(
    ("rows", "features", "k"), [(256, 16, 1), (4000, 3, 1), (1000, 8, 5), (700, 2, 45)]
)
def test_a_large_batch_on_few_rows_goes_in_packets(rows, features, k):
    table = normal(rows + 30_000, features)
    model = KNN(k, backend="numba").fit(table[:rows])
    found = [each[::100] for each in model.kneighbors(table[rows:])]
    assert searcher_of(model).answered["packets"] > 29_000
    assert_same(found, oracle.kneighbors_of_many(table[:rows], table[rows::100], k))


def test_rows_that_tie_beyond_a_list_go_to_the_next_method(request):
    force("packets", request)
    rows = np.vstack([np.eye(100), 5 + normal(100, 100)])
    queries = np.vstack([np.zeros((20, 100)), 5 + normal(20, 100)])
    model = KNN(2, backend="numba").fit(rows)
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 2))
    assert searcher_of(model).answered["packets"] == 20
