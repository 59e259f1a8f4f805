"""The vote."""

import numpy as np

from knn_accel.arrays import Array

from .jit import inlined, kernel
from .jit.array_types import Float64_1D, Float64_2D, Int64_1D, Int64_2D
from .jit.signatures import Out

_UNIFORM = np.empty((0, 0))


@inlined
def _add_votes(codes: Array, weights: Array, query: int, tally: Array) -> None:
    """Empty `weights` count every neighbour as 1."""
    for neighbour in range(codes.shape[1]):
        weight = weights[query, neighbour] if len(weights) else 1.0
        tally[np.uint64(codes[query, neighbour])] += weight


@kernel
def _tally(codes: Int64_2D, weights: Float64_2D, tallies: Out[Float64_2D]) -> None:
    for query in range(len(codes)):
        _add_votes(codes, weights, query, tallies[query])


@kernel
def _elect(
    codes: Int64_2D, weights: Float64_2D, tally: Out[Float64_1D], winners: Out[Int64_1D]
) -> None:
    """Only the classes that a query's neighbours have are looked at, and then cleared."""
    for query in range(len(codes)):
        _add_votes(codes, weights, query, tally)
        winner, most = 0, 0.0
        for code in codes[query]:
            votes = tally[np.uint64(code)]
            tally[np.uint64(code)] = 0
            wins = (votes > most) | ((votes == most) & (code < winner))
            winner = code if wins else winner
            most = max(most, votes)
        winners[query] = winner


def _as_kernels_take(codes: Array, weights: Array | None) -> tuple[Array, Array]:
    # A callable weighting may have returned any layout.
    weights = _UNIFORM if weights is None else np.require(weights, np.float64, ["C", "A"])
    return np.ascontiguousarray(codes), weights


def tally(codes: Array, weights: Array | None, classes: int) -> Array:
    tallies = np.zeros((len(codes), classes))
    _tally(*_as_kernels_take(codes, weights), tallies)
    return tallies


def elect(codes: Array, weights: Array | None, classes: int) -> Array:
    winners = np.empty(len(codes), np.int64)
    _elect(*_as_kernels_take(codes, weights), np.zeros(classes), winners)
    return winners
