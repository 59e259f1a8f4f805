"""The `KNN` facade."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .answers.questions import Vote
from .answers.sweep import Marks, resolve_grid, run_sweep
from .answers.weights import Weighting, resolve_weighting
from .arrays import Array
from .engine.local import LocalIndex
from .estimator import SearchEstimator, read_table
from .inputs.foreign import to_host
from .inputs.labels import Labels, encode_labels, true_codes
from .inputs.parameters import check_count
from .storage import StoredModel, read_model, write_model
from .sweep_result import SweepResult


class KNN(ClassifierMixin, SearchEstimator):
    """Exact k-nearest-neighbour search and classification.

    Results are the same on every backend. Neighbours are ordered by distance, then by training
    index, and a tied vote goes to the first class in `classes_`. Every parameter except `metric`
    and `p` can be changed without a refit.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" or "inner_product" (the
        negated dot product).
    p : float, default=2
        The power of "minkowski". Other metrics ignore it.
    weights : str or callable, default="uniform"
        "uniform"; "distance" for 1/d; "softmax" for exp(−d / `temperature`); or a function from
        NumPy distances of shape (queries, k) to weights, which treats each row on its own.
    temperature : float, default=0.07
        The temperature of "softmax".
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
        self.backend = backend
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the training rows.

        The model refers to an array X instead of copying it, and also holds data packed from it.
        After changing X, fit again: only an edit to whole columns is sure to be noticed.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y : array-like of shape (rows,), optional
            Class labels. Without them the model can search but not predict.
        """
        k = check_count(self.k, "k")
        self._weighting()
        rows = read_table(X, allow_empty=False)
        labels = None if y is None else encode_labels(y, len(rows))
        self._fit_index(X, rows, k, held=labels.codes.nbytes if labels else 0)
        if labels:
            self.classes_, self._codes = labels
        elif hasattr(self, "classes_"):
            del self.classes_, self._codes
        return self

    def kneighbors(self, X: Any = None, k: int | None = None, return_distance: bool = True) -> Any:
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
        return self._kneighbors(X, check_count(self.k if k is None else k, "k"), return_distance)

    def predict(self, X: Any = None) -> Array:
        """The class that wins each query's vote. `X=None` is leave-one-out."""
        return self._vote(X, self._labels(), shares=False)

    def predict_proba(self, X: Any = None) -> Array:
        """Each class's share of the vote, in the order of `classes_`. `X=None` is leave-one-out."""
        return self._vote(X, self._labels(), shares=True)

    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy. `X=None` is leave-one-out, where `y` defaults to the training labels."""
        numbered = self._labels().numbered()
        truth = self._true_codes(X, y, "score(X) needs y, the true labels of X.")
        winners = np.asarray(to_host(self._vote(X, numbered, shares=False)))
        return float(accuracy_score(truth, winners, sample_weight=to_host(sample_weight)))

    def sweep(
        self,
        X: Any = None,
        y: Any = None,
        *,
        ks: int | Iterable[int] | None = None,
        weights: Any = None,
        top: int | Iterable[int] = 1,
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
        labels = self._labels()
        truth = self._true_codes(
            X, y, "sweep(X) needs y, the true labels of X. Give values of k as ks=."
        )
        ks = range(1, check_count(self.k, "k") + 1) if ks is None else ks
        weights = self.weights if weights is None else weights
        grid = resolve_grid(ks, weights, top, self.temperature, self._metric())
        return run_sweep(functools.partial(self._ask, X), Marks(labels, truth, grid))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, training rows included, to one file for `KNN.load`.

        If the save fails or is killed, a file already at `path` stays as it was.
        """
        self._queries(None)
        index = self._local_index("save")
        if callable(self.weights):
            name = getattr(self.weights, "__name__", repr(self.weights))
            raise TypeError(
                f"The callable weights={name} cannot be saved, as the file holds no code. Save "
                "with weights='uniform', and set the callable again after loading."
            )
        names = getattr(self, "feature_names_in_", None)
        stored = StoredModel(
            {name: getattr(self, name) for name in KNN._get_param_names()},
            to_host(index.rows),
            index.magnitude,
            self._labels() if hasattr(self, "classes_") else None,
            None if names is None else names.tolist(),
        )
        write_model(path, stored)

    @classmethod
    def load(cls, path: str | os.PathLike[str], mmap: bool = False) -> Self:
        """Open a file written by `save`. No code in it is run.

        Parameters
        ----------
        path : str or path
        mmap : bool, default=False
            Map the training rows instead of reading them. Their checksum is then not verified.
        """
        return read_model(path, mmap, functools.partial(cls._from_stored, mapped=mmap))

    @classmethod
    def _from_stored(cls, stored: StoredModel, mapped: bool) -> Self:
        parameters, rows, _, labels, names = stored
        model, held = cls(**parameters), labels.codes.nbytes if labels else 0
        model._adopt(LocalIndex(rows, model._metric(), held, deferred=mapped))
        model.n_features_in_ = rows.shape[1]
        if names is not None:
            model.feature_names_in_ = np.array(names, object)
        if labels:
            model.classes_, model._codes = labels
        return model

    def _weighting(self) -> Weighting:
        return resolve_weighting(self.weights, self.temperature, self._metric())

    def _labels(self) -> Labels:
        if not hasattr(self, "classes_"):
            check_is_fitted(self)
            raise ValueError(
                "This model was fitted without labels, so it can only search. Call fit(X, y)."
            )
        return Labels(self.classes_, self._codes)

    def _true_codes(self, X: Any, y: Any, complaint: str) -> Array:
        classes, codes = self._labels()
        if y is None and X is not None:
            raise ValueError(complaint)
        queries = self._queries(X)
        count = len(codes if queries is None else queries)
        return codes if y is None else true_codes(classes, y, count)

    def _vote(self, X: Any, labels: Labels, shares: bool) -> Array:
        question = Vote(labels, self._weighting(), shares)
        return self._ask(X, check_count(self.k, "k"), question)[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
