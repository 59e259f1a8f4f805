"""Arrays that start a cache line, so that no vector of their values straddles two."""

import math
from collections.abc import Callable

import numpy as np

from knn_accel.arrays import Array

CACHE_LINE = 64


def aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: type) -> Array:
    """`allocate` is `np.zeros` or `np.empty`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = allocate(size + CACHE_LINE, np.uint8)
    skipped = -room.__array_interface__["data"][0] % CACHE_LINE
    return room[skipped : skipped + size].view(dtype).reshape(shape)
