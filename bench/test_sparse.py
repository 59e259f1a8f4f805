"""Sparse rows beside sparse_dot_topn and scikit-learn, on real text and on awkward tables."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from knn_accel import KNN

from . import sparse_data
from .measure import best_seconds, in_subprocess, record
from .tools import THREADS

K, QUERIES = 10, 5000
TARGETS = {"glosses": 7, "names": 6, "pages": 5}
# scikit-learn takes long, so it is compared on the first few queries.
FEW_QUERIES = 250


def split(name):
    table = getattr(sparse_data, name)()
    return table[:-QUERIES], table[-QUERIES:]


@pytest.mark.parametrize("name", TARGETS)
def test_beside_sparse_dot_topn(benchmark, name):
    multiply = pytest.importorskip("sparse_dot_topn").sp_matmul_topn
    rows, queries = split(name)
    model = KNN(K, metric="cosine", backend="numba").fit(rows)
    transposed = rows.T.tocsr()

    def peer(queries):
        return multiply(queries, transposed, K, sort=True, n_threads=THREADS)

    best = peer(queries[:FEW_QUERIES]).max(axis=1).toarray().ravel()
    distances = model.kneighbors(queries[:FEW_QUERIES])[0]
    np.testing.assert_allclose(1 - distances[:, 0], best, atol=1e-5)

    def measurement():
        ours = best_seconds(lambda: model.kneighbors(queries), 4)
        theirs = best_seconds(lambda: peer(queries), 2)
        with_fit = best_seconds(lambda: model.fit(rows).kneighbors(queries))
        return {"ratio": theirs / ours, "ours": ours, "peer": theirs, "with fit": with_fit}

    assert record(benchmark, measurement)["ratio"] >= TARGETS[name]


def nothing_shared():
    """Each query is two words that no row has."""
    rows, _ = split("glosses")
    unseen = np.flatnonzero(np.bincount(rows.indices, minlength=rows.shape[1]) == 0)
    rng = np.random.default_rng(0)
    owners, columns = np.repeat(np.arange(QUERIES), 2), rng.choice(unseen, 2 * QUERIES)
    values = rng.uniform(0.5, 1, 2 * QUERIES).astype(np.float32)
    return rows, sparse.csr_matrix((values, (owners, columns)), (QUERIES, rows.shape[1]))


def with_year():
    """Every row also has a value near 2,000."""
    rng = np.random.default_rng(0)
    return [
        sparse.hstack([table, rng.integers(1990, 2020, (table.shape[0], 1))], "csr", np.float32)
        for table in split("glosses")
    ]


def nearly_dense():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((25_000, 64), np.float32) * (rng.random((25_000, 64)) < 0.9)
    return sparse.csr_matrix(table[QUERIES:]), sparse.csr_matrix(table[:QUERIES])


def binary():
    return [table.sign() for table in split("glosses")]


CASES = {
    **{f"{name}-cosine": (lambda name=name: split(name), "cosine") for name in TARGETS},
    "glosses-euclidean": (lambda: split("glosses"), "euclidean"),
    "glosses-manhattan": (lambda: split("glosses"), "manhattan"),
    "binary-euclidean": (binary, "euclidean"),
    "nothing_shared-cosine": (nothing_shared, "cosine"),
    "with_year-euclidean": (with_year, "euclidean"),
    "nearly_dense-euclidean": (nearly_dense, "euclidean"),
}


@pytest.mark.parametrize("case", CASES)
def test_beside_scikit_learn(benchmark, case):
    make, metric = CASES[case]
    rows, queries = make()
    queries = queries[:FEW_QUERIES]
    peer = NearestNeighbors(n_neighbors=K, metric=metric, n_jobs=THREADS).fit(rows)

    def measurement():
        theirs = best_seconds(lambda: peer.kneighbors(queries))
        figures = {"peer": theirs}
        for backend in ("numba", "numpy"):
            model = KNN(K, metric=metric, backend=backend).fit(rows)
            for _ in range(2):  # numba has built its whole index by the second search
                model.kneighbors(queries)
            figures[backend] = theirs / best_seconds(lambda m=model: m.kneighbors(queries))
        return figures

    figures = record(benchmark, measurement)
    assert figures["numba"] > 1
    assert figures["numpy"] >= 1


def hashed_words(count, seed):
    """Rows of about 20 words each, drawn by Zipf's law and hashed into 2³⁰ columns."""
    words = np.random.default_rng(seed).zipf(1.2, 20 * count) % 2**30
    columns = (words * 2654435761 % 2**30).astype(np.int32)
    offsets = np.arange(0, len(words) + 1, 20, dtype=np.int32)
    table = sparse.csr_matrix((np.ones(len(words), np.float32), columns, offsets), (count, 2**30))
    table.sum_duplicates()
    table.data = np.log1p(table.data) * np.log(2 + table.indices % 1000, dtype=np.float32)
    return normalize(table)


def test_time_and_memory_follow_the_rows(benchmark):
    def run(count, limit):
        setup = (
            "from bench.test_sparse import hashed_words\n"
            f"rows, queries = hashed_words({count}, 0), hashed_words(2000, 1)\n"
            f"model = KNN(metric='cosine', backend='numba', memory_limit={limit}, copy=False)\n"
            "model.fit(rows[:99]).kneighbors(queries)"
        )
        return in_subprocess(setup, "model.fit(rows).kneighbors(queries)")

    def measurement():
        runs = {"small": run(10**5, None), "large": run(10**6, None)}
        runs["limited"] = run(10**6, 200_000_000)
        return {f"{name} {unit}": value for name in runs for unit, value in runs[name].items()}

    figures = record(benchmark, measurement)
    assert figures["large seconds"] <= 12 * figures["small seconds"]
    assert figures["large megabytes"] <= 12 * figures["small megabytes"]
    assert figures["limited megabytes"] <= 200
