"""Class labels: checked, and encoded as positions in the sorted classes."""

import datetime
from collections.abc import Hashable
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import column_or_1d

from ..arrays import Array, spans
from .foreign import to_host

# Labels are read in chunks so that encoding needs no temporary as long as the training set.
CHUNK_LABELS = 2**14
# The code of a true label that no training row has, and which therefore never wins.
UNSEEN = -1
KINDS = {"strings": str, "bytes": bytes, "numbers": Number}
ATTOSECONDS = {unit: 1000**n for n, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
ATTOSECONDS |= {u: n * 10**18 for u, n in {"m": 60, "h": 3600, "D": 86_400, "W": 604_800}.items()}

FRACTIONAL = (
    "Unknown label type: continuous. y has a fractional label, first in row {row}, and a "
    "classifier needs discrete classes."
)


class Labels(NamedTuple):
    """The sorted classes, and each training row's position among them."""

    classes: Array
    codes: Array

    def numbered(self) -> "Labels":
        """With each class's code for its name, which any type of label can be scored by."""
        count = len(self.classes)
        return Labels(np.arange(count, dtype=np.min_scalar_type(-count)), self.codes)


def _is_missing(label: Any) -> bool:
    # pandas.NA is neither equal nor unequal to itself.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _refuse_first(bad: Array, start: int, message: str) -> None:
    if bad.any():
        raise ValueError(message.format(row=start + int(bad.argmax())))


def _from_objects(labels: Array, listed: bool, name: str) -> Array:
    """Python objects in a NumPy dtype, if there is one that keeps every value."""
    values = labels.tolist()
    kinds = set(map(type, values))
    for text in (str, bytes):
        if 0 < sum(issubclass(kind, text) for kind in kinds) < len(kinds):
            raise TypeError(f"{name} mixes strings with other labels. Convert them to one type.")
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError(f"{name} has complex numbers, which are not labels.")
    if any(issubclass(kind, tuple if listed else str | tuple) for kind in kinds):
        return labels
    plain = np.array(values)
    dates = kinds in ({np.datetime64}, {np.timedelta64})  # whose `tolist` depends on the unit
    if plain.ndim == 1 and plain.dtype.kind != "O" and (dates or plain.tolist() == values):
        return plain
    fractional = (isinstance(value, Number) and value % 1 != 0 for value in labels)  # type: ignore[operator]
    if name == "y":
        _refuse_first(np.fromiter(fractional, bool, len(labels)), 0, FRACTIONAL)
    return labels


def refuse_sparse(y: Any) -> None:
    if issparse(y):
        raise TypeError("y is sparse. Convert it with y.toarray().")


def as_labels(y: Any, count: int, name: str = "y") -> Array:
    """A 1-D array of `count` labels, none missing. Those of y are classes, so not fractional."""
    missing = name + " has a missing label (None, NaN or masked), first in row {row}."
    refuse_sparse(y)
    y = to_host(y)
    if np.ma.is_masked(y):
        _refuse_first(np.ma.getmaskarray(y), 0, missing)
    # NumPy would turn a NaN or a number in a list of strings into text.
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if name != "y" and isinstance(y, list | tuple) and y and isinstance(y[0], tuple):
        labels = np.fromiter(y, object)  # groups with several parts
    if name != "y" and labels.ndim != 1 and labels.shape != (count, 1):
        raise ValueError(
            f"{name} must be a sequence of {count} labels, but has shape {labels.shape}."
        )
    if labels.ndim != 1 or labels.dtype.kind == "c":
        labels = column_or_1d(labels, warn=True)
    if len(labels) != count:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {count} rows, {len(labels)} "
            "labels."
        )
    if labels.dtype.hasobject:
        _refuse_first(np.fromiter(map(_is_missing, labels), bool, count), 0, missing)
    if labels.dtype.kind == "O":
        labels = _from_objects(labels, listed=isinstance(y, list | tuple), name=name)
    if labels.dtype.kind in "fmM":
        for span in spans(count, CHUNK_LABELS):
            chunk = labels[span]
            _refuse_first(chunk != chunk, span.start, missing)
            if labels.dtype.kind == "f" and name == "y":
                _refuse_first(np.isinf(chunk), span.start, "y has infinity, first in row {row}.")
                _refuse_first(chunk != np.floor(chunk), span.start, FRACTIONAL)
    return labels


def encode_labels(y: Any, count: int, name: str = "y") -> Labels:
    """Check `y` and encode it in the smallest integers that will do."""
    labels = as_labels(y, count, name)
    chunks = list(spans(count, CHUNK_LABELS))
    found = [labels[:0]]
    for span in chunks:
        try:
            found.append(np.unique(labels[span]))
        except TypeError as error:
            raise TypeError(f"The labels of {name} cannot be sorted: {error}.") from None
        if sum(map(len, found)) > 2 * len(found[0]) or span is chunks[-1]:
            found = [np.unique(np.concatenate(found))]
    (classes,) = found
    codes = np.empty(count, np.min_scalar_type(len(classes) - 1))
    for span in chunks:
        codes[span] = np.searchsorted(classes, labels[span])
    return Labels(classes, codes)


def _ticks(value: Any) -> int:
    """A NumPy date or duration in attoseconds, its finest unit, whatever its own."""
    unit, count = np.datetime_data(value.dtype)
    if unit in ("Y", "M"):
        return _ticks(value.astype(f"{value.dtype.kind}8[s]", casting="unsafe"))
    return int(value.astype(np.int64)) * count * ATTOSECONDS[unit]


def _by_value(label: Any) -> tuple[str, Hashable]:
    """A label's kind, and a key that is equal for equal values in any type or unit."""
    if isinstance(label, datetime.date | np.datetime64):
        zoned = getattr(label, "tzinfo", None) is not None
        if hasattr(label, "to_datetime64"):  # pandas has nanoseconds
            label = label.to_datetime64()
        elif zoned:
            label = cast(Any, label).astimezone(datetime.UTC).replace(tzinfo=None)
        return "zoned dates" if zoned else "dates", ("date", _ticks(np.datetime64(label)))
    if isinstance(label, datetime.timedelta | np.timedelta64):
        label = label.to_timedelta64() if hasattr(label, "to_timedelta64") else label
        return "durations", ("duration", _ticks(np.timedelta64(label)))
    label = label.item() if isinstance(label, np.generic) else label
    kinds = (name for name, kind in KINDS.items() if isinstance(label, kind))
    return next(kinds, f"{type(label).__name__} objects"), label


def _keys(labels: Array) -> list[Hashable]:
    return labels.tolist() if labels.dtype.kind in "biufUST" else [_by_value(x)[1] for x in labels]


def like(classes: Array, labels: Array, name: str) -> Array:
    """New labels in a dtype that joins that of `classes`, and loses no value of either."""
    kinds = classes.dtype.kind + labels.dtype.kind
    if kinds[0] in "mM" and kinds[1] == "O":
        scalar = np.datetime64 if kinds[0] == "M" else np.timedelta64
        return np.array([scalar(getattr(label, "asm8", label)) for label in labels])
    if set(kinds) <= set("biuf") and kinds[0] != kinds[1]:
        with np.errstate(invalid="ignore"):
            for dtype in (classes.dtype, np.result_type(classes, labels), np.dtype(object)):
                if all(each.astype(dtype).tolist() == each.tolist() for each in (classes, labels)):
                    return labels.astype(dtype)
    if kinds[0] == "O" and kinds[1] in "mM":
        raise TypeError(f"{name} has new labels. Give them as {type(classes[0]).__name__} objects.")
    return labels


def positions_in(classes: Array, labels: Array, name: str) -> Array:
    """Where each of some different labels is among `classes`, or UNSEEN."""
    if not len(classes) or not len(labels):
        return np.full(len(labels), UNSEEN)
    if labels.dtype.kind == classes.dtype.kind and classes.dtype.kind in "biufUS":
        found = np.searchsorted(classes, labels).clip(0, len(classes) - 1)
        return np.where(classes[found] == labels, found, UNSEEN)
    positions = {key: code for code, key in enumerate(_keys(classes))}
    found = np.array([positions.get(key, UNSEEN) for key in _keys(labels)])
    given, fitted = _by_value(labels[0])[0], _by_value(classes[0])[0]
    if given != fitted and found.max() == UNSEEN:
        raise ValueError(
            f"{name} holds {given}, such as {str(labels[0])!r}, but the model has {fitted}, such "
            f"as {str(classes[0])!r}. They never match: convert it."
        )
    return found


def codes_in(classes: Array, labels: Any, count: int, name: str) -> Array:
    """The position in `classes` of each of `count` labels, or UNSEEN."""
    present, codes = encode_labels(labels, count, name)
    return positions_in(classes, present, name).astype(np.min_scalar_type(-len(classes) - 1))[codes]


def true_codes(classes: Array, y: Any, count: int) -> Array:
    if not count:
        raise ValueError("X has no rows, so there is nothing to score.")
    return codes_in(classes, y, count, "y")
