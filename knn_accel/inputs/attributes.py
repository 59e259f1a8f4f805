"""Attributes and the bounds of ranges on them: numbers, dates or durations, none missing."""

import contextlib
import datetime
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ..arrays import Array
from .arrow import for_numpy, plain_values
from .frames import as_frame
from .labels import is_missing
from .times import as_numpy_time, time_array

DATES, DURATIONS = (datetime.date, np.datetime64), (datetime.timedelta, np.timedelta64)


class Quantities(NamedTuple):
    values: Array
    """Numbers that no one dtype of NumPy's holds exactly are Python's."""
    is_zoned: bool = False
    """Whether they are dates that had a time zone, and are now in UTC."""

    @property
    def kind(self) -> str:
        if self.values.dtype.kind == "M":
            return "dates with a time zone" if self.is_zoned else "dates without a time zone"
        return "durations" if self.values.dtype.kind == "m" else "numbers"


def named_columns(attributes: Any) -> dict[str, Any]:
    """The columns of a mapping, or of a frame."""
    if (frame := as_frame(for_numpy(attributes))) is not None:
        attributes = {column.name: column.to_native() for column in frame.iter_columns()}
    if not isinstance(attributes, Mapping) or not all(isinstance(n, str) for n in attributes):
        raise TypeError("attributes must be a dict or a frame of columns, whose names are strings.")
    return dict(attributes)


def _parsed(text: str) -> Any:
    """A date in ISO 8601. NumPy alone would take any run of digits for a year."""
    if text.strip().lstrip("+-").isdigit():
        return np.datetime64(datetime.date.fromisoformat(text if len(text) != 4 else f"{text}0101"))
    with contextlib.suppress(ValueError):
        if (moment := datetime.datetime.fromisoformat(text)).tzinfo:
            return moment
    return np.datetime64(text)


def _of_objects(objects: list[Any], name: str) -> Quantities:
    with contextlib.suppress(ValueError):  # a string that is no date is refused below
        objects = [_parsed(each) if isinstance(each, str) else each for each in objects]
    types = set(map(type, objects))
    for kinds in (DATES, DURATIONS):
        if all(issubclass(each, kinds) for each in types):
            zoned = {getattr(each, "tzinfo", None) is not None for each in objects}
            if len(zoned) > 1:
                raise ValueError(f"{name} has dates both with and without a time zone.")
            return Quantities(time_array(list(map(as_numpy_time, objects)), name), zoned.pop())
    for each in objects:
        if not isinstance(each, Number | np.bool_) or isinstance(each, (complex, *DURATIONS)):
            raise TypeError(
                f"{name} must hold numbers, dates or durations alone, but has {each!r}."
            )
    objects = [each.item() if isinstance(each, np.generic) else each for each in objects]
    numbers = np.array(objects)
    return Quantities(numbers if numbers.tolist() == objects else np.array(objects, object))


def _as_array(given: Any) -> Quantities:
    if isinstance(given, np.ndarray | np.generic | int | float):
        return Quantities(np.asanyarray(given))
    if isinstance(given, (str, *DATES, *DURATIONS)):  # asking Narwhals is much of a query's time
        return Quantities(np.asarray(given, object))
    given = for_numpy(given)
    column = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and getattr(column.dtype, "time_zone", None):
        in_utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Quantities(in_utc.to_numpy(), is_zoned=True)
    if isinstance(given, list | tuple):
        return Quantities(np.fromiter(plain_values(given), object, len(given)))
    return Quantities(np.asarray(given))


def read_quantities(given: Any, count: int, name: str) -> Quantities:
    """One value, as a 0-d array, or `count` of them. They may share the memory of `given`."""
    values, is_zoned = _as_array(given)
    if values.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one value or {count}, but has shape {values.shape}.")
    if values.dtype.kind in "OUT":
        lacking = np.array(list(map(is_missing, values.reshape(-1).tolist())), bool)
    else:
        lacking = np.ma.getmaskarray(values) if np.ma.is_masked(values) else values != values
    if lacking.any():
        where = f", first at position {lacking.argmax()}" if values.ndim else ""
        raise ValueError(f"{name} has a missing value (None, NaN, NaT or masked){where}.")
    if values.dtype.kind in "OUT" and values.size:
        flat, is_zoned = _of_objects(values.reshape(-1).tolist(), name)
        values = flat.reshape(values.shape)
        if (values != values).any():
            raise ValueError(f"{name} has a missing value (None, NaN, NaT or masked).")
    return Quantities(_plain(np.asarray(values), name), is_zoned)


def _plain(values: Array, name: str) -> Array:
    """In native byte order, without booleans, and in units that have a fixed length."""
    dtype = values.dtype
    if not values.size and dtype.kind not in "iufmM":
        return np.empty(0)
    if dtype.kind not in "biufmMO":
        raise TypeError(f"{name} must hold numbers, dates or durations, but its dtype is {dtype}.")
    if dtype.kind == "f" and dtype.itemsize > 8:
        raise TypeError(f"{name} has dtype {dtype}, whose precision varies. Convert it to float64.")
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("Y", "M", "generic"):
        if dtype.kind == "m":
            raise TypeError(f"{name} has durations of no fixed length: {dtype}. Give days.")
        return values.astype("M8[D]")
    return values.astype(np.uint8 if dtype.kind == "b" else dtype.newbyteorder("="), copy=False)
