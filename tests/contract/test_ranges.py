"""`between`: always the answer of a search of the rows in the range."""

import functools

import numpy as np
import pytest

from knn_accel import KNN, KNNRegressor
from knn_accel.backends.narrowing import ALL_ROWS
from knn_accel.backends.numba.eligible_rows import SCANNED

from .. import hard_inputs, oracle
from ..backends.numba.forcing import FOR_ANY_QUERIES, force
from ..backends.ways import take_way
from ..helpers import assert_same

ROWS, QUERIES = hard_inputs.make("decimal_grid", 600, 20)
ROWS[300:340] = ROWS[:40]  # copies, whose first may be out of range
RNG = np.random.default_rng(0)
# Days go with a feature, so that whole parts of a tree are out of range.
DAYS = np.datetime64("2024-01-01") + (ROWS[:, 0] * 300 + RNG.integers(30, size=600)).astype(int)
PRICES, GROUPS = RNG.random(600), RNG.integers(3, size=600)
ATTRIBUTES = {"day": DAYS, "price": PRICES}
TODAY, CHEAPEST, MASK = DAYS[:20], RNG.random(20), RNG.random(600) < 0.7
BEFORE = TODAY[:, None] > DAYS
IN_WINDOW = (CHEAPEST[:, None] <= PRICES) & (CHEAPEST[:, None] + 0.1 > PRICES)
RANGES = {
    "before": ({"between": {"day": (None, TODAY)}}, BEFORE),
    "from": ({"between": {"day": (TODAY, None)}}, ~BEFORE),
    "window": ({"between": {"price": (CHEAPEST, CHEAPEST + 0.1)}}, IN_WINDOW),
    "one for all": ({"between": {"price": (0.25, 0.5)}}, (PRICES >= 0.25) & (PRICES < 0.5)),
    "empty": ({"between": {"price": (0.5, 0.25)}}, np.zeros(600, bool)),
    "all filters": (
        {
            "between": {"price": (None, 0.8), "day": (None, TODAY)},
            "outside": GROUPS[:20],
            "where": MASK,
        },
        BEFORE & (PRICES < 0.8) & MASK & (GROUPS[:20, None] != GROUPS),
    ),
}


def check_range(knn, name):
    only, allowed = RANGES[name]
    model = knn(5).fit(ROWS, groups=GROUPS, attributes=ATTRIBUTES)
    found = model.kneighbors(QUERIES, allow_fewer=True, **only)
    assert_same(found, oracle.up_to_k(ROWS, QUERIES, 5, allowed))
    inside = oracle.radius_neighbors(ROWS, QUERIES, 0.5, eligible=allowed)
    assert_same(model.radius_neighbors(QUERIES, radius=0.5, **only), inside)


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("way", [ALL_ROWS, 0], ids=["all rows", "few rows"])
def test_a_range_gives_the_neighbours_among_its_rows(request, knn, monkeypatch, way, name):
    taken = take_way(monkeypatch, way)
    check_range(knn, name)
    assert taken == (set() if "cuda-portable" in request.node.name else {way})


@pytest.mark.parametrize("name", RANGES)
def test_queries_whose_ranges_overlap_share_a_scan(monkeypatch, always_screen, name):
    taken = take_way(monkeypatch, SCANNED)
    check_range(functools.partial(KNN, backend="numba"), name)
    assert taken == {SCANNED}


@pytest.mark.parametrize("name", ["before", "window", "all filters"])
@pytest.mark.parametrize("method", FOR_ANY_QUERIES)
def test_every_numba_method_tests_a_range_itself(request, monkeypatch, method, name):
    take_way(monkeypatch, ALL_ROWS)
    force(method, request)
    check_range(functools.partial(KNN, backend="numba"), name)


def test_one_call_is_a_walk_forward_backtest(backend):
    rows, days, targets, gap = ROWS[:150], DAYS[:150], PRICES[:150], np.timedelta64(3, "D")
    model = KNNRegressor(4, weights="distance", backend=backend)
    model.fit(rows, targets, attributes={"day": days})
    by_loop = [
        model.predict(row[None], where=days < day - gap, allow_fewer=True)[0]
        for row, day in zip(rows[:30], days, strict=False)
    ]
    found = model.predict(between={"day": (None, days - gap)}, allow_fewer=True)
    assert_same([found[:30]], [np.array(by_loop)])
    assert np.isnan(found).tolist() == (days - gap <= days.min()).tolist()


def test_a_sweep_with_a_range_scores_as_each_k_would(knn):
    model = knn(3).fit(ROWS[:150], GROUPS[:150], attributes={"day": DAYS[:150]})
    only = {"between": {"day": (None, DAYS[:150])}, "allow_fewer": True}
    swept = model.sweep(ks=[1, 3], **only).scores
    assert swept == {(k, "uniform"): model.set_params(k=k).score(**only) for k in (1, 3)}
