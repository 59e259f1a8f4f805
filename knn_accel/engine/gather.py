"""Joining batches of results into the arrays that the caller gets."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array
from ..inputs.foreign import (
    device_of,
    is_portable,
    is_tensor,
    on_device_of,
    to_gpu,
    to_host,
    to_tensor,
)


def _placed(part: Array, device: int | None) -> Array:
    return to_host(part) if device is None or not is_portable(part.dtype) else to_gpu(part, device)


def _with_rows(part: Array, total: int) -> Array:
    """An empty array of `total` rows, and otherwise like `part`."""
    with on_device_of(part):
        return np.empty_like(part, shape=(total, *part.shape[1:]), order="C")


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
    return placed_like(outputs, like)


def placed_like(results: tuple[Array, ...], like: Any) -> tuple[Any, ...]:
    results = tuple(_placed(each, device_of(like)) for each in results)
    if is_tensor(like):
        return tuple(to_tensor(each) if is_portable(each.dtype) else each for each in results)
    return results
