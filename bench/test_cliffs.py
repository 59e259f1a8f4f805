"""Odd shapes and masses of ties, each beside scikit-learn on all cores, with the fit."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import impute
from sklearn.neighbors import NearestNeighbors

from knn_accel import KNN
from knn_accel.impute import KNNImputer

from . import real_data, sparse_data
from .measure import best_seconds, record


def searches(rows, queries, k, metric="euclidean", backend="numba"):
    """scikit-learn's call and ours. Each gives the distances."""
    theirs = NearestNeighbors(n_neighbors=k, metric=metric, n_jobs=-1)
    ours = KNN(k, metric=metric, backend=backend)
    return (
        lambda: theirs.fit(rows).kneighbors(queries)[0],
        lambda: ours.fit(rows).kneighbors(queries)[0],
    )


def plays(rng):
    """Songs by listeners, where a song's share of the plays falls as a power of its rank."""
    song_count, listener_count, play_count = 50_000, 200_000, 500_000
    shares = np.arange(1, song_count + 1) ** -1.2
    songs = rng.choice(song_count, play_count, p=shares / shares.sum())
    listeners = rng.integers(listener_count, size=play_count)
    table = sparse.csr_array((rng.integers(1, 9, play_count), (songs, listeners)), dtype="f4")
    table = table[np.unique(songs)]
    return searches(table, table[rng.integers(table.shape[0], size=1000)], 20, "cosine")


def strangers(rng):
    table = sparse.random_array((5000, 10**6), density=1e-4, format="csr", rng=rng)
    return searches(table, table[:200], 200, "cosine")


def repeats(rng):
    table = sparse_data.pages()[rng.integers(10, size=10_000)]
    return searches(table, table[:200], 5, "cosine")


def long_text(rng):
    table = sparse_data.glosses()[:20_000]
    return searches(table, table[:300], 1000, "cosine")


def genes(rng):
    queries, rows = np.split(rng.lognormal(size=(350, 50_000)).astype("f4", order="F"), [50])
    return searches(rows, queries, 5, "cosine")


def equidistant(rng):
    orthonormal, _ = np.linalg.qr(rng.standard_normal((1200, 1200)))
    return searches(orthonormal, None, 5)


def ranking(rng):
    table = real_data.descriptors()
    return searches(table[:30_000], table[-200:], 30_000)


def long_lists(rng):
    queries, rows = np.split(rng.standard_normal((30_500, 768), np.float32), [500])
    return searches(rows, queries, 3000)


def holes(rng):
    table = rng.standard_normal((1000, 700))
    table[rng.random(table.shape) < 0.96] = np.nan
    return (
        lambda: impute.KNNImputer().fit_transform(table),
        lambda: KNNImputer().fit_transform(table),
    )


def numpy_zeros(rng):
    table = rng.standard_normal((20_500, 128), np.float32)
    table[rng.random(len(table)) < 0.3] = 0
    return searches(table[500:], table[:500], 10, backend="numpy")


TARGETS = {
    plays: 5,
    strangers: 3,
    repeats: 5,
    long_text: 1.5,
    genes: 1,
    equidistant: 0.7,
    ranking: 1.5,
    long_lists: 1.5,
    holes: 3,
    numpy_zeros: 0.7,
}
# scikit-learn's rounding changes a few imputed values, and the last digits of its distances.
LEAST_AGREEMENT, TOLERANCE = 0.99, 1e-3


@pytest.mark.parametrize("job", TARGETS, ids=lambda job: job.__name__)
def test_an_awkward_job(benchmark, job):
    theirs, ours = job(np.random.default_rng(0))
    assert np.isclose(theirs(), ours(), TOLERANCE, TOLERANCE).mean() >= LEAST_AGREEMENT

    def measurement():
        their_seconds, our_seconds = best_seconds(theirs), best_seconds(ours)
        return {"ratio": their_seconds / our_seconds, "ours": our_seconds, "theirs": their_seconds}

    assert record(benchmark, measurement)["ratio"] >= TARGETS[job]
