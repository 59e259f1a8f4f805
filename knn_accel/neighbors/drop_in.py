"""What the drop-ins share: scikit-learn's parameters, and the choice of who searches."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.validation import validate_data

from ..core.rows import Rows
from ..core.sparse_rows import takes_sparse_rows
from ..estimator import IndexedEstimator, check_copy, metric_changed
from ..index.columns import Column
from ..index.dispatch import check_backend
from ..index.index import ExternalRows, Index
from ..index.segments import Segments
from ..index.settings import Settings
from ..inputs.any_rows import is_dask, is_shared, read_rows
from ..inputs.parameters import check_count
from ..inputs.tables import is_sparse
from ..metrics import Metric, as_float, resolve_metric
from ..storage.pickles import open_segments
from . import fallback
from .fallback import FallbackRows

ALGORITHMS = ("auto", "ball_tree", "brute", "kd_tree")
FALLBACK_PARAMETERS = ("n_neighbors", "algorithm", "leaf_size", "metric", "p", "metric_params")


@contextlib.contextmanager
def parameter_errors() -> Iterator[None]:
    """Raise what scikit-learn does for a bad parameter, which is a TypeError as well."""
    try:
        yield
    except ValueError as error:
        raise InvalidParameterError(str(error)) from None


def check_option(value: Any, name: str, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"Unknown {name} {value!r}. Valid values: {', '.join(options)}.")


def _in_hand(X: Any) -> Any:
    """Compute a Dask data frame or a chunked xarray, as scikit-learn does. Arrays stay lazy."""
    return X.compute() if is_dask(X) and not hasattr(type(X), "numblocks") else X


class DropIn(IndexedEstimator):
    """Its index has rows of our own, or else `FallbackRows`."""

    metric: Any
    p: Any
    n_jobs: int | None
    n_neighbors: int
    radius: float
    algorithm: str
    leaf_size: int
    metric_params: dict[str, Any] | None

    n_features_in_: int
    n_samples_fit_: int

    # scikit-learn's functions read these three from any instance of its classes.
    _fit_method = "brute"
    _tree = None

    def _keep_own(self, backend: str, memory_limit: Any, progress: bool, copy: bool) -> None:
        """Store the parameters that scikit-learn's classes lack."""
        self.backend = backend
        self.memory_limit = memory_limit
        self.progress = progress
        self.copy = copy

    @property
    def _fit_X(self) -> Any:
        if self._index is None:
            raise AttributeError("_fit_X exists only after a fit.")
        table = self._index.table
        if isinstance(table, FallbackRows):
            return table.source
        values = table.rows.values
        return sparse.csr_matrix(values) if sparse.issparse(values) else values

    def _engine_metric(self) -> tuple[str, Any] | None:
        return fallback.engine_metric(self.metric, self.p, self.metric_params)

    def _metric_parameters(self) -> tuple[Any, Any]:
        return self._engine_metric() or (None, None)

    def _metric(self) -> Metric:
        return resolve_metric(*self._metric_parameters())

    def _overrides(self, method: str, owner: type) -> bool:
        """Whether a subclass has its own version of a method, which the others must then call."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(owner, method)

    def _refuse_if_backend_named(self, what: str) -> None:
        if self.backend != "auto":
            check_backend(self.backend)  # a misspelt name is the first thing to report
            raise ValueError(
                f"backend={self.backend!r} does not cover {what}. With backend='auto', "
                "scikit-learn runs such searches. The backends cover these metrics, all but "
                f"haversine on sparse rows too: {', '.join(fallback.ENGINE_METRICS)}."
            )

    def _uncovered(self, X: Any) -> str | None:
        """Why the engine cannot index X, if it cannot."""
        if self._engine_metric() is None:
            extra = " with these metric_params" if self.metric_params else ""
            return f"metric={self.metric!r}{extra}"
        if fallback.is_prebuilt(X):
            return f"a {type(X).__name__} in place of rows"
        if is_sparse(X) and not takes_sparse_rows(self._metric()):
            return f"sparse input under metric={self.metric!r}"
        return None

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:  # each query may bring its own
            check_count(self.n_neighbors, "n_neighbors")
        if self.radius is not None and not as_float(self.radius) >= 0:
            raise ValueError(f"radius must be a number that is not negative, got {self.radius!r}.")
        check_option(self.algorithm, "algorithm", ALGORITHMS)
        check_count(self.leaf_size, "leaf_size")
        if not isinstance(self.metric_params, dict | None):
            raise ValueError(f"metric_params must be a dict or None, got {self.metric_params!r}.")
        Settings.of(self)
        check_copy(self.copy)
        if self._engine_metric():
            self._metric()

    def _training_rows(self, X: Any) -> Rows | FallbackRows:
        """Check the parameters, and read X for whoever will search it."""
        with parameter_errors():
            self._check_parameters()
        X = _in_hand(X)
        if not (reason := self._uncovered(X)):
            return read_rows(np.asarray(X) if is_dask(X) else X, allow_empty=False)
        self._refuse_if_backend_named(reason)
        parameters = {name: getattr(self, name) for name in FALLBACK_PARAMETERS}
        parameters["metric_params"] = deepcopy(self.metric_params)  # which may hold arrays
        if fallback.is_prebuilt(X):
            source = deepcopy(X) if self.copy else X
        else:
            source = fallback.as_fallback_table(X, allow_empty=False)
            if self.copy and (sparse.issparse(source) or is_shared(Rows(source), X)):
                source = source.copy()
        return FallbackRows(source, parameters, self.n_jobs)

    def _fit_rows(
        self, X: Any, rows: Rows | FallbackRows, columns: Mapping[str, Column] | None = None
    ) -> None:
        """The caller makes this `all_or_nothing`."""
        if isinstance(rows, FallbackRows):
            self._index = Index.of(rows, columns or {})
            searcher = rows.searcher
            effective = searcher.effective_metric_, deepcopy(searcher.effective_metric_params_)
        else:
            self._warn_of_p()
            metric, k = self._metric(), self.n_neighbors or 1
            self._index = self._new_index(X, rows, metric, columns or {}, k, self.copy)
            power = self._metric_parameters()[1]
            effective = fallback.effective_metric(self.metric, power, self.metric_params)
        if fallback.is_prebuilt(X):
            validate_data(self, X, reset=True, skip_check_array=True)
            self.__dict__.pop("n_features_in_", None)
        else:
            self._record_features(X, rows.features)
        self.effective_metric_, self.effective_metric_params_ = effective
        self.n_samples_fit_ = rows.count

    def _warn_of_p(self) -> None:
        """As scikit-learn does."""
        if self.p is not None and "p" in (self.metric_params or {}):
            message = "metric_params has a p, which overrides the parameter p. Set p=None."
            warnings.warn(message, SyntaxWarning, stacklevel=4)
        if self._metric().p < 1:
            message = "Mind that for 0 < p < 1, Minkowski metrics are not distance metrics."
            warnings.warn(message, stacklevel=4)

    def _check_metric(self, index: Index) -> None:
        if isinstance(index.table, FallbackRows):
            self._refuse_if_backend_named("a model that scikit-learn fitted")
            fitted = index.table.parameters
            if (self.metric, self.p) != (fitted["metric"], fitted["p"]):
                raise ValueError("metric or p changed after the model was fitted. Call fit again.")
        elif self._metric_parameters() != index.metric.parameters:
            raise metric_changed(index.metric)

    def _read_queries(self, index: Index, X: Any) -> Rows:
        X = _in_hand(X)
        if not isinstance(index.table, FallbackRows):
            return super()._read_queries(index, X)
        queries = fallback.as_fallback_table(X, allow_empty=True)
        if queries.shape != (0, 0) and hasattr(self, "n_features_in_"):
            self._check_features(X, queries.shape[1], self.n_features_in_)
        return Rows(queries)

    @staticmethod
    def _open_table(stored: dict[str, Any]) -> Segments | ExternalRows:
        is_fallback = "parameters" in stored
        return FallbackRows.restored(**stored) if is_fallback else open_segments(stored)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not str(self.backend).startswith("cuda")
        return tags
