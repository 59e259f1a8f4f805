"""The data that benchmarks run on: float32, standard normal and k=10 unless stated."""

import functools
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_mnist(part):
    """uint8 images and labels of "train" or "t10k" (Zalando Research, MIT licence)."""
    if not FASHION.exists():
        pytest.skip("needs Fashion-MNIST: apt-get install dataset-fashion-mnist")
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)
        for name, header in [
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        ]
    )
    return images.reshape(-1, 784), labels


def normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def unit_vectors(rng, shape):
    rows = normal(rng, shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def clusters(rng, shape):
    return normal(rng, shape) + 6 * normal(rng, (100, shape[1]))[rng.integers(100, size=shape[0])]


def tails(rng, shape):
    return rng.standard_t(2, shape).astype(np.float32)


def fashion(rng, shape):
    images = np.vstack([fashion_mnist(part)[0] for part in ("train", "t10k")])
    return images[: shape[0]].astype(np.float32)


class Workload(NamedTuple):
    rows: int
    features: int
    queries: int
    target: float
    """The ratio to the fastest peer that is wanted of a CPU with VNNI. Others should exceed 1."""
    make: Callable = normal
    k: int = 10
    metric: str = "euclidean"


WORKLOADS = {
    "dense": Workload(100_000, 128, 4000, 5),
    "fashion": Workload(60_000, 784, 2000, 4.5, fashion),
    "cosine": Workload(100_000, 384, 2000, 4, unit_vectors, metric="cosine"),
    "wide": Workload(50_000, 768, 2000, 4),
    "narrow": Workload(200_000, 16, 4000, 4),
    "clusters": Workload(100_000, 128, 4000, 3, clusters),
    "tails": Workload(50_000, 10, 10_000, 3, tails),
    "k100": Workload(100_000, 128, 2000, 3, k=100),
    "k1000": Workload(100_000, 128, 1000, 1.5, k=1000),
    "space": Workload(200_000, 3, 10_000, 1.2),
    "single": Workload(1_000_000, 128, 1, 7),
    "manhattan": Workload(60_000, 784, 200, 4, fashion, metric="manhattan"),
}


@functools.lru_cache(maxsize=1)
def load(name):
    """The training rows and the queries."""
    w = WORKLOADS[name]
    table = w.make(np.random.default_rng(0), (w.rows + w.queries, w.features))
    return table[: w.rows], table[w.rows :]
