"""The classifier and the regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import neighbors
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array
from ..core.devices import to_host
from ..inputs.keywords import DROP_IN_REMEDIES, explain_keywords
from ..inputs.labels import true_codes
from ..inputs.parameters import as_sample_weights
from ..reductions.means import Mean
from ..reductions.votes import Vote, Votes
from .fitting import Labelled, Targeted
from .queries import ByCount


class _Supervised(ByCount):
    """scikit-learn's parameters for a model that predicts from its k neighbours' targets."""

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Any], Any] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
        copy: bool = True,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            metric=metric,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self._keep_own(backend, memory_limit, progress, copy)


class KNeighborsClassifier(_Supervised, Labelled, neighbors.KNeighborsClassifier):
    """A vote among the exact nearest neighbours, in place of scikit-learn's class.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `knn_accel.KNN`. None is "uniform".
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        These two matter only to searches that are handed over to scikit-learn.
    metric : str or callable, default="minkowski"
        Any that scikit-learn takes. The engine runs "euclidean", "manhattan", "chebyshev",
        "minkowski", "cosine", their aliases, "hamming", "jaccard" and "haversine" on dense rows,
        and hands over the rest.
    p : float, default=2
        The power of "minkowski".
    metric_params : dict, optional
        Further arguments of the metric.
    n_jobs, backend, memory_limit, progress, copy
        As in `knn_accel.KNN`. With a named backend, nothing is handed over: it is refused.

    Attributes
    ----------
    backend_ : str
        The backend in use, or "sklearn" if the fit was handed over.
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in scikit-learn.
    classes_ : ndarray, or a list with one for each output
        The sorted labels. A tied vote goes to the first.
    outputs_2d_ : bool
        Whether y had several columns.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [8], [9]], list("aaabb"))
    >>> model.predict([[1.5], [7]]).tolist()
    ['a', 'b']
    """

    def predict(self, X: Any) -> Array:
        """The class that wins each query's vote, for each output. `X=None` is leave-one-out."""
        return self._vote(X, shares=False)[0]

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Each class's share of the vote; a list for several outputs. `X=None` is leave-one-out."""
        shares = self._vote(X, shares=True)
        return list(shares) if self.outputs_2d_ else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Labels compare by value, in any container. `X=None` is leave-one-out."""
        check_is_fitted(self)
        if self.outputs_2d_ or self._overrides("predict", KNeighborsClassifier):
            return float(super().score(X, y, sample_weight))
        (labels,) = self._outputs()
        (winners,) = self._reduce(X, Vote(labels, self._weighting(), shares=False).numbered())
        winners = np.asarray(to_host(winners))
        truth = true_codes(labels.classes, y, len(winners))
        weights = as_sample_weights(sample_weight, len(truth))
        return float(accuracy_score(truth, winners, sample_weight=weights))

    def _vote(self, X: Any, shares: bool) -> tuple[Array, ...]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        votes = tuple(Vote(labels, self._weighting(), shares) for labels in self._outputs())
        return self._reduce(X, Votes(votes) if self.outputs_2d_ else votes[0])


class KNeighborsRegressor(_Supervised, Targeted, neighbors.KNeighborsRegressor):
    """The mean target of the exact nearest neighbours, in place of scikit-learn's class.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `knn_accel.KNN`. None is "uniform".
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        These two matter only to searches that are handed over to scikit-learn.
    metric : str or callable, default="minkowski"
        Any that scikit-learn takes. The engine runs "euclidean", "manhattan", "chebyshev",
        "minkowski", "cosine", their aliases, "hamming", "jaccard" and "haversine" on dense rows,
        and hands over the rest.
    p : float, default=2
        The power of "minkowski".
    metric_params : dict, optional
        Further arguments of the metric.
    n_jobs, backend, memory_limit, progress, copy
        As in `knn_accel.KNN`. With a named backend, nothing is handed over: it is refused.

    Attributes
    ----------
    backend_ : str
        The backend in use, or "sklearn" if the fit was handed over.
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in scikit-learn.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    def predict(self, X: Any) -> Array:
        """The weighted mean of the neighbours' targets, in float64. `X=None` is leave-one-out."""
        return self._reduce(X, Mean(self._targets, self._weighting()))[0]
