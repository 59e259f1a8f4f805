"""What the clusterers share: our parameters, and the choice of who clusters."""

from typing import Any

from sklearn.neighbors import BallTree, KDTree

from ..core.rows import Rows
from ..core.sparse_rows import takes_sparse_rows
from ..estimator import FeatureRecord, check_source
from ..index.dispatch import check_backend
from ..index.index import Index
from ..index.settings import Settings
from ..inputs.any_rows import is_dask, read_rows
from ..inputs.tables import is_sparse
from ..metrics import Metric, resolve_metric
from ..neighbors.drop_in import parameter_errors
from ..neighbors.fallback import engine_metric

OWN_PARAMETERS = dict.fromkeys(("backend", "memory_limit", "progress"), "no_validation")
TREES = {"kd_tree": KDTree, "ball_tree": BallTree}


def covered_metric(clusterer: Any, X: Any, p: Any = None) -> Metric | None:
    """The metric of a clusterer, ours or scikit-learn's, if we can search X under it."""
    named = engine_metric(clusterer.metric, 2 if p is None else p, clusterer.metric_params)
    if named is None or named[0] == "nan_euclidean":
        return None
    if (tree := TREES.get(clusterer.algorithm)) and clusterer.metric not in tree.valid_metrics:
        return None  # which scikit-learn refuses
    metric = resolve_metric(*named)
    return metric if takes_sparse_rows(metric) or not is_sparse(X) else None


class Clusterer(FeatureRecord):
    backend: str
    memory_limit: int | str | None
    progress: bool
    metric: Any
    backend_: str

    def _settings(self) -> Settings:
        with parameter_errors():
            check_backend(self.backend)
            return Settings.of(self)

    def _hand_over(self) -> None:
        """Before scikit-learn does the whole fit."""
        if self.backend != "auto":
            raise ValueError(
                f"backend={self.backend!r} does not cover metric={self.metric!r} with these "
                "parameters and rows. With backend='auto', scikit-learn does such a fit."
            )
        self.backend_ = "sklearn"

    def _rows(self, X: Any) -> Rows:
        rows = read_rows(X.compute() if is_dask(X) else X, allow_empty=False)
        self._record_features(X, rows.features)
        return rows

    @staticmethod
    def _index_of(X: Any, rows: Rows, metric: Metric) -> Index:
        """It borrows the rows, as it does not outlive the fit."""
        check_source(X, rows, metric)
        return Index.build(rows, metric)
