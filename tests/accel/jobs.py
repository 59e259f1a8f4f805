"""Small jobs for scikit-learn, and how their outcomes are compared."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import neighbors

from ..holes import holey

ROWS, QUERIES = holey(160, 6, share=0), holey(30, 6, share=0, seed=4)


def assert_alike(actual, expected):
    """The same types, dtypes and shapes, and the same values but for rounding."""
    assert type(actual) is type(expected)
    if sparse.issparse(expected):
        assert_alike(*((each.data, each.indices, each.indptr) for each in (actual, expected)))
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif isinstance(expected, tuple) or expected.dtype == object:
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    else:
        tolerance = 1e-4 if expected.dtype == np.float32 else 1e-6
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def outcome(job):
    """The result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = job()
        except Exception as error:
            result = repr(error)
    return result, [(each.category, str(each.message)) for each in caught]


def nearest(rows=ROWS, **parameters):
    return neighbors.NearestNeighbors(**parameters).fit(rows)
