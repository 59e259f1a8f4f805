"""Noticing that the caller has changed an array that a model refers to."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array

# Enough rows to see an edit to a whole column, and few enough to look at for every query.
GLIMPSE_ROWS, GLIMPSE_BYTES = 32, 2**15


class Glimpse(NamedTuple):
    shape: tuple[int, ...]
    layout: tuple[object, ...]
    values: bytes


def may_change(rows: object) -> bool:
    """Whether this is a host array that can be written to, itself or through its base."""
    while isinstance(rows, np.ndarray) and not rows.flags.writeable:
        rows = rows.base
    return isinstance(rows, np.ndarray)


def glimpse(rows: Array) -> Glimpse:
    """Where an array's values are, and those of a few rows, among them the first and last."""
    count = max(2, min(GLIMPSE_ROWS, GLIMPSE_BYTES // max(1, rows[:1].nbytes)))
    values = rows[:: len(rows) // count or 1].tobytes() + rows[-1:].tobytes()
    return Glimpse(rows.shape, (rows.ctypes.data, rows.strides, rows.dtype), values)
