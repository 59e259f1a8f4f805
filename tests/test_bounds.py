"""The error bounds themselves: lower ≤ true ≤ upper for every pair, on every screen."""

import numpy as np
import pytest
from hypothesis import given

from knn_accel.backends.numba import (
    bounds,
    methods,
    microkernel,
    packing,
    reading,
    scan,
    shortlist,
    topk,
)
from knn_accel.backends.tiled import screen as tiled
from knn_accel.backends.tiled.distance import as_points
from knn_accel.frame import choose_frame
from knn_accel.metrics import resolve_metric

from . import oracle
from .helpers import SCREENED_METRICS, awkward_tables, normal
from .tiles import CPUS, callable_from_python

enclose = callable_from_python(bounds.enclose)
level = callable_from_python(bounds.level)
publish = callable_from_python(packing.publish)
screen_group = callable_from_python(scan.screen_group)

TILES = {
    f"{name}-{tile.name}-{tile.step}": (name, tile)
    for cpu in CPUS.values()
    for name in SCREENED_METRICS
    for tile in methods.screen_tiles(cpu, resolve_metric(name, 2))
}


def tile_bounds(name, tile, rows, queries):
    """(lower, level, upper, passes) for each pair, with its level as the tile's bound."""
    metric = resolve_metric(name, 2)
    frame = choose_frame(as_points(np, rows, metric), metric)
    method = methods.Screened(reading.open_table(rows, metric), tile, metric, frame, 1)
    method.keep_packed(1)
    screen, panels, hits = method.screen, method.panels, scan.new_hits(method.screen)
    points = topk.new_nearest(
        reading.open_table(queries, metric), np.arange(len(queries)), 1
    ).points
    groups = packing.new_groups(screen, len(queries))
    packing.pack_queries(screen, points, method.centre, groups, topk.new_scratch(points.shape[1]))

    ranks = oracle.ranks(queries[:, None], rows, name)
    for (i, j), rank in np.ndenumerate(ranks):
        query = groups.queries[i]
        (group, member), lane = divmod(i, tile.height), j % tile.panel_rows
        panel = panels.origins.tolist().index(j - lane)
        if query["given_up"]:
            continue
        query["bound"] = true = level(screen.bounds, rank)
        publish(screen, query, groups.terms[group], member)
        count = screen_group(screen, panels, panel, panel + 1, groups, group, hits)
        own = np.flatnonzero(hits.fields[:count, microkernel.HIT_MEMBER] == member)
        passes = len(own) == 1 and bool(hits.fields[own[0], microkernel.HIT_MASK] >> lane & 1)
        terms = panels.terms[panel, [microkernel.ROW_RESIDUAL, microkernel.ROW_MARGIN], lane]
        score = float(hits.scores[own[0], lane]) if passes else np.nan
        lower, upper = enclose(screen.bounds, query, score, *terms.tolist())
        with np.errstate(over="ignore"):
            stored = np.float32([lower, upper]).tolist()
        yield stored[0], true, stored[1], passes


@pytest.mark.parametrize("case", TILES)
@given(tables=awkward_tables(most_rows=24))
def test_a_tile_encloses_every_distance_and_passes_a_pair_at_its_bound(case, tables):
    for lower, true, upper, passes in tile_bounds(*TILES[case], tables[0], tables[1][-7:]):
        assert passes
        assert lower <= true <= upper


@pytest.mark.parametrize("features", [1029, 4001])
@pytest.mark.parametrize("case", [case for case, (_, tile) in TILES.items() if tile.manhattan])
def test_wide_rows_that_round_to_codes_without_loss_are_enclosed(case, features):
    """With no residual to hide behind, float32's error shows, and so would an int16 overflow."""
    step = 255 / 256
    half = np.random.default_rng(0).integers(-127, 128, (6, features)) * step
    half[:, 0] = 127 * step
    rows = np.vstack([half, -half, np.zeros(features)])
    queries = np.vstack([half[:3], half[:3] - step * np.eye(3, features, 1)])
    lower, true, upper, passes = np.array(list(tile_bounds(*TILES[case], rows, queries))).T
    assert passes.tolist() == [True] * 78
    assert (lower <= true).all()
    assert (true <= upper).all()


@pytest.mark.parametrize("case", TILES)
def test_a_tile_fits_the_kernels_fixed_sizes(case):
    tile = TILES[case][1]
    assert microkernel.RUN_PANELS * tile.height <= microkernel.RUN_SLOTS
    assert tile.lanes <= 16  # a flag is an int16
    assert microkernel.BUCKETS % tile.panel_rows == 0
    assert tile.height * microkernel.BUCKETS <= shortlist.capacity(1)  # minima borrow `estimates`
    assert 4 * microkernel.SHORT_STEPS * tile.code_limit**2 < 2**22  # see MAGIC


@pytest.mark.parametrize("case", TILES)
def test_a_tiles_bounds_are_tight_on_ordinary_data(case):
    name, tile = TILES[case]
    lower, true, upper, _ = np.array(
        list(tile_bounds(name, tile, normal(70, 200), normal(7, 200, seed=1)))
    ).T
    assert len(true) == 70 * 7
    assert (upper - lower).max() < true.std() * (4 if tile.code_limit else 0.02)


@pytest.mark.parametrize("precision", [tiled.FLOAT32, tiled.FLOAT64], ids=["float32", "float64"])
@pytest.mark.parametrize("name", ["euclidean", "cosine", "inner_product"])
@given(tables=awkward_tables())
def test_a_matrix_product_encloses_every_distance(name, precision, tables):
    metric = resolve_metric(name, 2)
    row_points, query_points = (as_points(np, table, metric) for table in tables)
    screen = tiled.Screen(np, metric, choose_frame(row_points, metric), precision)
    with np.errstate(all="ignore"):
        rows, queries = screen.rows(row_points), screen.queries(query_points)
        scores = screen.scores(queries, rows)
        true = screen.levels(oracle.ranks(tables[1][:, None], tables[0], name))
        lower = np.where(rows.wild, -np.inf, scores + screen.offsets(queries)[:, None])
        upper = screen.uppers(queries, rows, scores, np.indices(scores.shape)[1])
        assert (lower <= true).all()
        assert (true <= upper).all()
        for j in range(len(row_points)):
            assert screen.survivors(queries, rows, scores, true[:, j])[:, j].all()
