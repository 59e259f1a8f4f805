"""A sweep by any measure: the neighbours are kept, and each cell of the grid votes again."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, mean_squared_error

from ..arrays import Array
from ..engine.batch import answer_on_host
from ..inputs.labels import UNSEEN, Labels, as_labels, encode_labels
from ..sweep_result import SweepResult
from .questions import Vote
from .sweep import Grid

Scorer = Callable[..., float]


class _Replay(ClassifierMixin, BaseEstimator):
    """What a scorer takes for a fitted classifier. It answers from neighbours in hand."""

    def __init__(self, vote: Callable[..., Vote], distances: Array, indices: Array) -> None:
        self.vote, self.distances, self.indices = vote, distances, indices
        self.classes_ = vote(shares=False).labels.classes

    def predict(self, X: object) -> Array:
        return answer_on_host(self.vote(shares=False), self.distances, self.indices)[0]

    def predict_proba(self, X: object) -> Array:
        return answer_on_host(self.vote(shares=True), self.distances, self.indices)[0]


def _refuse_regression(scoring: Any, name: str) -> None:
    """A vote takes each different target for a class, so its errors say nothing of a mean's."""
    measure = getattr(scoring, "_score_func", scoring)  # of a scorer
    measure = getattr(measure, "func", measure)  # of a partial
    if getattr(measure, "__module__", None) == mean_squared_error.__module__:
        raise ValueError(
            f"scoring={name} measures a regression, but KNN votes among classes. Search over "
            "n_neighbors of knn_accel.neighbors.KNeighborsRegressor instead. If the labels are "
            "ordered classes, pass a function of your own of the truth and the predictions."
        )


def resolve_scoring(scoring: Any) -> tuple[str, Scorer]:
    """The measure's name, and a function of a classifier, X and the truth."""
    if isinstance(scoring, str):
        scorer = get_scorer(scoring)
        _refuse_regression(scorer, repr(scoring))
        return scoring, scorer
    if not callable(scoring):
        raise ValueError(
            "scoring must be the name of a scikit-learn scorer, or a function of the truth and the "
            f"predictions, got {scoring!r}."
        )
    if hasattr(scoring, "get_metadata_routing"):  # from `make_scorer`
        _refuse_regression(scoring, repr(scoring))
        return repr(scoring), scoring
    name = getattr(getattr(scoring, "func", scoring), "__name__", type(scoring).__name__)
    _refuse_regression(scoring, name)
    return name, lambda model, X, truth, **weights: scoring(truth, model.predict(X), **weights)


def scorable(labels: Labels, codes: Array, y: Any, by_name: bool) -> tuple[Labels, Array]:
    """The classes and the truth, whose `codes` are given, as a scorer should see them.

    scikit-learn's measures take only numbers and strings, so other labels are numbered for them.
    """
    classes, unseen = labels.classes, codes.astype(np.int64) == UNSEEN
    if not by_name or classes.dtype.kind in "biuf" or isinstance(classes[0], str):
        return labels, as_labels(y, len(codes)) if unseen.any() else classes[codes]
    if unseen.any():
        others = encode_labels(y, len(codes)).codes.astype(np.int64)
        codes = np.where(unseen, len(classes) + others, codes)
    return labels.numbered(), codes


def score_grid(
    scoring: tuple[str, Scorer],
    grid: Grid,
    found: tuple[Array, ...],
    labels: Labels,
    class_weights: Array | None,
    truth: Array,
    sample_weight: Any,
) -> SweepResult:
    (name, scorer), scores = scoring, np.empty(grid.shape)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    for (w, i, _), _ in np.ndenumerate(scores):
        vote = functools.partial(Vote, labels, grid.weightings[w], class_weights=class_weights)
        distances, indices = (array[:, : grid.ks[i]] for array in found)
        scores[w, i] = scorer(_Replay(vote, distances, indices), indices, truth, **weights)
    return SweepResult(grid.ks, grid.rules, grid.tops, scores, name)
