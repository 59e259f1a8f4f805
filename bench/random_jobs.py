"""Jobs drawn from a seed, across the shapes and kinds of data that people bring."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from knn_accel import KNN

MIN_QUERIES = 100
# A job is drawn again if it has more values, neighbours or terms than these.
MAX_VALUES, MAX_NEIGHBOURS, MAX_TERMS = 2 * 10**7, 3 * 10**6, 5 * 10**9
# To scikit-learn, a pair costs as much as this many terms; and without products, a term as many.
PAIR_TERMS, GAP_TERMS = 100, 10
METRICS = {
    "euclidean": 0.45,
    "cosine": 0.3,
    "manhattan": 0.15,
    "chebyshev": 0.05,
    "minkowski": 0.05,
}
SPARSE_METRICS = {"cosine": 0.55, "euclidean": 0.3, "manhattan": 0.15}
MINKOWSKI_POWER = 3
SPARSE_SHARE, SELF_SEARCH_SHARE, FILTERED_SHARE = 0.25, 0.15, 0.2


def _between(rng, low, high):
    """A whole number whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _one_of(rng, shares):
    return str(rng.choice(list(shares), p=list(shares.values())))


def _clustered(rng, shape):
    centres = 10 * rng.standard_normal((_between(rng, 2, 200), shape[1]))
    return centres[rng.integers(len(centres), size=shape[0])] + rng.standard_normal(shape)


def _low_rank(rng, shape):
    rank = _between(rng, 1, min(shape[1], 30))
    signal = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    return signal + 0.05 * rng.standard_normal(shape)


DENSE_KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "clustered": _clustered,
    "low rank": _low_rank,
    "skewed": lambda rng, shape: rng.lognormal(0, 2, shape),
    "uneven scales": lambda rng, shape: rng.standard_normal(shape) * rng.lognormal(0, 3, shape[1]),
    "ratings": lambda rng, shape: rng.integers(1, 6, shape),
    "flags": lambda rng, shape: rng.random(shape) < 10 ** rng.uniform(-2, -0.3),
}


def _dense_table(rng, kind, shape):
    table = DENSE_KINDS[kind](rng, shape)
    dtypes = ["float32", "float64"] + ["int64", "uint8"] * (table.dtype.kind != "f")
    return table.astype(rng.choice(dtypes))


def _long_tailed(rng, count, size):
    shares = np.arange(1, count + 1) ** -rng.uniform(0.5, 1.3)
    return rng.permutation(count)[rng.choice(count, size, p=shares / shares.sum())]


SPARSE_KINDS = ["even", "texts", "popular rows", "sets"]


def _sparse_table(rng, kind, shape, stored):
    count, size = shape[0], shape[0] * stored
    rows = _long_tailed(rng, count, size) if kind == "popular rows" else np.arange(size) % count
    is_even = kind in ("even", "popular rows")
    columns = rng.integers(shape[1], size=size) if is_even else _long_tailed(rng, shape[1], size)
    table = sparse.csr_matrix((rng.uniform(0.1, 1, size), (rows, columns)), shape)
    if kind == "sets":
        table.data[:] = 1
    table = normalize(table) if kind == "texts" else table
    return table.astype(rng.choice(["float32", "float64"]))


class RandomJob(NamedTuple):
    description: str
    rows: Any
    queries: Any
    k: int
    metric: str
    where: Any

    def by_scikit_learn(self):
        """Its users apply a filter by fitting on the rows that pass."""
        options = {"p": MINKOWSKI_POWER} if self.metric == "minkowski" else {}
        model = NearestNeighbors(n_neighbors=self.k, metric=self.metric, n_jobs=-1, **options)
        rows = self.rows if self.where is None else self.rows[self.where]
        return model.fit(rows).kneighbors(self.queries)[0]

    def by_us(self):
        model = KNN(self.k, metric=self.metric, p=MINKOWSKI_POWER, backend="numba").fit(self.rows)
        only = {} if self.where is None else {"where": self.where}
        return model.kneighbors(self.queries, **only)[0]


def draw(seed):
    """The seed's job, or None if that is too large."""
    rng = np.random.default_rng(seed)
    is_sparse, is_self_search = rng.random(2) < (SPARSE_SHARE, SELF_SEARCH_SHARE)
    count = _between(rng, 200, 300_000)
    features = _between(rng, 300, 10**6) if is_sparse else _between(rng, 1, 20_000)
    stored = _between(rng, 2, 200) if is_sparse else features
    query_count = count if is_self_search else _between(rng, MIN_QUERIES, 50_000)
    share = 10 ** rng.uniform(-2, 0) if rng.random() < FILTERED_SHARE and not is_self_search else 1
    where = rng.random(count) < share if share < 1 else None
    eligible = count if where is None else int(where.sum())
    k = _between(rng, 1, 50 if rng.random() < 0.7 else count)
    metric = _one_of(rng, SPARSE_METRICS if is_sparse else METRICS)
    terms = PAIR_TERMS + stored * (1 if metric in ("euclidean", "cosine") else GAP_TERMS)
    if (
        (count + query_count) * stored > MAX_VALUES
        or query_count * k > MAX_NEIGHBOURS
        or query_count * eligible * terms > MAX_TERMS
        or k >= eligible
    ):
        return None

    shape = (count + (0 if is_self_search else query_count), features)
    kind = str(rng.choice(SPARSE_KINDS if is_sparse else list(DENSE_KINDS)))
    table = _sparse_table(rng, kind, shape, stored) if is_sparse else _dense_table(rng, kind, shape)
    notes = [f"sparse {kind} of {stored}" if is_sparse else kind, str(table.dtype)]
    ties = _one_of(rng, {"none": 0.75, "copies": 0.15, "zeros": 0.1})
    if ties == "copies":
        distinct = _between(rng, 5, shape[0])
        table = table[rng.integers(distinct, size=shape[0])]
        notes.append(f"copies of {distinct:,}")
    elif ties == "zeros":
        is_kept = rng.random((shape[0], 1)) > rng.uniform(0.05, 0.6)
        table = table.multiply(is_kept).tocsr() if is_sparse else table * is_kept
        notes.append("zero rows")
    if not is_sparse and rng.random() < 0.25:
        table = np.asfortranarray(table)
        notes.append("Fortran order")
    if where is not None:
        notes.append(f"{share:.0%} eligible")
    asked = "among themselves" if is_self_search else f"{query_count:,} queries"
    description = f"{count:,} x {features:,}, {asked}, k={k}, {metric}, {', '.join(notes)}"
    description += f" (seed {seed})"
    queries = None if is_self_search else table[count:]
    return RandomJob(description, table[:count], queries, k, metric, where)
