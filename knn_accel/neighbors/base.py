"""What the drop-ins share: scikit-learn's parameters, and the choice of who searches."""

import contextlib
import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from scipy import sparse
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.validation import check_is_fitted, validate_data

from ..backends.request import Request
from ..engine.dispatch import check_backend
from ..engine.index import Index
from ..engine.settings import Settings
from ..estimator import (
    PICKLE_FORMAT,
    Search,
    build_index,
    check_columns,
    check_copy,
    check_metric_unchanged,
    is_dask,
    lock_attributes,
    pickled_index,
    pop_pickle_format,
    pop_pickled_index,
    record_features,
)
from ..inputs.parameters import check_count
from ..inputs.rows import Rows
from ..inputs.sparse import SparseRows, read_sparse, takes_sparse_rows
from ..inputs.tables import as_table, is_sparse
from ..metrics import Metric, as_float, resolve_metric
from . import handover

ALGORITHMS = ("auto", "ball_tree", "brute", "kd_tree")
PEER_PARAMETERS = ("n_neighbors", "algorithm", "leaf_size", "metric", "p", "metric_params")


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


class DropIn(BaseEstimator):
    """A fitted drop-in has an `_index`, or else `_peer_rows` that scikit-learn searches.

    The *peer*, scikit-learn's `NearestNeighbors`, is never pickled but built again when needed,
    so that a pickle does not depend on scikit-learn's version.
    """

    metric: Any
    p: Any
    n_jobs: int | None
    n_neighbors: int
    radius: float
    algorithm: str
    leaf_size: int
    metric_params: dict[str, Any] | None

    n_features_in_: int
    _index: Index
    _fitted_metric: tuple[str, float]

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
        if self._handed_over():
            return self._peer_rows
        rows = self._index.rows
        return sparse.csr_matrix(rows.values) if rows.is_sparse else rows.values

    @property
    def backend_(self) -> str:
        """The backend that queries run on, or "sklearn" if the fit was handed over."""
        check_is_fitted(self)
        return "sklearn" if self._handed_over() else self._index.backend_name(Settings.of(self))

    def _engine_metric(self) -> tuple[str, Any] | None:
        return handover.engine_metric(self.metric, self.p, self.metric_params)

    def _metric_parameters(self) -> tuple[Any, Any]:
        return self._engine_metric() or (None, None)

    def _metric(self) -> Metric:
        return resolve_metric(*self._metric_parameters())

    def _overrides(self, method: str, owner: type) -> bool:
        """Whether a subclass has its own version of a method, which the others must then call."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(owner, method)

    def _handed_over(self) -> bool:
        return hasattr(self, "_peer_rows")

    def _refuse_if_backend_named(self, what: str) -> None:
        if self.backend != "auto":
            check_backend(self.backend)  # a misspelt name is the first thing to report
            raise ValueError(
                f"backend={self.backend!r} does not cover {what}. With backend='auto', "
                "scikit-learn runs such searches. The backends cover these metrics, all but "
                f"haversine on sparse rows too: {', '.join(handover.ENGINE_METRICS)}."
            )

    def _uncovered(self, X: Any) -> str | None:
        """Why the engine cannot index X, if it cannot."""
        if self._engine_metric() is None:
            extra = " with these metric_params" if self.metric_params else ""
            return f"metric={self.metric!r}{extra}"
        if handover.is_prebuilt(X):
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

    def _training_rows(self, X: Any) -> tuple[Any, int]:
        """Check the parameters, and return X in the form that `_fit_rows` takes, and its length."""
        with parameter_errors():
            self._check_parameters()
        X = _in_hand(X)
        if not (reason := self._uncovered(X)):
            if is_sparse(X):
                sparse_rows = read_sparse(X, allow_empty=False)
                return sparse_rows, sparse_rows.count
            rows = as_table(X, allow_empty=False)
            return rows, len(rows)
        self._refuse_if_backend_named(reason)
        if handover.is_prebuilt(X):
            count = neighbors.NearestNeighbors().fit(X).n_samples_fit_
            return deepcopy(X) if self.copy else X, count
        rows = handover.as_peer_table(X, allow_empty=False)
        is_shared = sparse.issparse(rows) or Rows(rows).is_shared_with(X)
        return rows.copy() if self.copy and is_shared else rows, rows.shape[0]

    def _fit_rows(self, X: Any, rows: Any, label_bytes: int = 0) -> None:
        """Fit the engine or the peer. The caller makes that `all_or_nothing`."""
        parameters = {name: getattr(self, name) for name in PEER_PARAMETERS}
        if self.metric_params:  # which may hold arrays, such as the weights of features
            parameters["metric_params"] = deepcopy(self.metric_params)
        peers = {}
        if self._uncovered(X):
            peer = neighbors.NearestNeighbors(**parameters, n_jobs=self.n_jobs).fit(rows)
            if not handover.is_prebuilt(X):
                record_features(self, X, rows.shape[1])
            else:
                validate_data(self, X, reset=True, skip_check_array=True)
                self.__dict__.pop("n_features_in_", None)
            self.__dict__.pop("_index", None)
            self._peer_rows, count, peers[self.algorithm] = rows, peer.n_samples_fit_, peer
            effective = peer.effective_metric_, deepcopy(peer.effective_metric_params_)
        else:
            if self.p is not None and "p" in (self.metric_params or {}):
                message = "metric_params has a p, which overrides the parameter p. Set p=None."
                warnings.warn(message, SyntaxWarning, stacklevel=3)
            if self._metric().p < 1:
                message = "Mind that for 0 < p < 1, Minkowski metrics are not distance metrics."
                warnings.warn(message, stacklevel=3)
            k, settings = self.n_neighbors or 1, Settings.of(self)
            rows = rows if isinstance(rows, SparseRows) else Rows(rows)
            self._index = build_index(X, rows, self._metric(), k, settings, label_bytes, self.copy)
            name, power = self._metric_parameters()
            self._fitted_metric = name, float(power)
            record_features(self, X, rows.features)
            self.__dict__.pop("_peer_rows", None)
            count = rows.count
            effective = handover.effective_metric(self.metric, power, self.metric_params)
        self.effective_metric_, self.effective_metric_params_ = effective
        self.n_samples_fit_ = count
        self._peer_parameters, self._peers = parameters, peers

    def _peer(self, X: Any) -> tuple[Any, Any]:
        """The fitted peer, and X as it takes it."""
        self._refuse_if_backend_named("a model that scikit-learn fitted")
        fitted = self._peer_parameters
        if (self.metric, self.p) != (fitted["metric"], fitted["p"]):
            raise ValueError("metric or p changed after the model was fitted. Call fit again.")
        queries = None if X is None else handover.as_peer_table(X, allow_empty=True)
        if queries is not None and hasattr(self, "n_features_in_"):
            if queries.shape == (0, 0):  # an empty list says nothing of its width
                queries = queries.reshape(0, self.n_features_in_)
            else:
                check_columns(self, X, queries.shape[1], self.n_features_in_)
        algorithm = fitted["algorithm"]
        if algorithm not in self._peers:
            self._peers[algorithm] = neighbors.NearestNeighbors(**fitted).fit(self._fit_X)
        self._peers[algorithm].n_jobs = self.n_jobs
        return self._peers[algorithm], queries

    def _search(self, X: Any, k: int | None) -> Search:
        """The search for X by the engine, or else by scikit-learn."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = _in_hand(X)
        if not self._handed_over():
            check_metric_unchanged(self._metric_parameters(), self._fitted_metric)
            return Search.of(self, self._index, X, k)
        peer, queries = self._peer(X)
        index: Any = handover.PeerIndex(peer)
        if queries is None:
            request = Request(index.rows, k, self_indices=index.indices)
        else:
            request = Request(Rows(queries), k)
        return Search(index, request, Settings.of(self), None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_samples_fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not str(self.backend).startswith("cuda")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_format": PICKLE_FORMAT}
        if index := state.pop("_index", None):
            state |= pickled_index(index)
        state.pop("_peers", None)
        if sparse.issparse(state.get("_peer_rows")):
            rows = state.pop("_peer_rows")
            state["_peer_csr"] = (rows.data, rows.indices, rows.indptr), rows.shape
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        pop_pickle_format(state)
        if "_rows" in state:
            state["_index"] = pop_pickled_index(state, resolve_metric(*state["_fitted_metric"]))
        self.__dict__.update({"copy": True} | state)
        lock_attributes(self)
        if stored := self.__dict__.pop("_peer_csr", None):
            self._peer_rows = sparse.csr_matrix(*stored)
        if self.__sklearn_is_fitted__():
            self._peers = {}
