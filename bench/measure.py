"""Measuring time, memory and wrong answers."""

import json
import math
import time
import timeit

import numpy as np

from tests import oracle
from tests.helpers import run_python

ROUNDS = 3
# A call slower than this is timed once.
SLOW_SECONDS = 4
# Quick calls get more rounds, up to about this long in all.
STEADY_SECONDS = 3

# Another library's threads may spin for a moment after its last call.
SETTLE_SECONDS = 0.3


def best_seconds(call, rounds=ROUNDS, settle_seconds=SETTLE_SECONDS):
    time.sleep(settle_seconds)
    return min(timeit.repeat(call, number=1, repeat=rounds))


def best_in_turn(*calls, rounds=5):
    """Each call's best time, taking turns so that a busy moment does not fall on one of them."""
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def timed(benchmark, call, first=math.inf):
    """Run `call`, which has run before in `first` seconds, under pytest-benchmark.

    Return its result and best time.
    """
    # A first call may compile, so it alone cannot say how many rounds there is time for.
    warm = best_seconds(call, 2) if first == math.inf else first
    rounds = 1 if warm > SLOW_SECONDS else max(ROUNDS, min(20, int(STEADY_SECONDS / warm)))
    time.sleep(SETTLE_SECONDS)
    result = benchmark.pedantic(call, rounds=rounds)
    return result, benchmark.stats.stats.min


def report(benchmark, figures):
    """Keep these figures with the benchmark's, and print them."""
    benchmark.extra_info.update(figures)
    print("\n", benchmark.name, {name: round(value, 4) for name, value in figures.items()})


def record(benchmark, measurement):
    """Run a function that does its own measuring, and report the dict that it returns."""
    figures = benchmark.pedantic(measurement, rounds=1)
    report(benchmark, figures)
    return figures


def count_wrong(rows, queries, indices, true_distances, metric="euclidean", p=2):
    """Queries with a neighbour farther than the true k-th. Order and ties do not count."""
    pairs = zip(queries, indices, strict=True)
    rdists = np.array(
        [oracle.rdists(query, rows[found], metric, p).max() for query, found in pairs]
    )
    return int(
        (oracle.root(rdists, metric, p) > true_distances[:, -1] * (1 + (p != 2) * 1e-12)).sum()
    )


def in_subprocess(setup, statement):
    """Seconds for `statement`, and its peak anonymous RSS in MB over what `setup` left (Linux)."""
    script = f"""
import ctypes, json, re, threading, time
import numpy as np
from knn_accel import KNN
def anonymous():
    with open("/proc/self/status") as status:
        return int(re.search(r"RssAnon:\\s+(\\d+)", status.read())[1]) * 1024 / 1e6
def watch():
    while not done.wait(0.005):
        samples.append(anonymous())
{setup}
ctypes.CDLL(None).malloc_trim(0)
samples, done = [anonymous()], threading.Event()
threading.Thread(target=watch).start()
start = time.perf_counter()
try:
    {statement}
finally:
    done.set()
seconds = time.perf_counter() - start
print(json.dumps({{"seconds": seconds, "megabytes": max(*samples, anonymous()) - samples[0]}}))
"""
    return json.loads(run_python(script).splitlines()[-1])
