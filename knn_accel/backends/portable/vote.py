"""The vote in array code."""

import numpy as np

from knn_accel.arrays import Array, Namespace


def tally(xp: Namespace, codes: Array, weights: Array | None, classes: int) -> Array:
    """Each query's votes for each class."""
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
