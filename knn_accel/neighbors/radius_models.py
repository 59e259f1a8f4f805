"""The drop-ins that predict from, or transform by, all the rows within a radius."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import neighbors

from ..arrays import Array
from ..core.lists import Lists
from ..estimator import all_or_nothing
from ..index.reducing import reduce_on_host
from ..inputs.keywords import DROP_IN_REMEDIES, explain_keywords
from ..inputs.labels import Labels
from ..reductions.graphs import MODES, as_objects
from ..reductions.means import Mean
from ..reductions.votes import Vote
from ..reductions.weights import GIVEN, Weighting
from .drop_in import check_option
from .fitting import Labelled, Targeted
from .queries import ByRadius


def _weighed_lists(model: Any, X: Any) -> tuple[Lists, Weighting, Array]:
    """The lists to predict from, how to weigh them, and the queries that have no neighbours.

    A callable takes all the lists at once, as in scikit-learn. Its weights replace the distances.
    """
    lists, weighting = model._as_sklearn_lists(X), model._weighting()
    lonely = np.flatnonzero(lists.lengths == 0)
    if not callable(weighting.rule):
        return lists, weighting, lonely
    given = weighting.rule(as_objects(lists.rdists, lists.offsets()))
    pairs = lists.pairs()._replace(rdists=np.concatenate([np.empty(0), *given]).astype(np.float64))
    voting = Lists.of_pairs(len(lists.lengths), [pairs.only(pairs.rdists != 0)], is_sorted=True)
    return voting, Weighting(GIVEN, temperature=1.0), lonely


class RadiusNeighborsClassifier(ByRadius, Labelled, neighbors.RadiusNeighborsClassifier):
    """A vote among all the rows within a radius, in place of scikit-learn's class.

    Parameters
    ----------
    radius : float, default=1.0
    weights : {"uniform", "distance"} or callable, default="uniform"
    outlier_label : label, list of one for each output, or "most_frequent", optional
        What a query with no neighbours gets. By default, it is an error.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, memory_limit, progress, copy
        As in `NearestNeighbors`.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(2, outlier_label="most_frequent")
    >>> model.fit([[0], [1], [9]], list("aab")).predict([[8], [50]]).tolist()
    ['b', 'a']
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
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
            radius=radius,
            weights=weights,
            outlier_label=outlier_label,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    def _outlier_labels(self, outputs: list[Labels]) -> Any:
        given = self.outlier_label
        if given is None:
            return None
        if isinstance(given, str) and given == "most_frequent":
            return [classes[np.bincount(codes).argmax()] for classes, codes in outputs]
        labels: Any = (
            given if np.iterable(given) and not isinstance(given, str) else [given] * len(outputs)
        )
        if len(labels) != len(outputs):
            raise ValueError(f"outlier_label has {len(labels)} labels, for {len(outputs)} outputs.")
        for (classes, _), label in zip(outputs, labels, strict=True):
            if np.ndim(label) or np.append(classes, label).dtype != classes.dtype:
                raise TypeError(
                    f"The outlier_label {label!r} is not one label that fits the dtype of y, which "
                    f"is {classes.dtype}."
                )
        return list(labels)

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows X, whose labels y have shape (rows,) or (rows, outputs)."""
        with all_or_nothing(self):
            self.outlier_label_ = self._outlier_labels(super().fit(X, y)._outputs())
        return self

    def _votes(self, X: Any, shares: bool) -> list[Array]:
        """Each output's winners, or shares."""
        lists, weighting, lonely = _weighed_lists(self, X)
        if len(lonely) and self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {lonely!r}. Use a larger radius, or give an "
                "outlier_label."
            )
        results = []
        for output, labels in enumerate(self._outputs()):
            classes = labels.classes
            label = classes[0] if self.outlier_label_ is None else self.outlier_label_[output]
            vote = Vote(labels, weighting, shares, outcomes=np.append(classes, label))
            (result,) = reduce_on_host(vote, lists)
            if len(lonely) and not np.any(classes == label):
                message = f"Outlier label {label} is not in training classes, so has no column."
                warnings.warn(message, stacklevel=3)
            if shares:
                result[lonely] = classes == label
            results.append(result)
        return results

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Each class's share of the vote; a list for several outputs. `X=None` is leave-one-out."""
        shares = self._votes(X, shares=True)
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: Any) -> Array:
        """The class that wins each query's vote, for each output. `X=None` is leave-one-out."""
        if self._overrides("predict_proba", RadiusNeighborsClassifier):
            return neighbors.RadiusNeighborsClassifier.predict(self, X)
        winners = self._votes(X, shares=False)
        return np.stack(winners, axis=1) if self.outputs_2d_ else winners[0]

    @property
    def _y(self) -> Array:
        """The codes, as scikit-learn's `predict` reads them."""
        codes = [labels.codes for labels in self._outputs()]
        return np.stack(codes, axis=1) if self.outputs_2d_ else codes[0]


class RadiusNeighborsRegressor(ByRadius, Targeted, neighbors.RadiusNeighborsRegressor):
    """The mean target of all the rows within a radius, in place of scikit-learn's class.

    Parameters
    ----------
    radius : float, default=1.0
    weights : {"uniform", "distance"} or callable, default="uniform"
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, memory_limit, progress, copy
        As in `NearestNeighbors`.

    Examples
    --------
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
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
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
            radius=radius,
            weights=weights,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    def predict(self, X: Any) -> Array:
        """The weighted mean of the neighbours' targets, or NaN. `X=None` is leave-one-out."""
        lists, weighting, lonely = _weighed_lists(self, X)
        if len(lonely):
            message = (
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
            warnings.warn(message, stacklevel=2)
        return reduce_on_host(Mean(self._targets, weighting), lists)[0]


class RadiusNeighborsTransformer(ByRadius, neighbors.RadiusNeighborsTransformer):
    """Turns rows into their graph of neighbours within a radius, in place of scikit-learn's class.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    radius : float, default=1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, memory_limit, progress, copy
        As in `NearestNeighbors`.

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=2).fit_transform([[0], [1], [9]]).indices.tolist()
    [0, 1, 1, 0, 2]
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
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
            radius=radius,
            mode=mode,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.mode, "mode", MODES)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows X. y is ignored."""
        with all_or_nothing(self):
            self._fit_rows(X, self._training_rows(X))
        return self

    def transform(self, X: Any) -> Any:
        """The CSR graph from X to the training rows, nearest first."""
        return self.radius_neighbors_graph(X, mode=self.mode)
