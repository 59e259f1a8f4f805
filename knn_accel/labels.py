"""Class labels: checked, and encoded as positions in the sorted classes."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from .arrays import Array, spans
from .foreign import to_host

# Labels are read in chunks so that encoding needs no temporary as long as the training set.
CHUNK_LABELS = 2**14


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
    if labels.dtype.kind == "O":
        _refuse_first(np.fromiter(map(_is_missing, labels), bool, count), 0, missing)
        texts = sum(isinstance(label, str) for label in labels)
        if 0 < texts < count:
            raise TypeError("y mixes strings with other labels. Convert them to one type.")
        if not texts or isinstance(y, list | tuple):
            labels = np.array(labels.tolist())
    if labels.dtype.kind in "fmM":
        for span in spans(count, CHUNK_LABELS):
            chunk = labels[span]
            _refuse_first(chunk != chunk, span.start, missing)
            if labels.dtype.kind == "f":
                _refuse_first(np.isinf(chunk), span.start, "y has infinity, first in row {row}.")
                _refuse_first(
                    chunk != np.floor(chunk),
                    span.start,
                    "Unknown label type: continuous. y has a fractional label, first in row "
                    "{row}, and a classifier needs discrete classes.",
                )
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
