"""Targets that are not a race on one workload: dtypes, threads, growth, hard data."""

import functools
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

from knn_accel import KNN
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from tests import hard_inputs
from tests.helpers import assert_same, searcher_of

from .measure import best_in_turn, in_subprocess, record
from .real_data import fashion_mnist
from .tools import THREADS
from .workloads import clusters, load, many_zeros, normal, plane


def searching(rows, queries, **parameters):
    return functools.partial(KNN(backend="numba", **parameters).fit(rows).kneighbors, queries)


def ratio(benchmark, numerator, denominator, rounds=5):
    def measurement():
        above, below = best_in_turn(numerator, denominator, rounds=rounds)
        return {"ratio": above / below, "numerator": above, "denominator": below}

    return record(benchmark, measurement)["ratio"]


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8"])
def test_other_dtypes_cost_about_the_same(benchmark, dtype):
    tables = [np.clip(table * 30 + 128, 0, 255).round() for table in load("dense")]
    other = searching(*(table.astype(dtype) for table in tables))
    assert ratio(benchmark, other, searching(*tables)) <= 1.25


@pytest.mark.parametrize(("name", "target"), [("dense", 1.8), ("single", 1.2)])
def test_two_threads_against_one(benchmark, name, target):
    one, two = (searching(*load(name), n_jobs=n_jobs) for n_jobs in (1, 2))
    assert ratio(benchmark, one, two, rounds=9) >= target


@pytest.mark.parametrize("more", ["rows", "queries"])
def test_ten_times_the_work(benchmark, more):
    rows, queries = load("single")[0], normal(np.random.default_rng(1), (20_000, 128))
    large = (
        searching(rows, queries[:2000]) if more == "rows" else searching(rows[:100_000], queries)
    )
    assert ratio(benchmark, large, searching(rows[:100_000], queries[:2000])) <= 11


def test_ten_times_the_rows_take_no_more_scratch_memory(benchmark):
    def megabytes(count):
        setup = (
            "from bench.workloads import load; rows = load('single')[0]; "
            f"model = KNN(backend='numba').fit(rows[:{count}]); model.kneighbors(rows[:99])"
        )
        return in_subprocess(setup, "model.kneighbors(rows[-4000:])")["megabytes"]

    figures = record(benchmark, lambda: {"100k": megabytes(100_000), "1M": megabytes(1_000_000)})
    assert figures["1M"] <= figures["100k"] + 4  # RSS is coarse


# With this many rows, some squares underflow to 0, and such a search is refused.
@pytest.mark.parametrize("name", sorted(hard_inputs.MAKERS.keys() - {"underflowing_squares"}))
def test_hard_inputs_beat_a_direct_scan(benchmark, name):
    rows, queries = hard_inputs.make(name, 100_000, 200)

    def direct():
        return np.argpartition(cdist(queries, rows), 10, axis=1)[:, :10]

    assert ratio(benchmark, direct, searching(rows, queries), rounds=2) >= 1


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_one_small_query_beats_scikit_learn(benchmark, backend):
    rows, labels = normal(np.random.default_rng(0), (1000, 20)), np.arange(1000) % 3
    theirs, ours = (
        functools.partial(model.fit(rows, labels).predict, rows[:1])
        for model in (KNeighborsClassifier(10), KNN(backend=backend))
    )
    assert ratio(benchmark, theirs, ours, rounds=300) > 1


def test_all_of_fashion_mnist(benchmark):
    (rows, labels), (queries, truth) = fashion_mnist("train"), fashion_mnist("t10k")
    models = {backend: KNN(backend=backend).fit(rows, labels) for backend in ("numpy", "numba")}
    assert_same(*(model.kneighbors(queries) for model in models.values()))
    assert [model.score(queries, truth) for model in models.values()] == [0.8515] * 2
    setup = "from bench.real_data import *; train, test = map(fashion_mnist, ['train', 't10k'])"

    def measurement():
        runs = {
            b: in_subprocess(setup, f"KNN(backend={b!r}).fit(*train).score(*test)") for b in models
        }
        return {f"{b} {name}": value for b, run in runs.items() for name, value in run.items()}

    figures = record(benchmark, measurement)
    assert max(figures["numpy megabytes"], figures["numba megabytes"]) <= 400


def test_a_self_search_meets_each_pair_once(benchmark):
    rows, others = np.split(load("cosine")[0], 2)
    own, outside = (searching(rows, queries, metric="cosine") for queries in (None, others))
    assert ratio(benchmark, own, outside, rounds=3) <= 0.7


@pytest.mark.parametrize("make", [plane, many_zeros, clusters])
def test_building_grows_with_the_rows(benchmark, make):
    """A fit, and whatever a search of all the rows would build."""
    table = make(np.random.default_rng(0), (1_000_000, 8 if make is plane else 32))

    def build(count):
        model = KNN(backend="numba").fit(table[:count])
        searcher_of(model).expect(Request(Rows(table[:count]), 10), THREADS)

    def peak(count):
        tracemalloc.start()
        build(count)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert ratio(benchmark, lambda: build(1_000_000), lambda: build(100_000)) <= 16
    assert peak(1_000_000) <= 11 * peak(100_000)


def test_a_vote_among_many_classes_costs_no_more(benchmark):
    rows, queries = load("flights")
    models = (KNN(backend="numba").fit(rows, np.arange(len(rows)) % n) for n in (30_000, 3))
    assert ratio(benchmark, *(functools.partial(m.predict, queries) for m in models)) <= 1.2


@pytest.mark.parametrize(
    ("shape", "count", "metric"),
    [
        ((600, 2), 250_000, "euclidean"),
        ((2000, 20), 2000, "manhattan"),
        ((150, 4), 150, "euclidean"),
    ],
)
def test_default_settings_beat_scikit_learn_on_small_tables(benchmark, shape, count, metric):
    rng = np.random.default_rng(0)
    rows, queries, labels = (
        normal(rng, shape),
        normal(rng, (count, shape[1])),
        np.arange(shape[0]) % 3,
    )

    def job(model):
        return lambda: model(5, metric=metric).fit(rows, labels).predict(queries)

    assert ratio(benchmark, job(KNeighborsClassifier), job(KNN)) > 1
