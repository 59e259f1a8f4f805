"""Whole scripts on a fresh install: a new process, with an empty home and cache, imports included.

The peer is the same script on scikit-learn. Classifiers have k=10, and all else is the default.
"""

import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from tests.backends.numba.installing import copy_checkout, new_user, plain_environment

from . import real_data
from .measure import record
from .workloads import normal

ROUNDS = 5
OURS, PEER = "knn_accel.neighbors", "sklearn.neighbors"

PREAMBLE = """
import numpy as np
from {module} import KNeighborsClassifier, LocalOutlierFactor, NearestNeighbors
X, y, queries, truth = (np.load(f"{{name}}.npy") for name in ("X", "y", "queries", "truth"))
"""
SCORE = "print(KNeighborsClassifier(10).fit(X, y).score(queries, truth))"
MIXED = """
for metric in ("euclidean", "manhattan", "chebyshev"):
    print(KNeighborsClassifier(10, metric=metric).fit(X, y).score(queries, truth))
print(np.mean(LocalOutlierFactor().fit_predict(X) < 0))
print(NearestNeighbors(radius=0.5).fit(X).radius_neighbors_graph().nnz / len(X))
"""


def split(table, labels, queries):
    return table[:-queries], labels[:-queries], table[-queries:], labels[-queries:]


def small():
    table = normal(np.random.default_rng(0), (7000, 16))
    return split(table, table[:, :3].argmax(axis=1), 2000)


def flights(count=327_000, queries=30_000):
    """The label is whether a flight arrived later than the average."""
    table = real_data.flights()[:count]
    delays = table[:, real_data.ARRIVAL_DELAY]
    return split(np.delete(table, real_data.ARRIVAL_DELAY, axis=1), delays > 0, queries)


def images():
    train, test = map(real_data.fashion_mnist, ["train", "t10k"])
    return train[0].astype(np.float32), train[1], test[0].astype(np.float32), test[1]


def some_flights():
    return flights(55_000, 5000)


class Job(NamedTuple):
    data: Callable
    script: str
    target: float
    """The peer's time over ours."""


JOBS = {
    "small": Job(small, SCORE, 0.8),
    "table": Job(flights, SCORE, 2.5),
    "images": Job(images, SCORE, 4),
    "mixed": Job(some_flights, MIXED, 1.5),
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of a new environment, after `pip install .` in a fresh copy of the tree."""
    folder = tmp_path_factory.mktemp("install")
    venv.create(folder / "venv", with_pip=True)
    executable = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    install = [executable, "-m", "pip", "install", "--quiet", "."]
    source = copy_checkout(folder / "source", compiled=False)
    subprocess.run(install, cwd=source, env=plain_environment(), check=True)
    return executable


def save(arrays, folder):
    for name, array in zip(["X", "y", "queries", "truth"], arrays, strict=True):
        np.save(folder / name, array)


def first_run(python, script, folder):
    """The script's seconds, and the numbers that it printed."""
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        done = subprocess.run(
            [python, "-c", script], cwd=folder, env=new_user(home), capture_output=True, check=True
        )
        seconds = time.perf_counter() - start
    assert b"compiling" not in done.stderr
    return seconds, [float(word) for word in done.stdout.split()]


@pytest.mark.parametrize("name", JOBS)
def test_a_whole_script(benchmark, python, tmp_path, name):
    job = JOBS[name]
    save(job.data(), tmp_path)
    scripts = {module: PREAMBLE.format(module=module) + job.script for module in (OURS, PEER)}

    def measurement():
        seconds, printed = {OURS: [], PEER: []}, {}
        for _ in range(ROUNDS):
            for module, script in scripts.items():
                taken, printed[module] = first_run(python, script, tmp_path)
                seconds[module].append(taken)
        assert printed[OURS] == pytest.approx(printed[PEER], rel=0.01)  # ties may fall otherwise
        ours, peer = min(seconds[OURS]), min(seconds[PEER])
        return {"ours": ours, "scikit-learn": peer, "ratio": peer / ours}

    assert record(benchmark, measurement)["ratio"] >= job.target


def test_all_of_fashion_mnist_with_nothing_cached(python, tmp_path):
    save(images(), tmp_path)
    script = """
from knn_accel import KNN
model = KNN().fit(X, y)
print(model.score(queries, truth), int(model.backend_ == "numba"))
"""
    _, printed = first_run(python, PREAMBLE.format(module=OURS) + script, tmp_path)
    assert printed == [0.8515, 1]


LONGEST_WAIT = """
import time, numpy as np
from knn_accel import KNN
from knn_accel.backends.numba.jit import machine, routines

def timed(step):
    def run(*arguments):
        start = time.perf_counter()
        result = step(*arguments)
        waits[-1] += time.perf_counter() - start
        return result
    return run

routines.emit = timed(routines.emit)
machine.object_code, machine.load = timed(machine.object_code), timed(machine.load)
rng, waits = np.random.default_rng(0), [0.0]
table = rng.standard_normal((60_000, {rank})) @ rng.standard_normal(({rank}, {features}))
table = (table > 0 if {metric!r} == "jaccard" else table).astype({dtype!r})
model = KNN(metric={metric!r}, p={p}, backend="numba").fit(table)
waits.append(0.0)
distances, _ = model.kneighbors(table[:10_000])
waits.append(0.0)
model.radius_neighbors(table[:1000], radius=float(np.median(distances[:, -1])))
print(max(waits))
"""


@pytest.mark.parametrize(
    ("metric", "p", "dtype", "rank", "features"),
    [
        ("euclidean", 2, "f4", 3, 9),
        ("euclidean", 2, "f2", 20, 300),
        ("cosine", 2, "f8", 20, 300),
        ("manhattan", 2, ">f4", 3, 12),
        ("minkowski", 1.5, "f4", 2, 12),
        ("minkowski", 63, "f8", 2, 12),
        ("jaccard", 2, "?", 20, 300),
    ],
)
def test_no_call_waits_long_for_routines(
    benchmark, python, tmp_path, metric, p, dtype, rank, features
):
    """Rows of low rank get a tree or heads as well as a scan, and so need the most routines."""
    script = LONGEST_WAIT.format(metric=metric, p=p, dtype=dtype, rank=rank, features=features)

    def measurement():
        return {"seconds": min(first_run(python, script, tmp_path)[1][0] for _ in range(3))}

    assert record(benchmark, measurement)["seconds"] <= 0.5
