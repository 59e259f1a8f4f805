"""The bounds of a range, as values of the dtype of the column that it is on.

NumPy compares an integer with a float, or dates of two units, in a type that may hold neither. So
each bound is first moved to the nearest value of the column's own dtype that admits the same rows.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays import Array
from ..inputs.times import ATTOSECONDS

INT64 = np.iinfo(np.int64)


def comparable(values: Array) -> Array:
    """Numbers as they are, and dates and durations as counts of their unit."""
    return values.view(np.int64) if values.dtype.kind in "mM" else values


@functools.cache
def _ends(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind == "f":
        return dtype.type(-np.inf), dtype.type(np.inf)
    limits = np.iinfo(dtype)
    return dtype.type(limits.min), dtype.type(limits.max)


def _tick_length(dtype: np.dtype) -> int:
    unit, count = np.datetime_data(dtype)
    return count * ATTOSECONDS[unit]


def _in_ticks(times: Array, dtype: np.dtype) -> Array:
    """The times in the unit of `dtype`, rounded up. Beyond int64, they are Python's integers."""
    ticks, ratio = comparable(times), Fraction(_tick_length(times.dtype), _tick_length(dtype))
    if max(int(abs(ticks).max(initial=1)) * ratio.numerator, ratio.denominator) > INT64.max:
        ticks = ticks.astype(object)
    return -(-ticks * ratio.numerator // ratio.denominator)


def _float_above(number: Any) -> float:
    """The least float64 that is not below one of Python's numbers, which compare exactly."""
    try:
        nearest = float(number)
    except OverflowError:
        nearest = math.inf if number > 0 else -math.inf
    return math.nextafter(nearest, math.inf) if nearest < number else nearest


def _floats_above(bounds: Array, dtype: np.dtype) -> Array:
    if bounds.dtype.kind != "f":
        floats = bounds.astype(np.float64) if bounds.dtype != object else None
        if floats is None or (abs(floats) >= 2.0**53).any():
            floats = np.array(list(map(_float_above, bounds.tolist())))
        bounds = floats
    with np.errstate(over="ignore"):
        nearest = bounds.astype(dtype)
        return np.where(nearest < bounds, np.nextafter(nearest, dtype.type(np.inf)), nearest)


def _integers_above(bounds: Array, dtype: np.dtype) -> tuple[Array, Array]:
    least, most = map(int, _ends(dtype))
    if bounds.dtype == object:
        bounds = np.array(
            [math.ceil(min(max(n, least), most + 1)) for n in bounds.tolist()], object
        )
    elif bounds.dtype.kind == "f":
        bounds = np.ceil(bounds.astype(np.promote_types(bounds.dtype, np.float64)))
    is_low, is_beyond = bounds <= least, bounds >= most + 1  # powers of two, so exact as floats
    values = np.where(is_low | is_beyond, 0, bounds).astype(dtype)
    values[is_low] = least
    return values, is_beyond


def _least_not_below(bounds: Array, dtype: np.dtype) -> tuple[Array, Any]:
    """The least `comparable` value of `dtype` that is not below each bound, and where none is."""
    if bounds.dtype == dtype:
        return comparable(bounds), False
    shape, bounds = bounds.shape, bounds.reshape(-1)
    if dtype.kind == "f":
        return _floats_above(bounds, dtype).reshape(shape), False
    if dtype.kind in "mM":
        bounds, dtype = _in_ticks(bounds, dtype), np.dtype(np.int64)
    values, is_beyond = _integers_above(bounds, dtype)
    return values.reshape(shape), is_beyond.reshape(shape)


def closed_range(low: Array | None, high: Array | None, dtype: np.dtype) -> tuple[Array, Array]:
    """The least and the greatest `comparable` value of `dtype` with `low <= value < high`.

    If there is none, the first is above the second.
    """
    least, most = _ends(np.dtype(np.int64) if dtype.kind in "mM" else dtype)
    first, last, is_empty = np.asarray(least), np.asarray(most), False
    if low is not None:
        first, is_empty = _least_not_below(low, dtype)
    if high is not None:
        stop, is_beyond = _least_not_below(high, dtype)
        is_empty = is_empty | ((stop == least) > is_beyond)
        with np.errstate(over="ignore"):
            last = np.nextafter(stop, least) if dtype.kind == "f" else stop - 1
        last = np.where(is_beyond, most, last)
    if np.any(is_empty):
        return np.where(is_empty, most, first), np.where(is_empty, least, last)
    return first, last
