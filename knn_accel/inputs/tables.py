"""Users' tables as 2-D numeric arrays."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..arrays import Array
from .foreign import device_of, from_tensor, is_tensor, on_device_of


def _device_table(X: Array, allow_empty: bool) -> Array:
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, but X has shape {X.shape}. Reshape your data.")
    if not X.shape[1] or not (len(X) or allow_empty):
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one feature.")
    if X.dtype.name == "bfloat16":
        with on_device_of(X):
            return X.astype(np.float32)
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    return X


def as_table(X: Any, *, allow_empty: bool) -> Array:
    """A 2-D numeric array of X. An array keeps its memory, device, dtype and layout."""
    if is_tensor(X):
        X = from_tensor(X)
    if device_of(X) is not None:
        return _device_table(X, allow_empty)
    if np.ma.is_masked(X):
        row = np.nonzero(np.ma.getmaskarray(X))[0][0]
        raise ValueError(f"X has a masked value, first in row {row}. Fill or drop those rows.")
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X  # check_array would double the time of a small query
    table = check_array(
        np.asarray(X) if isinstance(X, np.matrix) else X,
        ensure_all_finite=False,
        ensure_min_samples=0 if allow_empty else 1,
        input_name="X",
    )
    if table.dtype.kind == "O":
        try:
            table = table.astype(np.float64)
        except OverflowError:
            raise ValueError("X has an integer that is too large for float64.") from None
    if table.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but its dtype is {table.dtype}.")
    return table
