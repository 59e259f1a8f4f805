"""Which searches the backends cover, and the *fallback* for the others: scikit-learn's own."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import BallTree, KDTree, NearestNeighbors
from sklearn.utils import check_array

from ..arrays import Array
from ..core.lists import Lists
from ..core.request import Consecutive, Indices, Request
from ..core.rows import Rows
from ..index.reducing import Listing, Reduction, reduce_on_host
from ..index.settings import Settings
from ..inputs.frames import naming_bad_column
from ..inputs.tables import unpacked
from ..metrics import ALIASES, Metric, Primitive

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


def as_fallback_table(X: Any, *, allow_empty: bool) -> Any:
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


def as_lists(distances: Any, indices: Any) -> Lists:
    """What scikit-learn's `radius_neighbors` returns, as lists that hold distances."""
    flat_indices = np.concatenate([np.arange(0), *indices]).astype(np.int64)
    counts = np.fromiter(map(len, indices), np.int64)
    return Lists(np.concatenate([np.empty(0), *distances]), flat_indices, counts)


class FallbackRows:
    """`ExternalRows` that scikit-learn searches. `source` is a table, a tree or an estimator.

    A pickle holds no search of scikit-learn's making, so that it does not depend on its version.
    """

    holder = "that scikit-learn searches."
    metric = Metric(Primitive.ABSOLUTES)  # under which a radius is its own rdist

    def __init__(self, source: Any, parameters: dict[str, Any], n_jobs: int | None = None) -> None:
        self.source = source
        self.parameters = parameters
        self.searcher = NearestNeighbors(**parameters, n_jobs=n_jobs).fit(source)
        self.rows = self.no_rows = Rows(self.searcher._fit_X)
        self.features = self.rows.features
        self.count = self.next_index = self.rows.count
        self.indices: Indices = Consecutive(self.count)

    def stored(self) -> dict[str, Any]:
        rows = self.source
        if sparse.issparse(rows):
            rows = (rows.data, rows.indices, rows.indptr), rows.shape
        return {"rows": rows, "parameters": self.parameters}

    @classmethod
    def restored(cls, rows: Any, parameters: dict[str, Any]) -> "FallbackRows":
        return cls(sparse.csr_matrix(*rows) if isinstance(rows, tuple) else rows, parameters)

    def backend_name(self, settings: Settings) -> str:
        return "sklearn"

    def search(
        self, request: Request, reduction: Reduction, settings: Settings, output_like: object
    ) -> tuple[Array, ...]:
        self.searcher.n_jobs = settings.n_jobs
        queries = request.queries.values if request.self_indices is None else None
        if not request.queries.count:
            lists = Lists.empty(0, request.k)
        elif request.k is not None:
            distances, indices = self.searcher.kneighbors(queries, request.k)
            lists = Lists(np.asarray(distances, np.float64), np.asarray(indices, np.int64))
        else:
            assert request.max_rdists is not None
            sort = not (isinstance(reduction, Listing) and reduction.in_any_order)
            radius = request.max_rdists[()]
            lists = as_lists(*self.searcher.radius_neighbors(queries, radius, sort_results=sort))
        return reduce_on_host(reduction, lists)
