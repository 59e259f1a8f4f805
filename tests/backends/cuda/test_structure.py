"""Copies, ties and far clusters take about as many launches, waits and rechecks as noise does."""

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import fused
from tests import hard_inputs

from .searches import assert_fused_is_exact, rechecks

ROWS, QUERIES, K = 4000, 12, 10


def normal(rng, count, features=24):
    return rng.standard_normal((count, features), np.float32)


def zeros(rng, count):
    return normal(rng, count) * (rng.random((count, 1)) > 0.3)


def plane(rng, count):
    return normal(rng, count, 2) @ normal(rng, 2, 8)


def codes(rng, count):
    """Rare categories, one-hot: most queries share one with fewer than k rows."""
    return np.eye(600, dtype=bool)[rng.integers(600, size=count)]


def words(rng, count):
    """About 50 rows share a word with a query, and so fewer than k of a sample do."""
    table = np.zeros((count, 320), np.float32)
    for line in table:
        line[rng.choice(320, 2, replace=False)] = 1
    return table


# The data, the metric, p, the attempts after the first, and the most rechecks for each neighbour.
CASES = {
    "normal": (normal, "euclidean", 2, 0, 2.2),
    "zeros": (zeros, "euclidean", 2, 0, 2.2),
    "zeros, cosine": (zeros, "cosine", 2, 0, 2.2),
    "zeros, inner product": (zeros, "inner_product", 2, 0, 2.2),
    "zeros, manhattan": (zeros, "manhattan", 2, 0, 2.2),
    "copies": (lambda rng, n: normal(rng, 5)[rng.integers(5, size=n)], "euclidean", 2, 0, 2.2),
    "identical": (hard_inputs.MAKERS["identical"], "euclidean", 2, 0, 2.2),
    "ratings": (lambda rng, n: rng.integers(1, 4, (n, 3)), "euclidean", 2, 0, 2.2),
    "plane": (plane, "euclidean", 2, 0, 2.2),
    "power": (plane, "minkowski", 1.5, 0, 2.2),
    "binary, chebyshev": (hard_inputs.MAKERS["binary"], "chebyshev", 2, 0, 2),
    "binary, hamming": (hard_inputs.MAKERS["binary"], "hamming", 2, 0, 2),
    "binary, jaccard": (hard_inputs.MAKERS["binary"], "jaccard", 2, 0, 2),
    "far clusters": (hard_inputs.far_clusters, "euclidean", 2, 2, 4.2),
    "codes": (codes, "euclidean", 2, 2, 4),
    # These tie only until the last bits, which nothing but the exact formula can tell.
    "words": (words, "cosine", 2, 1, 8),
}


def tables(name):
    table = CASES[name][0](np.random.default_rng(0), ROWS + QUERIES)
    return table[:ROWS], table[ROWS:]


@pytest.mark.parametrize("name", CASES)
def test_rechecks_stay_near_k(cuda, name):
    _, metric, p, retries, share = CASES[name]
    outcome = assert_fused_is_exact(cuda, *tables(name), K, metric, p)
    assert len(outcome.retried) == retries
    assert rechecks(outcome).mean() <= share * K


@pytest.mark.parametrize("name", ["normal", "copies", "far clusters"])
def test_each_attempt_is_seven_launches_and_never_drains_the_card(emulated_cuda, name):
    model = KNN(K, backend="cuda").fit(tables(name)[0])
    emulated_cuda.launches.clear()
    emulated_cuda.drains = 0
    model.kneighbors(tables(name)[1])
    assert len(emulated_cuda.launches) == 7 * (1 + CASES[name][3])
    assert emulated_cuda.drains == 2  # for the distances and the indices


def test_as_many_copies_are_listed_as_each_search_needs(cuda):
    rows, queries = tables("copies")
    for k in (1, 900, fused.LARGEST_K):
        assert_fused_is_exact(cuda, rows, queries[:2], k)


def test_wide_sets_that_share_nothing_are_not_all_rechecked(cuda):
    rows = np.random.default_rng(0).integers(256, size=(900, 600), dtype=np.uint8)
    rows[:, 0] = 0
    outcome = assert_fused_is_exact(cuda, rows, np.eye(1, 600, dtype=np.uint8), 3, "bit_jaccard")
    assert rechecks(outcome).tolist() == [6]
