"""The methods that are replaced, and how a replacement offers its call to us."""

import contextvars
import functools
import inspect
import textwrap
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..trees import scipy_queries, sklearn_queries
from ..trees.choice import Declined
from . import clusters, searches, tree_calls
from .report import Route
from .searches import Answer, Callee
from .session import NotOurs, Session

# The report shows this many characters of an error.
REASON_LENGTH = 60

# One replaced method may call another, which is then not weighed or reported again.
_is_inside = contextvars.ContextVar("is_inside", default=False)


class Patch(NamedTuple):
    module: str
    owner: str
    """A class in the module, or "" for the module itself."""
    method: str
    replace: Callable[[Callee, Session], Callee]
    """Makes the replacement from the original, which is a plain function."""


def _inside(function: Callee, *arguments: Any) -> Any:
    token = _is_inside.set(True)
    try:
        return function(*arguments)
    finally:
        _is_inside.reset(token)


def staying_inside(batch: Callable[[], Any]) -> Callable[[], Any]:
    """Tasks that a replaced method hands to another thread are still a part of its call."""
    return functools.partial(_inside, batch) if _is_inside.get() else batch


def _check_parameters(original: Callee, parameters: str) -> None:
    """They must be there. A parameter that is new only makes a call that uses it fail over."""
    if lacking := set(parameters.split()) - inspect.signature(original).parameters.keys():
        raise TypeError(f"it no longer takes {', '.join(sorted(lacking))}")


def _routed(
    answer: Callable[..., Answer],
    parameters: str | None,
    label: str = "",
    library: str = "scikit-learn",
) -> Callable[[Callee, Session], Callee]:
    """How to replace a method of these `parameters`, which the report may call by a `label`.

    A tree's methods are compiled, and do not show theirs. They are often called in a loop.
    """

    def replace(original: Callee, session: Session) -> Callee:
        if parameters:
            _check_parameters(original, parameters)

        def offer(positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            start, ran_on, reason = time.perf_counter(), library, ""
            try:
                try:
                    ran_on, result = answer(session, original, *positional, **keywords)
                    return result
                except NotOurs:
                    ran_on = ""
                except Declined as declined:
                    reason = str(declined)
                except Exception as error:  # the original will succeed, or raise its own
                    reason = _first_words(error)
                return original(*positional, **keywords)
            finally:
                if session.report and ran_on:
                    call = label or f"{type(positional[0]).__name__}.{original.__name__}"
                    session.report.add(Route(call, ran_on, reason), time.perf_counter() - start)

        is_quiet_tree = parameters is None and not session.report

        @functools.wraps(original)
        def replacement(*positional: Any, **keywords: Any) -> Any:
            if (is_quiet_tree and tree_calls.is_few(positional[1:])) or _is_inside.get():
                return original(*positional, **keywords)
            return _inside(offer, positional, keywords)

        return replacement

    return replace


def _first_words(error: Exception) -> str:
    return f"{type(error).__name__}: {textwrap.shorten(str(error), REASON_LENGTH)}"


def _umap(session: Session, original: Callee, *positional: Any, **keywords: Any) -> Answer:
    from .umap_search import nearest_neighbors

    call = inspect.signature(original).bind(*positional, **keywords)
    call.apply_defaults()
    return nearest_neighbors(session, call.args[0], call.arguments)


_ARGMIN = "pairwise_distances_argmin"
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
    Patch(
        "sklearn.metrics.pairwise",
        "ArgKmin",
        "compute",
        _routed(searches.argmin, f"X Y k {_SEARCH} return_distance", label=_ARGMIN),
    ),
    Patch(
        "sklearn.metrics.pairwise",
        "",
        "pairwise_distances_chunked",
        _routed(searches.chunked_argmin, "Y reduce_func metric", label=_ARGMIN),
    ),
    Patch(
        "sklearn.cluster._dbscan", "DBSCAN", "fit", _routed(clusters.dbscan, "X y sample_weight")
    ),
    *(
        Patch(
            "sklearn.cluster._hdbscan.hdbscan",
            "",
            function,
            _routed(
                clusters.single_linkage, "min_samples alpha metric n_jobs", label="HDBSCAN.fit"
            ),
        )
        for function in ("_hdbscan_brute", "_hdbscan_prims")
    ),
    *(
        Patch(
            "sklearn.neighbors", tree, query.__name__, _routed(tree_calls.of_sklearn(query), None)
        )
        for tree in ("KDTree", "BallTree")
        for query in (
            sklearn_queries.query,
            sklearn_queries.query_radius,
            sklearn_queries.two_point_correlation,
        )
    ),
    *(
        Patch(
            "scipy.spatial",
            "cKDTree",  # whose methods `KDTree` calls
            query.__name__,
            _routed(tree_calls.of_scipy(query), None, library="SciPy"),
        )
        for query in (
            scipy_queries.query,
            scipy_queries.query_ball_point,
            scipy_queries.query_ball_tree,
            scipy_queries.query_pairs,
            scipy_queries.count_neighbors,
            scipy_queries.sparse_distance_matrix,
        )
    ),
    Patch(
        "umap.umap_",
        "",
        "nearest_neighbors",
        _routed(_umap, "n_neighbors metric metric_kwds n_jobs", label="UMAP.fit", library="UMAP"),
    ),
)
