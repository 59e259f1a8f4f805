"""A card's copies of host arrays."""

import weakref
from typing import Any

from knn_accel.arrays import Array, Namespace

from .transfer import upload


class Uploads:
    """Each is kept for as long as its original lives, which must not change meanwhile."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp
        self._copies: dict[int, tuple[weakref.ref[Array], Array, Any]] = {}

    def get(self, values: Array) -> Array:
        """The copy, for the current stream. The host does not wait for it."""
        key, copies, stream = id(values), self._copies, self.xp.cuda.get_current_stream()
        if key not in copies:
            copy = upload(self.xp, values, blocking=False)
            copies[key] = weakref.ref(values, lambda dead: copies.pop(key)), copy, stream.record()
        _, copy, arrival = copies[key]
        stream.wait_event(arrival)
        return copy
