"""Class labels: checked, and encoded as positions in the sorted classes."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from ..arrays import Array, spans
from .foreign import to_host

# Labels are read in chunks so that encoding needs no temporary as long as the training set.
CHUNK_LABELS = 2**14
# The code of a true label that no training row has, and which therefore never wins.
UNSEEN = -1

FRACTIONAL = (
    "Unknown label type: continuous. y has a fractional label, first in row {row}, and a "
    "classifier needs discrete classes."
)


class Labels(NamedTuple):
    """The sorted classes, and each training row's position among them."""

    classes: Array
    codes: Array


def _is_missing(label: Any) -> bool:
    # pandas.NA is neither equal nor unequal to itself.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _refuse_first(bad: Array, start: int, message: str) -> None:
    if bad.any():
        raise ValueError(message.format(row=start + int(bad.argmax())))


def _from_objects(labels: Array, listed: bool) -> Array:
    """Python objects in a NumPy dtype, if there is one that keeps every value."""
    values = labels.tolist()
    kinds = set(map(type, values))
    for text in (str, bytes):
        if 0 < sum(issubclass(kind, text) for kind in kinds) < len(kinds):
            raise TypeError("y mixes strings with other labels. Convert them to one type.")
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError("y has complex numbers, which are not class labels.")
    if not listed and any(issubclass(kind, str) for kind in kinds):
        return labels
    plain = np.array(values)
    if plain.ndim == 1 and plain.dtype.kind != "O" and plain.tolist() == values:
        return plain
    fractional = (isinstance(value, Number) and value % 1 != 0 for value in labels)  # type: ignore[operator]
    _refuse_first(np.fromiter(fractional, bool, len(labels)), 0, FRACTIONAL)
    return labels


def as_labels(y: Any, count: int) -> Array:
    """A 1-D array of `count` class labels, none of them missing or fractional."""
    missing = "y has a missing label (None, NaN or masked), first in row {row}."
    y = to_host(y)
    if np.ma.is_masked(y):
        _refuse_first(np.ma.getmaskarray(y), 0, missing)
    # NumPy would turn a NaN or a number in a list of strings into text.
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.ndim != 1 or labels.dtype.kind == "c":
        labels = column_or_1d(labels, warn=True)
    if len(labels) != count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count} rows, {len(labels)} labels."
        )
    if labels.dtype.hasobject:
        _refuse_first(np.fromiter(map(_is_missing, labels), bool, count), 0, missing)
    if labels.dtype.kind == "O":
        labels = _from_objects(labels, listed=isinstance(y, list | tuple))
    if labels.dtype.kind in "fmM":
        for span in spans(count, CHUNK_LABELS):
            chunk = labels[span]
            _refuse_first(chunk != chunk, span.start, missing)
            if labels.dtype.kind == "f":
                _refuse_first(np.isinf(chunk), span.start, "y has infinity, first in row {row}.")
                _refuse_first(chunk != np.floor(chunk), span.start, FRACTIONAL)
    return labels


def encode_labels(y: Any, count: int) -> Labels:
    """Check `y` and encode it in the smallest integers that will do."""
    labels = as_labels(y, count)
    chunks = list(spans(count, CHUNK_LABELS))
    classes = np.unique(np.concatenate([np.unique(labels[span]) for span in chunks]))
    codes = np.empty(count, np.min_scalar_type(len(classes) - 1))
    for span in chunks:
        codes[span] = np.searchsorted(classes, labels[span])
    return Labels(classes, codes)


def true_codes(classes: Array, y: Any, count: int) -> Array:
    """The position in `classes` of each of the `count` labels of y, or UNSEEN."""
    if not count:
        raise ValueError("X has no rows, so there is nothing to score.")
    present, codes = encode_labels(y, count)
    if isinstance(present[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y has labels such as {present[:1].tolist()[0]!r}, but the model's are such as "
            f"{classes[:1].tolist()[0]!r}. Strings and other labels never match."
        )
    if present.dtype.kind == classes.dtype.kind == "M":  # `tolist` depends on a date's unit
        unit = np.result_type(present, classes)
        present, classes = present.astype(unit), classes.astype(unit)
    positions = {label: code for code, label in enumerate(classes.tolist())}
    found = [positions.get(label, UNSEEN) for label in present.tolist()]
    return np.array(found, np.min_scalar_type(-len(classes)))[codes]
