"""Data on which other kNN tools return wrong neighbours. Each maker gives `count` rows."""

import numpy as np


def far_clusters(rng, count):
    sides = rng.choice([-1000, 1000], (count, 1))
    return (sides + rng.standard_normal((count, 32))).astype(np.float32)


def near_duplicates(rng, count):
    centres = rng.standard_normal((max(1, count // 50), 32))
    rows = centres[rng.integers(len(centres), size=count)]
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows + 1e-5 * rng.standard_normal(rows.shape)).astype(np.float32)


def timestamps(rng, count):
    rows = rng.standard_normal((count, 20))
    rows[:, 0] = 1.7e9 + rng.uniform(0, 60, count)
    return rows


def outliers(rng, count):
    rows = rng.standard_normal((count, 12))
    rows[[count // 3, -1]] *= [[1e100], [1e12]]
    return rows


def constant_column(rng, count):
    rows = rng.standard_normal((count, 12))
    rows[:, 5] = 1e100
    return rows


def farthest_first(rng, count):
    return rng.standard_normal((count, 12)) * np.linspace(100, 1, count)[:, None]


def zero_vectors(rng, count):
    return rng.standard_normal((count, 12)) * (rng.random((count, 1)) < 0.7)


def _normal(features, scale=1.0, shift=0.0, dtype=np.float32):
    return lambda rng, n: (rng.standard_normal((n, features)) * scale + shift).astype(dtype)


MAKERS = {
    "offset": _normal(32, shift=1000),
    "latitude_longitude": _normal(2, 0.003, np.array([48.85, 2.35])),
    "far_clusters": far_clusters,
    "near_duplicates": near_duplicates,
    "timestamps": timestamps,
    "large_integers": lambda rng, n: 10**9 + rng.integers(0, 100, (n, 16)),
    "uint8_pixels": lambda rng, n: rng.integers(0, 256, (n, 64), np.uint8),
    "float16_pixels": lambda rng, n: rng.integers(0, 256, (n, 64)).astype(np.float16),
    "near_1e20": _normal(16, 1e20),
    "near_1e-25": _normal(16, 1e-25),
    "float32_subnormals": _normal(16, 1e-42),
    "underflowing_squares": _normal(16, 1e-162, dtype=np.float64),
    "binary": lambda rng, n: rng.integers(0, 2, (n, 24)).astype(np.float32),
    "decimal_grid": lambda rng, n: rng.integers(0, 4, (n, 16)) * 0.1,
    "low_dimensional_grid": lambda rng, n: rng.integers(0, 6, (n, 3)) * 0.1,
    "identical": lambda rng, n: np.full((n, 32), 0.3, np.float32),
    "mixed_scales": _normal(24, np.logspace(0, 4, 24)),
    "heavy_tails": lambda rng, n: rng.standard_t(1, (n, 10)).astype(np.float32),
    "outliers": outliers,
    "constant_column": constant_column,
    "farthest_first": farthest_first,
    "zero_vectors": zero_vectors,
}


def make(name, rows, queries, seed=0):
    """Training rows, and queries of which the first few are training rows."""
    table = MAKERS[name](np.random.default_rng(seed), rows + queries)
    return table[:rows], np.concatenate([table[: queries // 4], table[rows + queries // 4 :]])
