"""The checks of what the accelerator reads from scikit-learn's objects, which is not all public."""

import functools

import numpy as np
from sklearn.impute import KNNImputer
from sklearn.neighbors import NearestNeighbors

from .borrowed import Borrowed
from .tree_cost import distances_needed

ROWS = np.arange(24.0).reshape(12, 2) % 7


def _check_neighbours() -> None:
    for algorithm in ("brute", "kd_tree", "ball_tree"):
        model = NearestNeighbors(algorithm=algorithm, leaf_size=2, p=1).fit(ROWS)
        fitted = Borrowed.of(model)
        if not np.array_equal(fitted.rows.values, ROWS) or fitted.metric.p != 1:
            raise ValueError("its estimators hold their rows or their metric in another way")
        if (fitted.tree is None) != (algorithm == "brute") or fitted.tree is not model._tree:
            raise ValueError("its estimators hold their trees in another way")
        if fitted.tree:
            is_whole = sorted(np.asarray(fitted.own_order())) == list(range(len(ROWS)))
            if not is_whole or distances_needed(fitted.tree, ROWS[:1], np.inf) < len(ROWS):
                raise ValueError("its trees have another layout")


def _check_imputer() -> None:
    table = np.where(ROWS == 1, np.nan, ROWS)
    imputer = KNNImputer().fit(table)
    has_rows = np.array_equal(imputer._fit_X, table, equal_nan=True)
    if not (
        has_rows and np.array_equal(imputer._mask_fit_X, ROWS == 1) and imputer._valid_mask.all()
    ):
        raise ValueError("its imputer holds its rows in another way")


@functools.cache
def broken_reliance() -> str | None:
    """Why this scikit-learn cannot be accelerated, if it cannot."""
    try:
        _check_neighbours()
        _check_imputer()
    except Exception as error:  # whatever has changed
        return str(error)
    return None
