"""The vote."""

import numpy as np

from knn_accel.arrays import Array

from .jit.compiling import kernel


@kernel
def _add_votes(codes: Array, weights: Array, tallies: Array) -> None:
    for query in range(len(codes)):
        for neighbour in range(codes.shape[1]):
            tallies[query, codes[query, neighbour]] += weights[query, neighbour]


def tally(codes: Array, weights: Array | None, classes: int) -> Array:
    """Each query's votes for each class."""
    tallies = np.zeros((len(codes), classes))
    # One array type, and so one compilation, whatever a callable weighting returned.
    weights = np.ones(codes.shape) if weights is None else np.array(weights, order="C")
    _add_votes(np.ascontiguousarray(codes), weights, tallies)
    return tallies
