"""What `KNN` and `KNNRegressor` share: fitting, updating, searching and storing."""

import os
import threading
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..answers.questions import Listing
from ..answers.weights import Weighting, resolve_weighting
from ..arrays import Array
from ..engine.local import LocalIndex
from ..engine.settings import Settings
from ..estimator import (
    PICKLE_FORMAT,
    Search,
    all_or_nothing,
    build_index,
    check_copy,
    check_metric_unchanged,
    is_dask,
    lock_attributes,
    pop_pickle_format,
    read_queries,
    read_rows,
    record_features,
)
from ..inputs.column import GroupColumn
from ..inputs.ids import IdColumn, as_ids
from ..inputs.labels import encode_labels, shared_if_single
from ..inputs.parameters import as_indices, check_count
from ..inputs.rows import Rows
from ..inputs.sparse import DENSE_METRICS
from ..metrics import resolve_metric
from ..storage import StoredModel, read_model, refuse_mapped_file, write_model
from . import stored
from .fitted import Fitted, Targets
from .lookup import Lookup, look_up
from .scope import UNSET, Scope

_locks: dict[int, threading.RLock] = {}


def updating() -> threading.RLock:
    """Updates take turns. One lock for each process: a fork may copy a lock that is held."""
    return _locks.setdefault(os.getpid(), threading.RLock())


class NeighbourModel(BaseEstimator):
    """Parameters, and one `Fitted` record. A subclass says what its targets are, and predicts."""

    k: int
    metric: str
    p: float
    weights: Any
    temperature: float
    backend: str
    n_jobs: int | None
    memory_limit: int | str | None
    progress: bool
    copy: bool

    _fitted: Fitted | None = None
    _saved_parameters: ClassVar[tuple[str, ...]] = (
        *("k", "metric", "p", "weights", "temperature"),
        *("backend", "n_jobs", "memory_limit", "progress", "copy"),
    )
    _saved_as: ClassVar[str]
    """The name of the format of its files."""

    # With metadata routing on, `groups` is for the splitter unless the user says otherwise.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _targets_of(self, y: Any, count: int) -> Targets | None:
        """Check the parameters that only the subclass has, and y."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        is_on_cpu = not str(self.backend).startswith("cuda")
        tags.input_tags.sparse = is_on_cpu and self.metric not in DENSE_METRICS
        return tags

    @property
    def backend_(self) -> str:
        """The name of the backend that queries run on."""
        check_is_fitted(self)
        assert self._fitted
        return self._fitted.index.backend_name(Settings.of(self))

    def _record(self) -> Fitted:
        """The fitted state, if it still suits the parameters."""
        fitted = self._fitted
        if fitted is None:
            check_is_fitted(self)
        assert fitted
        if (self.metric, self.p) != fitted.metric_parameters:
            # A value that no fit would take is the first thing to report.
            resolve_weighting(self.weights, self.temperature, resolve_metric(self.metric, self.p))
            check_metric_unchanged((self.metric, self.p), fitted.metric_parameters)
        return fitted

    def _weighting(self, fitted: Fitted) -> Weighting:
        return resolve_weighting(self.weights, self.temperature, fitted.index.metric)

    def _search(self, fitted: Fitted, X: Any, k: Any, scope: Scope) -> Search:
        search = Search.of(self, fitted.index, X, check_count(k, "k"))
        return scope.applied_to(search, fitted)

    def fit(self, X: Any, y: Any = None, groups: Any = None, ids: Any = None) -> Self:
        """Index a copy of the training rows, or with `copy=False` the rows themselves.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y : array-like of shape (rows,)
            Class labels, without which `KNN` can search but not predict. Or a regressor's targets,
            which may also have shape (rows, targets).
        groups : array-like of shape (rows,), optional
            A label of any sortable type for each row, for the `within` and `outside` of queries.
        ids : array-like of shape (rows,), optional
            Your own name for each row, for `lookup` and `remove`: unique integers or strings.
        """
        rows = read_rows(X, allow_empty=False)
        fitted = self._first_record(X, rows, y, groups, ids, check_copy(self.copy))
        with updating(), all_or_nothing(self):
            record_features(self, X, fitted.index.features)
            self._fitted = fitted
        return self

    def _first_record(
        self, X: Any, rows: Rows, y: Any, groups: Any, ids: Any, copy: bool
    ) -> Fitted:
        k = check_count(self.k, "k")
        metric = resolve_metric(self.metric, self.p)
        resolve_weighting(self.weights, self.temperature, metric)
        targets = self._targets_of(y, rows.count)
        if groups is not None:
            groups = GroupColumn.of(encode_labels(groups, rows.count, "groups"))
        if ids is not None:
            ids = IdColumn.of(as_ids(ids, rows.count))
        label_bytes = sum(column.room.nbytes for column in (targets, groups) if column)
        index = build_index(X, rows, metric, k, Settings.of(self), label_bytes, copy)
        return Fitted(index, (self.metric, float(self.p)), targets, groups, ids)

    def _append(self, X: Any, y: Any, groups: Any, ids: Any) -> Fitted:
        """The record with a copy of some more rows. The caller is `updating`."""
        if is_dask(X):
            raise TypeError("partial_fit needs rows in memory. Call .compute() on X first.")
        if self._fitted is None:
            rows = read_rows(X, allow_empty=False).host_copy()
            record_features(self, X, rows.features)
            return self._first_record(X, rows, y, shared_if_single(groups, None), ids, False)
        fitted = self._record()
        return fitted.appended(
            read_queries(self, fitted.index, () if X is None else X), y, groups, ids
        )

    def remove(self, indices: Any = None, *, ids: Any = None, groups: Any = None) -> Self:
        """Take rows out, by their indices, their ids or their groups. Give one of the three.

        The other rows keep their indices, and no index is used again. An index that is unknown, or
        was removed before, raises `IndexError`. Such an id or group raises `KeyError`.
        """
        if [indices is None, ids is None, groups is None].count(False) != 1:
            raise TypeError("remove takes one of indices, ids= and groups=.")
        with updating():
            fitted = self._record()
            if ids is not None:
                indices = fitted.indices_of_ids(ids)
            elif groups is not None:
                indices = fitted.indices_in_groups(groups)
            self._fitted = fitted.without(as_indices(indices))
        return self

    def get_rows(self, indices: Any) -> Array:
        """A NumPy copy of training rows, with the shape of `indices` and then the features."""
        fitted, indices = self._record(), as_indices(indices)
        index = fitted.index
        if isinstance(index, LocalIndex):
            index.segments.check_rows()
            rows = index.segments.take(indices.ravel())
            if index.segments.is_sparse:
                return rows
        else:
            fitted.check_living(indices)
            rows = np.asarray(index.rows.take(indices.ravel()).to_array())
        return rows.reshape(*indices.shape, index.features)

    def lookup(self, indices: Any = None) -> Lookup:
        """The ids, labels and groups of training rows, each in the shape of `indices`.

        An index of −1, as `allow_fewer` gives, is masked. By default, the indices are those of all
        the rows that have not been removed, in the order of the lines of `X=None`.

        Examples
        --------
        >>> model = KNN(2).fit([[0], [1], [8]], ["low", "low", "high"], ids=["a", "b", "c"])
        >>> found = model.lookup(model.kneighbors([[7]], return_distance=False))
        >>> found.ids.tolist(), found.labels.tolist()
        ([['c', 'b']], [['high', 'low']])
        """
        fitted = self._record()
        if indices is None:
            return look_up(fitted, fitted.index.indices[:])
        return look_up(fitted, as_indices(indices))

    def kneighbors(
        self,
        X: Any = None,
        k: int | None = None,
        return_distance: bool = True,
        *,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> Any:
        """Find each query's nearest training rows, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        k : int, optional
            By default, the model's.
        return_distance : bool, default=True
        radius : float or array-like of shape (queries,), optional
            Find only rows within this distance, as `radius_neighbors` would.
        allow_fewer : bool, default=False
            Fill places that no row takes with index −1 and distance infinity, in place of an error.

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Only with `return_distance`.
        indices : int64 array of shape (queries, k)
        """
        scope = Scope(where, within, outside, radius, allow_fewer)
        search = self._search(self._record(), X, self.k if k is None else k, scope)
        results = search.ask(Listing(with_distances=bool(return_distance)))
        return results if return_distance else results[0]

    def radius_neighbors(
        self,
        X: Any = None,
        *,
        radius: Any,
        count_only: bool = False,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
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
        fitted = self._record()
        search = Search.of(self, fitted.index, X, k=None).within(radius)
        search = Scope(where, within, outside).applied_to(search, fitted)
        results = search.changed(count_only=bool(count_only)).ask(Listing(with_distances=True))
        return results[0] if count_only else results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, training rows included, to one file for `load`.

        If the save fails or is killed, a file already at `path` stays as it was.
        """
        fitted = self._record()
        if callable(self.weights):
            name = getattr(self.weights, "__name__", repr(self.weights))
            raise TypeError(
                f"The callable weights={name} cannot be saved, as the file holds no code. Save "
                "with weights='uniform', and set the callable again after loading."
            )
        parameters = {name: getattr(self, name) for name in self._saved_parameters}
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        refuse_mapped_file(path, fitted.mapped_paths())
        write_model(path, self._saved_as, stored.to_file(fitted, parameters, names))

    @classmethod
    def load(cls, path: str | os.PathLike[str], mmap: bool = False) -> Self:
        """Open a file written by this class's `save`. No code in it is run.

        Parameters
        ----------
        path : str or path
        mmap : bool, default=False
            Map the training rows instead of reading them. Their checksum is then verified
            when they are first used.
        """
        return read_model(path, cls._saved_as, mmap, cls._from_file)

    @classmethod
    def _from_file(cls, file: StoredModel) -> Self:
        model = cls(**file.parameters)
        model._fitted = stored.from_file(file, model.metric, model.p)
        model.n_features_in_ = file.rows.features
        if file.feature_names is not None:
            model.feature_names_in_ = np.array(file.feature_names, object)
        lock_attributes(model)
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_format": PICKLE_FORMAT}
        fitted = state.pop("_fitted", None)
        return state | stored.to_pickle(fitted) if fitted else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        pop_pickle_format(state)
        if "_rows" in state:
            state["_fitted"] = stored.pop_from_pickle(state)
        self.__dict__.update({"copy": True} | state)
        lock_attributes(self)
