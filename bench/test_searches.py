"""Radius search, filters, updates, bits and places, each against its target."""

import functools

import numpy as np
import pytest
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

from knn_accel import KNN

from . import real_data
from .measure import best_in_turn, best_seconds, record
from .tools import THREADS
from .workloads import load, unit_vectors


def lead(benchmark, ours, *peers, rounds=2):
    """The fastest peer's time over ours, both warm."""

    def measurement():
        theirs, seconds = min(best_seconds(peer, rounds) for peer in peers), best_seconds(ours, 4)
        return {"ratio": theirs / seconds, "ours": seconds, "peer": theirs}

    return record(benchmark, measurement)["ratio"]


@pytest.fixture
def faiss():
    library = pytest.importorskip("faiss")
    library.omp_set_num_threads(THREADS)
    return library


def test_near_duplicates(benchmark, faiss):
    rng = np.random.default_rng(0)
    rows = unit_vectors(rng, (50_000, 384))
    rows[:1000] = rows[1000:2000] + 0.2 * unit_vectors(rng, (1000, 384))
    rows = rng.permutation(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    index = faiss.IndexFlatIP(384)
    index.add(rows)

    def ours():  # with its fit
        return KNN(metric="cosine").fit(rows).radius_neighbors(radius=0.1)

    # On unit vectors this is the same search, by scikit-learn's quicker route.
    theirs = NearestNeighbors(radius=0.2**0.5, n_jobs=THREADS).fit(rows).radius_neighbors
    assert len(ours()[1]) == 2000
    assert lead(benchmark, ours, lambda: index.range_search(rows, 0.9), theirs) >= 8


def test_flights_within_a_radius(benchmark):
    rows, queries = load("flights")
    ours = functools.partial(KNN().fit(rows).radius_neighbors, queries, radius=0.5)
    tree = functools.partial(cKDTree(rows).query_ball_point, queries, 0.5, workers=THREADS)
    theirs = NearestNeighbors(radius=0.5, n_jobs=THREADS).fit(rows)
    assert np.diff(ours()[2]).tolist() == tree(return_length=True).tolist()
    assert lead(benchmark, ours, tree, lambda: theirs.radius_neighbors(queries)) >= 4


@pytest.mark.parametrize(
    ("name", "target"),
    [("half", 0.8), ("hundredth", 5), ("within", 5), ("outside", 0.8), ("appended", 0.7)],
)
def test_filters_and_appends_against_a_plain_search(benchmark, name, target):
    (rows, queries), rng = load("dense"), np.random.default_rng(1)
    model = other = KNN().fit(rows, groups=rng.integers(200, size=len(rows)))
    keys, draws = rng.integers(200, size=len(queries)), rng.random(len(rows))
    masks = {"half": {"where": draws < 0.5}, "hundredth": {"where": draws < 0.01}, "appended": {}}
    if name == "appended":
        other = functools.reduce(KNN.partial_fit, np.split(rows, 1000), KNN())

    def measurement():
        changed = functools.partial(other.kneighbors, queries, **masks.get(name, {name: keys}))
        plain, seconds = best_in_turn(lambda: model.kneighbors(queries), changed)
        return {"ratio": plain / seconds, "ours": seconds}

    assert record(benchmark, measurement)["ratio"] >= target


@pytest.mark.parametrize(
    ("metric", "bits", "share", "count", "target"),
    [("bit_hamming", 384, 0.5, 4000, 2), ("bit_jaccard", 2048, 0.03, 1000, 1)],
)
def test_bits_against_faiss_hamming(benchmark, faiss, metric, bits, share, count, target):
    table = np.packbits(
        np.random.default_rng(0).random((100_000 + count, bits), np.float32) < share, axis=1
    )
    rows, queries, index = table[count:], table[:count], faiss.IndexBinaryFlat(bits)
    index.add(rows)
    ours = functools.partial(KNN(metric=metric).fit(rows).kneighbors, queries)
    assert metric != "bit_hamming" or (ours()[0] == index.search(queries, 10)[0]).all()
    assert lead(benchmark, ours, lambda: index.search(queries, 10), rounds=3) >= target


def test_places(benchmark):
    queries, rows = np.split(real_data.places(), [20_000])
    ours, theirs = (
        functools.partial(model.fit(rows).kneighbors, queries)
        for model in (
            KNN(metric="haversine"),
            NearestNeighbors(n_neighbors=10, metric="haversine", n_jobs=THREADS),
        )
    )
    np.testing.assert_allclose(ours()[0], theirs()[0], atol=1e-12)
    assert lead(benchmark, ours, theirs) >= 30
