"""What 16 cores would gain over one, fit included, estimated on a machine that has fewer (Linux).

A job runs on 16 threads, while another process counts every millisecond those that could run. In
such a moment, this machine does as much work as it has busy cores, and a larger one would share
that work among all those threads. Memory bandwidth is ignored, and a thread that waits for the GIL
counts as idle, so the estimate is rough: a loop with no serial part scores 10 to 11.
"""

import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import pytest

from knn_accel import KNN

from . import real_data
from .measure import record
from .workloads import normal

CORES, TARGET = 16, 7
WATCH_SECONDS, SAMPLE_SECONDS = 3, 0.001

# Each table, and how many of its rows are queries. With none, the rows search among themselves.
JOBS = {
    "images": (real_data.images, 10_000),
    "graph": (real_data.components, 0),
    "sift": (real_data.descriptors, 10_000),
    "flights": (real_data.flights, 30_000),
    "dense": (lambda: normal(np.random.default_rng(0), (110_000, 128)), 10_000),
    "inference": (lambda: normal(np.random.default_rng(0), (1_005_000, 8)), 1_000_000),
}


def runnable_threads(pid):
    """`psutil` gives no thread's state."""
    count = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        status = Path(f"/proc/{pid}/task/{thread}/stat").read_bytes()
        count += status.rsplit(b") ", 1)[1].startswith(b"R")
    return max(count, 1)


def estimate_gain(pid):
    samples, deadline = [], time.monotonic() + WATCH_SECONDS
    while (now := time.monotonic()) < deadline:
        samples.append((now, runnable_threads(pid)))
        time.sleep(SAMPLE_SECONDS)
    times, threads = np.transpose(samples)
    work = np.diff(times) * np.minimum(threads[1:], len(os.sched_getaffinity(pid)))
    return work.sum() / (work / np.minimum(threads[1:], CORES)).sum()


@pytest.mark.parametrize("name", JOBS)
def test_the_gain_of_sixteen_cores(benchmark, name):
    make_table, query_count = JOBS[name]
    queries, rows = np.split(make_table(), [query_count])
    labels = np.random.default_rng(0).integers(10, size=len(rows))

    def job():
        if not query_count:
            return KNN(15, backend="numba", n_jobs=CORES).fit(rows).kneighbors()
        return KNN(backend="numba", n_jobs=CORES).fit(rows, labels).predict(queries)

    def measurement():
        with multiprocessing.get_context("fork").Pool(1) as watcher:
            job()
            gain = watcher.apply_async(estimate_gain, [os.getpid()])
            while not gain.ready():
                job()
            return {"gain": float(gain.get())}

    assert record(benchmark, measurement)["gain"] >= TARGET
