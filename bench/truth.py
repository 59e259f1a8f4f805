"""The oracle's answers to some queries of any job."""

import numpy as np

from knn_accel._comparison.agreement import Answers
from knn_accel._comparison.timing import stride_for
from tests import oracle

MAX_CHECKED = 200
MIN_CHECKED = 4
# About a second of work for SciPy, and for the oracle alone.
SCIPY_TERMS = 2 * 10**9
ORACLE_TERMS = 10**8
# What either holds at once.
SCIPY_PAIRS = 2**25
SLAB_TERMS = 2**21


def scipy_can_shortlist(job):
    if job.metric == "cosine":  # SciPy has no distance for a zero vector, and does not rescale
        norms = [np.einsum("ij,ij->i", t, t, dtype=float) for t in (job.rows, job.queries)]
        return all(((each > 1e-100) & (each < 1e100)).all() for each in norms)
    return job.metric in ("euclidean", "manhattan", "chebyshev")


def nearest_by_slabs(job, query):
    slab_rows = max(1, SLAB_TERMS // job.rows.shape[1])
    slabs = (job.rows[start : start + slab_rows] for start in range(0, len(job.rows), slab_rows))
    rdists = np.hstack([oracle.rdists(query[None], slab, job.metric, job.p) for slab in slabs])
    indices = np.argsort(rdists, kind="stable")[: job.k]
    return oracle.root(rdists[indices], job.metric, job.p), indices


def true_answers(job):
    use_scipy = scipy_can_shortlist(job)
    affordable = (SCIPY_TERMS if use_scipy else ORACLE_TERMS) // job.rows.size
    wanted = max(MIN_CHECKED, min(MAX_CHECKED, affordable, SCIPY_PAIRS // len(job.rows)))
    stride = stride_for(len(job.queries), wanted)
    queries = job.queries[::stride]
    if use_scipy:
        distances, indices = oracle.kneighbors_of_many(job.rows, queries, job.k, job.metric, job.p)
    else:
        lists = [nearest_by_slabs(job, query) for query in queries]
        distances, indices = map(np.array, zip(*lists, strict=True))
    return Answers(stride, distances, indices, predictions(job, distances, indices))


def predictions(job, distances, indices):
    if job.y is None:
        return None
    if job.is_regression:
        return oracle.means(distances, indices, job.y)
    return np.array([np.bincount(labels).argmax() for labels in job.y[indices]])
