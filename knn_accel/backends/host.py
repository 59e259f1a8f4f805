"""What the backends that run on the CPU have in common."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from ..arrays import Array, Namespace

# (limit, usage, statistics) of the container, for cgroup versions 2 and 1.
CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)
CGROUP_ROOT = Path("/sys/fs/cgroup")


blas = functools.cache(lambda: ThreadpoolController().select(user_api="blas"))
_limiting = threading.Lock()


@contextlib.contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """Lower BLAS's thread count. It is process-wide, so one search at a time may change it."""
    excess = any(library.num_threads > threads for library in blas().lib_controllers)
    with contextlib.ExitStack() as stack:
        if excess and _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(blas().limit(limits=threads))
        yield


def free_host_memory() -> int:
    """Bytes that this process can allocate without swapping or outgrowing its container."""
    free = int(psutil.virtual_memory().available)
    for names in CGROUP_FILES:
        try:
            limit, usage, statistics = ((CGROUP_ROOT / name).read_text() for name in names)
            counters = dict(line.split() for line in statistics.splitlines())
            # Usage includes cached files, which the kernel gives up on demand.
            cached = sum(int(counters.get(name, 0)) for name in ("active_file", "inactive_file"))
            free = min(free, int(limit) - int(usage) + cached)
        except (OSError, ValueError):  # no such controller, or its limit is "max"
            continue
    return max(free, 0)


class HostBackend:
    """The part of `Backend` that says where arrays live."""

    xp: Namespace = np
    device: int | None = None

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def free_memory(self) -> int:
        return free_host_memory()
