"""Which searches the engine covers, and how scikit-learn's results stand in for the others."""

from typing import Any

import numpy as np
from sklearn.neighbors import BallTree, KDTree, NearestNeighbors
from sklearn.utils import check_array

from ..arrays import Array
from ..backends.neighbours import Request
from ..engine.batch import Question, answer_on_host
from ..engine.index import Settings
from ..inputs.frames import naming_bad_column
from ..inputs.tables import unpacked
from ..metrics import ALIASES

# scikit-learn's name: the engine's.
ENGINE_METRICS = {
    name: name
    for name in (
        "euclidean",
        "manhattan",
        "chebyshev",
        "minkowski",
        "cosine",
        "hamming",
        "jaccard",
        "haversine",
    )
} | ALIASES
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def engine_metric(metric: Any, p: Any, metric_params: Any) -> tuple[str, Any] | None:
    """The engine's name and p for scikit-learn's parameters, or None if it has no such metric."""
    if not isinstance(metric, str) or metric not in ENGINE_METRICS:
        return None
    name, options = ENGINE_METRICS[metric], dict(metric_params or {})
    if name != "minkowski":
        return None if options else (name, 2)
    # Under the alias "p", scikit-learn takes the power from metric_params alone.
    power = options.pop("p", p if metric == "minkowski" else 2)
    return (name, power) if options.pop("w", None) is None and not options else None


def effective_metric(metric: str, p: Any, metric_params: Any) -> tuple[str, dict[str, Any]]:
    """`effective_metric_` and `effective_metric_params_` for a metric that the engine has."""
    if metric != "minkowski":
        return metric, dict(metric_params or {})
    return (_NAMED_POWERS[p], {}) if p in _NAMED_POWERS else (metric, {"p": p, "w": None})


def is_prebuilt(X: Any) -> bool:
    """True for the trees and fitted estimators that scikit-learn accepts in place of rows."""
    return isinstance(X, BallTree | KDTree) or any(
        hasattr(type(X), name) for name in ("kneighbors", "radius_neighbors")
    )


def as_peer_table(X: Any, *, allow_empty: bool) -> Any:
    """X without its column names, which the drop-in checks. scikit-learn checks the values."""
    X = unpacked(X)
    if allow_empty and getattr(X, "shape", None) == (0, 0):
        return X
    with naming_bad_column(X):
        return check_array(
            X,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=0 if allow_empty else 1,
            input_name="X",
        )


class PeerIndex:
    """What stands for an `Index` in a search that is handed over: scikit-learn's own."""

    def __init__(self, peer: NearestNeighbors) -> None:
        self.peer, self.rows = peer, peer._fit_X

    def backend_name(self, settings: Settings) -> str:
        return "sklearn"

    def ask(
        self, request: Request, question: Question, settings: Settings, like: object, only: object
    ) -> tuple[Array, ...]:
        queries, k = request.queries if request.own_start is None else None, request.k
        if request.queries.shape[0]:
            distances, indices = self.peer.kneighbors(queries, k)
        else:
            distances = indices = np.empty((0, k))
        return answer_on_host(
            question, np.asarray(distances, np.float64), np.asarray(indices, np.int64)
        )

    def lists_within(self, queries: Any, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """As `KNN.radius_neighbors`."""
        if queries is not None and not queries.shape[0]:
            return np.empty(0), np.empty(0, np.int64), np.zeros(1, np.int64)
        distances, indices = self.peer.radius_neighbors(queries, radius, sort_results=sort)
        offsets = np.cumsum([0, *map(len, indices)])
        return (
            np.concatenate(distances).astype(np.float64),
            np.concatenate(indices).astype(np.int64),
            offsets,
        )
