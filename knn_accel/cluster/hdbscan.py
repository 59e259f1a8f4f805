"""`HDBSCAN`. We find the spanning tree, and scikit-learn chooses the clusters in it."""

import inspect
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from sklearn import cluster
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array
from ..core.devices import to_host
from ..core.rows import Rows
from ..estimator import all_or_nothing
from ..reductions.spanning_tree import spanning_tree
from .base import OWN_PARAMETERS, Clusterer, covered_metric

# scikit-learn's labels for a row that has infinity, and for one that has NaN.
INFINITE, MISSING = -2, -3
SELECTION_PARAMETERS = (
    *("min_cluster_size", "max_cluster_size", "allow_single_cluster"),
    *("cluster_selection_epsilon", "cluster_selection_method"),
)
_DEFAULT_COPY = inspect.signature(cluster.HDBSCAN).parameters["copy"].default


def outward_ranks(pairs: Array) -> Array:
    """Each row's place in an order that goes outward along a tree from row 0.

    scikit-learn grows its tree from there, and numbers the clusters by which end of an edge it
    reached first.
    """
    count = len(pairs) + 1
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    order = breadth_first_order(graph.tocsr(), 0, directed=False, return_predecessors=False)
    return order.argsort()


class _Hierarchy(NamedTuple):
    """scikit-learn's fit on a spanning tree, whose rows it numbers by `ranks`."""

    fitted: Any
    ranks: Array

    @classmethod
    def of(cls, weights: Array, pairs: Array, **parameters: Any) -> "_Hierarchy":
        ranks, count = outward_ranks(pairs), len(pairs) + 1
        weights = np.maximum(weights, np.finfo(np.float64).smallest_subnormal)  # 0 is no edge
        one_way = sparse.coo_array(
            (weights, tuple(ranks[pairs].T.astype(np.int32))), (count, count)
        )
        fitted = cluster.HDBSCAN(metric="precomputed", min_samples=1, copy=True, **parameters)
        return cls(fitted.fit(sparse.csr_matrix(one_way + one_way.T)), ranks)


def _labels_of_non_finite(rows: Rows) -> Array:
    """INFINITE or MISSING for each row whose sum is such, and 0 for the others."""
    with np.errstate(all="ignore"):
        sums = np.asarray(to_host(rows.values.sum(axis=1, dtype=np.float64))).ravel()
    return np.where(np.isnan(sums), MISSING, np.where(np.isinf(sums), INFINITE, 0)).astype(np.int8)


class HDBSCAN(Clusterer, cluster.HDBSCAN):
    """scikit-learn's `HDBSCAN`, on an exact spanning tree from our search.

    Parameters
    ----------
    min_cluster_size, min_samples, cluster_selection_epsilon, max_cluster_size, metric, \
metric_params, alpha, algorithm, leaf_size, n_jobs, cluster_selection_method, \
allow_single_cluster, store_centers, copy
        As in `sklearn.cluster.HDBSCAN`, which does the work under a metric that we lack, or if
        `alpha` is not 1.
    backend, memory_limit, progress
        As in `knn_accel.KNN`.

    Attributes
    ----------
    labels_, probabilities_, centroids_, medoids_, n_features_in_, feature_names_in_
        As in scikit-learn.
    backend_ : str
        The backend that searched, or "sklearn".

    Examples
    --------
    >>> HDBSCAN(3).fit_predict([[0], [1], [2], [20], [21], [22]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **cluster.HDBSCAN._parameter_constraints,
        **OWN_PARAMETERS,
    }

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: Any = _DEFAULT_COPY,
        *,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            min_cluster_size=min_cluster_size,
            min_samples=min_samples,
            cluster_selection_epsilon=cluster_selection_epsilon,
            max_cluster_size=max_cluster_size,
            metric=metric,
            metric_params=metric_params,
            alpha=alpha,
            algorithm=algorithm,
            leaf_size=leaf_size,
            n_jobs=n_jobs,
            cluster_selection_method=cluster_selection_method,
            allow_single_cluster=allow_single_cluster,
            store_centers=store_centers,
            copy=copy,
        )
        self.backend = backend
        self.memory_limit = memory_limit
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows X. y is ignored."""
        self._validate_params()
        settings = self._settings()
        with all_or_nothing(self):
            metric = covered_metric(self, X)
            if metric is None or self.alpha != 1:
                self._hand_over()
                return super().fit(X, y)
            rows = self._rows(X)
            self._non_finite = _labels_of_non_finite(rows)
            if self._non_finite.any():
                rows = rows.take(np.flatnonzero(self._non_finite == 0))
                X = rows.values
            if rows.count < 2:
                raise ValueError(f"n_samples={rows.count}, but HDBSCAN needs two finite rows.")
            index = self._index_of(X, rows, metric)
            self._tree = spanning_tree(index, self.min_samples or self.min_cluster_size, settings)
            self.backend_ = index.backend_name(settings)
            self._select(rows)
        return self

    def _select(self, rows: Rows) -> None:
        parameters = {name: getattr(self, name) for name in SELECTION_PARAMETERS}
        fitted, ranks = _Hierarchy.of(*self._tree, **parameters)
        self.labels_, self.probabilities_ = fitted.labels_[ranks], fitted.probabilities_[ranks]
        if self.store_centers:
            self._metric_params = self.metric_params or {}
            self._weighted_cluster_center(to_host(rows.values).astype(np.float64))
        probabilities = np.where(self._non_finite == MISSING, np.nan, 0.0)
        probabilities[self._non_finite == 0] = self.probabilities_
        self.labels_, self.probabilities_ = self._of_all_rows(self.labels_), probabilities

    def _of_all_rows(self, labels: Array) -> Array:
        whole = self._non_finite.astype(labels.dtype)
        whole[self._non_finite == 0] = labels
        return whole

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The clusters of DBSCAN without border rows, where `eps` is `cut_distance`."""
        check_is_fitted(self)
        if self.backend_ == "sklearn":
            return super().dbscan_clustering(cut_distance, min_cluster_size)
        fitted, ranks = _Hierarchy.of(*self._tree)
        rows = ranks.argsort()  # as the clusters' numbers here depend on the rows' own
        for side in ("left_node", "right_node"):
            nodes = fitted._single_linkage_tree_[side]
            nodes[nodes < len(rows)] = rows[nodes[nodes < len(rows)]]
        return self._of_all_rows(fitted.dbscan_clustering(cut_distance, min_cluster_size))
