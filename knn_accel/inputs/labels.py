"""Class labels: checked, and encoded as positions in the sorted classes."""

import contextlib
from collections.abc import Iterator
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import column_or_1d

from ..arrays import Array, spans
from .arrow import for_numpy, plain_arrow, plain_values
from .matching import UNORDERED, check_rising, positions_in, search_sorted, would_pad
from .matching import UNSEEN as UNSEEN
from .matching import like as like
from .times import time_array

# Labels are read in chunks so that encoding needs no temporary as long as the training set.
CHUNK_LABELS = 2**14
# Objects of these types are never missing, and any two of a type are in order.
PLAIN_TYPES = {str, bytes, int, bool}
POLARS_TEXT = (nw.String, nw.Categorical, nw.Enum)

FRACTIONAL = (
    "Unknown label type: continuous. y has a fractional label, first in row {row}, and a "
    "classifier needs discrete classes. To predict numbers, use a regressor such as KNNRegressor."
)


class Labels(NamedTuple):
    """The sorted classes, and each training row's position among them."""

    classes: Array
    codes: Array

    def numbered(self) -> "Labels":
        """With each class's code for its name, which any type of label can be scored by."""
        count = len(self.classes)
        return Labels(np.arange(count, dtype=np.min_scalar_type(-count)), self.codes)


class SharedLabel(NamedTuple):
    """One label that stands for every row."""

    label: Any


def _is_single(given: Any, classes: Array | None) -> bool:
    given = plain_arrow(given)
    if isinstance(given, tuple):  # one label, if the classes are tuples and its parts are not
        has_parts = classes is not None and len(classes) > 0 and isinstance(classes[0], tuple)
        return has_parts and len(given) > 0 and not isinstance(given[0], tuple)
    if isinstance(given, str | bytes):
        return True
    if given is None or isinstance(given, Iterator):
        return False
    return not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0


def shared_if_single(given: Any, classes: Array | None) -> Any:
    """A `SharedLabel` if `given` is one label like the `classes` so far. Otherwise `given`."""
    if not _is_single(given, classes):
        return given
    if hasattr(given, "ndim"):
        return SharedLabel(np.asanyarray(for_numpy(given))[()])
    return SharedLabel(plain_arrow(given))


def _is_nan(label: Any) -> bool:
    """Whether a label, or a part of it, is unequal to itself, which derails a sort."""
    if type(label) in PLAIN_TYPES:
        return False
    if isinstance(label, tuple | list):  # whose own comparison takes identity for equality
        return any(map(_is_nan, label))
    same = label == label  # pandas.NA is neither equal nor unequal to itself
    return not (isinstance(same, bool | np.bool_) and same)


def is_missing(label: Any) -> bool:
    return label is None or _is_nan(label)


def _without_repeats(labels: Array) -> Array:
    """Perhaps fewer labels, with all the values. Objects are far quicker to hash than to sort."""
    if labels.dtype.kind == "O":
        with contextlib.suppress(TypeError, ValueError):  # some objects have no hash
            return np.fromiter(dict.fromkeys(labels), object)
    return labels


def _has_missing(labels: Array) -> bool:
    chunks = (_without_repeats(labels[span]) for span in spans(len(labels), CHUNK_LABELS))
    return any(any(map(is_missing, chunk)) for chunk in chunks)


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
    if values and isinstance(values[0], str | bytes) and would_pad(values):
        return labels
    if kinds in ({np.datetime64}, {np.timedelta64}):
        return time_array(values, name)
    plain = np.array(values)
    if plain.ndim == 1 and plain.dtype.kind != "O" and plain.tolist() == values:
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
    if nw.dependencies.is_polars_series(y):
        dtype = nw.from_native(y, series_only=True).dtype
        if dtype in POLARS_TEXT:  # which polars would pad for NumPy
            y = y.to_list() if dtype == nw.String else np.array(y.to_list(), object)
    y = plain_values(y) if isinstance(y, list | tuple) else for_numpy(y)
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
    if labels.dtype.hasobject and _has_missing(labels):
        _refuse_first(np.fromiter(map(is_missing, labels), bool, count), 0, missing)
    if labels.dtype.kind == "O":
        labels = _from_objects(labels, listed=isinstance(y, list | tuple), name=name)
    if labels.dtype.kind in "fmMV":
        for span in spans(count, CHUNK_LABELS):
            chunk = labels[span]
            _refuse_first(chunk != chunk, span.start, missing)
            if labels.dtype.kind == "f" and name == "y":
                _refuse_first(np.isinf(chunk), span.start, "y has infinity, first in row {row}.")
                _refuse_first(chunk != np.floor(chunk), span.start, FRACTIONAL)
    return labels


def _sorted_classes(labels: Array) -> Array:
    chunks = list(spans(len(labels), CHUNK_LABELS))
    found = [labels[:0]]
    for span in chunks:
        found.append(np.unique(_without_repeats(labels[span])))
        if sum(map(len, found)) > 2 * len(found[0]) or span is chunks[-1]:
            found = [np.unique(np.concatenate(found))]
    return found[0]


def _check_codes(classes: Array, codes: Array, labels: Array, name: str) -> None:
    """Refuse objects whose codes stand for other labels, as their order is not a total one."""
    decoded = classes.take(codes, mode="clip")
    if (wrong := decoded != labels).any():
        row = wrong.argmax()
        raise TypeError(UNORDERED.format(name=name, first=labels[row], second=decoded[row]))


def _encode_small_numbers(labels: Array) -> Labels | None:
    """The usual labels, integers from 0 up, are counted, which is far quicker than sorting."""
    if labels.dtype.kind not in "iu" or not len(labels):
        return None
    size = int(labels.max()) + 1
    if size > min(CHUNK_LABELS, len(labels)) or labels.min() < 0:
        return None
    chunks = list(spans(len(labels), CHUNK_LABELS))
    is_class = np.zeros(size, bool)
    for span in chunks:
        is_class[labels[span]] = True
    classes = np.flatnonzero(is_class).astype(labels.dtype)
    codes = np.empty(len(labels), np.min_scalar_type(len(classes) - 1))
    code_of = (is_class.cumsum() - 1).astype(codes.dtype)
    for span in chunks:
        codes[span] = code_of[labels[span]]
    return Labels(classes, codes)


def encode_labels(y: Any, count: int, name: str = "y") -> Labels:
    """Check `y` and encode it in the smallest integers that will do."""
    if isinstance(y, SharedLabel):
        classes = encode_labels([y.label], 1, name).classes
        return Labels(classes if count else classes[:0], np.zeros(count, np.uint8))
    labels = as_labels(y, count, name)
    if counted := _encode_small_numbers(labels):
        return counted
    try:
        classes = _sorted_classes(labels)
    except TypeError as error:
        raise TypeError(f"The labels of {name} cannot be sorted: {error}.") from None
    has_own_order = classes.dtype.kind == "O" and not set(map(type, classes)) <= PLAIN_TYPES
    if has_own_order:
        check_rising(classes[:-1], classes[1:], name)
    codes = np.empty(count, np.min_scalar_type(max(0, len(classes) - 1)))
    for span in spans(count, CHUNK_LABELS):
        codes[span] = search_sorted(classes, labels[span])
        if has_own_order:
            _check_codes(classes, codes[span], labels[span], name)
    return Labels(classes, codes)


def codes_in(classes: Array, labels: Any, count: int, name: str) -> Array:
    """The position in `classes` of each of `count` labels, or UNSEEN."""
    present, codes = encode_labels(labels, count, name)
    return positions_in(classes, present, name).astype(np.min_scalar_type(-len(classes) - 1))[codes]


def true_codes(classes: Array, y: Any, count: int) -> Array:
    if not count:
        raise ValueError("X has no rows, so there is nothing to score.")
    return codes_in(classes, y, count, "y")


def as_sequence(values: Any) -> Any:
    """One id or group, or any collection of them, as a sequence."""
    values = bytes(values) if isinstance(values, bytearray) else for_numpy(values)
    if isinstance(values, str | bytes) or not np.iterable(values):
        return [values]
    is_sequence = isinstance(values, list | tuple) or hasattr(values, "__array__")
    return values if is_sequence else list(values)
