"""What the backends that run on the CPU have in common."""

import contextlib
from typing import Any

import numpy as np

from ..arrays import Array
from ..resources import free_host_memory


class HostBackend:
    """The part of `Backend` that says where arrays live."""

    xp: Any = np
    device: int | None = None

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def free_memory(self) -> int:
        return free_host_memory()
