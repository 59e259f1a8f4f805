"""What `KNN` and `KNNRegressor` share: fitting, updating, searching and storing."""

import os
import threading
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from ..arrays import Array
from ..core.memory_maps import read_only
from ..core.rows import Rows
from ..core.sparse_rows import DENSE_METRICS
from ..estimator import IndexedEstimator, Search, all_or_nothing, check_copy, metric_changed
from ..index.columns import Column
from ..index.id_column import IdColumn
from ..index.index import Index
from ..index.label_columns import GroupColumn
from ..index.reducing import Listing
from ..inputs.keywords import KNN_REMEDIES, explain_keywords
from ..inputs.labels import shared_if_single
from ..inputs.parameters import as_indices, check_count
from ..inputs.reading import is_dask, read_rows
from ..metrics import resolve_metric
from ..reductions.weights import Weighting, resolve_weighting
from ..storage.archive import SavedModel, read_model, write_model
from .lookup import Lookup, look_up
from .scope import UNSET, Scope

_locks: dict[int, threading.RLock] = {}


def updating() -> threading.RLock:
    """Updates take turns. One lock for each process: a fork may copy a lock that is held."""
    return _locks.setdefault(os.getpid(), threading.RLock())


class NeighbourModel(IndexedEstimator):
    """A subclass says what its y is, and predicts."""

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

    _saved_parameters: ClassVar[tuple[str, ...]] = (
        *("k", "metric", "p", "weights", "temperature"),
        *("backend", "n_jobs", "memory_limit", "progress", "copy"),
    )
    _saved_as: ClassVar[str]
    """The name of the format of its files."""
    _y_column: ClassVar[str]

    # With metadata routing on, `groups` is for the splitter unless the user says otherwise.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _read_y(self, y: Any, count: int) -> Column | None:
        """Check the parameters that only the subclass has, and y."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        is_on_cpu = not str(self.backend).startswith("cuda")
        tags.input_tags.sparse = is_on_cpu and self.metric not in DENSE_METRICS
        return tags

    def _check_metric(self, index: Index) -> None:
        if (self.metric, self.p) != index.table.metric.parameters:
            # A value that no fit would take is the first thing to report.
            resolve_weighting(self.weights, self.temperature, resolve_metric(self.metric, self.p))
            raise metric_changed(index.metric)

    def _weighting(self, index: Index) -> Weighting:
        return resolve_weighting(self.weights, self.temperature, index.table.metric)

    def _nearest(self, index: Index, X: Any, k: Any, scope: Scope) -> Search:
        return scope.applied_to(self._search(index, X, check_count(k, "k")))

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
        if not is_dask(X) and getattr(X, "shape", (1,))[:1] == (0,):
            raise ValueError(
                f"Found array with 0 sample(s) (shape={X.shape}), but fit needs at least one. To "
                "start a model that has no rows, call partial_fit instead."
            )
        rows = read_rows(X, allow_empty=False)
        index = self._first_index(X, rows, y, groups, ids, check_copy(self.copy))
        with updating(), all_or_nothing(self):
            self._record_features(X, rows.features)
            self._index = index
        return self

    def _first_index(self, X: Any, rows: Rows, y: Any, groups: Any, ids: Any, copy: bool) -> Index:
        k = check_count(self.k, "k")
        metric = resolve_metric(self.metric, self.p)
        resolve_weighting(self.weights, self.temperature, metric)
        columns: dict[str, Column] = {}
        if y_column := self._read_y(y, rows.count):
            columns[self._y_column] = y_column
        if groups is not None:
            columns["groups"] = GroupColumn.read(groups, rows.count)
        if ids is not None:
            columns["ids"] = IdColumn.read(ids, rows.count)
        return self._new_index(X, rows, metric, columns, k, copy)

    def _appended(self, X: Any, y: Any, groups: Any, ids: Any) -> Index:
        """The index with a copy of some more rows. The caller is `updating`."""
        if is_dask(X):
            raise TypeError("partial_fit needs rows in memory. Call .compute() on X first.")
        if self._index is None:
            rows = read_rows(X, allow_empty=True).host_copy()
            if not rows.features:
                raise ValueError("A model that starts with no rows needs X of shape (0, features).")
            self._record_features(X, rows.features)
            return self._first_index(X, rows, y, shared_if_single(groups, None), ids, copy=False)
        index = self._fitted_index()
        index.segments("partial_fit")
        rows = self._read_queries(index, () if X is None else X)
        values = {self._y_column: y, "groups": groups, "ids": ids}
        for argument, (name, given) in zip(("y", "groups", "ids"), values.items(), strict=True):
            if (given is None) == (name in index.columns):
                fitted, verb = ("with", "needs") if given is None else ("without", "cannot take")
                raise ValueError(
                    f"The model was fitted {fitted} {argument}, so partial_fit {verb} {argument}."
                )
        return index.appended(rows, values)

    def remove(self, indices: Any = None, *, ids: Any = None, groups: Any = None) -> Self:
        """Take rows out, by their indices, their ids or their groups. Give one of the three.

        The other rows keep their indices, and no index is used again. An index that is unknown, or
        was removed before, raises `IndexError`. Such an id or group raises `KeyError`.
        """
        if [indices is None, ids is None, groups is None].count(False) != 1:
            raise TypeError("remove takes one of indices, ids= and groups=.")
        with updating():
            index = self._fitted_index()
            if indices is None:
                name, given = ("groups", groups) if ids is None else ("ids", ids)
                column = index.columns.get(name)
                if not isinstance(column, IdColumn | GroupColumn):
                    raise ValueError(f"The model has no {name}. Call fit(X, y, {name}=...).")
                indices = column.find(given, index.segments("remove").is_living)
            self._index = index.without(as_indices(indices))
        return self

    def get_rows(self, indices: Any) -> Array:
        """A NumPy copy of training rows, with the shape of `indices` and then the features."""
        index, indices = self._fitted_index(), as_indices(indices)
        return index.take(indices.ravel()).for_user(indices.shape)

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
        index = self._fitted_index()
        indices = index.table.indices[:] if indices is None else as_indices(indices)
        return look_up(index, indices, self._y_column)

    @explain_keywords({"n_neighbors": KNN_REMEDIES["n_neighbors"]})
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
        search = self._nearest(self._fitted_index(), X, self.k if k is None else k, scope)
        results = search.run(Listing(with_distances=bool(return_distance)))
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
        index = self._fitted_index()
        search = self._search(index, X, k=None).by_radius(radius)
        search = Scope(where, within, outside).applied_to(search)
        results = search.changed(count_only=bool(count_only)).run(Listing(with_distances=True))
        return results[0] if count_only else results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, training rows included, to one file for `load`.

        If the save fails or is killed, a file already at `path` stays as it was.
        """
        index = self._fitted_index()
        if callable(self.weights):
            name = getattr(self.weights, "__name__", repr(self.weights))
            raise TypeError(
                f"The callable weights={name} cannot be saved, as the file holds no code. Save "
                "with weights='uniform', and set the callable again after loading."
            )
        parameters = {name: getattr(self, name) for name in self._saved_parameters}
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        write_model(path, self._saved_as, SavedModel(parameters, names, index))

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
    def _from_file(cls, saved: SavedModel) -> Self:
        model = cls(**saved.parameters)
        model._index = saved.contents
        model.n_features_in_ = saved.contents.table.features
        if saved.feature_names is not None:
            model.feature_names_in_ = read_only(np.array(saved.feature_names, object))
        return model
