"""Who can write to an array's memory, which decides whether a model must copy it."""

import mmap
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..arrays import Array
from .arrow import plain_arrow
from .foreign import is_tensor
from .frames import as_frame
from .tables import is_on_disk


def _holders(array: object) -> Iterator[object]:
    """An array, what it is a view of, and so on to what holds its memory."""
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def mapping_of(array: object) -> mmap.mmap | None:
    return next((each for each in _holders(array) if isinstance(each, mmap.mmap)), None)


def mapped_path(array: object) -> str | None:
    """The file behind an array, if NumPy mapped it."""
    return next((each.filename for each in _holders(array) if isinstance(each, np.memmap)), None)


def is_read_only_map(array: object) -> bool:
    """An array's own flag says nothing: a read-only view may be of writable memory."""
    mapping = mapping_of(array)
    return mapping is not None and memoryview(mapping).readonly


def read_only(array: Array) -> Array:
    """A view that refuses edits, for what a model both keeps and hands out."""
    view = array.view()
    view.flags.writeable = False
    return view


def is_converted(table: Array, X: Any) -> bool:
    """Whether reading X made `table` anew. If that is not certain, the answer is no."""
    if is_tensor(X):
        return bool(table.dtype.itemsize != X.element_size())  # bfloat16 was widened
    if not isinstance(table, np.ndarray):
        return table is not X
    if isinstance(X, np.ndarray):
        return not np.may_share_memory(table, X)
    if isinstance(X, list | tuple) or is_on_disk(X) or hasattr(X, "numblocks"):
        return True
    if not table.flags.writeable:  # as Arrow, polars and pandas 3 lend their memory
        return False
    X = plain_arrow(X)
    frame = as_frame(X)
    if frame is not None and frame.shape == table.shape:
        return not np.may_share_memory(table, frame[:, 0].to_numpy())
    is_column_of_vectors = frame is not None or nw.dependencies.is_into_series(X)
    return is_column_of_vectors
