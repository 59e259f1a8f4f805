"""SciPy's sparse types as checked, compressed rows.

Rows are *canonical* if their columns rise strictly and no zero is stored. SciPy's compiled code
trusts its indices, so they are checked before any of it runs. Its cached flags are never trusted.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..arrays import Array, shifted, spans
from .magnitudes import CHUNK_VALUES

MALFORMED = "X is a malformed sparse matrix"
INDEX_DTYPES = (np.dtype(np.int32), np.dtype(np.int64))


class Compressed(NamedTuple):
    """Row i has the `data` and `columns` from `offsets[i]` to `offsets[i + 1]`."""

    data: Array
    columns: Array
    offsets: Array


def _check_indices(indices: Array, count: int, limit: int) -> None:
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or len(indices) != count:
        raise ValueError(f"{MALFORMED}: it needs one integer index for each of its {count} values.")
    for index in (indices.min(), indices.max()) if count else ():
        if not 0 <= index < limit:
            raise ValueError(f"{MALFORMED}: it has the index {index}, outside range({limit}).")


def checked(data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Compressed:
    """The arrays of a sound CSR matrix, less any spare room at their ends. `indptr` is copied."""
    count, limit = shape
    if indptr.shape != (count + 1,) or indptr.dtype.kind not in "iu":
        raise ValueError(f"{MALFORMED}: its indptr should be {count + 1} integers.")
    offsets = indptr.astype(np.int64)
    stored = int(offsets[-1])
    if offsets[0] or stored > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(
            f"{MALFORMED}: its indptr should rise from 0 to at most its {len(data)} values."
        )
    _check_indices(indices[:stored], stored, limit)
    return Compressed(data[:stored], indices[:stored], offsets)


def is_canonical(rows: Compressed) -> bool:
    return _do_columns_rise(rows) and not _has_zeros(rows.data)


def _do_columns_rise(rows: Compressed) -> bool:
    """They do if every fall, or repeat, is at the start of a row."""
    _, columns, offsets = rows
    falls = 0
    for span in spans(len(columns) - 1, CHUNK_VALUES):
        falls += int(np.count_nonzero(columns[shifted(span, 1)] <= columns[span]))
    for span in spans(len(offsets) - 1, CHUNK_VALUES):
        starts, stops = offsets[span], offsets[shifted(span, 1)]
        starts = starts[(starts > 0) & (starts < stops)]
        falls -= int(np.count_nonzero(columns[starts] <= columns[starts - 1]))
    return not falls


def _has_zeros(data: Array) -> bool:
    """`all` would first cast each value, which is slower."""
    return any((data[span] == 0).any() for span in spans(len(data), CHUNK_VALUES))


def owners_of(offsets: Array) -> Array:
    """The row of each stored value."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _add_repeats(data: Array, owners: Array, columns: Array, count: int) -> Compressed:
    """As `toarray` adds them: in their own dtype and stored order, which SciPy's sort may upset."""
    order = np.lexsort((columns, owners))
    owners, columns = owners[order], columns[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (owners[1:] != owners[:-1]) | (columns[1:] != columns[:-1])
    sums = np.zeros(np.count_nonzero(is_first), data.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, np.cumsum(is_first) - 1, data[order])
    lengths = np.bincount(owners[is_first], minlength=count)
    return Compressed(sums, columns[is_first], offsets_of(lengths))


def _sorted(data: Array, owners: Array, columns: Array, shape: tuple[int, int]) -> Compressed:
    """Values at checked coordinates, as rows whose columns rise strictly."""
    places = sparse.csr_array((np.arange(len(data)), (owners, columns)), shape)
    if places.nnz < len(data):
        return _add_repeats(data, owners, columns, shape[0])
    return Compressed(data[places.data], places.indices, places.indptr.astype(np.int64))


def _without_zeros(rows: Compressed) -> Compressed:
    data, columns, offsets = rows
    if not _has_zeros(data):
        return rows
    kept = np.flatnonzero(data)
    return Compressed(data[kept], columns[kept], np.searchsorted(kept, offsets))


def _coordinates(X: Any) -> tuple[Array, Array, Array]:
    """The values of a matrix, with their rows and columns, in stored order."""
    count, features = X.shape
    if X.format == "csc":
        data, owners, offsets = checked(X.data, X.indices, X.indptr, (features, count))
        return data, owners, owners_of(offsets)
    if X.format == "bsr":
        height, width = X.blocksize
        checked(X.data, X.indices, X.indptr, (count // height, features // width))
    if X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError(f"{MALFORMED}: it needs one index for each of its values.")
    X = X if X.format == "coo" else X.tocoo()
    _check_indices(X.row, len(X.data), count)
    _check_indices(X.col, len(X.data), features)
    return X.data, X.row, X.col


def readable(data: Array) -> Array:
    """Values as kernels read them. The contract rounds long doubles to float64 anyway."""
    dtype = data.dtype.newbyteorder("=")
    if dtype.kind == "f" and dtype != np.float32:
        dtype = np.dtype(np.float64)
    with np.errstate(over="ignore", under="ignore"):
        return np.ascontiguousarray(data, dtype)


def compress(X: Any) -> Compressed:
    """The canonical rows of a 2-D matrix, which is not changed. They may share its arrays."""
    if X.format == "csr":
        rows = checked(X.data, X.indices, X.indptr, X.shape)
        if not _do_columns_rise(rows):
            rows = _sorted(rows.data, owners_of(rows.offsets), rows.columns, X.shape)
    else:
        rows = _sorted(*_coordinates(X), X.shape)
    index_dtype = rows.columns.dtype if rows.columns.dtype in INDEX_DTYPES else np.int64
    columns = np.ascontiguousarray(rows.columns, index_dtype)
    return _without_zeros(Compressed(readable(rows.data), columns, rows.offsets))
