"""What the backends that run on the CPU have in common."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from ..arrays import Array, Namespace
from ..core.lists import NO_ROW, Lists
from ..core.numbering import Numbering
from .portable.means import running_means
from .portable.placings import placings
from .protocol import Ballots

# For cgroup versions 2 and 1: the controller, and the files of a limit and of the usage. Past
# "memory.high" a process is not killed, but is throttled almost to a halt.
CGROUP_FILES = (
    ("", "memory.max", "memory.current"),
    ("", "memory.high", "memory.current"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)
CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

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


def _cgroups() -> Iterator[tuple[Path, str, str]]:
    """The folder and file names of each memory cgroup that this process is in, or is below."""
    for line in OWN_CGROUPS.read_text().splitlines() if psutil.LINUX else []:
        _, controllers, path = line.split(":", 2)
        for controller, limit, usage in CGROUP_FILES:
            if controller in controllers.split(","):
                # A container may mount its own cgroup as the root, where the path leads nowhere.
                for folder in (own := Path(path.lstrip("/")), *own.parents):
                    yield CGROUP_ROOT.joinpath(controller, folder), limit, usage


def free_host_memory() -> int:
    """Bytes that this process can allocate without swapping or outgrowing a cgroup's limit.

    Containers, Slurm and systemd all set those.
    """
    memory = psutil.virtual_memory()
    total, free = int(memory.total), int(memory.available)
    with contextlib.suppress(OSError):  # a kernel without cgroups
        for folder, limit, usage in _cgroups():
            with contextlib.suppress(OSError, ValueError):  # no such cgroup, or a limit of "max"
                if (room := int((folder / limit).read_bytes())) < total + free:
                    room -= int((folder / usage).read_bytes())
                if room < free:
                    # Usage includes cached files, which the kernel gives up on demand.
                    counters = dict(
                        map(str.split, (folder / "memory.stat").read_text().splitlines())
                    )
                    for name in ("active_file", "inactive_file"):
                        room += int(counters.get(f"total_{name}", counters.get(name, 0)))
                    free = min(free, room)
    return max(free, 0)


class HostBackend:
    """The part of `Backend` that needs no kernel."""

    xp: Namespace = np
    device: int | None = None

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def to_device(self, array: Array) -> Array:
        return array

    def resident(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def free_memory(self) -> int:
        return free_host_memory()

    def renumbered(self, lists: Lists, numbering: Numbering) -> Lists:
        numbering.renumber(lists.indices, lists.indices != NO_ROW)
        return lists

    def merged(self, first: Lists, second: Lists) -> Lists:
        return first.merged(second)

    def placings(
        self, ballots: Ballots, truth: Array, ks: Sequence[int], tops: Sequence[int]
    ) -> Array:
        return placings(np, ballots, truth, ks, tops)

    def means(
        self, indices: Array, targets: Array, weights: Array | None, ks: tuple[int, ...]
    ) -> Array:
        return running_means(np, indices, targets, weights, ks)
