"""Checks of the arguments that are not tables or labels: counts, sizes, indices and weights."""

import functools
import os
from numbers import Integral
from typing import Any

import joblib
import numpy as np
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads, _openmp_parallelism_enabled

from ..arrays import Array
from .arrow import for_numpy

_cpu_count = functools.cache(joblib.cpu_count)
_HAS_OPENMP = _openmp_parallelism_enabled()


def check_count(value: Any, name: str) -> int:
    """A number of neighbours."""
    if type(value) is int and value > 0:  # a test against Integral takes a microsecond
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def _threads_named_by(variable: str) -> int:
    setting = os.environ.get(variable, "").partition(",")[0].strip()
    return int(setting) if setting.isdecimal() else 0


def _default_threads() -> int:
    for_openmp = _threads_named_by("OMP_NUM_THREADS") or _cpu_count()
    if _HAS_OPENMP and (now := _openmp_effective_n_threads(None, False)) < min(
        for_openmp, _cpu_count()
    ):
        return int(now)  # threadpoolctl has set a limit
    return int(_threads_named_by("NUMBA_NUM_THREADS") or for_openmp)


def thread_count(n_jobs: Any) -> int:
    """`n_jobs` as in scikit-learn, except that None means all that the environment allows."""
    if n_jobs is None:
        return _default_threads()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    return int(n_jobs) if int(n_jobs) > 0 else max(1, _cpu_count() + 1 + int(n_jobs))


def _parse_size(text: str) -> int:
    import humanfriendly  # which takes a while, and most scripts never need

    try:
        return int(humanfriendly.parse_size(text))
    except humanfriendly.InvalidSize:
        raise ValueError from None


def parse_memory_limit(limit: Any) -> int | None:
    """`memory_limit` in bytes."""
    if limit is None:
        return None
    problem = f"memory_limit must be a number of bytes or a size such as '2GB', got {limit!r}."
    try:
        size = _parse_size(limit) if isinstance(limit, str) else int(limit)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(problem) from None
    if size <= 0:
        raise ValueError(problem)
    return int(size)


def format_size(size: float) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(size, "B")


def as_indices(indices: Any) -> Array:
    """Row indices as int64, in the shape that they were given."""
    if np.ma.is_masked(indices):
        raise ValueError("indices has a masked value. To leave it out, pass indices.compressed().")
    given = np.asarray(for_numpy(indices))
    if given.dtype == object and not given.ndim and np.iterable(indices):  # a set or a generator
        given = np.array(list(indices))
    elif given.dtype == object:  # boxed integers
        given = np.array(given.tolist())
    if given.size and given.dtype.kind not in "iu":
        hint = ""
        if given.dtype == bool:
            hint = " For a mask, pass np.flatnonzero(mask)."
        elif given.dtype.kind == "f" and np.isnan(given).any():
            hint = " One of them is missing."
        elif given.dtype.kind in "UT":
            hint = " To remove rows by your own ids, pass them as ids=."
        raise TypeError(f"indices must be integers, but have dtype {given.dtype}.{hint}")
    return given.astype(np.int64)


def as_sample_weights(sample_weight: Any, count: int) -> Array | None:
    """The weight in a score of each of `count` queries, unless they have none."""
    if sample_weight is None:
        return None
    weights = np.asarray(for_numpy(sample_weight), np.float64)
    is_whole = np.isfinite(weights).all() and not np.ma.is_masked(sample_weight)
    if weights.shape != (count,) or not is_whole or not weights.sum():
        raise ValueError(f"sample_weight must be {count} finite numbers that do not add up to 0.")
    return weights
