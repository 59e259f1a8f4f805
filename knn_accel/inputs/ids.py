"""The user's own name for each row: an integer or a string."""

from numbers import Integral
from typing import Any

import numpy as np

from ..arrays import Array
from .arrow import for_numpy, plain_arrow
from .labels import as_labels, as_sequence

INT64 = np.iinfo(np.int64)


def as_ids(given: Any, count: int) -> Array:
    """A copy of `count` ids, as int64, or else as Python's strings or integers."""
    given = plain_arrow(given)
    is_single = count == 1 and isinstance(given, str | Integral)
    ids = as_labels([given] if is_single else given, count, "ids")
    if not count or ids.dtype.kind == "i":
        return ids.astype(np.int64)
    if ids.dtype.kind in "UT":
        return ids.astype(object)
    values = ids.tolist()
    kinds = set(map(type, values))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(list(map(str.__str__, values)), object)
    if (
        ids.dtype.kind not in "uO"
        or bool in kinds
        or not all(issubclass(k, Integral) for k in kinds)
    ):
        raise TypeError(f"ids must be integers or strings, but has values such as {ids[0]!r}.")
    fits = INT64.min <= min(values) and max(values) <= INT64.max
    return np.array(list(map(int, values)), np.int64 if fits else object)


def flattened_ids(given: Any) -> tuple[Any, tuple[int, ...]]:
    """One id, or an array of them of any shape, as a sequence; and that shape."""
    if np.ma.is_masked(given):
        raise ValueError("ids has masked entries. Leave them out with ids.compressed().")
    given = for_numpy(given)
    if isinstance(given, str) or not np.iterable(given):
        return np.asarray(given, object).reshape(1), ()
    listed = as_sequence(given)
    ids = np.asarray(listed, object if isinstance(listed, list | tuple) else None)
    return ids.ravel(), ids.shape
