"""A user's X as `Rows`: dense, sparse or lazy. Nothing after this asks which X was."""

import importlib.util
import math
import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ..arrays import Array
from ..core import compressed
from ..core.devices import device_of, is_tensor
from ..core.lazy_rows import LazyRows
from ..core.memory_maps import is_read_only_map
from ..core.rows import Rows, StoredRows, StoredTable
from ..core.sparse_rows import SparseRows
from .arrow import plain_arrow, without_int128
from .frames import as_frame
from .tables import as_table, is_on_disk, is_sparse


def is_dask(X: object) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(X))


def _read_sparse(X: Any, *, allow_empty: bool) -> SparseRows:
    """The rows of anything that `is_sparse`."""
    if not sparse.issparse(X):
        X = X.sparse.to_coo()
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D array, but X has shape {X.shape}. Reshape your data, or take one row of "
            "a sparse array with X[[i]]."
        )
    count, features = X.shape
    if not features or not (count or allow_empty):
        raise ValueError(
            f"Found array with {count} sample(s) and {features} feature(s), but X needs at least "
            "one of each."
        )
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    return SparseRows(*compressed.compress(X), features)


def read_rows(X: Any, *, allow_empty: bool) -> Rows:
    """The rows of X. Those of a Dask array stay lazy."""
    if not isinstance(X, np.ndarray) and is_sparse(X):
        return _read_sparse(X, allow_empty=allow_empty)
    if isinstance(X, np.ndarray) or not is_dask(X):
        table = as_table(X, allow_empty=allow_empty)
        return StoredRows(table) if isinstance(table, StoredTable) else Rows(table)
    if not importlib.util.find_spec("distributed"):
        raise ImportError("Dask input needs `distributed`. Run `pip install 'dask[distributed]'`.")
    return _read_lazily(X, allow_empty=allow_empty)


def _read_lazily(X: Any, *, allow_empty: bool) -> LazyRows:
    """The rows of a Dask collection. Training rows, which may not be empty, get known sizes."""
    X = X.to_dask_array() if hasattr(type(X), "to_dask_array") else X
    X = X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") else X  # an xarray
    if not hasattr(X, "numblocks"):
        raise TypeError(f"X is a Dask {type(X).__name__}. Pass a Dask array or data frame.")
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"Expected a 2D array with known features, got a Dask array of {X.shape}.")
    if X.dtype.kind not in "biufO":
        raise TypeError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    table = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    if not allow_empty:
        table = table.copy().compute_chunk_sizes() if math.isnan(table.shape[0]) else table
        if not len(table):
            raise ValueError("X has no rows, and a model needs at least one.")
    return LazyRows(table)


def _is_converted(table: Array, X: Any) -> bool:
    """Whether reading X made `table` anew. If that is not certain, the answer is no."""
    if is_tensor(X):
        return bool(table.dtype.itemsize != X.element_size())  # bfloat16 was widened
    if not isinstance(table, np.ndarray):
        return table is not X and device_of(X) is not None
    if isinstance(X, np.ndarray):
        return not np.may_share_memory(table, X)
    if isinstance(X, list | tuple) or is_on_disk(X) or is_dask(X):
        return True
    if not table.flags.writeable:  # as Arrow, polars and pandas 3 lend their memory
        return False
    X = plain_arrow(without_int128(X))
    frame = as_frame(X)
    if frame is not None and frame.shape == table.shape:
        return not np.may_share_memory(table, frame[:, 0].to_numpy())
    is_column_of_vectors = frame is not None or nw.dependencies.is_into_series(X)
    return is_column_of_vectors


def is_shared(rows: Rows, X: Any) -> bool:
    """Whether whoever holds X, from which `rows` were read, could change them."""
    if rows.is_lazy or all(map(is_read_only_map, rows.borrowed())):
        return False
    if not is_sparse(X):
        return not _is_converted(rows.values, X)
    lent = (X.data, X.indices) if getattr(X, "format", None) == "csr" else ()  # others are sorted
    return any(np.may_share_memory(own, other) for own in rows.borrowed() for other in lent)
