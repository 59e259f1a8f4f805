"""Arrow's containers, in the forms that NumPy and Narwhals read correctly.

PyArrow is not imported unless the caller has done so.
"""

import sys
from typing import Any

import numpy as np

from ..core.devices import from_dlpack, to_host

WIDE_INTEGERS = ("Int128", "UInt128")


def _is_tensor_type(dtype: Any) -> bool:
    return getattr(dtype, "extension_name", None) == "arrow.fixed_shape_tensor"


def _as_list(views: Any) -> Any:
    """A list view, whose lists may overlap or be out of order, as a plain list."""
    lengths = views.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    kind = sys.modules["pyarrow"].LargeListArray
    return kind.from_arrays(offsets, views.flatten(), mask=views.is_null())


def _plain_column(column: Any) -> Any:
    """A `ChunkedArray` without an encoding that hides its values, or else the same object."""
    pyarrow, dtype = sys.modules["pyarrow"], column.type
    if isinstance(dtype, pyarrow.DictionaryType) and column.null_count:
        # NumPy would be given one of the dictionary's values in place of each null.
        return column.cast(dtype.value_type)
    if str(dtype).startswith(("list_view", "large_list_view")):
        return pyarrow.chunked_array(
            map(_as_list, column.chunks), pyarrow.large_list(dtype.value_type)
        )
    if _is_tensor_type(dtype) and len(dtype.shape) == 1:
        return pyarrow.chunked_array([chunk.storage for chunk in column.chunks], dtype.storage_type)
    return column


def _plain_table(table: Any) -> Any:
    pyarrow = sys.modules["pyarrow"]
    for number, dtype in enumerate(table.schema.types):
        if not pyarrow.types.is_primitive(dtype):
            column = _plain_column(table.column(number))
            table = table.set_column(number, table.field(number).name, column)
    return table


def plain_arrow(value: Any) -> Any:
    """Arrow data as a `Table` or `ChunkedArray` that shows its nulls and vectors, or as a value.

    Anything else is returned as it is.
    """
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow is None:
        return value
    if isinstance(value, pyarrow.Scalar):  # NumPy would read a string's bytes as numbers
        return value.as_py()
    if isinstance(value, pyarrow.Array):
        return _plain_column(pyarrow.chunked_array([value]))
    if isinstance(value, pyarrow.ChunkedArray):
        return _plain_column(value)
    if isinstance(value, pyarrow.RecordBatch):
        return _plain_table(pyarrow.Table.from_batches([value]))
    if isinstance(value, pyarrow.Table):
        return _plain_table(value)
    return value


def plain_values(values: list[Any] | tuple[Any, ...]) -> list[Any] | tuple[Any, ...]:
    """A sequence with Python's values in place of any of Arrow's."""
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and any(issubclass(kind, pyarrow.Scalar) for kind in set(map(type, values))):
        return list(map(plain_arrow, values))
    return values


def arrow_chunks(column: Any) -> list[Any]:
    """The arrays that make up a `ChunkedArray`, or a pandas series that Arrow holds."""
    pyarrow = sys.modules["pyarrow"]
    if not isinstance(column, pyarrow.ChunkedArray):
        column = pyarrow.array(column)
    return list(getattr(column, "chunks", [column]))


def without_int128(value: Any) -> Any:
    """polars' data without 128-bit integers, which NumPy lacks. Anything else as it is."""
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(value, polars.Series | polars.DataFrame):
        return value
    if isinstance(value, polars.Series):
        return value.to_list() if str(value.dtype) in WIDE_INTEGERS else value
    for name, dtype in value.schema.items():
        if str(dtype) in WIDE_INTEGERS:
            narrow = value[name].cast(polars.Int64, strict=False)
            fits = narrow.null_count() == value[name].null_count()
            value = value.with_columns(narrow if fits else value[name].cast(polars.Float64))
    return value


def for_numpy(value: Any) -> Any:
    """What a user has passed, in a form that NumPy reads correctly."""
    if isinstance(value, np.ndarray):
        return value
    return plain_arrow(to_host(from_dlpack(without_int128(value))))
