"""A device's copies of host arrays."""

import weakref
from collections.abc import Callable

from ..arrays import Array


class Uploads:
    """Each is kept for as long as its original lives, which must not change meanwhile."""

    def __init__(self, upload: Callable[[Array], Array]) -> None:
        self._upload = upload
        self._copies: dict[int, tuple[weakref.ref[Array], Array]] = {}

    def get(self, values: Array) -> Array:
        key, copies = id(values), self._copies
        if key not in copies:
            copies[key] = weakref.ref(values, lambda dead: copies.pop(key)), self._upload(values)
        return copies[key][1]
