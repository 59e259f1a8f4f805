"""Arrays that have an entry for each index, and room after the last for more.

An append writes only in that room, so whoever holds the shorter length sees no change.
"""

import numpy as np

from ..arrays import Array

# Room grows by this factor, so that an append copies a few entries on average for each new one.
GROWTH = 1.5


def spread(values: Array, indices: Array | None, issued: int) -> Array:
    """The values of the rows with these `indices`, each at its index. None means all the rows."""
    if indices is None:
        return values
    room = np.zeros((issued, *values.shape[1:]), values.dtype)
    room[indices] = values
    return room


def filled(room: Array, length: int) -> Array:
    # A GPU keeps its copy for as long as the array lives, which a new view does not.
    return room if length == len(room) else room[:length]


def extended(room: Array, length: int, added: Array) -> Array:
    """Room that has `added` after its first `length` entries, in a dtype that holds both."""
    stop = length + len(added)
    dtype = np.promote_types(room.dtype, added.dtype)
    if stop > len(room) or dtype != room.dtype:
        larger = np.empty((int(GROWTH * stop), *room.shape[1:]), dtype)
        larger[:length] = room[:length]
        room = larger
    room[length:stop] = added
    return room
