"""A sweep by any measure: the neighbours are kept, and each cell of the grid votes again."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import (
    accuracy_score,
    get_scorer,
    make_scorer,
    mean_squared_error,
    r2_score,
    roc_auc_score,
)

from ..arrays import Array
from ..core.lists import NO_ROW, Lists
from ..index.reducing import ABSENT, reduce_on_host
from ..inputs.labels import Labels, as_labels, encode_labels
from ..inputs.matching import UNSEEN
from ..sweep_result import SweepResult
from .sweep import Grid
from .votes import Vote


class Measure(NamedTuple):
    name: str
    scorer: Callable[..., float]
    """A function of an estimator, X and the truth."""


class _Replay(ClassifierMixin, BaseEstimator):
    """What a scorer takes for a fitted classifier. It answers from neighbours in hand."""

    def __init__(self, vote: Callable[..., Vote], lists: Lists) -> None:
        self.vote, self.lists = vote, lists
        self.classes_ = vote(shares=False).labels.classes.copy()

    def predict(self, X: object) -> Array:
        return reduce_on_host(self.vote(shares=False), self.lists)[0]

    def predict_proba(self, X: object) -> Array:
        return reduce_on_host(self.vote(shares=True), self.lists)[0]


class _Predicted(RegressorMixin, BaseEstimator):
    """What a scorer takes for a fitted regressor. Its X is its predictions."""

    def predict(self, X: Array) -> Array:
        return X


def _module_of(scoring: Any) -> str | None:
    """Where the measure behind a scorer is defined, which says what it is for."""
    measure = get_scorer(scoring) if isinstance(scoring, str) else scoring
    measure = getattr(measure, "_score_func", measure)  # of a scorer
    measure = getattr(measure, "func", measure)  # of a partial
    return getattr(measure, "__module__", None)


def refuse_classification(scoring: Any, name: str) -> None:
    if _module_of(scoring) in (accuracy_score.__module__, roc_auc_score.__module__):
        raise ValueError(
            f"scoring={name} measures a classification, but KNNRegressor predicts numbers. Use a "
            "regression scorer such as 'r2' or 'neg_mean_absolute_error', or the sweep of KNN."
        )


def refuse_regression(scoring: Any, name: str) -> None:
    """A vote takes each different target for a class, so its errors say nothing of a mean's."""
    if _module_of(scoring) == mean_squared_error.__module__:
        raise ValueError(
            f"scoring={name} measures a regression, but KNN votes among classes. Use the sweep "
            "of knn_accel.KNNRegressor instead. If the labels are ordered classes, pass a "
            "function of your own of the truth and the predictions."
        )


def r_squared(truth: Array, predictions: Array, sample_weight: Array | None = None) -> float:
    """`r2_score`, on targets of any size. Scaling by a power of two changes none of its bits."""
    truth, predictions = (each.reshape(len(each), -1) for each in (truth, predictions))
    exponents = -np.frexp(abs(truth).max(axis=0, initial=0))[1]
    scaled = np.ldexp(truth, exponents), np.ldexp(predictions, exponents)
    return float(r2_score(*scaled, sample_weight=sample_weight))


def resolve_scoring(scoring: Any) -> Measure:
    if isinstance(scoring, str) and scoring == "r2":
        return Measure(scoring, make_scorer(r_squared))
    if isinstance(scoring, str):
        return Measure(scoring, get_scorer(scoring))
    if not callable(scoring):
        raise ValueError(
            "scoring must be the name of a scikit-learn scorer, or a function of the truth and the "
            f"predictions, got {scoring!r}."
        )
    if hasattr(scoring, "get_metadata_routing"):  # from `make_scorer`
        return Measure(repr(scoring), scoring)

    def scorer(model: Any, X: Array, truth: Array, **weights: Array) -> float:
        return scoring(truth, model.predict(X), **weights)

    name = getattr(getattr(scoring, "func", scoring), "__name__", type(scoring).__name__)
    return Measure(name, scorer)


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
    measure: Measure,
    grid: Grid,
    found: Lists,
    labels: Labels,
    class_weights: Array | None,
    truth: Array,
    sample_weight: Any,
) -> SweepResult:
    scores = np.empty(grid.shape)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    all_distances, all_indices = found.arrays
    if len(alone := np.flatnonzero(all_indices[:, 0] == ABSENT)):
        raise ValueError(
            f"Query {alone[0]} has no neighbours, and so no prediction for scoring={measure.name}. "
            "Widen the search, or leave scoring out: accuracy then counts such a query as wrong."
        )
    all_indices[all_indices == ABSENT] = NO_ROW
    for rule, column, _ in np.ndindex(grid.shape):
        vote = functools.partial(Vote, labels, grid.weightings[rule], class_weights=class_weights)
        k = grid.ks[column]
        replay = _Replay(vote, Lists(all_distances[:, :k], all_indices[:, :k]))
        scores[rule, column] = measure.scorer(replay, replay.lists.indices, truth, **weights)
    return SweepResult(grid.ks, grid.rules, grid.tops, scores, measure.name)


def score_predictions(
    measure: Measure, grid: Grid, predictions: Array, truth: Array, sample_weight: Any
) -> SweepResult:
    """A regression's scores, from the answer to its `Means`."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    cells = (predictions[:, cell].copy() for cell in range(grid.size))
    scores = np.array([measure.scorer(_Predicted(), cell, truth, **weights) for cell in cells])
    return SweepResult(grid.ks, grid.rules, grid.tops, scores.reshape(grid.shape), measure.name)
