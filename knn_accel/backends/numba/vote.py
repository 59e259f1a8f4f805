"""The vote."""

import numpy as np

from knn_accel.arrays import Array

from .jit import kernel
from .jit.arrays import Float64_2D, Int64_2D, Out


@kernel
def _add_votes(codes: Int64_2D, weights: Float64_2D, tallies: Out[Float64_2D]) -> None:
    for query in range(len(codes)):
        for neighbour in range(codes.shape[1]):
            tallies[query, codes[query, neighbour]] += weights[query, neighbour]


def tally(codes: Array, weights: Array | None, classes: int) -> Array:
    """Each query's votes for each class."""
    tallies = np.zeros((len(codes), classes))
    # A callable weighting may have returned any layout.
    weights = (
        np.ones(codes.shape) if weights is None else np.require(weights, np.float64, ["C", "A"])
    )
    _add_votes(np.ascontiguousarray(codes), weights, tallies)
    return tallies
