"""Finding labels among sorted classes, and adding to those. Labels compare by value, in any type.

A few labels are found without a pass over the classes, of which there may be one for each user.
"""

import bisect
import contextlib
import datetime
from collections.abc import Hashable
from numbers import Number
from typing import Any

import numpy as np

from ..arrays import Array
from .times import as_numpy_time, in_unit, shared_unit, ticks, time_array

# The code of a true label that no training row has, and which therefore never wins.
UNSEEN = -1
# So few are always looked up by hash, which also serves `classes_` that a user has renamed.
FEW_CLASSES = 256
# Strings may be padded to this many bytes, and by this many times their own. Else they are objects.
SHORT_TEXT_BYTES, MOST_PADDING, CHARACTER_BYTES = 256, 4, 4
KINDS = {"strings": str, "bytes": bytes, "numbers": Number}
UNORDERED = (
    "The labels of {name} cannot be sorted, as neither of {first!r} and {second!r} comes before "
    "the other. Use labels that have an order, such as sorted tuples in place of sets."
)


def is_too_padded(count: int, longest_bytes: int, needed_bytes: int) -> bool:
    """Whether NumPy's strings, each as wide as the longest, would far outgrow their text."""
    return count * (longest_bytes - SHORT_TEXT_BYTES) > MOST_PADDING * needed_bytes


def _pad_each_other(classes: Array, labels: Array) -> bool:
    if not {classes.dtype.kind, labels.dtype.kind} <= set("US"):
        return False
    longest = max(classes.itemsize, labels.itemsize)
    return is_too_padded(len(classes) + len(labels), longest, classes.nbytes + labels.nbytes)


def would_pad(texts: list[Any]) -> bool:
    """`is_too_padded`, for Python's strings or bytes."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts)) * CHARACTER_BYTES
    return is_too_padded(len(texts), int(lengths.max(initial=0)), int(lengths.sum()))


def _by_value(label: Any) -> tuple[str, Hashable]:
    """A label's kind, and a key that is equal for equal values in any type or unit."""
    if isinstance(label, datetime.date | np.datetime64):
        zoned = getattr(label, "tzinfo", None) is not None
        return "zoned dates" if zoned else "dates", ("date", ticks(as_numpy_time(label)))
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return "durations", ("duration", ticks(as_numpy_time(label)))
    label = label.item() if isinstance(label, np.generic) else label
    kinds = (name for name, kind in KINDS.items() if isinstance(label, kind))
    return next(kinds, f"{type(label).__name__} objects"), label


def _key(label: Any) -> Any:
    return _by_value(label)[1]


def _is_own_key(labels: Array) -> bool:
    """Labels that could be sorted together are all strings if one is."""
    return labels.dtype.kind in "biufUST" or isinstance(labels[0], str | bytes)


def _keys(labels: Array) -> list[Any]:
    return labels.tolist() if _is_own_key(labels) else list(map(_key, labels))


def _bisecting_pays(classes: Array, labels: Array) -> bool:
    """Whether a binary search in Python for each label beats one pass over the classes."""
    steps = len(labels) * len(classes).bit_length()
    return len(classes) > max(steps, FEW_CLASSES)


def _search(classes: Array, labels: Array) -> Array:
    found = np.searchsorted(classes, labels).clip(0, len(classes) - 1)
    return np.where(classes[found] == labels, found, UNSEEN)


def _as_comparable(classes: Array, labels: Array) -> Array | None:
    """`labels` in a form that NumPy compares exactly with `classes`, if there is a cheap one."""
    kinds = classes.dtype.kind + labels.dtype.kind
    if kinds in ("mm", "MM"):
        return in_unit(labels, classes.dtype)
    if kinds in ("mO", "MO") and _by_value(labels[0])[0] == _by_value(classes[0])[0]:
        with contextlib.suppress(ValueError):  # they have no one unit
            return in_unit(time_array(list(map(as_numpy_time, labels)), ""), classes.dtype)
    if kinds == "UO" and isinstance(labels[0], str) and classes.itemsize <= SHORT_TEXT_BYTES:
        text = labels.astype(classes.dtype)  # which cuts long ones, and drops trailing NULs
        return text if text.tolist() == labels.tolist() else None
    return None


def _bisect(classes: Array, key: Any) -> int:
    are_strings = isinstance(key, str) and isinstance(classes[0], str)
    try:
        position = bisect.bisect_left(classes, key, key=None if are_strings else _key)
    except TypeError:  # a label of another kind
        return UNSEEN
    return position if position < len(classes) and _key(classes[position]) == key else UNSEEN


def _search_by_value(classes: Array, labels: Array) -> Array:
    if _bisecting_pays(classes, labels):
        return np.array([_bisect(classes, key) for key in _keys(labels)])
    positions = {key: code for code, key in enumerate(_keys(classes))}
    return np.array([positions.get(key, UNSEEN) for key in _keys(labels)])


def positions_in(classes: Array, labels: Array, name: str) -> Array:
    """Where each of some different labels is among `classes`, or UNSEEN."""
    if not len(classes) or not len(labels):
        return np.full(len(labels), UNSEEN)
    is_alike = labels.dtype.kind == classes.dtype.kind and classes.dtype.kind in "biufUS"
    if is_alike and not _pad_each_other(classes, labels):
        return _search(classes, labels)
    if (comparable := _as_comparable(classes, labels)) is not None:
        return _search(classes, comparable)
    found = _search_by_value(classes, labels)
    given, fitted = _by_value(labels[0])[0], _by_value(classes[0])[0]
    if given != fitted and found.max() == UNSEEN:
        raise ValueError(
            f"{name} holds {given}, such as {str(labels[0])!r}, but the model has {fitted}, such "
            f"as {str(classes[0])!r}. They never match: convert it."
        )
    return found


def like(classes: Array, labels: Array, name: str) -> Array:
    """New labels in a dtype that joins that of `classes`, and loses no value of either."""
    kinds = classes.dtype.kind + labels.dtype.kind
    if kinds[0] in "mM":
        if kinds[1] == "O":
            labels = time_array(list(map(as_numpy_time, labels)), name)
        return labels.astype(shared_unit([classes, labels], name))
    if set(kinds) <= set("biuf") and kinds[0] != kinds[1]:
        with np.errstate(invalid="ignore"):
            for dtype in (classes.dtype, np.result_type(classes, labels), np.dtype(object)):
                if _holds(dtype, labels) and _holds(dtype, classes):
                    return labels.astype(dtype)
    if kinds[0] == "O" and kinds[1] in "mM":
        raise TypeError(f"{name} has new labels. Give them as {type(classes[0]).__name__} objects.")
    return labels


def _holds(dtype: np.dtype, numbers: Array) -> bool:
    return numbers.dtype == dtype or numbers.astype(dtype).tolist() == numbers.tolist()


def check_rising(lower: Array, higher: Array, name: str) -> None:
    """Refuse labels, such as sets, that a sort has left out of order without complaint."""
    if not (rising := lower < higher).all():
        pair = rising.argmin()
        raise TypeError(UNORDERED.format(name=name, first=lower[pair], second=higher[pair]))


def with_classes(classes: Array, new: Array, name: str) -> tuple[Array, Array]:
    """`classes` joined by some sorted labels that it lacks, and where `np.insert` put those."""
    if not len(classes):
        return new, np.zeros(len(new), np.int64)
    new = like(classes, new, name)
    dtype = new.dtype if new.dtype.kind in "mM" else np.result_type(classes, new)
    dtype = np.dtype(object) if _pad_each_other(classes, new) else dtype
    classes, new = classes.astype(dtype, copy=False), new.astype(dtype, copy=False)
    try:
        before = search_sorted(classes, new)
    except TypeError as error:
        raise TypeError(
            f"The labels of {name} cannot be sorted among the model's: {error}."
        ) from None
    if dtype.kind == "O":
        inner = before < len(classes)
        check_rising(new[inner], classes[before[inner]], name)
    return np.insert(classes, before, new), before


def search_sorted(classes: Array, labels: Array) -> Array:
    """`np.searchsorted`, which misreads long `StringDType` strings that belong to two arrays."""
    if classes.dtype.kind != "T":
        return np.searchsorted(classes, labels)
    if _bisecting_pays(classes, labels):
        return np.array([bisect.bisect_left(classes, label) for label in labels.tolist()])
    return np.searchsorted(classes.astype(object), labels.astype(object))
