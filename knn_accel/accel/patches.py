"""Putting replacements for some methods on scikit-learn's own classes, and taking them off."""

import functools
import importlib
import inspect
import textwrap
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sklearn

from . import searches
from .report import Route
from .searches import Method
from .session import Declined, Session

# The releases of scikit-learn whose private attributes `fitted` and `searches` are known to read
# correctly. A method is also left alone if its parameters are not those listed below.
OLDEST, NEWEST = (1, 6), (1, 9)
UNKNOWN_RELEASE = "this release of scikit-learn is not known"
# The report shows this many characters of an error.
REASON_LENGTH = 60
UNPATCHED = object()


class Patch(NamedTuple):
    module: str
    owner: str
    method: str
    replace: Callable[[Method, Session], Method]
    """Makes the replacement from the original, which is a plain function."""


def _is_known_release() -> bool:
    major, minor, *_ = sklearn.__version__.split(".")
    return minor.isdecimal() and OLDEST <= (int(major), int(minor)) <= NEWEST


def _call_name(first: Any, original: Method, label: str) -> str:
    return label or f"{type(first).__name__}.{original.__name__}"


def _routed(
    answer: Callable[..., searches.Answer], parameters: str, label: str = ""
) -> Callable[[Method, Session], Method]:
    """How to replace a method of these `parameters`, which the report may call by a `label`."""

    def replace(original: Method, session: Session) -> Method:
        names = list(inspect.signature(original).parameters)[1:]
        is_known = _is_known_release() and names == parameters.split()

        def attempt(first: Any, *positional: Any, **keywords: Any) -> searches.Answer:
            if not is_known:
                raise Declined(UNKNOWN_RELEASE)
            return answer(session, original, first, *positional, **keywords)

        @functools.wraps(original)
        def replacement(self: Any, *positional: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            ran_on, reason = "scikit-learn", ""
            try:
                try:
                    ran_on, result = attempt(self, *positional, **keywords)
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
_changing = threading.RLock()


def apply(session: Session, others: Sequence[Patch]) -> None:
    """Put on `PATCHES` and some `others`, in place of any that are on."""
    with _changing:
        restore()
        for patch in (*PATCHES, *others):
            try:
                owner = getattr(importlib.import_module(patch.module), patch.owner)
                original = inspect.getattr_static(owner, patch.method)
            except (ImportError, AttributeError):  # it has moved, and so stays as it is
                continue
            _originals.append((owner, patch.method, vars(owner).get(patch.method, UNPATCHED)))
            if isinstance(original, classmethod):
                setattr(owner, patch.method, classmethod(patch.replace(original.__func__, session)))
            else:
                setattr(owner, patch.method, patch.replace(original, session))


def restore() -> None:
    with _changing:
        while _originals:
            owner, name, original = _originals.pop()
            if original is UNPATCHED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
