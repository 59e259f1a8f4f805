"""Users' tables as 2-D numeric arrays."""

from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from ..arrays import Array
from ..core.devices import device_of, from_dlpack, from_tensor, is_tensor, on_device_of
from ..core.magnitudes import finite_magnitude
from ..core.rows import StoredTable
from .arrow import plain_arrow, without_int128
from .features import column_names
from .frames import naming_bad_column, refuse_time_columns, vectors_of
from .mistakes import refuse_non_table
from .nulls import nulls_as_nan
from .times import starts_with_time

TIMES_IN_X = "X holds dates or durations, not real numbers. Convert them to a unit of your choice."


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


def _has_sparse_columns(X: Any) -> bool:
    """Whether X is a pandas frame all of whose columns are sparse."""
    return hasattr(getattr(X, "sparse", None), "to_coo") and X.ndim == 2 and X.size > 0


def is_sparse(X: Any) -> bool:
    """True for SciPy's sparse types, and for a pandas frame whose columns leave out just zeros."""
    if _has_sparse_columns(X):
        return all(np.isscalar(each.fill_value) and each.fill_value == 0 for each in X.dtypes)
    return bool(issparse(X))


def with_fill_values(X: Any) -> Any:
    """X, made dense if its columns leave out another value than zero. SciPy would read 0 there."""
    return X.sparse.to_dense() if _has_sparse_columns(X) and not is_sparse(X) else X


def _library(value: Any) -> str:
    return str(value.__module__.partition(".")[0])


def is_on_disk(X: Any) -> bool:
    return _library(type(X)) in ("h5py", "zarr")


def first_masked_row(values: Any) -> int | None:
    """The first row with a masked value, of an array or a list of rows, if there is one."""
    if isinstance(values, list | tuple) and values and np.ma.isMaskedArray(values[0]):
        values = np.ma.array(values)  # NumPy would drop each row's mask
    if not np.ma.is_masked(values):
        return None
    return int(np.nonzero(np.atleast_1d(np.ma.getmaskarray(values)))[0][0])


def unpacked(X: Any) -> Any:
    """X, unless it is a column of vectors, empty, or of a type that NumPy lacks, like bfloat16.

    What `check_array` would misread, or explain badly, is refused.
    """
    if (row := first_masked_row(X)) is not None:
        raise ValueError(f"X has a masked value, first in row {row}. Fill or drop those rows.")
    X = with_fill_values(plain_arrow(without_int128(X)))
    if (vectors := vectors_of(X)) is not None:
        X = vectors
    refuse_non_table(X)
    if isinstance(X, np.ndarray) and starts_with_time(X):
        raise TypeError(TIMES_IN_X)
    refuse_time_columns(X)
    first = X[0] if isinstance(X, list | tuple) and X else X
    if (
        isinstance(dtype := getattr(first, "dtype", None), np.dtype)
        and _library(dtype.type) == "ml_dtypes"
    ):
        return np.asarray(X).astype(np.float32)  # which holds every value of those types
    empty = isinstance(X, list | tuple) and not X
    return np.empty((0, 0)) if empty or getattr(X, "shape", None) in ((0,), (0, 0)) else X


def _converted(X: Any, allow_empty: bool) -> Array:
    table = check_array(
        np.asarray(X) if isinstance(X, np.matrix) else X,
        ensure_all_finite=False,
        ensure_min_samples=0 if allow_empty else 1,
        input_name="X",
    )
    if _library(table.dtype.type) == "ml_dtypes":
        return table.astype(np.float32)
    if table.dtype.kind == "O":
        if starts_with_time(table):
            raise TypeError(TIMES_IN_X)
        try:
            table = table.astype(np.float64)
        except OverflowError:
            raise ValueError("X has an integer that is too large for float64.") from None
    if table.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but its dtype is {table.dtype}.")
    return table


def as_table(X: Any, *, allow_empty: bool) -> Array:
    """A 2-D numeric array of X. An array keeps its memory, device, dtype and layout.

    Queries are what may be empty. Then they may have shape (0, 0), and may be a `StoredTable`.
    """
    if not isinstance(X, np.ndarray):
        X = from_tensor(X) if is_tensor(X) else from_dlpack(X)
    if device_of(X) is not None:
        return _device_table(X, allow_empty)
    plain = type(X) is np.ndarray and X.dtype.kind in "biuf" and X.dtype.isbuiltin < 2
    if plain and X.ndim == 2 and X.size:
        return X  # check_array would double the time of a small query
    if is_sparse(X):
        raise TypeError("The chunks of a Dask array cannot be sparse. Call .compute() on it first.")
    stored = is_on_disk(X) and len(getattr(X, "shape", ())) == 2
    if allow_empty and stored and X.dtype.kind in "biuf":
        return cast(Array, StoredTable(X))
    X = unpacked(X)
    if allow_empty and getattr(X, "shape", None) == (0, 0):
        return X
    with naming_bad_column(X):
        return _converted(nulls_as_nan(X), allow_empty)


def name_missing_value(X: Any, table: Array, allow_nan: bool) -> None:
    """If `table` came from the columns of a frame X, refuse NaN and infinity by column name."""
    names = column_names(X)
    if names is not None and isinstance(table, np.ndarray) and len(names) == table.shape[1]:
        finite_magnitude(table, names, allow_nan)
