"""Comparing the answers of tools that were given different shares of the queries."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..knn import KNN
from .data import Job

# Haversine and fractional powers rest on library functions, whose last bits differ by device.
LIBRARY_TOLERANCE = 1e-12


class Answers(NamedTuple):
    """What a tool found for every `stride`-th query."""

    stride: int
    distances: Array
    indices: Array
    predictions: Array | None = None

    def thinned(self, stride: int) -> "Answers":
        """Those for a stride that is no smaller."""
        step = stride // self.stride
        predictions = None if self.predictions is None else self.predictions[::step]
        return Answers(stride, self.distances[::step], self.indices[::step], predictions)


def tolerance(job: Job) -> float:
    """The relative gap that the contract allows between two backends' distances."""
    is_fractional = job.metric == "minkowski" and job.p % 1 > 0
    return LIBRARY_TOLERANCE if is_fractional or job.metric == "haversine" else 0.0


def count_different(job: Job, ours: Answers, other: Answers) -> int:
    """The queries, of one stride, for which two backends break the promise of one answer."""
    same = np.isclose(ours.distances, other.distances, rtol=tolerance(job), atol=0)
    if not tolerance(job):  # otherwise rows that nearly tie may change places
        same &= ours.indices == other.indices
    return int((~same.all(axis=1)).sum())


def count_farther_and_nearer(job: Job, exact: Answers, other: Answers) -> tuple[int, int]:
    """The queries, of one stride, for which `other` has worse neighbours, and better ones.

    Its neighbours are measured anew, so its rounding, order and choice in a tie do not count.
    """
    model = KNN(job.k, metric=job.metric, p=job.p, backend="numpy")
    farther = 0
    nearer = 0
    lists = zip(job.queries[:: exact.stride], exact.distances, other.indices, strict=True)
    for query, distances, indices in lists:
        if indices.min() < 0 or indices.max() >= job.rows.shape[0] or len(set(indices)) < job.k:
            farther += 1
            continue
        measured = model.fit(job.rows[indices]).kneighbors(query.reshape(1, -1))[0][0]
        allowance = tolerance(job) * abs(distances) if tolerance(job) else 0
        if (measured < distances - allowance).any():
            nearer += 1
        elif (measured > distances + allowance).any():
            farther += 1
    return farther, nearer
