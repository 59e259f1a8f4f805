"""Large jobs: data beyond the memory limit, very many queries, Ctrl-C and Dask."""

import signal
import threading
import time

import numpy as np
import pytest

from knn_accel import KNN
from tests.helpers import local_client

from .measure import best_in_turn, in_subprocess, record
from .workloads import load, normal

# Compiled code is loaded before memory is measured, as it is no part of the limit.
WARM_UP = "KNN(backend='numba').fit(rows[:5000], np.arange(5000) % 3).predict(rows[:99])"


def write_table(path, rows, features):
    table = np.lib.format.open_memmap(path, "w+", np.float32, (rows, features))
    rng = np.random.default_rng(0)
    for part in np.array_split(table, 100):
        part[:] = normal(rng, part.shape)
    table.flush()


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "table.npy"
    (tmp_path / "table.npy").unlink(missing_ok=True)


def test_a_2gb_file_under_a_256mb_limit(benchmark, path):
    write_table(path, 4_000_000, 128)
    queries = "queries = np.random.default_rng(1).standard_normal((10_000, 128), np.float32)"

    def measurement():
        mapped = in_subprocess(
            f"rows = np.load({str(path)!r}, mmap_mode='r'); {queries}; {WARM_UP}",
            "KNN(backend='numba', memory_limit='256MB').fit(rows).kneighbors(queries)",
        )
        resident = in_subprocess(
            f"rows = np.load({str(path)!r}); {queries}; {WARM_UP}; "
            "model = KNN(backend='numba').fit(rows)",
            "model.kneighbors(queries)",
        )
        return {**mapped, "seconds in memory": resident["seconds"]}

    figures = record(benchmark, measurement)
    assert figures["megabytes"] <= 256
    assert figures["seconds"] <= 2 * figures["seconds in memory"]


def test_ten_million_queries_against_one_million(benchmark, path):
    write_table(path, 10_010_000, 16)
    setup = (
        f"rows = np.load({str(path)!r}, mmap_mode='r'); rows.max(); {WARM_UP}; "
        "model = KNN(backend='numba').fit(rows[:10_000], np.uint8(np.arange(10_000) % 10))"
    )

    def measurement():
        figures = {}
        for millions in (1, 10):
            run = in_subprocess(setup, f"model.predict(rows[-{millions}_000_000:])")
            figures[f"{millions}M seconds"] = run["seconds"]
            figures[f"{millions}M scratch megabytes"] = (
                run["megabytes"] - millions
            )  # 1 byte a label
        return figures

    figures = record(benchmark, measurement)
    assert figures["10M seconds"] <= 11 * figures["1M seconds"]
    assert figures["10M scratch megabytes"] <= figures["1M scratch megabytes"] + 4  # RSS is coarse


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "minkowski"])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_ctrl_c_returns_within_half_a_second(benchmark, backend, metric):
    rows = load("single")[0]
    model = KNN(metric=metric, p=1.5, backend=backend).fit(rows)
    KNN(metric=metric, p=1.5, backend=backend).fit(rows[:5000]).kneighbors(rows[:99])

    def delay(after):
        main = threading.main_thread().ident
        threading.Timer(after, signal.pthread_kill, (main, signal.SIGINT)).start()
        start = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            model.kneighbors(rows)
        return time.perf_counter() - start - after

    figures = record(benchmark, lambda: {"longest": max(map(delay, np.linspace(0.01, 1.5, 6)))})
    assert figures["longest"] <= 0.5


def test_two_dask_workers_against_one(benchmark):
    pytest.importorskip("distributed")
    da = pytest.importorskip("dask.array")
    rows = load("dense")[0]
    model = KNN(backend="numba").fit(rows, np.arange(len(rows)) % 10)
    queries = da.random.default_rng(1).standard_normal((48_000, 128), chunks=(3000, -1))

    def seconds(workers):
        with local_client(workers):
            return best_in_turn(model.predict(queries).compute, rounds=4)[0]

    figures = record(benchmark, lambda: {"one": seconds(1), "two": seconds(2)})
    assert figures["one"] / figures["two"] >= 1.6
