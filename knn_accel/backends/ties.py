"""Masses of exact ties, which no bound can part: copies of a row, and a query's *strangers*.

Under cosine and inner product, those are the rows that share no column with it.
"""

import functools
import math

import numpy as np

from ..arrays import Array
from ..metrics import Metric, Primitive

# Looking for copies pays once the average row has this many besides itself.
LEAST_COPIES = 2


@functools.lru_cache(maxsize=8)  # seeding takes much of a small table's fit
def sample_for_copies(rows: int) -> Array:
    """If a row has c other copies on average, s of n rows hold c·s²/2n pairs of copies.

    That is 8c for s = 4√n, which is enough to go by.
    """
    size = min(rows, 4 * math.isqrt(rows))
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def suggests_copies(hashes: Array, rows: int) -> bool:
    """From the hashes of that sample."""
    ordered = np.sort(hashes)
    pairs = (ordered.searchsorted(ordered, "right") - ordered.searchsorted(ordered) - 1).sum()
    return bool(pairs * rows >= LEAST_COPIES * len(hashes) ** 2)


def stranger_rdist(metric: Metric) -> float:
    """That of all the rows that share no column with a query, or NaN if theirs differ."""
    return 1.0 if metric.unit_rows else 0.0 if metric.primitive is Primitive.PRODUCTS else math.nan


def hashes_of(points: Array) -> Array:
    """Floats that are nearly always equal for copies, and nearly never for other points."""
    keys = np.random.default_rng(0).uniform(1, 2, points.shape[1])
    with np.errstate(all="ignore"):
        hashes = points @ keys
        holed = np.flatnonzero(np.isnan(hashes))
        hashes[holed] = np.nan_to_num(points[holed], nan=math.pi) @ keys
    return hashes


def without_late_copies(points: Array, admitted: Array, k: int) -> Array:
    """A mask of (query, point), less the copies that come after k admitted ones."""
    hashes = hashes_of(points)
    order = np.argsort(hashes, kind="stable")
    alike = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]]) + 1
    bits = (points + 0.0).view(np.int64)  # no rdist tells −0 from 0
    is_repeat = np.zeros(len(points), bool)
    is_repeat[alike] = (bits[order[alike]] == bits[order[alike - 1]]).all(axis=1)
    run_starts = np.maximum.accumulate(np.where(is_repeat, 0, np.arange(len(points))))
    late = np.flatnonzero(np.arange(len(points)) - run_starts >= k)
    if not len(late):
        return admitted
    in_order = admitted[:, order]
    before = np.cumsum(in_order, axis=1, dtype=np.int32) - in_order
    admitted = admitted.copy()
    admitted[:, order[late]] &= before[:, late] - before[:, run_starts[late]] < k
    return admitted


def find_strangers(queries: Array, points: Array) -> Array:
    """A mask of the (query, point) that share no column."""
    left, right = (((side > 0) | (side < 0)).astype(np.float32) for side in (queries, points))
    return left @ right.T == 0


def without_late_strangers(strangers: Array, admitted: Array, k: int) -> Array:
    """A mask of (query, point), less the strangers that come after k admitted ones."""
    strangers = admitted & strangers
    return admitted & ~(strangers & (np.cumsum(strangers, axis=1, dtype=np.int32) > k))
