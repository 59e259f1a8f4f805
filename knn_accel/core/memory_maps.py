"""What holds an array's memory: a mapped file, or something that can be written to."""

import mmap
from collections.abc import Iterator

import numpy as np

from ..arrays import Array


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
