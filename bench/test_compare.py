"""Every tool on every workload, checked against the oracle, and then the workload's targets."""

import functools

import numpy as np
import pytest

from knn_accel.backends.numba.screen import screened, tiles
from knn_accel.metrics import resolve_metric
from tests import oracle

from .measure import best_seconds, count_wrong, record, timed
from .peak import peak_terms_per_second
from .tools import OURS, PEERS, THREADS
from .workloads import WORKLOADS, load

CHECKED_QUERIES = 200


@pytest.fixture(scope="module", params=WORKLOADS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def results(name):
    """Each tool's figures on this workload so far."""
    return {}


@functools.lru_cache(maxsize=1)
def truth(name):
    (rows, queries), w = load(name), WORKLOADS[name]
    sample = np.random.default_rng(0).permutation(len(queries))[:CHECKED_QUERIES]
    return sample, *oracle.kneighbors_of_many(rows, queries[sample], w.k, w.metric)


@pytest.mark.parametrize("tool", [*OURS, *PEERS])
def test_search(benchmark, name, results, tool):
    (rows, queries), workload = load(name), WORKLOADS[name]
    fit = functools.partial({**OURS, **PEERS}[tool], rows, workload)
    search = fit()
    benchmark.group = name
    (distances, indices), seconds = timed(benchmark, lambda: search(queries), tool == "textbook")
    figures = {"query": seconds, "fit": best_seconds(fit)}
    sample, *expected = truth(name)
    figures["wrong"] = count_wrong(
        rows, queries[sample], indices[sample], expected[0], workload.metric
    )
    benchmark.extra_info.update(figures, workload=name, tool=tool)
    results[tool] = figures
    if tool in OURS:
        np.testing.assert_array_equal(indices[sample], expected[1])
        np.testing.assert_array_equal(distances[sample], expected[0])


def test_targets(benchmark, name, results):
    peers = [results[tool] for tool in PEERS if tool in results]
    if "numba" not in results or not peers:
        pytest.skip("needs the numba backend and a peer in the same run")
    w, ours, cpu = WORKLOADS[name], results["numba"], tiles.target_cpu()
    tile = screened.screen_tiles(cpu, resolve_metric(w.metric, 2))[0]
    benchmark.group = "targets"
    benchmark.extra_info["workload"] = name
    figures = record(
        benchmark,
        lambda: {
            "ratio": min(peer["query"] for peer in peers) / ours["query"],
            "ratio with fit": min(p["query"] + p["fit"] for p in peers)
            / (ours["query"] + ours["fit"]),
            "fit over copy": ours["fit"] / best_seconds(load(name)[0].copy),
            "terms": w.rows * w.features * w.queries / ours["query"],
            "peak": peak_terms_per_second(tile, THREADS),
        },
    )
    assert figures["ratio"] >= (w.target if cpu.codes and cpu.codes.step == "vnni" else 1)
    assert w.queries < 1000 or figures["ratio with fit"] > 1
    assert w.features < 128 or figures["fit over copy"] <= 5
    if name == "dense" and {"numpy", "scikit-learn"} <= set(results):
        assert results["numpy"]["query"] <= results["scikit-learn"]["query"]
