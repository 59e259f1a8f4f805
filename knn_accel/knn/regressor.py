"""`KNNRegressor`."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ..arrays import Array
from ..core.devices import to_host
from ..estimator import Search, all_or_nothing
from ..index.columns import TargetColumn
from ..index.index import Index
from ..inputs.keywords import KNN_REMEDIES, explain_keywords
from ..inputs.parameters import as_sample_weights, check_count
from ..inputs.targets import as_targets
from ..reductions.means import Mean, Means
from ..reductions.scoring import (
    r_squared,
    refuse_classification,
    resolve_scoring,
    score_predictions,
)
from ..reductions.sweep import resolve_grid
from ..sweep_result import SweepResult
from .model import Given, updating
from .scope import UNSET, Scope
from .searching import NeighbourModel


def _targets(index: Index) -> Array:
    column = index.columns["targets"]
    assert isinstance(column, TargetColumn)
    return column.values


def _truth(index: Index, search: Search, y: Any) -> Array:
    """The true targets of the queries: y, or else their own as training rows."""
    if y is not None:
        return as_targets(y, search.request.queries.count)
    if search.request.self_indices is None:
        raise ValueError("A score of X needs y, the true targets of X.")
    return index.of_living_rows(_targets(index)).copy()  # a scorer may write to it


def _to_score(predictions: Any) -> Array:
    """Predictions on the host, unless some query has none."""
    values = np.asarray(to_host(predictions))
    if len(lonely := np.flatnonzero(np.isnan(values.reshape(len(values), -1)[:, 0]))):
        raise ValueError(
            f"Query {lonely[0]} has no neighbours, and so no prediction to score. Widen the "
            "search, or score the results of predict that are not NaN."
        )
    return values


class KNNRegressor(RegressorMixin, NeighbourModel):
    """Exact k-nearest-neighbour regression: the weighted mean of the neighbours' targets.

    It searches, filters, updates and saves as `KNN` does, and is the same on every backend.

    Parameters
    ----------
    k, metric, p, weights, temperature, backend, n_jobs, memory_limit, progress, copy
        As in `KNN`.

    Attributes
    ----------
    backend_, n_features_in_, feature_names_in_
        As in `KNN`.

    Examples
    --------
    >>> KNNRegressor(k=2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    _saved_as = "knn_accel.KNNRegressor"
    _y_column = "targets"

    @explain_keywords({"n_neighbors": KNN_REMEDIES["n_neighbors"]})
    def __init__(
        self,
        k: int = 10,
        *,
        metric: str = "euclidean",
        p: float = 2,
        weights: str | Callable[[Any], Any] = "uniform",
        temperature: float = 0.07,
        backend: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        progress: bool = False,
        copy: bool = True,
    ) -> None:
        self.k = k
        self.metric = metric
        self.p = p
        self.weights = weights
        self.temperature = temperature
        self.backend = backend
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.progress = progress
        self.copy = copy

    def _read_y(self, y: Any, count: int) -> TargetColumn:
        if y is None:
            raise ValueError("KNNRegressor requires y to be passed, but the target y is None.")
        return TargetColumn.read(y, count)

    def partial_fit(
        self, X: Any, y: Any = None, groups: Any = None, ids: Any = None, attributes: Any = None
    ) -> Self:
        """Add a copy of some rows, which take the next indices. The model need not be fitted.

        It needs `groups`, `ids` and `attributes` if and only if the model has them.
        """
        with updating(), all_or_nothing(self):
            self._index = self._with_rows(X, Given(y, groups, ids, attributes), "partial_fit")
        return self

    def _prediction(self, index: Index, shares: bool = False, outlier_label: Any = None) -> Mean:
        if shares or outlier_label is not None:
            raise TypeError("A regressor has no predict_proba, and takes no outlier_label.")
        return Mean(_targets(index), self._weighting(index))

    def predict(
        self,
        X: Any = None,
        *,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> Array:
        """The weighted mean of the neighbours' targets, in float64. `X=None` is leave-one-out.

        With `allow_fewer`, a query that has no neighbours gets NaN.
        """
        index = self._fitted_index()
        mean = self._prediction(index)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        return self._nearest(index, X, self.k, scope).run(mean)[0]

    def score(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> float:
        """R², averaged over the targets. `X=None` is leave-one-out, on the training targets."""
        index = self._fitted_index()
        mean = self._prediction(index)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(index, X, self.k, scope)
        truth = _truth(index, search, y)
        sample_weight = as_sample_weights(sample_weight, len(truth))
        return r_squared(truth, _to_score(search.run(mean)[0]), sample_weight)

    def sweep(
        self,
        X: Any = None,
        y: Any = None,
        *,
        ks: int | Iterable[int] | None = None,
        weights: Any = None,
        scoring: Any = None,
        sample_weight: Any = None,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> SweepResult:
        """Score many values of k, and several weightings, with one search.

        The arguments and the result are those of `KNN.sweep`. `scoring` is R² by default, and may
        be any of scikit-learn's regression scorers, or a function of the truth and the predictions
        for which higher is better. All the predictions are held until they have been scored.

        Examples
        --------
        >>> model = KNNRegressor().fit([[0], [1], [3], [6], [10]], [0, 1, 3, 6, 10])
        >>> model.sweep(ks=[1, 2], scoring="neg_mean_absolute_error").best_params
        {'k': 1, 'weights': 'uniform'}
        """
        index = self._fitted_index()
        ks = range(1, check_count(self.k, "k") + 1) if ks is None else ks
        weights = self.weights if weights is None else weights
        grid = resolve_grid(ks, weights, 1, self.temperature, index.metric)
        measure = resolve_scoring("r2" if scoring is None else scoring)
        refuse_classification(scoring, measure.name)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(index, X, grid.ks[-1], scope)
        truth = _truth(index, search, y)
        sample_weight = as_sample_weights(sample_weight, len(truth))
        predictions = _to_score(search.run(Means(_targets(index), grid))[0])
        return score_predictions(measure, grid, predictions, truth, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
