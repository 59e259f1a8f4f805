"""The data that benchmarks run on: float32, standard normal and k=10 unless stated."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests import oracle

from . import real_data

CHECKED_QUERIES = 200


def normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def unit_vectors(rng, shape):
    rows = normal(rng, shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def clusters(rng, shape):
    return normal(rng, shape) + 6 * normal(rng, (100, shape[1]))[rng.integers(100, size=shape[0])]


def tails(rng, shape):
    return rng.standard_t(2, shape).astype(np.float32)


def many_zeros(rng, shape):
    return normal(rng, shape) * (rng.random((shape[0], 1)) > 0.3)


def five_rows(rng, shape):
    return normal(rng, (5, shape[1]))[rng.integers(5, size=shape[0])]


def three_words(rng, shape):
    table = np.zeros(shape, np.float32)
    for line in table:
        line[rng.choice(shape[1], 3, replace=False)] = 1
    return table


def ratings(rng, shape):
    return rng.integers(1, 4, shape).astype(np.float32)


def plane(rng, shape):
    return normal(rng, (shape[0], 2)) @ normal(rng, (2, shape[1]))


def real(source):
    """Its first rows, which may be a few fewer than were asked for."""
    return lambda rng, shape: source()[: shape[0]]


class Workload(NamedTuple):
    rows: int
    features: int
    queries: int
    """0 for a search of the rows among themselves, each leaving itself out."""
    target: float
    """The ratio to the fastest peer that is wanted."""
    make: Callable = normal
    k: int = 10
    metric: str = "euclidean"
    p: float = 2
    with_fit: float | None = None
    """The same for a fit and a search. Without this, `target` applies only to CPUs with VNNI."""


REAL = {
    "images": Workload(60_000, 784, 10_000, 8, real(real_data.images), with_fit=5),
    "graph": Workload(70_000, 50, 0, 6, real(real_data.components), k=15, with_fit=5),
    "sift": Workload(64_000, 128, 10_000, 3, real(real_data.descriptors), with_fit=2.3),
    "flights": Workload(297_000, 10, 30_000, 6, real(real_data.flights), with_fit=4),
    "manhattan": Workload(60_000, 784, 200, 4, real(real_data.images), metric="manhattan"),
    "fashion": Workload(60_000, 784, 2000, 4.5, real(real_data.images)),
}
STRUCTURED = {
    "zeros": Workload(50_000, 128, 1000, 2, many_zeros, with_fit=1.5),
    "copies": Workload(50_000, 128, 1000, 3, five_rows, with_fit=2),
    "words": Workload(20_000, 2000, 1000, 1.5, three_words, metric="cosine", with_fit=1.2),
    "ratings": Workload(100_000, 3, 1000, 1.5, ratings, with_fit=1),
    "plane": Workload(200_000, 8, 20_000, 2.5, plane, k=5, with_fit=1.5),
    "power": Workload(50_000, 8, 2000, 1, plane, k=5, metric="minkowski", p=1.5, with_fit=1),
    "clusters": Workload(100_000, 128, 4000, 3, clusters),
}
NOISE = {
    "dense": Workload(100_000, 128, 4000, 5),
    "cosine": Workload(100_000, 384, 2000, 4, unit_vectors, metric="cosine"),
    "wide": Workload(50_000, 768, 2000, 4),
    "narrow": Workload(200_000, 16, 4000, 4),
    "tails": Workload(50_000, 10, 10_000, 3, tails),
    "k100": Workload(100_000, 128, 2000, 3, k=100),
    "k1000": Workload(100_000, 128, 1000, 1.5, k=1000),
    "space": Workload(200_000, 3, 10_000, 1.2, with_fit=1),
    "single": Workload(1_000_000, 128, 1, 7),
}
WORKLOADS = REAL | STRUCTURED | NOISE
# For the quick comparison, which checks no target.
QUICK = {
    "noise": Workload(50_000, 128, 2000, 1),
    "embeddings": Workload(20_000, 384, 2000, 1, clusters, metric="cosine"),
    "points": Workload(200_000, 3, 10_000, 1),
}


@functools.lru_cache(maxsize=1)
def load(name):
    """The training rows, and the queries or None."""
    w = (WORKLOADS | QUICK)[name]
    table = w.make(np.random.default_rng(0), (w.rows + w.queries, w.features))
    return (table[: -w.queries], table[-w.queries :]) if w.queries else (table, None)


class Truth(NamedTuple):
    sample: np.ndarray
    queries: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


@functools.lru_cache(maxsize=1)
def truth(name):
    """The oracle's answer for a sample of the queries."""
    (rows, queries), w = load(name), WORKLOADS[name]
    table = rows if queries is None else queries
    sample = np.random.default_rng(0).permutation(len(table))[:CHECKED_QUERIES]
    found = oracle.kneighbors_of_many(rows, table[sample], w.k + (queries is None), w.metric, w.p)
    if queries is None:
        others = found[1] != sample[:, None]
        found = [each[others].reshape(len(sample), w.k) for each in found]
    return Truth(sample, table[sample], *found)
