"""What the estimators do alike: hold an `Index`, turn X into a search of it, and pickle it."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .core.memory_maps import read_only
from .core.request import Request
from .core.rows import Rows
from .index.columns import Column
from .index.index import ExternalRows, Index
from .index.large_codes import refuse_rounded
from .index.reducing import Reduction
from .index.segments import Segments
from .index.settings import Settings
from .inputs.any_rows import is_shared, read_rows
from .inputs.features import check_features, feature_names
from .inputs.places import check_place_columns
from .inputs.radii import resolve_radius
from .inputs.tables import name_missing_value
from .metrics import Metric
from .storage import pickles


def check_copy(copy: Any) -> bool:
    if not isinstance(copy, bool | np.bool_):
        raise ValueError(f"copy must be True or False, got {copy!r}.")
    return bool(copy)


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put an estimator's attributes back if a change to them fails, or is interrupted."""
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def lock_feature_names(estimator: Any) -> None:
    """Checks and saved files depend on them, so they must not be edited."""
    if "feature_names_in_" in vars(estimator):
        estimator.feature_names_in_ = read_only(estimator.feature_names_in_)


def check_source(X: Any, rows: Rows, metric: Metric) -> None:
    """Refuse what only X shows, and the rows that were read from it do not."""
    if isinstance(X, np.ndarray) and X.dtype != object:
        return
    name_missing_value(X, rows.values, metric.allows_nan)
    check_place_columns(metric, X)
    refuse_rounded(metric, X, rows)


class Search(NamedTuple):
    """A call's request, and where it goes."""

    target: Index
    request: Request
    settings: Settings
    output_like: object

    def changed(self, **fields: Any) -> "Search":
        """With other fields in its request."""
        return self._replace(request=self.request._replace(**fields))

    def by_radius(self, radius: Any, as_sklearn: bool = False) -> "Search":
        metric, count = self.target.metric, self.request.queries.count
        return self.changed(max_rdists=resolve_radius(radius, metric, count, as_sklearn))

    def run(self, reduction: Reduction) -> tuple[Any, ...]:
        return self.target.search(self.request, reduction, self.settings, self.output_like)


class FeatureRecord:
    def _record_features(self, X: Any, features: int) -> None:
        """Set `n_features_in_`, and `feature_names_in_` if X has them."""
        names = feature_names(X, features)
        self.n_features_in_ = features
        if names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = read_only(names)


class IndexedEstimator(FeatureRecord, BaseEstimator):
    """Parameters, and one `Index`. A query reads that once, and an update replaces it."""

    copy: bool
    _index: Index | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return self._index is not None

    @property
    def backend_(self) -> str:
        """The name of the backend that queries run on."""
        check_is_fitted(self)
        assert self._index
        return self._index.backend_name(Settings.of(self))

    def _fitted_index(self) -> Index:
        """The index, if it still suits the parameters."""
        index = self._index
        if index is None:
            check_is_fitted(self)
        assert index
        self._check_metric(index)
        return index

    def _check_metric(self, index: Index) -> None:
        """Raise if the metric has changed since the fit."""
        raise NotImplementedError

    def _new_index(
        self, X: Any, rows: Rows, metric: Metric, columns: Mapping[str, Column], k: int, copy: bool
    ) -> Index:
        """An index of the rows of X, ready to find k neighbours. With `copy`, it owns them."""
        check_source(X, rows, metric)
        copy = copy and is_shared(rows, X)
        return Index.build(rows, metric, columns, copy=copy, settings=Settings.of(self), k=k)

    def _check_features(self, X: Any, features: int, fitted_features: int) -> None:
        fitted_names = vars(self).get("feature_names_in_")
        check_features(X, features, fitted_features, fitted_names, type(self).__name__)

    def _read_queries(self, index: Index, X: Any) -> Rows:
        """The rows of X, if they have the features that the estimator was fitted on."""
        queries, table = read_rows(X, allow_empty=True), index.table
        if not queries.features:  # an empty list says nothing of its width
            return Rows(np.empty((0, table.features)))
        self._check_features(X, queries.features, table.features)
        check_source(X, queries, table.metric)
        return table.no_rows.as_queries(queries)

    def _search(self, index: Index, X: Any, k: int | None) -> Search:
        """A search for the rows of X, or if that is None, for each training row but itself."""
        if X is None:
            request = Request(index.table.rows, k, self_indices=index.table.indices)
        else:
            request = Request(self._read_queries(index, X), k)
        return Search(index, request, Settings.of(self), X)

    @staticmethod
    def _open_table(stored: dict[str, Any]) -> Segments | ExternalRows:
        return pickles.open_segments(stored)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.to_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickles.from_state(state, self._public_class(), self._open_table))
        lock_feature_names(self)

    @classmethod
    def _public_class(cls) -> type:
        """The class of ours that a user's subclass derives from."""
        return next(each for each in cls.__mro__ if each.__module__.startswith(__package__))


def metric_changed(fitted: Metric) -> ValueError:
    name, p = fitted.parameters
    return ValueError(
        f"metric or p changed after the model was fitted with metric={name!r}, p={p:g}. "
        "Call fit again."
    )
