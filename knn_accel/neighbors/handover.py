"""Which searches the engine covers, and how scikit-learn's results stand in for the others."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import check_array

from ..arrays import Array, gather, spans
from ..dispatch import load_backend
from ..index import BATCH_MEMORY, NEIGHBOUR_BYTES, Batch
from ..metrics import Metric, Primitive
from ..queries import Question

# scikit-learn's name: the engine's.
ENGINE_METRICS = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "manhattan": "manhattan",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "chebyshev": "chebyshev",
    "infinity": "chebyshev",
    "minkowski": "minkowski",
    "p": "minkowski",
    "cosine": "cosine",
}
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
# scikit-learn returns finished distances, which a metric with no root leaves as they are.
_ROOTLESS = Metric(Primitive.ABSOLUTES)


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


def is_sparse(X: Any) -> bool:
    """True for SciPy's sparse types, and for a pandas frame of sparse columns."""
    return bool(issparse(X)) or hasattr(getattr(X, "sparse", None), "to_coo")


def is_prebuilt(X: Any) -> bool:
    """True for the trees and fitted estimators that scikit-learn accepts in place of rows."""
    return isinstance(X, BallTree | KDTree) or hasattr(type(X), "kneighbors")


def as_peer_table(X: Any, *, allow_empty: bool) -> Any:
    """X without its column names, which the drop-in checks. scikit-learn checks the values."""
    return check_array(
        X,
        accept_sparse="csr",
        ensure_all_finite=False,
        ensure_min_samples=0 if allow_empty else 1,
        input_name="X",
    )


def ask_peer(peer: Any, queries: Any, k: int, question: Question) -> tuple[Array, ...]:
    """Answer `question` from the neighbours that a fitted scikit-learn estimator finds."""
    if queries is None or queries.shape[0]:
        distances, indices = peer.kneighbors(queries, k)
    else:
        distances = indices = np.empty((0, k))
    distances, indices = np.asarray(distances, np.float64), np.asarray(indices, np.int64)
    size = max(1, BATCH_MEMORY // (k * NEIGHBOUR_BYTES + question.query_bytes))
    batches = (
        Batch(load_backend("numpy"), span, distances[span], indices[span])
        for span in list(spans(len(indices), size)) or [slice(0, 0)]
    )
    answers = (question.answer(batch, _ROOTLESS, _lookup) for batch in batches)
    return gather(answers, len(indices), like=None)


def _lookup(batch: Batch, values: Array) -> Array:
    return values[batch.indices]
