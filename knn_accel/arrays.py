"""Users' tables on the way in, and batches of results on the way out."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_array

from .foreign import device_of, from_tensor, is_portable, is_tensor, to_gpu, to_host, to_tensor

Array: TypeAlias = Any
"""An array of NumPy or of a backend's own namespace."""


def spans(total: int, size: int, start: int = 0) -> Iterator[slice]:
    """Cut range(start, total) into consecutive slices of at most `size`."""
    return (slice(first, min(first + size, total)) for first in range(start, total, size))


def _device_table(X: Array, allow_empty: bool) -> Array:
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, but X has shape {X.shape}. Reshape your data.")
    if not X.shape[1] or not (len(X) or allow_empty):
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one feature.")
    if X.dtype.name == "bfloat16":
        with X.device:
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


def _placed(part: Array, device: int | None) -> Array:
    return to_host(part) if device is None or not is_portable(part.dtype) else to_gpu(part, device)


def _with_rows(part: Array, total: int) -> Array:
    """An empty array of `total` rows, and otherwise like `part`."""
    with on_device_of(part):
        return np.empty_like(part, shape=(total, *part.shape[1:]), order="C")


def on_device_of(array: Array) -> contextlib.AbstractContextManager[Any]:
    """The context in which to compute with `array`."""
    return contextlib.nullcontext() if device_of(array) is None else array.device


def gather(batches: Iterable[tuple[Array, ...]], total: int, like: Any) -> tuple[Any, ...]:
    """Join batches of results, `total` rows in all, as the kind of array that `like` is.

    That is a tensor or a CuPy array on the same device, or else NumPy's, as strings always are.
    There is always a first batch, perhaps of no rows, which gives the shapes and dtypes.
    """
    outputs: tuple[Array, ...] = ()
    done, device = 0, device_of(like)
    for batch in batches:
        batch = tuple(_placed(part, device) for part in batch)
        if len(batch[0]) == total and all(part.flags.c_contiguous for part in batch):
            outputs = batch
            continue
        outputs = outputs or tuple(_with_rows(part, total) for part in batch)
        for output, part in zip(outputs, batch, strict=True):
            with on_device_of(output):
                output[done : done + len(part)] = part
        done += len(batch[0])
    if is_tensor(like):
        return tuple(to_tensor(each) if is_portable(each.dtype) else each for each in outputs)
    return outputs
