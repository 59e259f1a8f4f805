"""Putting replacements for some methods on scikit-learn's own classes, and taking them off."""

import functools
import importlib
import inspect
import textwrap
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sklearn

from ..forking import LOADING
from . import searches
from .reliance import broken_reliance
from .report import Route
from .searches import Method
from .session import Declined, Session

# The report shows this many characters of an error.
REASON_LENGTH = 60
UNPATCHED = object()


class Patch(NamedTuple):
    module: str
    owner: str
    method: str
    replace: Callable[[Method, Session], Method]
    """Makes the replacement from the original, which is a plain function."""


def _call_name(first: Any, original: Method, label: str) -> str:
    return label or f"{type(first).__name__}.{original.__name__}"


def _routed(
    answer: Callable[..., searches.Answer], parameters: str, label: str = ""
) -> Callable[[Method, Session], Method]:
    """How to replace a method of these `parameters`, which the report may call by a `label`."""

    def replace(original: Method, session: Session) -> Method:
        if list(inspect.signature(original).parameters)[1:] != parameters.split():
            raise TypeError("its parameters have changed")

        @functools.wraps(original)
        def replacement(self: Any, *positional: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            ran_on, reason = "scikit-learn", ""
            try:
                try:
                    ran_on, result = answer(session, original, self, *positional, **keywords)
                    return result
                except Declined as declined:
                    reason = str(declined)
                except Exception as error:  # the original will succeed, or raise its own
                    reason = _first_words(error)
                return original(self, *positional, **keywords)
            finally:
                if session.report:
                    route = Route(_call_name(self, original, label), ran_on, reason)
                    session.report.add(route, time.perf_counter() - start)

        return replacement

    return replace


def _first_words(error: Exception) -> str:
    return f"{type(error).__name__}: {textwrap.shorten(str(error), REASON_LENGTH)}"


_VOTE = "weights Y_labels unique_Y_labels"
_SEARCH = "metric chunk_size metric_kwargs strategy"
PATCHES = (
    Patch(
        "sklearn.neighbors._base",
        "KNeighborsMixin",
        "kneighbors",
        _routed(searches.kneighbors, "X n_neighbors return_distance"),
    ),
    Patch(
        "sklearn.neighbors._base",
        "RadiusNeighborsMixin",
        "radius_neighbors",
        _routed(searches.radius_neighbors, "X radius return_distance sort_results"),
    ),
    Patch(
        "sklearn.neighbors._classification",
        "ArgKminClassMode",
        "compute",
        _routed(
            searches.nearest_shares,
            f"X Y k {_VOTE} {_SEARCH}",
            label="KNeighborsClassifier.predict_proba",
        ),
    ),
    Patch(
        "sklearn.neighbors._classification",
        "RadiusNeighborsClassMode",
        "compute",
        _routed(
            searches.radius_shares,
            f"X Y radius {_VOTE} outlier_label {_SEARCH}",
            label="RadiusNeighborsClassifier.predict_proba",
        ),
    ),
    Patch("sklearn.impute", "KNNImputer", "transform", _routed(searches.impute, "X")),
)

# Each class and name that is patched, with what the class itself had under that name.
_originals: list[tuple[type, str, Any]] = []


def _put_on(patch: Patch, session: Session) -> None:
    owner = getattr(importlib.import_module(patch.module), patch.owner)
    original = inspect.getattr_static(owner, patch.method)
    replacement: Any
    if isinstance(original, classmethod):
        replacement = classmethod(patch.replace(original.__func__, session))
    else:
        replacement = patch.replace(original, session)
    _originals.append((owner, patch.method, vars(owner).get(patch.method, UNPATCHED)))
    setattr(owner, patch.method, replacement)


def apply(session: Session, others: Sequence[Patch]) -> list[str]:
    """Put on `PATCHES` and some `others`, in place of any that are on. Say what stays off."""
    with LOADING:
        restore()
        if reason := broken_reliance():
            return [f"all of scikit-learn {sklearn.__version__}, as {reason}"]
        left_off = []
        for patch in (*PATCHES, *others):
            try:
                _put_on(patch, session)
            except (ImportError, AttributeError, TypeError) as error:
                left_off.append(f"{patch.owner}.{patch.method}, as {error}")
        return left_off


def restore() -> None:
    with LOADING:
        while _originals:
            owner, name, original = _originals.pop()
            if original is UNPATCHED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
