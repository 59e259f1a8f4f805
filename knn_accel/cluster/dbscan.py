"""`DBSCAN`."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.utils.validation import _check_sample_weight

from ..core.devices import to_host
from ..estimator import all_or_nothing
from ..index.index import Index
from ..index.settings import Settings
from ..inputs.radii import resolve_radius
from ..reductions.density import dense_clusters
from .base import OWN_PARAMETERS, Clusterer, covered_metric


def fit_dbscan(dbscan: Any, index: Index, sample_weight: Any, settings: Settings) -> None:
    """Set the fitted attributes of a `DBSCAN`, ours or scikit-learn's."""
    table = index.table
    if sample_weight is not None:
        sample_weight = _check_sample_weight(to_host(sample_weight), np.empty((table.count, 1)))
    max_rdist = resolve_radius(dbscan.eps, index.metric, table.count, as_sklearn=True)
    labels, cores = dense_clusters(index, max_rdist, dbscan.min_samples, sample_weight, settings)
    dbscan.labels_, dbscan.core_sample_indices_ = labels, cores
    rows = index.take(cores).values if len(cores) else np.empty((0, table.features))
    dbscan.components_ = sparse.csr_matrix(rows) if sparse.issparse(rows) else rows


class DBSCAN(Clusterer, cluster.DBSCAN):
    """scikit-learn's `DBSCAN`, with its labels, in memory that does not grow with `eps`.

    Parameters
    ----------
    eps, min_samples, metric, metric_params, algorithm, leaf_size, p, n_jobs
        As in `sklearn.cluster.DBSCAN`, which does the work under a metric that we lack.
    backend, memory_limit, progress
        As in `knn_accel.KNN`.

    Attributes
    ----------
    labels_, core_sample_indices_, components_, n_features_in_, feature_names_in_
        As in scikit-learn.
    backend_ : str
        The backend that searched, or "sklearn".

    Examples
    --------
    >>> DBSCAN(1, min_samples=2).fit_predict([[0], [1], [5], [8], [9]]).tolist()
    [0, 0, -1, 1, 1]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **cluster.DBSCAN._parameter_constraints,
        **OWN_PARAMETERS,
    }

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            eps,
            min_samples=min_samples,
            metric=metric,
            metric_params=metric_params,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            n_jobs=n_jobs,
        )
        self.backend = backend
        self.memory_limit = memory_limit
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows X. y is ignored."""
        self._validate_params()
        settings = self._settings()
        with all_or_nothing(self):
            if (metric := covered_metric(self, X, self.p)) is None:
                self._hand_over()
                return super().fit(X, y, sample_weight)
            index = self._index_of(X, self._rows(X), metric)
            fit_dbscan(self, index, sample_weight, settings)
            self.backend_ = index.backend_name(settings)
        return self
