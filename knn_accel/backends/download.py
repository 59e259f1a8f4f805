"""Copying a GPU's array to the host while the GPU and the host both do other work."""

import weakref
from typing import Any

import numpy as np

from ..arrays import Array, Namespace
from ..core.devices import on_device_of
from ..errors import import_cupy


def pinned(xp: Namespace, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An empty host array that a GPU can reach without the host's help."""
    count = int(np.prod(shape))
    memory = xp.cuda.alloc_pinned_memory(max(1, count) * dtype.itemsize)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def _await(event: Any, *in_use: Array) -> None:
    event.synchronize()


class Download:
    """Starts after what is queued on the current stream. If `aside`, it delays nothing later."""

    def __init__(self, array: Any, *, aside: bool) -> None:
        xp = import_cupy()
        with on_device_of(array):
            array, stream = xp.ascontiguousarray(array), xp.cuda.get_current_stream()
            if aside:
                ready, stream = stream.record(), xp.cuda.Stream(non_blocking=True)
                stream.wait_event(ready)
            self._buffer = pinned(xp, array.shape, array.dtype)
            array.get(stream=stream, out=self._buffer, blocking=False)
            # Even if nobody asks for the result, neither end may be reused until the copy is done.
            self._wait = weakref.finalize(self, _await, stream.record(), array, self._buffer)

    def result(self) -> Array:
        """The values. Pinned memory is scarce, so copy what is to be kept."""
        self._wait()
        return self._buffer
