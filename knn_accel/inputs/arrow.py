"""Arrow's containers, in the forms that NumPy and Narwhals read correctly.

PyArrow is not imported unless the caller has done so.
"""

import sys
from typing import Any

import numpy as np

from ..core.devices import to_host


def _is_tensor_type(dtype: Any) -> bool:
    return getattr(dtype, "extension_name", None) == "arrow.fixed_shape_tensor"


def _plain_column(column: Any) -> Any:
    """A `ChunkedArray` without an encoding that hides its values, or else the same object."""
    pyarrow, dtype = sys.modules["pyarrow"], column.type
    if isinstance(dtype, pyarrow.DictionaryType) and column.null_count:
        # NumPy would be given one of the dictionary's values in place of each null.
        return column.cast(dtype.value_type)
    if _is_tensor_type(dtype) and len(dtype.shape) == 1:
        return pyarrow.chunked_array([chunk.storage for chunk in column.chunks], dtype.storage_type)
    return column


def _plain_table(table: Any) -> Any:
    pyarrow = sys.modules["pyarrow"]
    for number, dtype in enumerate(table.schema.types):
        if isinstance(dtype, pyarrow.DictionaryType | pyarrow.BaseExtensionType):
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


def for_numpy(value: Any) -> Any:
    """What a user has passed, in a form that NumPy reads correctly."""
    return value if isinstance(value, np.ndarray) else plain_arrow(to_host(value))
