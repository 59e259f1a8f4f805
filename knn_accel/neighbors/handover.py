"""Which searches the engine covers, and how scikit-learn's results stand in for the others."""

from typing import Any

import numpy as np
from sklearn.neighbors import BallTree, KDTree, NearestNeighbors
from sklearn.utils import check_array

from ..arrays import Array
from ..backends.request import Request
from ..engine.batch import Question, answer_on_host
from ..engine.settings import Settings
from ..inputs.frames import naming_bad_column
from ..inputs.rows import Rows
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
        "nan_euclidean",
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


def _queries(request: Request) -> Any:
    return request.queries.values if request.self_indices is None else None


def as_flat_lists(distances: Any, indices: Any) -> tuple[Array, Array, Array]:
    """What scikit-learn's `radius_neighbors` returns, as `KNN`'s does."""
    offsets = np.cumsum([0, *map(len, indices)])
    flat_distances = np.concatenate([np.empty(0), *distances])
    return flat_distances, np.concatenate([np.arange(0), *indices]).astype(np.int64), offsets


class PeerIndex:
    """What stands for an `Index` in a search that is handed over: scikit-learn's own."""

    def __init__(self, peer: NearestNeighbors) -> None:
        self.peer = peer
        self.rows = Rows(peer._fit_X)
        self.indices = range(self.rows.count)

    def ask(
        self, request: Request, question: Question, settings: Settings, output_like: object
    ) -> tuple[Array, ...]:
        assert request.k
        if request.queries.count:
            distances, indices = self.peer.kneighbors(_queries(request), request.k)
        else:
            distances = indices = np.empty((0, request.k))
        return answer_on_host(
            question, np.asarray(distances, np.float64), np.asarray(indices, np.int64)
        )

    def lists_within(self, request: Request, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """As `KNN.radius_neighbors`."""
        if not request.queries.count:
            return as_flat_lists([], [])
        found = self.peer.radius_neighbors(_queries(request), radius, sort_results=sort)
        return as_flat_lists(*found)
