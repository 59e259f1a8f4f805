"""The estimator. scikit-learn checks its input and keeps its attributes, and the engine fills."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import impute
from sklearn.utils._mask import _get_mask
from sklearn.utils._missing import is_scalar_nan
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted, validate_data

from ..arrays import Array
from ..core.devices import to_host
from ..estimator import all_or_nothing, lock_feature_names
from ..index.dispatch import check_backend
from ..index.gather import placed_like
from ..index.settings import Settings
from ..inputs.arrow import plain_arrow
from ..inputs.nulls import nulls_as_nan
from ..inputs.parameters import check_count
from ..inputs.tables import with_fill_values
from ..neighbors.drop_in import parameter_errors
from ..reductions.imputation import METRIC, Donors
from ..reductions.weights import Weighting, resolve_weighting
from ..storage import pickles

OWN_PARAMETERS = ("backend", "n_jobs", "memory_limit", "progress")


def has_engine_metric(imputer: Any) -> bool:
    return isinstance(imputer.metric, str) and imputer.metric == "nan_euclidean"


def _showing_nulls(X: Any) -> Any:
    return nulls_as_nan(with_fill_values(plain_arrow(to_host(X))))


def _lenient_weights(rule: Callable[[Array], Any], distances: Array) -> Array:
    """A callable as scikit-learn has it: NaN is no distance and no weight, and None is uniform."""
    weights = rule(np.where(np.isinf(distances), np.nan, distances))
    return np.ones_like(distances) if weights is None else np.where(np.isnan(weights), 0, weights)


def _weighting(weights: Any) -> Weighting:
    if callable(weights):
        weights = functools.partial(_lenient_weights, weights)
    return resolve_weighting("uniform" if weights is None else weights, 1.0, METRIC)


def donors_of(imputer: Any) -> Donors:
    """The training rows of a fitted imputer, ours or scikit-learn's."""
    rows = imputer._fit_X
    if not is_scalar_nan(imputer.missing_values):
        rows = np.where(_get_mask(rows, imputer.missing_values), np.nan, rows)
    return Donors(rows, imputer._mask_fit_X)


def checked_table(imputer: Any, X: Any) -> Array:
    """X as the float array that the imputer writes its result to."""
    return validate_data(
        imputer,
        X,
        reset=False,
        dtype=FLOAT_DTYPES,
        ensure_all_finite="allow-nan" if is_scalar_nan(imputer.missing_values) else True,
        force_writeable=True,
        copy=imputer.copy,
    )


def completed(imputer: Any, table: Array, donors: Donors, settings: Settings) -> Array:
    """What `transform` returns for a `checked_table`."""
    is_missing = _get_mask(table, imputer.missing_values)
    indicators = imputer._transform_indicator(is_missing)
    k = check_count(imputer.n_neighbors, "n_neighbors")
    donors.fill(table, is_missing, k, _weighting(imputer.weights), settings)
    if imputer.keep_empty_features:
        table[:, ~imputer._valid_mask] = 0
    else:
        table = table[:, imputer._valid_mask]
    return imputer._concatenate_indicator(table, indicators)


class KNNImputer(impute.KNNImputer):
    """Fill each missing value with the mean of the nearest rows that have its column.

    Parameters
    ----------
    missing_values, n_neighbors, weights, metric, copy, add_indicator, keep_empty_features
        As in `sklearn.impute.KNNImputer`, which does the work if `metric` is a callable.
    backend, n_jobs, memory_limit, progress
        As in `knn_accel.KNN`.

    Attributes
    ----------
    indicator_, n_features_in_, feature_names_in_
        As in scikit-learn.
    backend_ : str
        The backend that searches, or "sklearn".

    Examples
    --------
    >>> nan = float("nan")
    >>> KNNImputer(n_neighbors=1).fit_transform([[0, nan], [1, 20], [9, 90]])[0].tolist()
    [0.0, 20.0]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **impute.KNNImputer._parameter_constraints,
        **dict.fromkeys(OWN_PARAMETERS, "no_validation"),
    }
    _donors: Donors
    _fit_X: Array

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        backend: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            missing_values=missing_values,
            n_neighbors=n_neighbors,
            weights=weights,
            metric=metric,
            copy=copy,
            add_indicator=add_indicator,
            keep_empty_features=keep_empty_features,
        )
        self.backend = backend
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.progress = progress

    def _settings(self) -> Settings:
        with parameter_errors():
            check_backend(self.backend)
            settings = Settings.of(self)
        if callable(self.metric) and self.backend != "auto":
            raise ValueError(
                f"backend={self.backend!r} does not cover a callable metric. With backend='auto', "
                "scikit-learn runs such searches."
            )
        return settings

    @property
    def backend_(self) -> str:
        check_is_fitted(self)
        if not has_engine_metric(self):
            return "sklearn"
        return self._donors.index.backend_name(self._settings())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows of X, to fill others from. y is ignored."""
        settings = self._settings()
        with all_or_nothing(self):
            super().fit(_showing_nulls(X))
            if self.copy and not self._fit_X.flags.owndata:  # it may be a frame's memory
                self._fit_X = self._fit_X.copy()
            lock_feature_names(self)
            self._donors = donors_of(self)
            if has_engine_metric(self):
                self._donors.index.prepare(settings, self.n_neighbors)
        return self

    def transform(self, X: Any) -> Any:
        """X with its holes filled.

        A column that no training row has is dropped, or is 0 with `keep_empty_features`.
        """
        check_is_fitted(self)
        settings = self._settings()
        if not has_engine_metric(self):
            return super().transform(to_host(X))
        table = checked_table(self, _showing_nulls(X))
        result = completed(self, table, self._donors, settings)
        if np.may_share_memory(table, self._fit_X):  # with copy=False, they have just been filled
            self._donors = donors_of(self)
        return placed_like((result,), X)[0]

    def __getstate__(self) -> dict[str, Any]:
        return pickles.to_state({k: v for k, v in vars(self).items() if k != "_donors"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickles.from_state(state, KNNImputer))
        lock_feature_names(self)
        if "_fit_X" in state:
            self._donors = donors_of(self)
