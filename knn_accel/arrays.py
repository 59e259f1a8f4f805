"""Users' tables on the way in, and batches of results on the way out."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_array

Array: TypeAlias = Any
"""An array of NumPy or of a backend's own namespace."""


def spans(total: int, size: int, start: int = 0) -> Iterator[slice]:
    """Cut range(start, total) into consecutive slices of at most `size`."""
    return (slice(first, min(first + size, total)) for first in range(start, total, size))


def as_table(X: Any, *, allow_empty: bool) -> Array:
    """A 2-D numeric array of X. An array keeps its memory, dtype and layout."""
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
        table = table.astype(np.float64)
    if table.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but its dtype is {table.dtype}.")
    return table


def gather(batches: Iterable[tuple[Array, ...]], total: int, like: Any) -> tuple[Any, ...]:
    """Join batches of results, `total` rows in all, as the kind of array that `like` is.

    There is always a first batch, perhaps of no rows, which gives the shapes and dtypes.
    """
    outputs: tuple[Array, ...] = ()
    done = 0
    for batch in batches:
        if len(batch[0]) == total:
            outputs = tuple(np.ascontiguousarray(part) for part in batch)
            continue
        outputs = outputs or tuple(np.empty((total, *p.shape[1:]), p.dtype) for p in batch)
        for output, part in zip(outputs, batch, strict=True):
            output[done : done + len(part)] = part
        done += len(batch[0])
    return outputs
