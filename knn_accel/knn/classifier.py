"""The `KNN` facade."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from ..arrays import Array
from ..core.devices import to_host
from ..core.lists import Lists
from ..core.memory_maps import read_only
from ..estimator import Search, all_or_nothing
from ..index.index import Index
from ..index.label_columns import ClassColumn
from ..index.reducing import Listing
from ..inputs.keywords import KNN_REMEDIES, explain_keywords
from ..inputs.labels import true_codes
from ..inputs.parameters import as_sample_weights, check_count
from ..reductions.scoring import refuse_regression, resolve_scoring, scorable, score_grid
from ..reductions.sweep import Marks, accuracies, resolve_grid
from ..reductions.votes import Vote, with_outlier_label
from ..reductions.weights import check_class_weight, resolve_class_weights
from ..sweep_result import SweepResult
from .model import Given, updating
from .scope import UNSET, Scope
from .searching import NeighbourModel


def _classes(index: Index) -> ClassColumn:
    column = index.columns.get("classes")
    if not isinstance(column, ClassColumn):
        raise ValueError(
            "This model was fitted without labels, so it can only search. Call fit(X, y)."
        )
    return column


def _true_codes(index: Index, search: Search, y: Any) -> Array:
    """The class of each query: its label in y, or else its own as a training row."""
    labels = _classes(index).labels
    if y is None:
        return index.of_living_rows(labels.codes)
    return true_codes(labels.classes, y, search.request.queries.count)


class KNN(ClassifierMixin, NeighbourModel):
    """Exact k-nearest-neighbour search and classification.

    Results are the same on every backend. Lists are ordered by distance, then by training
    index, and a tied vote goes to the first class in `classes_`. Every parameter except `metric`
    and `p` can be changed without a refit.

    Every query takes a filter, and then answers as a fit on the eligible rows alone would. `where`
    is a boolean mask of the training rows. `within` or `outside` gives one of the `groups` of `fit`
    for each query, or one for all; with `X=None`, True stands for each row's own. `between` maps
    attributes to ranges `(low, high)`, which admit `low <= value < high`. `radius` keeps only the
    rows within that distance. Fewer than k rows are an error, unless `allow_fewer` is set.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" or "inner_product" (the
        negated dot product); "hamming" or "jaccard"; "bit_hamming" or "bit_jaccard" on rows from
        `np.packbits`; "haversine" on latitude and longitude in radians; or "nan_euclidean", which
        skips missing values.
    p : float, default=2
        The power of "minkowski". Other metrics ignore it.
    weights : str or callable, default="uniform"
        "uniform"; "distance" for 1/d; "softmax" for exp(−d / `temperature`); or a function from
        NumPy distances of shape (queries, k) to weights, which treats each row on its own.
    temperature : float, default=0.07
        The temperature of "softmax".
    class_weight : "balanced" or dict, optional
        Multiplies each neighbour's vote by its class's weight, which is as in scikit-learn.
    backend : str, default="auto"
        "numpy", "numba", "cuda" ("cuda:1" picks a GPU), or "auto" for the fastest usable one for
        the training set and the work asked. A named backend that cannot run raises `RuntimeError`.
    n_jobs : int, optional
        CPU threads; −1 is all. The default is ``NUMBA_NUM_THREADS``, else ``OMP_NUM_THREADS``,
        else all.
    memory_limit : int or str, optional
        The most that the model may allocate on its device, in bytes or as a size such as "2GB",
        apart from the arrays that it returns. The default is half of what is free.
    progress : bool, default=False
        Show a progress bar during queries.
    copy : bool, default=True
        Whether `fit` copies X, outside `memory_limit`. With False the model borrows the array,
        which must then stay as it is. A read-only memory map or a Dask array is never copied.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels. A model fitted without labels has none.
    backend_ : str
        The backend in use.
    n_features_in_ : int
    feature_names_in_ : ndarray
        Only after a fit on a frame whose column names are strings.

    Examples
    --------
    >>> model = KNN(k=3).fit([[0], [1], [2], [8], [9]], ["low", "low", "low", "high", "high"])
    >>> model.predict([[1.5], [7]]).tolist()
    ['low', 'high']
    >>> model.kneighbors([[7]], k=2)
    (array([[1., 2.]]), array([[3, 4]]))
    """

    _saved_parameters = (*NeighbourModel._saved_parameters, "class_weight")
    _saved_as = "knn_accel.KNN"
    _y_column = "classes"

    @explain_keywords(KNN_REMEDIES)
    def __init__(
        self,
        k: int = 10,
        *,
        metric: str = "euclidean",
        p: float = 2,
        weights: str | Callable[[Any], Any] = "uniform",
        temperature: float = 0.07,
        class_weight: str | dict[Any, float] | None = None,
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
        self.class_weight = class_weight
        self.backend = backend
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.progress = progress
        self.copy = copy

    @property
    def classes_(self) -> Array:
        if self._index is None or "classes" not in self._index.columns:
            raise AttributeError("classes_ exists only after a fit with labels.")
        return read_only(_classes(self._index).classes)

    def _read_y(self, y: Any, count: int) -> ClassColumn | None:
        check_class_weight(self.class_weight)
        return None if y is None else ClassColumn.read(y, count)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        groups: Any = None,
        ids: Any = None,
        attributes: Any = None,
    ) -> Self:
        """Add a copy of some rows, which take the next indices. The model need not be fitted.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y, groups, ids, attributes : optional
            As in `fit`. Each is needed if and only if the model has them. New labels and groups may
            appear.
        classes : array-like, optional
            Labels to have in `classes_` even while no row has them.
        """
        if classes is not None and y is None:
            raise ValueError("classes was given without y.")
        with updating(), all_or_nothing(self):
            index = self._with_rows(X, Given(y, groups, ids, attributes), "partial_fit")
            if classes is not None:
                index = index.with_column("classes", _classes(index).declaring(classes))
            self._index = index
        return self

    def _prediction(self, index: Index, shares: bool = False, outlier_label: Any = None) -> Vote:
        column = _classes(index)
        class_weights = resolve_class_weights(self.class_weight, column.classes, column.counts)
        outcomes = (
            None if outlier_label is None else with_outlier_label(column.classes, outlier_label)
        )
        return Vote(column.labels, self._weighting(index), shares, class_weights, outcomes)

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
        outlier_label: Any = None,
    ) -> Array:
        """The class that wins each query's vote. `X=None` is leave-one-out.

        With `allow_fewer`, a query that has no neighbours gets `outlier_label`, or is an error.
        """
        index = self._fitted_index()
        vote = self._prediction(index, outlier_label=outlier_label)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        return self._nearest(index, X, self.k, scope).run(vote)[0]

    def predict_proba(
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
        """Each class's share of the vote, in the order of `classes_`. `X=None` is leave-one-out.

        With `allow_fewer`, the shares of a query that has no neighbours are all 0.
        """
        index = self._fitted_index()
        vote = self._prediction(index, shares=True)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        return self._nearest(index, X, self.k, scope).run(vote)[0]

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
        """Accuracy. `X=None` is leave-one-out, where `y` defaults to the training labels.

        With `allow_fewer`, a query that has no neighbours counts as wrong.
        """
        index = self._fitted_index()
        vote = self._prediction(index).numbered()
        if y is None and X is not None:
            raise ValueError("score(X) needs y, the true labels of X.")
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(index, X, self.k, scope)
        truth = _true_codes(index, search, y)
        sample_weight = as_sample_weights(sample_weight, len(truth))
        winners = np.asarray(to_host(search.run(vote)[0]))
        return float(accuracy_score(truth, winners, sample_weight=sample_weight))

    def sweep(
        self,
        X: Any = None,
        y: Any = None,
        *,
        ks: int | Iterable[int] | None = None,
        weights: Any = None,
        top: int | Iterable[int] = 1,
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

        Each accuracy equals `score(X, y)` with that k and weighting. The model does not change.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        y : array-like of shape (queries,), optional
            The true labels. Without X, the default is the training labels.
        ks : int or iterable of int, optional
            By default, 1 to the model's k.
        weights : str, callable or an iterable of them, optional
            By default, the model's. "softmax" uses the model's `temperature`.
        top : int or iterable of int, default=1
            A query counts as right if its class is among the `top` with the most votes, ties
            going to the first in `classes_`. Of several values, the first picks `best_params`.
        scoring : str or callable, optional
            In place of accuracy: the name of a scikit-learn scorer, or a function of the truth and
            the predictions for which higher is better.
        sample_weight : array-like of shape (queries,), optional

        Returns
        -------
        SweepResult
            With `scores[k, weights]`, `top_scores`, `best_params`, `best_score`, `to_frame()`
            and `plot()`.

        Examples
        --------
        >>> model = KNN().fit([[0], [1], [2], [8], [9]], ["low", "low", "low", "high", "high"])
        >>> model.sweep(ks=[1, 3], weights=["uniform", "distance"])
        Accuracy
        k  uniform  distance
        1   1.0000    1.0000
        3   0.6000    1.0000
        Best: 1.0000 at k=1, weights=uniform
        """
        index = self._fitted_index()
        column = _classes(index)
        class_weights = resolve_class_weights(self.class_weight, column.classes, column.counts)
        if y is None and X is not None:
            raise ValueError("sweep(X) needs y, the true labels of X. Give values of k as ks=.")
        ks = range(1, check_count(self.k, "k") + 1) if ks is None else ks
        weights = self.weights if weights is None else weights
        grid = resolve_grid(ks, weights, top, self.temperature, index.metric)
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(index, X, grid.ks[-1], scope)
        truth = _true_codes(index, search, y)
        sample_weight = as_sample_weights(sample_weight, len(truth))
        if scoring is None:
            marks = Marks(column.labels, truth, grid, class_weights)
            return accuracies(search.run(marks)[0], grid, sample_weight)
        if grid.tops != (1,):
            raise ValueError("top applies to accuracy alone. Give top or scoring, not both.")
        measure = resolve_scoring(scoring)
        refuse_regression(scoring, measure.name)
        found = Lists(*(np.asarray(to_host(each)) for each in search.run(Listing(is_public=False))))
        labels, truth = scorable(column.labels, truth, y, by_name=isinstance(scoring, str))
        return score_grid(measure, grid, found, labels, class_weights, truth, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
