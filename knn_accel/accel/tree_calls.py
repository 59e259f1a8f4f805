"""The answers to the trees' methods. They are called as those in `searches` are.

A tree reads the script's array as it is, so each call that is worth it gets a new index.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..metrics import Metric, resolve_metric
from ..trees import sklearn_queries
from ..trees.choice import TOO_SMALL, Declined, TreeRows
from .gain import MIN_QUERIES
from .searches import Answer, Callee
from .session import Session
from .tree_cost import metric_of

# The class of a tree's `DistanceMetric`, without its suffix, and our name for it.
METRICS = {
    f"{name.title()}Distance": name
    for name in (
        "euclidean",
        "manhattan",
        "chebyshev",
        "minkowski",
        "hamming",
        "jaccard",
        "haversine",
    )
}
OWN_ORDER = "a result in the tree's own order"
# Arguments under which a result shows the order in which SciPy's tree met the rows.
SHOW_ORDER = {
    "return_sorted": (False,),
    "output_type": ("ndarray", "dict", "coo_matrix", "coo_array"),
}


def is_few(arguments: tuple[Any, ...]) -> bool:
    """Whether a call's first argument is an array of too few queries to look at."""
    first = arguments[0] if arguments else None
    return type(first) is np.ndarray and (
        first.ndim < 2 or first.size < MIN_QUERIES * first.shape[-1]
    )


def _rows(session: Session, data: Any) -> TreeRows:
    return TreeRows(
        np.asarray(data), True, "numba" if session.backend == "auto" else session.backend
    )


def _metric(tree: Any) -> Metric:
    metric = metric_of(tree)
    p, weights, _ = metric.__getstate__()
    name = METRICS.get(type(metric).__name__.removesuffix("64"))
    if name is None or (name == "minkowski" and np.size(weights) >= tree.data.shape[1]):
        raise Declined("a metric that we lack")
    return resolve_metric(name, p if name == "minkowski" else 2)


def of_sklearn(query: Callable[..., Any]) -> Callable[..., Answer]:
    signature = inspect.signature(query)

    def answer(session: Session, original: Callee, tree: Any, *given: Any, **named: Any) -> Answer:
        if is_few(given):
            raise Declined(TOO_SMALL)
        options = signature.bind(None, None, *given, **named).arguments
        if query is sklearn_queries.query and not options.get("sort_results", True):
            raise Declined(OWN_ORDER)
        rows = _rows(session, tree.data)
        if query is sklearn_queries.query_radius:
            named["order"] = np.asarray(tree.idx_array)
        result = query(rows, _metric(tree), *given, **named)
        return rows.ran_on, result

    return answer


def of_scipy(query: Callable[..., Any]) -> Callable[..., Answer]:
    signature = inspect.signature(query)

    def answer(session: Session, original: Callee, tree: Any, *given: Any, **named: Any) -> Answer:
        if is_few(given):
            raise Declined(TOO_SMALL)
        if tree.boxsize is not None:
            raise Declined("boxsize")
        bound = signature.bind(None, *given, **named).arguments
        options = {**bound, **bound.get("named", {})}
        for output_type in bound.get("output", ()):
            options["output_type"] = output_type
        if any(options.get(name) in values for name, values in SHOW_ORDER.items()):
            raise Declined(OWN_ORDER)
        if options.get("eps"):
            raise Declined("an approximate search")
        rows = _rows(session, tree.data)
        result = query(rows, *given, **named)
        return rows.ran_on, result

    return answer
