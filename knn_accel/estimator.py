"""What scikit-learn estimators over an `Index` share: fitting, querying and pickling."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .answers.questions import Listing
from .arrays import Array
from .backends.neighbours import Request
from .engine.batch import Question
from .engine.filters import OPEN, Filter
from .engine.index import Index, Settings
from .engine.local import LocalIndex
from .engine.plain import PlainIndex, index_of
from .engine.radius import resolve_radius
from .engine.segmented import SegmentedIndex
from .engine.segments import Segments
from .inputs.parameters import parse_memory_limit, thread_count
from .inputs.tables import as_table, name_missing_value
from .metrics import Metric, resolve_metric

PICKLE_FORMAT = 2
# Makes the filter for so many queries, which are the training rows if the flag is set.
Filtering = Callable[[int, bool], Filter]


def unfiltered(count: int, own: bool) -> Filter:
    return OPEN


def is_dask(X: object) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(X))


def is_lazy(X: object) -> bool:
    """Whether X is a Dask collection, for which `distributed` can then be imported."""
    if not is_dask(X):
        return False
    if not importlib.util.find_spec("distributed"):
        raise ImportError("Dask input needs `distributed`. Run `pip install 'dask[distributed]'`.")
    return True


def read_table(X: Any, *, allow_empty: bool) -> Array:
    """`as_table`, except that a Dask array stays lazy."""
    if is_lazy(X):
        from .distributed.indexes import as_lazy_table

        return as_lazy_table(X, allow_empty=allow_empty)
    return as_table(X, allow_empty=allow_empty)


class SearchEstimator(BaseEstimator):
    """An estimator whose fitted state is an index. Subclasses own the parameters named here."""

    metric: Any
    p: Any
    backend: str
    n_jobs: int | None
    memory_limit: int | str | None
    progress: bool

    _index: Index
    _fitted_metric: tuple[str, float]
    _is_snapshot = False
    """Whether this is a copy for one query, whose rows have just been checked for edits."""

    @property
    def backend_(self) -> str:
        """The name of the backend that queries run on."""
        check_is_fitted(self)
        return self._index.backend_name(self._settings())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _metric_parameters(self) -> tuple[Any, Any]:
        """The name and p to hand to `resolve_metric`."""
        return self.metric, self.p

    def _metric(self) -> Metric:
        return self._resolve(*self._metric_parameters())

    @staticmethod
    def _resolve(name: Any, p: Any) -> Metric:
        return resolve_metric(name, p)

    def _settings(self) -> Settings:
        memory_limit = parse_memory_limit(self.memory_limit)
        thread_count(self.n_jobs)  # refuses a bad one
        return Settings(self.backend, self.n_jobs, memory_limit, bool(self.progress))

    def _fit_index(self, X: Any, rows: Array, k: int, held: int = 0) -> None:
        """Index `rows`, the table of X. If this raises, the estimator is as it was."""
        index: Index
        if is_lazy(rows):
            from .distributed.indexes import ShardedIndex

            index = ShardedIndex(rows, self._metric(), k, self._settings())
        else:
            index = PlainIndex(local := LocalIndex(rows, self._metric(), held))
            local.prepare(self._settings(), min(k, len(rows)))
        self._check_columns(X, rows, reset=True)
        self._adopt(index)

    def _adopt(self, index: Index) -> None:
        name, p = self._metric_parameters()
        self._index, self._fitted_metric = index, (name, float(p))

    def _check_columns(self, X: Any, table: Array, reset: bool) -> Array:
        """Record or check the features of X. Return its `table`, widened if that is empty."""
        if table.shape == (0, 0):
            return np.empty((0, self.n_features_in_))
        named = hasattr(X, "columns") and len(X.columns) == table.shape[1]  # not one of vectors
        plain = not (reset or named or hasattr(self, "feature_names_in_"))
        if not plain or table.shape[1] != self.n_features_in_:  # else skip its 100 µs
            validate_data(self, X if named else table, reset=reset, skip_check_array=True)
        return table

    def _queries(self, X: Any) -> Array | None:
        """The table of X (None for leave-one-out), if this model can answer for it."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._metric_parameters() != self._fitted_metric:
            fitted = "metric={!r}, p={:g}".format(*self._fitted_metric)
            raise ValueError(
                f"metric or p changed after the model was fitted with {fitted}. Call fit again."
            )
        if isinstance(self._index, SegmentedIndex) and not self._is_snapshot:
            self._index = self._index.current()
        if X is None:
            return None
        table = self._check_columns(X, read_table(X, allow_empty=True), reset=False)
        name_missing_value(X, table)
        return table

    def _route(self, X: Any) -> tuple[Any, Array | None]:
        """The `Index` that searches for X, and X as it takes it."""
        queries = self._queries(X)
        if isinstance(self._index, SegmentedIndex) and is_lazy(queries):
            from .distributed.indexes import ReplicatedIndex

            return ReplicatedIndex(self._index), queries
        return self._index, queries

    def _ask(
        self, X: Any, k: int, question: Question, filtering: Filtering = unfiltered
    ) -> tuple[Any, ...]:
        index, queries = self._route(X)
        request = Request(index.rows, k, own_start=0) if queries is None else Request(queries, k)
        only = filtering(request.queries.shape[0], queries is None)
        return index.ask(request, question, self._settings(), X, only)

    def _within(
        self,
        index: Index,
        queries: Array | None,
        radius: Any,
        listed: bool,
        like: object,
        filtering: Filtering = unfiltered,
    ) -> tuple[Any, ...]:
        count = (index.rows if queries is None else queries).shape[0]
        checked = resolve_radius(radius, self._metric().over(index.rows.shape[1]), count, listed)
        only = filtering(count, queries is None)
        return index.ask_within(queries, checked, self._settings(), like, only)

    def _kneighbors(
        self, X: Any, k: int, return_distance: bool, filtering: Filtering = unfiltered
    ) -> Any:
        results = self._ask(X, k, Listing(with_distances=bool(return_distance)), filtering)
        return results if return_distance else results[0]

    def _local_index(self, action: str) -> SegmentedIndex:
        if not isinstance(self._index, SegmentedIndex):
            raise TypeError(
                f"{action} is not possible for a model fitted on a Dask array, whose rows stay "
                "on the workers. Store or change the array, and fit again."
            )
        return self._index.current()

    def __getstate__(self) -> dict[str, Any]:
        """Built-in types and host arrays only, so no internal class is part of the format."""
        state = {**self.__dict__, "_format": 1}
        if state.pop("_index", None):
            segments = self._local_index("Pickling").segments
            held, magnitude = segments.held_and_magnitude()
            state["_rows"] = {"rows": segments.whole(), "held": held, "magnitude": magnitude}
            if segments.shape[0] < segments.issued:
                state |= {"_ids": (segments.living_ids(), segments.issued), "_format": 2}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format")) > PICKLE_FORMAT:
            raise ValueError(
                f"This model was pickled in format {version} by a newer knn_accel. This release "
                f"reads up to format {PICKLE_FORMAT}: upgrade it."
            )
        if stored := state.pop("_rows", None):
            local = LocalIndex(metric=self._resolve(*state["_fitted_metric"]), **stored)
            state["_index"] = index_of(Segments.of(local, *state.pop("_ids", ())))
        self.__dict__.update(state)
