"""The local outlier factor of Breunig, Kriegel, Ng and Sander (2000)."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array
from ..estimator import all_or_nothing
from ..inputs.keywords import DROP_IN_REMEDIES, explain_keywords
from ..metrics import as_float
from .queries import ByCount

# These three are scikit-learn's, so that scores and warnings agree with it.
LEAST_REACH, AUTO_OFFSET, DEGENERATE_FACTOR = 1e-10, -1.5, 1e7


class LocalOutlierFactor(ByCount, neighbors.LocalOutlierFactor):
    """How much sparser a row's surroundings are than its neighbours', as in scikit-learn.

    Parameters
    ----------
    n_neighbors : int, default=20
    contamination : "auto" or float, default="auto"
        The share of training rows to call outliers, up to 0.5.
    novelty : bool, default=False
        Whether to judge new rows with `predict`, and not the training rows with `fit_predict`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, memory_limit, progress, copy
        As in `NearestNeighbors`.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [40]]).tolist()
    [1, 1, 1, 1, -1]
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: Any = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
        copy: bool = True,
    ) -> None:
        super().__init__(
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
            n_neighbors=n_neighbors,
            contamination=contamination,
            novelty=novelty,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._count()
        if self.contamination != "auto" and not 0 < as_float(self.contamination) <= 0.5:
            raise ValueError(
                f"contamination must be 'auto' or in (0, 0.5], got {self.contamination!r}."
            )
        if not isinstance(self.novelty, bool | np.bool_):
            raise ValueError(f"novelty must be True or False, got {self.novelty!r}.")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows X, and score each among the others. y is ignored."""
        rows = self._training_rows(X)
        count = rows.count
        k = max(1, min(self.n_neighbors, count - 1))
        if count == 1:
            raise ValueError("X has only 1 sample, which has no neighbours to be compared with.")
        if self.n_neighbors > count:
            message = (
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples"
            )
            warnings.warn(f"{message} ({count}), so {k} are used.", stacklevel=2)
        with all_or_nothing(self):
            self._fit_rows(X, rows)
            self._score_training_rows(k)
        return self

    def _score_training_rows(self, k: int) -> None:
        self.n_neighbors_ = k
        distances, indices = self._host_neighbours(None, k)
        self._reaches = distances[:, -1].copy()
        self._densities = self._density(distances, indices)
        self.negative_outlier_factor_ = scores = self._scores(distances, indices, self._fit_X)
        auto = self.contamination == "auto"
        self.offset_ = AUTO_OFFSET if auto else np.percentile(scores, 100 * self.contamination)
        if not self.novelty and scores.min() < -DEGENERATE_FACTOR:
            message = "Duplicate values are leading to incorrect results. Raise n_neighbors."
            warnings.warn(message, stacklevel=3)

    def _density(self, distances: Array, indices: Array) -> Array:
        """No row counts as nearer to a neighbour than that neighbour's own k-th is."""
        return 1 / (np.maximum(distances, self._reaches[indices]).mean(axis=1) + LEAST_REACH)

    def _scores(self, distances: Array, indices: Array, X: Any) -> Array:
        scores = -self._densities[indices].mean(axis=1) / self._density(distances, indices)
        return scores.astype(np.float32) if str(getattr(X, "dtype", "")) == "float32" else scores

    @available_if(lambda self: self.novelty)
    def score_samples(self, X: Any) -> Array:
        """Minus each new row's outlier factor, which is near −1 for an ordinary row."""
        check_is_fitted(self)
        distances, indices = self._host_neighbours(X, self.n_neighbors_)
        return self._scores(distances, indices, X)
