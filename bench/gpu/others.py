"""Structured data and other metrics on the card, with noise as the yardstick."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_accel import KNN
from knn_accel.index.dispatch import load_backend

from .. import workloads as data
from .workloads import best_time

# Rows, features and queries, on a card and on the emulator.
SIZE, SMALL_SIZE = (200_000, 64, 10_000), (1000, 8, 12)
CHECKED_QUERIES = 12
APPENDS = 10


def far_clusters(rng, shape):
    return data.normal(rng, shape) + rng.choice(np.float32([-1000, 1000]), (shape[0], 1))


def bits(rng, shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


def places(rng, shape):
    return rng.uniform(-1, 1, (shape[0], 2)) * [np.pi / 2, np.pi]


class Job(NamedTuple):
    make: Callable = data.normal
    metric: str = "euclidean"
    parts: int = 1
    """The rows arrive in this many calls of `partial_fit`."""


JOBS = {
    "noise": Job(),
    "zeros": Job(data.many_zeros),
    "copies": Job(data.five_rows),
    "words": Job(data.three_words, "cosine"),
    "plane": Job(data.plane),
    "far clusters": Job(far_clusters),
    "manhattan": Job(metric="manhattan"),
    "bit_hamming": Job(bits, "bit_hamming"),
    "haversine": Job(places, "haversine"),
    "appended": Job(parts=APPENDS),
}


def timed(job, small):
    """One row of the report. Rows and queries are on the card before the clock starts."""
    backend, (rows, features, count) = load_backend("cuda"), SMALL_SIZE if small else SIZE
    table = job.make(np.random.default_rng(0), (rows + count, features))
    model, queries = KNN(metric=job.metric, backend="cuda"), backend.to_device(table[rows:])
    for part in np.array_split(table[:rows], job.parts):
        model.partial_fit(backend.to_device(part))
    seconds, found = best_time(lambda: model.kneighbors(queries)[1], backend.gpu.synchronize)
    reference = KNN(metric=job.metric, backend="numpy").fit(table[:rows])
    expected = reference.kneighbors(table[rows : rows + CHECKED_QUERIES])[1]
    wrong = (backend.to_host(found)[:CHECKED_QUERIES] != expected).any(axis=1).sum()
    return {"search ms": 1e3 * seconds, "wrong": int(wrong), "checked": CHECKED_QUERIES}
