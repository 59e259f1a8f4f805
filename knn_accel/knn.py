"""The `KNN` facade."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .answers.questions import Listing, Vote
from .answers.scoring import resolve_scoring, scorable, score_grid
from .answers.sweep import Marks, resolve_grid, run_sweep
from .answers.weights import resolve_class_weights
from .arrays import Array
from .engine.segmented import SegmentedIndex
from .estimator import Filtering, unfiltered
from .filtering import resolve_filter
from .inputs.column import Column
from .inputs.foreign import to_host
from .inputs.labels import true_codes
from .inputs.parameters import check_count
from .sweep_result import SweepResult
from .updatable import Updatable


def _sample_weights(sample_weight: Any, count: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_host(sample_weight), np.float64)
    if weights.shape != (count,) or not np.isfinite(weights).all() or not weights.sum():
        raise ValueError(f"sample_weight must be {count} finite numbers that do not add up to 0.")
    return weights


class KNN(ClassifierMixin, Updatable):
    """Exact k-nearest-neighbour search and classification.

    Results are the same on every backend. Neighbours are ordered by distance, then by training
    index, and a tied vote goes to the first class in `classes_`. Every parameter except `metric`
    and `p` can be changed without a refit.

    Every query takes a filter, and then answers as a fit on the eligible rows alone would. `where`
    is a boolean mask of the training rows. `within` or `outside` gives one of the `groups` of `fit`
    for each query, or one for all; with `X=None`, True stands for each row's own.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" or "inner_product" (the
        negated dot product); "hamming" or "jaccard"; "bit_hamming" or "bit_jaccard" on rows from
        `np.packbits`; or "haversine" on latitude and longitude in radians.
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

    def kneighbors(
        self,
        X: Any = None,
        k: int | None = None,
        return_distance: bool = True,
        *,
        where: Any = None,
        within: Any = None,
        outside: Any = None,
    ) -> Any:
        """Find each query's nearest training rows, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        k : int, optional
            By default, the model's.
        return_distance : bool, default=True

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Only with `return_distance`.
        indices : int64 array of shape (queries, k)
        """
        model, k = self._snapshot(), check_count(self.k if k is None else k, "k")
        return model._kneighbors(X, k, return_distance, model._filtering(where, within, outside))

    def radius_neighbors(
        self,
        X: Any = None,
        *,
        radius: Any,
        count_only: bool = False,
        where: Any = None,
        within: Any = None,
        outside: Any = None,
    ) -> Any:
        """Find all the training rows within a distance of each query, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        radius : float or array-like of shape (queries,)
            A row is inside if the distance that `kneighbors` would report is at most this.
        count_only : bool, default=False
            Return just the number of such rows for each query, and hold no list.

        Returns
        -------
        distances, indices : flat float64 and int64 arrays
        offsets : int64 array of shape (queries + 1,)
            Query i owns the entries ``offsets[i]:offsets[i + 1]``.

        Examples
        --------
        >>> KNN().fit([[0], [1], [2], [8]]).radius_neighbors([[2], [5], [7]], radius=1)
        (array([0., 1., 1.]), array([2, 1, 3]), array([0, 2, 2, 3]))
        """
        model = self._snapshot()
        filtering = model._filtering(where, within, outside)
        found = model._within(*model._route(X), radius, not count_only, X, filtering)
        return found[0] if count_only else found

    def predict(
        self, X: Any = None, *, where: Any = None, within: Any = None, outside: Any = None
    ) -> Array:
        """The class that wins each query's vote. `X=None` is leave-one-out."""
        return self._snapshot()._vote(X, (where, within, outside), shares=False)

    def predict_proba(
        self, X: Any = None, *, where: Any = None, within: Any = None, outside: Any = None
    ) -> Array:
        """Each class's share of the vote, in the order of `classes_`. `X=None` is leave-one-out."""
        return self._snapshot()._vote(X, (where, within, outside), shares=True)

    def score(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        where: Any = None,
        within: Any = None,
        outside: Any = None,
    ) -> float:
        """Accuracy. `X=None` is leave-one-out, where `y` defaults to the training labels."""
        model = self._snapshot()
        truth = model._true_codes(X, y, "score(X) needs y, the true labels of X.")
        winners = to_host(model._vote(X, (where, within, outside), shares=False, numbered=True))
        return float(
            accuracy_score(truth, np.asarray(winners), sample_weight=to_host(sample_weight))
        )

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
        where: Any = None,
        within: Any = None,
        outside: Any = None,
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
        model = self._snapshot()
        labels, class_weights = model._classes().labels, model._class_weights()
        truth = model._true_codes(
            X, y, "sweep(X) needs y, the true labels of X. Give values of k as ks=."
        )
        ks = range(1, check_count(self.k, "k") + 1) if ks is None else ks
        weights = self.weights if weights is None else weights
        grid = resolve_grid(ks, weights, top, self.temperature, self._metric())
        sample_weight = _sample_weights(sample_weight, len(truth))
        ask = functools.partial(model._ask, X, filtering=model._filtering(where, within, outside))
        if scoring is None:
            return run_sweep(ask, Marks(labels, truth, grid, class_weights), sample_weight)
        if grid.tops != (1,):
            raise ValueError("top applies to accuracy alone. Give top or scoring, not both.")
        scorer = resolve_scoring(scoring)
        found = tuple(np.asarray(to_host(each)) for each in ask(grid.ks[-1], Listing(True)))
        labels, truth = scorable(labels, truth, y, by_name=isinstance(scoring, str))
        return score_grid(scorer, grid, found, labels, class_weights, truth, sample_weight)

    def _filtering(self, where: Any, within: Any, outside: Any) -> Filtering:
        if where is None and within is None and outside is None:
            return unfiltered
        check_is_fitted(self)
        index, groups = self._index, self._group_column
        issued = index.segments.issued if isinstance(index, SegmentedIndex) else len(index.rows)
        return functools.partial(
            resolve_filter, where, within, outside, issued, groups, lambda: self._living(groups)
        )

    def _classes(self) -> Column:
        if self._class_column is None:
            check_is_fitted(self)
            raise ValueError(
                "This model was fitted without labels, so it can only search. Call fit(X, y)."
            )
        return self._class_column

    def _class_weights(self) -> Array | None:
        column = self._classes()
        return resolve_class_weights(self.class_weight, column.classes, column.counts)

    def _true_codes(self, X: Any, y: Any, complaint: str) -> Array:
        own = self._living(self._classes())
        assert own
        if y is None and X is not None:
            raise ValueError(complaint)
        queries = self._queries(X)
        count = len(own.codes if queries is None else queries)
        return own.codes if y is None else true_codes(own.classes, y, count)

    def _vote(
        self, X: Any, filters: tuple[Any, Any, Any], shares: bool, numbered: bool = False
    ) -> Array:
        labels = self._classes().labels
        question = Vote(
            labels.numbered() if numbered else labels,
            self._weighting(),
            shares,
            self._class_weights(),
        )
        return self._ask(X, check_count(self.k, "k"), question, self._filtering(*filters))[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
