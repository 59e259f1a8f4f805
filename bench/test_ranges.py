"""Our speed with a range on an attribute, over our speed with no filter."""

import numpy as np
import pytest

from knn_accel import KNN

from .test_updates import speed_kept
from .workloads import WORKLOADS, load

ORDERS = ["in time", "shuffled"]
FLIGHTS = 200_000


def timed_model(name, order, count=None):
    """Flights are in the order of their own dates and times. Other rows get times at random."""
    rows, queries = load(name)
    rows = rows[:count]
    by_time = np.lexsort(rows[:, 2::-1].T) if name == "flights" else np.arange(len(rows))
    times = np.arange(len(rows))
    if order == "shuffled":
        times = np.random.default_rng(0).permutation(times)
    model = KNN(WORKLOADS[name].k).fit(rows[by_time][times], attributes={"time": times})
    return model, times, queries


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("name", "count"), [("graph", None), ("flights", FLIGHTS)])
def test_a_backtest(benchmark, name, count, order):
    model, times, _ = timed_model(name, order, count)

    def backtest():
        return model.kneighbors(between={"time": (None, times)}, allow_fewer=True)

    assert speed_kept(benchmark, model.kneighbors, backtest, 3) >= 0.5


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("share", "target"), [(0.5, 1), (0.01, 5)])
def test_a_range_on_dense_rows(benchmark, share, target, order):
    model, times, queries = timed_model("dense", order)
    width = int(share * len(times))
    low = np.random.default_rng(0).integers(len(times) - width, size=len(queries))
    low = low[0] if share == 0.5 else low
    calls = (
        lambda: model.kneighbors(queries),
        lambda: model.kneighbors(queries, between={"time": (low, low + width)}),
    )
    assert speed_kept(benchmark, *calls, 7) >= target


@pytest.mark.parametrize("order", ORDERS)
def test_one_query_with_a_range(benchmark, order):
    model, times, queries = timed_model("flights", order)
    model.kneighbors(queries)  # which builds what a long service would have built

    def one_by_one(**only):
        return [model.kneighbors(queries[i : i + 1], **only) for i in range(200)]

    half = {"time": (None, len(times) // 2)}
    assert speed_kept(benchmark, one_by_one, lambda: one_by_one(between=half), 9) >= 0.6
