"""The error bounds themselves: lower ≤ true ≤ upper for every pair, on every screen."""

import numpy as np
import pytest
from hypothesis import given, reject

from knn_accel.backends.frame import choose_frame
from knn_accel.backends.numba.exact import reading, topk
from knn_accel.backends.numba.jit import routine
from knn_accel.backends.numba.jit.simd import F32, F64
from knn_accel.backends.numba.screen import packing, powers, screened
from knn_accel.backends.portable.distance import as_points
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import SCREENED_METRICS, awkward_tables, normal

from .samples import call_routine
from .scans import listed_bounds, to_levels
from .tiles import CPUS

POWERS = (0.5, 1.5, 3, 20)
TILES = {
    f"{name}-{tile.name}-{tile.step}{tile.power or ''}": (name, tile)
    for name, p, cpus in [(name, 2, CPUS.values()) for name in SCREENED_METRICS]
    + [("minkowski", p, [CPUS["native"]]) for p in POWERS]
    for cpu in cpus
    for tile in screened.screen_tiles(cpu, resolve_metric(name, p))
}


def tile_bounds(name, tile, rows, queries, tamper=lambda bounds: bounds):
    """(lower, level, upper, passes) for each pair, with its level as the tile's bound."""
    metric = resolve_metric(name, tile.power or 2)
    frame = choose_frame(as_points(np, rows, metric), metric)
    method = screened.Screened(reading.open_table(rows, metric), tile, metric, frame, 1)
    screen = method.screen = method.screen._replace(bounds=tamper(method.screen.bounds))
    method.keep_packed(1)
    points = topk.points_of(reading.open_table(queries, metric), np.arange(len(queries)))
    groups = packing.pack_queries(screen, points, method.centre)
    with np.errstate(over="ignore"):
        rdists = oracle.rdists(queries[:, None], rows, name, metric.p)
    if not np.isfinite(rdists).all():  # such tables are refused
        reject()
    levels = rdists.copy(order="C")
    to_levels(screen.bounds, levels)
    return listed_bounds(screen, method.panels, groups, levels)


@pytest.mark.parametrize("case", TILES)
@given(tables=awkward_tables(most_rows=24))
@pytest.mark.slow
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
def test_a_tiles_bounds_are_tight_on_ordinary_data(case):
    name, tile = TILES[case]
    lower, true, upper, _ = np.array(
        list(tile_bounds(name, tile, normal(70, 200), normal(7, 200, seed=1)))
    ).T
    assert len(true) == 70 * 7
    assert (upper - lower).max() < true.std() * (
        4 if tile.code_limit else 1 if tile.power else 0.02
    )


def enclosed(*arguments):
    return all(ok and lower <= true <= upper for lower, true, upper, ok in tile_bounds(*arguments))


def aligned_errors(features):
    """Constant rows: all of a row's rounding errors point one way, along its gap to any other."""
    values = np.random.default_rng(0).uniform(-1, 1, (40, 1))
    table = values * np.r_[1.0, np.full(features - 1, 0.37)]
    return table[:33], table[33:]


@pytest.mark.parametrize("features", [1500, 20_000])
@pytest.mark.parametrize("case", TILES)
def test_wide_rows_are_enclosed(case, features):
    assert enclosed(*TILES[case], *aligned_errors(features))
    assert enclosed(*TILES[case], 3 + normal(20, features), 3 + normal(3, features, seed=1))


def near_copies():
    """Far from the centre, where rounding to float32 is large beside the gaps."""
    table = np.repeat([[1.0], [-1.0]], 20, axis=0) + 1e-6 * normal(40, 30).astype(float)
    return table[3:], table[:3]


def underflowing():
    table = normal(40, 16).astype(float) * 1e-162
    return table[3:], table[:3]


# The bound's field, its faulty value, the tiles that rely on it, and data that shows it.
FAULTS = {
    "slack": (0.0, lambda name, tile: tile.step == "products", aligned_errors(20_000)),
    "drift": (
        0.0,
        lambda name, tile: tile.step in ("squares", "absolutes") and tile.power in (0, 1.5),
        aligned_errors(1500),
    ),
    "relative_residual": (
        0.0,
        lambda name, tile: tile.step in ("squares", "maximum") or tile.power in (1.5, 3),
        near_copies(),
    ),
    "underflow": (0.0, lambda name, tile: name == "euclidean" or tile.power == 3, underflowing()),
}


@pytest.mark.parametrize(
    ("field", "case"),
    [(field, case) for field in FAULTS for case in TILES if FAULTS[field][1](*TILES[case])],
)
def test_a_bound_without_one_of_its_allowances_is_caught(field, case):
    value, _, tables = FAULTS[field]
    assert enclosed(*TILES[case], *tables)
    changes = {field: value} | ({"tau": 2.0**-24} if field == "slack" else {})  # which holds it too
    assert not enclosed(*TILES[case], *tables, lambda bounds: bounds._replace(**changes))


@pytest.mark.parametrize("case", [case for case, (_, tile) in TILES.items() if tile.code_limit])
def test_residuals_that_are_too_small_are_caught(case):
    """The least residual is added to each, so a negative one takes from them all."""
    tables = aligned_errors(300)
    assert enclosed(*TILES[case], *tables)
    assert not enclosed(*TILES[case], *tables, lambda b: b._replace(least_residual=-0.01))


def powers_of(code, variant, values, count):
    element, p = {"f": F32, "d": F64}[variant[0]], variant[1]
    with code.loop(count, 8) as i:
        place = values.pointer(element) + i
        place.store(powers.rough_power(place.load(8), p))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("p", [0.1, 1.5, 40.5])
def test_a_rough_power_is_within_its_bound_and_not_far_within(dtype, p):
    bias = np.finfo(dtype).maxexp - 1
    logs = np.random.default_rng(0).uniform(-1, 1, 2**20) * (bias - 4) / max(p, 1)
    values = np.append(np.exp2(logs), np.zeros(8)).astype(dtype)
    results = values.copy()
    call_routine(routine(powers_of, (dtype, p)), results, len(results))
    errors = np.log2(results[:-8], dtype=float) - p * np.log2(values[:-8], dtype=float)
    assert 0.25 < abs(errors).max() / (powers.LOG_ERROR * (p + 1)) <= 1
    assert 0 <= results[-1] <= 2.0 ** (-(bias - 3) * min(p, 1))
