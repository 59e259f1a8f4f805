"""How many threads and how much memory a search may use."""

import functools
import os
from numbers import Integral
from pathlib import Path
from typing import Any

import humanfriendly
import joblib
import psutil

# (limit, usage, statistics) of the container, for cgroup versions 2 and 1.
CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)
CGROUP_ROOT = Path("/sys/fs/cgroup")

_cpu_count = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: Any) -> int:
    """`n_jobs` as in scikit-learn, except that None means all that the environment allows."""
    if n_jobs is None:
        for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
            setting = os.environ.get(variable, "").partition(",")[0].strip()
            if setting.isdecimal() and int(setting) > 0:
                return int(setting)
        return int(_cpu_count())
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    return int(n_jobs) if int(n_jobs) > 0 else max(1, _cpu_count() + 1 + int(n_jobs))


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


def parse_memory_limit(limit: Any) -> int | None:
    """`memory_limit` in bytes."""
    if limit is None:
        return None
    problem = f"memory_limit must be a number of bytes or a size such as '2GB', got {limit!r}."
    try:
        size = humanfriendly.parse_size(limit) if isinstance(limit, str) else int(limit)
    except (humanfriendly.InvalidSize, TypeError, ValueError, OverflowError):
        raise ValueError(problem) from None
    if size <= 0:
        raise ValueError(problem)
    return int(size)
