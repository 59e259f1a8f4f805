"""The vote in array code."""

import numpy as np

from knn_accel.arrays import Array, Namespace

from ..protocol import Ballots

# Up to this many classes, tallying them all is quicker than finding those that have a vote.
FEW_CLASSES = 128


def tally(xp: Namespace, ballots: Ballots) -> Array:
    """Each query's votes for each class."""
    codes, weights, classes = ballots
    queries, k = codes.shape
    cells = codes + classes * xp.arange(queries)[:, None]
    if weights is None:
        tallies = xp.bincount(cells.ravel(), minlength=queries * classes).astype(xp.float64)
    elif xp is np:
        tallies = np.bincount(cells.ravel(), weights.ravel(), queries * classes).astype(np.float64)
    else:
        # CuPy's weighted bincount adds in no fixed order. One column never hits a cell twice.
        tallies = xp.zeros(queries * classes)
        for column in range(k):
            tallies[cells[:, column]] += weights[:, column]
    return tallies.reshape(queries, classes)


def elect(xp: Namespace, ballots: Ballots) -> Array:
    """`Backend.elect`."""
    codes, weights, classes = ballots
    queries, k = codes.shape
    if classes <= max(k, FEW_CLASSES):
        return tally(xp, ballots).argmax(axis=1)
    voted_for, places = _classes_present(xp, codes)
    tallies = tally(xp, Ballots(places, weights, k))
    winners = voted_for[xp.arange(queries), tallies.argmax(axis=1)]
    return xp.where(tallies.max(axis=1) > 0, winners, 0)


def _classes_present(xp: Namespace, codes: Array) -> tuple[Array, Array]:
    """Each query's different codes in order, and the place there of each neighbour's.

    Tallying those places takes k numbers for a query, however many classes there are.
    """
    order, lines = xp.argsort(codes, axis=1), xp.arange(len(codes))[:, None]
    ordered = xp.take_along_axis(codes, order, axis=1)
    rising, present, places = (xp.zeros(codes.shape, xp.int64) for _ in range(3))
    rising[:, 1:] = xp.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1)
    present[lines, rising], places[lines, order] = ordered, rising
    return present, places
