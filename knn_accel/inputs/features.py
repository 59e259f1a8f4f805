"""The number and names of a table's features, and the check of a query's against them.

scikit-learn reads the names of fewer kinds of frame, and which depends on its version. The
messages keep its wording, which its estimator checks and users' warning filters look for.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array

MAX_LISTED_NAMES = 5


def column_names(X: Any) -> list[Any] | None:
    """The names of X's columns, of any type, if it is a frame.

    Narwhals does not take Arrow's record batches, repeated names or, without a plugin, Dask.
    """
    # The type is asked, as a frame offers its columns as attributes too.
    if hasattr(type(X), "column_names"):  # Arrow's `columns` are the values
        return list(X.column_names)
    if hasattr(type(X), "columns"):
        names = X.columns
        return names.tolist() if hasattr(names, "tolist") else list(names)
    return None


def _string_names(X: Any, width: int) -> list[str] | None:
    names = column_names(X)
    if not names or len(names) != width:  # one column of vectors names no feature
        return None
    types = set(map(type, names))
    is_text = [issubclass(each, str) for each in types]
    if all(is_text):
        return names
    if any(is_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has "
            f"names of types {sorted(each.__name__ for each in types)}. Convert them with "
            "X.columns = X.columns.astype(str)."
        )
    return None


def feature_names(X: Any, width: int) -> Array | None:
    """`feature_names_in_` for X, whose table has `width` features, if strings name them all."""
    names = _string_names(X, width)
    return None if names is None else np.array([str.__str__(name) for name in names], object)


def _bullets(heading: str, names: Iterable[str]) -> str:
    listed = sorted(names)
    if len(listed) > MAX_LISTED_NAMES:
        listed[MAX_LISTED_NAMES:] = ["..."]
    return heading + "\n" + "".join(f"- {name}\n" for name in listed) if listed else ""


def _name_mismatch(names: Sequence[str], fitted: Sequence[str]) -> str:
    unseen = _bullets("Feature names unseen at fit time:", set(names) - set(fitted))
    missing = _bullets("Feature names seen at fit time, yet now missing:", set(fitted) - set(names))
    order = "Feature names must be in the same order as they were in fit.\n"
    heading = "The feature names should match those that were passed during fit.\n"
    return heading + (unseen + missing or order)


def _abridged(names: Sequence[Any]) -> str:
    """Both ends of a list, where an index or a target is usually found."""
    shown = [repr(name) for name in names]
    if len(shown) > 2 * MAX_LISTED_NAMES:
        shown[MAX_LISTED_NAMES:-MAX_LISTED_NAMES] = ["..."]
    return ", ".join(shown)


def check_features(
    X: Any, width: int, fitted_width: int, fitted_names: Array | None, model_name: str
) -> None:
    """Refuse X, whose table has `width` features, unless they are those that the model has."""
    names = _string_names(X, width)
    fitted = None if fitted_names is None else list(fitted_names)
    if names is not None and fitted is not None:
        if names != fitted:
            raise ValueError(_name_mismatch(names, fitted))
    elif names is not None:
        message = f"X has feature names, but {model_name} was fitted without feature names"
        warnings.warn(message, stacklevel=2)
    elif fitted is not None:
        message = (
            f"X does not have valid feature names, but {model_name} was fitted with feature names"
        )
        warnings.warn(message, stacklevel=2)
    if width != fitted_width:
        message = (
            f"X has {width} features, but {model_name} is expecting {fitted_width} features as "
            "input."
        )
        if columns := column_names(X):
            message += f" The columns of X are {_abridged(columns)}."
        if fitted is not None:
            message += f" It was fitted on {_abridged(fitted)}."
        raise ValueError(message)
