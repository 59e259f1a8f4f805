"""An array with an entry for each index, which is cheap to extend and never changes."""

import contextlib

import numpy as np

from ..arrays import Array

# A buffer grows by this factor, so that an append copies a few entries on average for each new one.
GROWTH = 1.5


class Room:
    """`values` are the start of a buffer, whose rest the first extension may write to."""

    def __init__(self, buffer: Array, length: int | None = None) -> None:
        self.values = buffer if length is None else buffer[:length]
        self._unclaimed = [buffer]

    def only(self, indices: Array) -> "Room":
        return Room(self.values[indices])

    def extended(self, added: Array) -> "Room":
        """With some more entries, in a dtype that holds them all."""
        length, buffer = len(self.values), self.values
        stop, dtype = length + len(added), added.dtype
        if length:
            dtype = np.promote_types(buffer.dtype, dtype)
        with contextlib.suppress(IndexError):  # another extension has it
            buffer = self._unclaimed.pop()
        if stop > len(buffer) or dtype != buffer.dtype:
            buffer = np.empty((int(GROWTH * stop), *buffer.shape[1:]), dtype)
            buffer[:length] = self.values
        buffer[length:stop] = added
        return Room(buffer, stop)
