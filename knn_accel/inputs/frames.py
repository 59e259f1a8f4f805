"""Data frames and their columns, of any library that Narwhals knows."""

import contextlib
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..arrays import Array
from .arrow import arrow_chunks, plain_arrow

RAGGED = "X has a vector of {length} values in row {row}, but one of {width} in row 0."
NULL = "X has no vector in row {row}, but {entry!r}. Fill or drop such rows."


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """X as a frame, if it is one that holds its values."""
    if not hasattr(type(X), "columns") or hasattr(X, "__dask_graph__"):
        return None
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError:  # pandas allows that, and the values are what matters
        if not hasattr(X, "set_axis"):
            raise
        frame = nw.from_native(X.set_axis(range(X.shape[1]), axis=1))
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a {type(X).__name__}, which holds no values. Call .collect() first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def _is_or_holds_time(dtype: Any) -> bool:
    """For a type of polars', which turns the dates in a struct into numbers too."""
    if hasattr(dtype, "fields"):
        return any(_is_or_holds_time(field.dtype) for field in dtype.fields)
    return _is_or_holds_time(dtype.inner) if hasattr(dtype, "inner") else dtype.is_temporal()


def has_times(frame: nw.DataFrame[Any]) -> bool:
    """Whether a column holds dates or durations, which NumPy may be given as plain numbers."""
    # Narwhals' schema would take longer than the rest of a wide query, so each type is read once.
    native = frame.to_native()
    if frame.implementation.is_polars():
        return any(map(_is_or_holds_time, set(native.dtypes)))
    types = native.schema.types if frame.implementation.is_pyarrow() else native.dtypes.tolist()
    changes = (n for n in range(len(types)) if n == 0 or types[n] != types[n - 1])
    examples = {types[n]: n for n in changes}
    return any(frame[:, n].dtype.is_temporal() for n in examples.values())


def _holds_numbers(column: Any) -> bool:
    if column.implementation.is_polars() and _is_or_holds_time(column.to_native().dtype):
        return False
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column.dtype.is_numeric()
    try:
        return np.asarray(column.drop_nulls().to_numpy(), float).ndim == 1
    except (TypeError, ValueError):
        return False


def name_bad_column(frame: nw.DataFrame[Any]) -> None:
    """Raise for the first column that is not numbers, or else the first with a null, if any."""
    for column in frame.iter_columns():
        if not _holds_numbers(column):
            values = column.drop_nulls()
            example = values[0] if len(values) else None
            raise ValueError(
                f"Column {column.name!r} of X holds values such as {example!r}, and could not be "
                "converted to numbers. Encode or drop it. A column of vectors must be passed alone."
            )
    for column in frame.iter_columns():
        if column.null_count():
            raise ValueError(
                f"X contains NaN, first in row {column.is_null().to_numpy().argmax()}, column "
                f"{column.name!r}. Fill or drop such values."
            )


def refuse_time_columns(X: Any) -> None:
    """Raise if X is a frame, or a polars series of structs, with a column of dates or durations."""
    if nw.dependencies.is_polars_series(X) and hasattr(X.dtype, "fields"):
        X = X.struct.unnest()
    if (frame := as_frame(X)) is not None and has_times(frame):
        name_bad_column(frame)


@contextlib.contextmanager
def naming_bad_column(X: Any) -> Iterator[None]:
    """If X is a frame that fails to convert, say which column is at fault."""
    try:
        yield
    except (TypeError, ValueError):
        if (frame := as_frame(X)) is not None:
            name_bad_column(frame)
        raise


def _width(lengths: Array) -> int:
    if (uneven := lengths != lengths[0]).any():
        row = uneven.argmax()
        raise ValueError(RAGGED.format(length=lengths[row], row=row, width=lengths[0]))
    return int(lengths[0])


def _typed_vectors(column: nw.Series[Any]) -> Array:
    """Arrow's and polars' values lie end to end, so a column in one piece is not copied."""
    if column.null_count():
        raise ValueError(NULL.format(row=column.is_null().arg_true()[0], entry=None))
    if isinstance(column.dtype, nw.Array):
        width = column.dtype.size
    else:
        width = _width(column.list.len().to_numpy())
    if column.implementation.is_polars():
        native = column.to_native()
        return (native.list.to_array(width) if column.dtype == nw.List else native).to_numpy()
    pieces = [piece.flatten() for piece in arrow_chunks(column.to_native())]
    values = [piece.to_numpy(zero_copy_only=False) for piece in pieces]
    return (values[0] if len(values) == 1 else np.concatenate(values)).reshape(len(column), width)


def _is_vector(entry: Any) -> bool:
    return isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) > 0


def _object_vectors(entries: Array) -> Any:
    vectors = np.fromiter(map(_is_vector, entries), bool, len(entries))
    if not vectors.any():
        return None
    if not vectors.all():
        raise ValueError(NULL.format(row=vectors.argmin(), entry=entries[vectors.argmin()]))
    _width(np.fromiter(map(len, entries), np.int64, len(entries)))
    return np.array(entries.tolist())


def _extension_vectors(column: nw.Series[Any]) -> Array | None:
    """Narwhals does not know Arrow's tensors, which pandas and polars hand back to Arrow."""
    if "fixed_shape_tensor" not in str(column.to_native().dtype):
        return None
    return vectors_of(plain_arrow(column.to_arrow()))


def vectors_of(X: Any) -> Array | None:
    """The table, if X is one column of vectors: a series, a frame of one, or a 1-D array."""
    if isinstance(X, np.ndarray):
        return _object_vectors(X) if X.ndim == 1 and X.dtype == object else None
    if (frame := as_frame(X)) is not None:
        X = next(frame.iter_columns()) if frame.shape[1] == 1 else None
    if hasattr(X, "__dask_graph__"):
        return None
    column = nw.from_native(X, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series) or not len(column):
        return None
    if isinstance(column.dtype, nw.List | nw.Array):
        return _typed_vectors(column)
    if column.dtype == nw.Unknown and not column.implementation.is_pyarrow():
        return _extension_vectors(column)
    return _object_vectors(column.to_numpy()) if column.dtype == nw.Object else None
