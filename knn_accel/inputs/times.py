"""Dates and durations, which NumPy silently turns into numbers, or wraps around in a finer unit."""

import contextlib
import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array

TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
ATTOSECONDS = {unit: 1000**n for n, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
ATTOSECONDS |= {u: n * 10**18 for u, n in {"m": 60, "h": 3600, "D": 86_400, "W": 604_800}.items()}
MOST_DAYS_IN_MICROSECONDS = 2**63 // (86_400 * 10**6) - 1


def starts_with_time(values: Array) -> bool:
    """Whether the first row has a date or duration. A column is taken to be of one type."""
    if values.dtype.kind != "O" or not values.ndim:
        return values.dtype.kind in "mM"
    return any(isinstance(value, TIME_TYPES) for value in values[:1].flat)


def as_numpy_time(value: Any) -> Any:
    """A date or duration of Python's, pandas' or NumPy's as NumPy's. Zoned dates become UTC."""
    if hasattr(value, "asm8"):  # pandas has nanoseconds
        return value.asm8
    if isinstance(value, datetime.timedelta) and abs(value.days) > MOST_DAYS_IN_MICROSECONDS:
        raise ValueError(f"The duration {value} is too long for NumPy. For no limit, give None.")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value)
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def ticks(value: Any) -> int:
    """A NumPy date or duration in attoseconds, its finest unit, whatever its own."""
    unit, count = np.datetime_data(value.dtype)
    if unit in ("Y", "M"):
        return ticks(value.astype(f"{value.dtype.kind}8[s]", casting="unsafe"))
    return int(value.astype(np.int64)) * count * ATTOSECONDS[unit]


def in_unit(times: Array, dtype: np.dtype) -> Array | None:
    """`times` in the unit of `dtype`, or None if one of them would be rounded or overflow."""
    if times.dtype == dtype:
        return times
    try:
        converted = times.astype(dtype)
        restored = converted.astype(times.dtype)
    except OverflowError:
        return None
    return converted if np.array_equal(restored, times, equal_nan=True) else None


def shared_unit(arrays: Sequence[Array], name: str) -> np.dtype:
    """A dtype that holds every value of `arrays`: the finest of theirs, if that has the range."""
    candidates = [array.dtype for array in arrays]
    with contextlib.suppress(OverflowError):  # the ratio of the units is itself too large
        candidates.insert(0, np.result_type(*candidates))
    for dtype in candidates:
        if all(in_unit(array, dtype) is not None for array in arrays):
            return dtype
    units = " and ".join(sorted({str(array.dtype) for array in arrays}))
    raise ValueError(
        f"{name} would mix {units}, and no unit has both the range and the precision for all the "
        "values. Round them to a coarser unit."
    )


def time_array(values: Sequence[Any], name: str) -> Array:
    """An array of NumPy's dates, or of its durations, whose units may differ."""
    by_unit: dict[np.dtype, list[Any]] = {}
    for value in values:
        by_unit.setdefault(value.dtype, []).append(value)
    arrays = [np.array(same, dtype) for dtype, same in by_unit.items()]
    return arrays[0] if len(arrays) == 1 else np.array(values, shared_unit(arrays, name))
