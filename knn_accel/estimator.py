"""What all the estimators do alike: index rows, turn X into a search, and pickle an index."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .backends.request import Request
from .engine.batch import Question
from .engine.index import Index
from .engine.large_codes import refuse_rounded
from .engine.local import LocalIndex
from .engine.radius import resolve_radius
from .engine.settings import Settings
from .inputs.features import check_features, feature_names
from .inputs.ownership import read_only
from .inputs.places import check_place_columns
from .inputs.rows import Rows, as_rows
from .inputs.sparse import densified, from_builtin, read_sparse, to_builtin
from .inputs.tables import as_table, is_sparse, name_missing_value
from .metrics import Metric

PICKLE_FORMAT = 5


def is_dask(X: object) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(X))


def read_rows(X: Any, *, allow_empty: bool) -> Rows:
    """The rows of X. Those of a Dask array stay lazy."""
    if not isinstance(X, np.ndarray) and is_sparse(X):
        return read_sparse(X, allow_empty=allow_empty)
    if isinstance(X, np.ndarray) or not is_dask(X):
        return as_rows(as_table(X, allow_empty=allow_empty))
    if not importlib.util.find_spec("distributed"):
        raise ImportError("Dask input needs `distributed`. Run `pip install 'dask[distributed]'`.")
    from .distributed.chunks import as_lazy_rows

    return as_lazy_rows(X, allow_empty=allow_empty)


def check_copy(copy: Any) -> bool:
    if not isinstance(copy, bool | np.bool_):
        raise ValueError(f"copy must be True or False, got {copy!r}.")
    return bool(copy)


def _check_source(X: Any, rows: Rows, metric: Metric) -> None:
    """Refuse what only X shows, and the rows that were read from it do not."""
    name_missing_value(X, rows.values, metric.allows_nan)
    check_place_columns(metric, X)
    refuse_rounded(metric, X, rows)


def build_index(
    X: Any, rows: Rows, metric: Metric, k: int, settings: Settings, label_bytes: int, copy: bool
) -> Index:
    """An index of the rows of X, ready to find k neighbours. With `copy`, it owns them."""
    _check_source(X, rows, metric)
    if rows.is_lazy:
        from .distributed.indexes import ShardedIndex

        return ShardedIndex(rows, metric, k, settings)
    copy = copy and rows.is_shared_with(X)
    index = LocalIndex.of(rows, metric, label_bytes, copy=copy, threads=settings.threads)
    index.prepare(settings, k)
    return index


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put an estimator's attributes back if a change to them fails, or is interrupted."""
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def record_features(estimator: Any, X: Any, features: int) -> None:
    """Set `n_features_in_`, and `feature_names_in_` if X has them."""
    names = feature_names(X, features)
    estimator.n_features_in_ = features
    if names is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = read_only(names)


def check_columns(estimator: Any, X: Any, features: int, fitted_features: int) -> None:
    fitted_names = vars(estimator).get("feature_names_in_")
    check_features(X, features, fitted_features, fitted_names, type(estimator).__name__)


def check_metric_unchanged(parameters: tuple[Any, Any], fitted: tuple[str, float]) -> None:
    if parameters != fitted:
        name, p = fitted
        raise ValueError(
            f"metric or p changed after the model was fitted with metric={name!r}, p={p:g}. "
            "Call fit again."
        )


def read_queries(estimator: Any, index: Index, X: Any) -> Rows:
    """The rows of X, if they have the features that the estimator was fitted on."""
    queries = read_rows(X, allow_empty=True)
    if not queries.features:  # an empty list says nothing of its width
        return Rows(np.empty((0, index.features)))
    check_columns(estimator, X, queries.features, index.features)
    if queries.is_sparse:
        return queries if index.rows.is_sparse else densified(queries)
    if not isinstance(X, np.ndarray) or X.dtype == object:
        _check_source(X, queries, index.metric)
    return queries


class Search(NamedTuple):
    """A call's queries, and who searches for them."""

    searched: Index
    request: Request
    settings: Settings
    output_like: object

    @classmethod
    def of(cls, estimator: Any, index: Index, X: Any, k: int | None) -> "Search":
        """A search for the rows of X, or if that is None, for each training row but itself."""
        settings = Settings.of(estimator)
        if X is None:
            return cls(index, Request(index.rows, k, self_indices=index.indices), settings, None)
        queries = read_queries(estimator, index, X)
        if queries.is_lazy and isinstance(index, LocalIndex):
            from .distributed.indexes import ReplicatedIndex

            index = ReplicatedIndex(index)
        return cls(index, Request(queries, k), settings, X)

    def changed(self, **fields: Any) -> "Search":
        """With other fields in its request."""
        return self._replace(request=self.request._replace(**fields))

    def within(self, radius: Any, as_sklearn: bool = False) -> "Search":
        metric, count = self.searched.metric, self.request.queries.count
        return self.changed(max_ranks=resolve_radius(radius, metric, count, as_sklearn))

    def ask(self, question: Question) -> tuple[Any, ...]:
        return self.searched.ask(self.request, question, self.settings, self.output_like)


def local_index(index: Index, action: str) -> LocalIndex:
    """The index, for an action that needs its rows in this process."""
    if not isinstance(index, LocalIndex):
        raise TypeError(
            f"{action} is not possible for a model fitted on a Dask array, whose rows stay "
            "on the workers. Store or change the array, and fit again."
        )
    index.segments.check_rows()
    return index


def pickled_index(index: Index) -> dict[str, Any]:
    """Entries for a pickle's state: built-in types and host arrays, and no internal class."""
    local = local_index(index, "Pickling")
    segments = local.segments
    rows = {"rows": to_builtin(segments.living_part()), "held": local.placement.label_bytes}
    if segments.living == segments.issued:
        return {"_rows": rows}
    return {"_rows": rows, "_ids": (segments.living_indices(), segments.issued)}


def lock_attributes(estimator: Any) -> None:
    """Make read-only the arrays that answers depend on, and that users can reach."""
    attributes = vars(estimator)
    for name in attributes.keys() & {"classes_", "feature_names_in_"}:
        value = attributes[name]
        is_list = isinstance(value, list)
        attributes[name] = list(map(read_only, value)) if is_list else read_only(value)


def pop_pickle_format(state: dict[str, Any]) -> None:
    if (version := state.pop("_format")) > PICKLE_FORMAT:
        raise ValueError(
            f"This model was pickled in format {version} by a newer knn_accel. This release "
            f"reads up to format {PICKLE_FORMAT}: upgrade it."
        )


def pop_pickled_index(state: dict[str, Any], metric: Metric) -> LocalIndex:
    stored = state.pop("_rows")
    indices, issued = state.pop("_ids", (None, 0))
    rows = from_builtin(stored["rows"])
    return LocalIndex.restored(rows, metric, stored["held"], indices=indices, issued=issued)
