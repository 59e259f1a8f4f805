"""Checks of the parameters that are counts: neighbours, threads and bytes."""

import functools
import os
from numbers import Integral
from typing import Any

import humanfriendly
import joblib

_cpu_count = functools.cache(joblib.cpu_count)


def check_count(value: Any, name: str) -> int:
    """A number of neighbours."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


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
