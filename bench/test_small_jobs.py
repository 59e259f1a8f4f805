"""Small tables, and large batches on few rows, each beside its fastest peer."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial import cKDTree
from sklearn.datasets import load_digits

from knn_accel import KNN
from tests import oracle

from . import real_data
from .measure import best_in_turn, best_seconds, record
from .tools import OURS, PEERS
from .workloads import CHECKED_QUERIES, Workload, real

# A quick call is repeated for about this long, and any call at least MIN_ROUNDS times.
SECONDS, MIN_ROUNDS = 0.5, 5
# A peer that takes this many times as long as we do is timed once.
FAR_BEHIND = 10


def digits(rng, shape):
    return load_digits().data.astype(np.float32)


def first_components(rng, shape):
    """The table starts again when it runs out."""
    return np.resize(real_data.components()[:, : shape[1]], shape)


def uniform(rng, shape):
    return rng.random(shape, np.float32)


JOBS = {
    "digits": Workload(1347, 64, 450, 1.5, digits, k=5, with_fit=1.2),
    "table": Workload(5000, 10, 1500, 2, real(real_data.flights), k=5, with_fit=1.5),
    "medium": Workload(10_000, 50, 2000, 3.5, real(real_data.components), k=5, with_fit=2.5),
    "assign": Workload(256, 16, 500_000, 1.2, first_components, k=1, with_fit=1.2),
    "snap": Workload(4096, 3, 500_000, 1.5, uniform, k=1, with_fit=1.5),
    # These have no target but the lead. They show whether it holds on other shapes.
    "assign5": Workload(256, 16, 500_000, 1, first_components, k=5, with_fit=1),
    "codebook": Workload(1024, 50, 200_000, 1, first_components, k=1, with_fit=1),
    "inference": Workload(5000, 8, 200_000, 1, with_fit=1),
}


def steady_seconds(call, ours=np.inf):
    first = best_seconds(call, 1)
    if first > FAR_BEHIND * ours + SECONDS:
        return first
    return best_seconds(call, max(MIN_ROUNDS, int(SECONDS / first)))


@pytest.mark.parametrize("name", JOBS)
def test_a_small_job(benchmark, name):
    job = JOBS[name]
    table = job.make(np.random.default_rng(0), (job.rows + job.queries, job.features))
    rows, queries = np.split(np.ascontiguousarray(table), [job.rows])
    some = slice(None, None, job.queries // CHECKED_QUERIES)
    expected = oracle.kneighbors_of_many(rows, queries[some], job.k)[1]
    np.testing.assert_array_equal(OURS["numba"](rows, job)(queries)[1][some], expected)

    def times(fit, ours=np.inf):
        search = functools.partial(fit(rows, job), queries)
        return steady_seconds(search, ours), steady_seconds(lambda: fit(rows, job)(queries), ours)

    def measurement():
        ours, theirs = times(OURS["numba"]), {}
        for peer, fit in PEERS.items():
            try:
                theirs[peer] = times(fit, ours[0])
            except pytest.skip.Exception as reason:
                print(peer, reason)
        ratios = (np.min(list(theirs.values()), axis=0) / ours).tolist()
        seconds = {peer: each[0] for peer, each in theirs.items()}
        return {"ratio": ratios[0], "ratio with fit": ratios[1], "ours": ours[0], **seconds}

    figures = record(benchmark, measurement)
    assert figures["ratio"] >= job.target
    assert figures["ratio with fit"] >= job.with_fit


def test_one_query(benchmark):
    rows = np.random.default_rng(0).standard_normal((5001, 32), np.float32)
    model = KNN(backend="numba").fit(rows[1:], np.arange(5000) % 10)
    assert benchmark(model.predict, rows[:1]).shape == (1,)


def test_a_loop_of_single_queries(benchmark):
    queries, towns = np.split(real_data.places(), [2000])
    model, tree = KNN(5, backend="numba").fit(towns), cKDTree(towns)
    model.kneighbors(queries.repeat(50, axis=0))  # which builds what a long loop would have built

    def measurement():
        ours, theirs = best_in_turn(
            lambda: [model.kneighbors(query) for query in queries[:, None]],
            lambda: [tree.query(query, 5) for query in queries[:, None]],
        )
        return {"ratio": theirs / ours, "microseconds": ours / len(queries) * 1e6}

    assert record(benchmark, measurement)["ratio"] >= 0.3


def test_a_batch_beside_threads_of_single_queries(benchmark):
    queries, rows = np.split(real_data.descriptors(), [1024])
    model = KNN(backend="numba").fit(rows)
    model.kneighbors(rows[:20_000])  # which builds what a long service would have built

    def measurement():
        with ThreadPoolExecutor(16) as pool:
            singly, batched = best_in_turn(
                lambda: list(pool.map(model.kneighbors, queries[:, None])),
                lambda: [model.kneighbors(batch) for batch in np.split(queries, 4)],
            )
        return {"ratio": singly / batched}

    assert record(benchmark, measurement)["ratio"] >= 4
