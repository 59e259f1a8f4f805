"""Every tool on every workload, checked against the oracle, and then the workload's targets."""

import timeit

import numpy as np
import pytest

from knn_accel.backends.numba.screen import screened, tiles
from knn_accel.metrics import resolve_metric

from .measure import SLOW_SECONDS, best_seconds, count_wrong, record, timed
from .peak import peak_terms_per_second
from .tools import OURS, PEERS, THREADS
from .workloads import WORKLOADS, load, truth


@pytest.fixture(scope="module", params=WORKLOADS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def results(name):
    """Each tool's figures on this workload so far."""
    return {}


@pytest.mark.parametrize("tool", [*OURS, *PEERS])
def test_search(benchmark, name, results, tool):
    (rows, queries), w, fit = load(name), WORKLOADS[name], {**OURS, **PEERS}[tool]
    benchmark.group = name
    fitting = best_seconds(lambda: fit(rows, w), 2)
    search, expected = fit(rows, w), truth(name)
    if tool in PEERS:  # they build nothing during a search, so a slow one need run only once
        first = timeit.timeit(lambda: search(expected.queries), number=1)
        guess = first * (w.queries or w.rows) / len(expected.sample)
        (distances, indices), seconds = timed(benchmark, lambda: search(queries), guess)
        whole = fitting + seconds
    else:
        rounds = 1 if best_seconds(lambda: search(queries), 1) > SLOW_SECONDS else 5
        whole = best_seconds(
            lambda: fit(rows, w)(queries), 5 if tool == "numba" else min(rounds, 2)
        )
        (distances, indices), seconds = timed(benchmark, lambda: search(queries))
    indices = indices[expected.sample]
    wrong = count_wrong(rows, expected.queries, indices, expected.distances, w.metric, w.p)
    results[tool] = {"query": seconds, "fit": fitting, "with fit": whole, "wrong": wrong}
    benchmark.extra_info.update(results[tool], workload=name, tool=tool)
    if tool in OURS:
        np.testing.assert_array_equal(indices, expected.indices)
        allowance = 0 if float(w.p).is_integer() else 1e-12
        np.testing.assert_allclose(distances[expected.sample], expected.distances, allowance)


def test_targets(benchmark, name, results):
    peers = [results[tool] for tool in PEERS if tool in results]
    if "numba" not in results or not peers:
        pytest.skip("needs the numba backend and a peer in the same run")
    w, ours, cpu = WORKLOADS[name], results["numba"], tiles.target_cpu()
    tile = screened.screen_tiles(cpu, resolve_metric(w.metric, w.p))[0]
    benchmark.group = "targets"
    benchmark.extra_info["workload"] = name

    def measurement():
        figures = {
            "ratio": min(peer["query"] for peer in peers) / ours["query"],
            "ratio with fit": min(peer["with fit"] for peer in peers) / ours["with fit"],
            "fit over copy": ours["fit"] / best_seconds(load(name)[0].copy),
        }
        if name == "dense":
            terms = w.rows * w.features * w.queries / ours["query"]
            figures["of peak"] = terms / peak_terms_per_second(tile, THREADS)
        return figures

    figures = record(benchmark, measurement)
    applies = w.with_fit or (cpu.codes and cpu.codes.step == "vnni")
    assert figures["ratio"] >= (w.target if applies else 1)
    assert figures["ratio with fit"] >= (w.with_fit or w.queries >= 1000)
    assert w.features < 128 or w.with_fit or figures["fit over copy"] <= 5
    if name == "dense" and {"numpy", "scikit-learn"} <= set(results):
        assert results["numpy"]["query"] <= results["scikit-learn"]["query"]
