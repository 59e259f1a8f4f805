"""Spanning trees and clusterers beside the exact peers, fit included."""

import numpy as np
import pytest
import sklearn.cluster

from knn_accel import KNN, cluster
from knn_accel.reductions import spanning_tree

from . import real_data
from .measure import best_in_turn, in_subprocess, record
from .workloads import load, normal

MIN_SAMPLES = 5
# On wider rows, fast_hdbscan builds its tree from pynndescent's approximate graph.
FAST_HDBSCAN_EXACT_FEATURES = 30
TABLES = {
    "graph": (lambda: load("graph")[0][:30_000], 30),
    "flights": (lambda: load("flights")[0][:100_000], 3),
    "towns": (lambda: real_data.places()[:100_000], 0.5),
}


def by_quitefastmst(rows):
    return pytest.importorskip("quitefastmst").mst_euclid(rows, M=MIN_SAMPLES - 1)[0]


def by_fast_hdbscan(rows):
    module = pytest.importorskip("fast_hdbscan.hdbscan")
    return module.compute_minimum_spanning_tree(rows, MIN_SAMPLES - 1)[0][:, 2]


def by_us(rows):
    return KNN().fit(rows).spanning_tree(MIN_SAMPLES)[0]


def ratio(benchmark, ours, peers, rounds=1):
    def measurement():
        (mine,), theirs = best_in_turn(ours, rounds=3), best_in_turn(*peers.values(), rounds=rounds)
        seconds = {f"{name} s": each for name, each in zip(peers, theirs, strict=True)}
        return {"ratio": min(theirs) / mine, "ours s": mine, **seconds}

    return record(benchmark, measurement)["ratio"]


@pytest.mark.parametrize("name", TABLES)
def test_a_spanning_tree(benchmark, name):
    make, target = TABLES[name]
    rows = make().astype(np.float64)
    by_fast_hdbscan(rows[:2000])  # which compiles
    assert by_us(rows[:9000]).sum() == pytest.approx(by_quitefastmst(rows[:9000]).sum(), rel=1e-12)
    peers = {
        "quitefastmst": lambda: by_quitefastmst(rows),
        "fast_hdbscan": lambda: by_fast_hdbscan(rows),
    }
    if rows.shape[1] > FAST_HDBSCAN_EXACT_FEATURES:
        print("fast_hdbscan's approximate tree:", *best_in_turn(peers.pop("fast_hdbscan")), "s")
    assert ratio(benchmark, lambda: by_us(rows), peers, 3 if name == "towns" else 1) >= target


@pytest.mark.parametrize(
    ("name", "table", "count", "parameters", "target"),
    [
        ("HDBSCAN", "graph", 20_000, {"min_cluster_size": 25, "copy": True}, 25),
        ("DBSCAN", "flights", 100_000, {"eps": 0.4}, 10),
    ],
)
def test_a_clusterer(benchmark, name, table, count, parameters, target):
    rows = load(table)[0][:count]
    ours, theirs = (
        getattr(each, name)(**parameters, n_jobs=-1) for each in (cluster, sklearn.cluster)
    )
    assert (
        ratio(benchmark, lambda: ours.fit(rows), {"scikit-learn": lambda: theirs.fit(rows)})
        >= target
    )


def test_dbscan_with_a_billion_pairs_keeps_its_limit(benchmark):
    setup = "from bench.real_data import flights; from knn_accel.cluster import DBSCAN\n"
    setup += "rows = flights(); DBSCAN(1.2).fit(rows[:20_000])"
    statement = "DBSCAN(1.2, memory_limit='256MB').fit(rows)"
    assert record(benchmark, lambda: in_subprocess(setup, statement))["megabytes"] <= 256


def copies(rng, shape):
    return normal(rng, (shape[0] // 100, shape[1]))[rng.integers(shape[0] // 100, size=shape[0])]


def distant(rng, shape):
    return normal(rng, shape) + 1000 * normal(rng, (5, shape[1]))[rng.integers(5, size=shape[0])]


@pytest.mark.parametrize("features", [3, 50])
@pytest.mark.parametrize("make", [copies, distant])
def test_awkward_rows_are_no_slower_than_noise(benchmark, make, features):
    awkward, noise = (each(np.random.default_rng(0), (50_000, features)) for each in (make, normal))
    assert ratio(benchmark, lambda: by_us(awkward), {"noise": lambda: by_us(noise)}, 3) >= 0.9


def test_ten_times_the_rows_take_few_more_rounds(monkeypatch):
    rounds, grow = [], spanning_tree._Forest.grow
    monkeypatch.setattr(spanning_tree._Forest, "grow", lambda self: rounds.append(1) or grow(self))
    by_us(real_data.places()[:20_000])
    few = len(rounds)
    by_us(real_data.places()[:200_000])
    assert len(rounds) - few <= 2 * few
