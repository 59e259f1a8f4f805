"""What `KNN` and `KNNRegressor` share: fitting, updating and storing."""

import os
import threading
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags

from ..core.memory_maps import read_only
from ..core.rows import Rows
from ..core.sparse_rows import DENSE_METRICS
from ..estimator import IndexedEstimator, all_or_nothing, check_copy, metric_changed
from ..index.attribute_column import ATTRIBUTE_PREFIX, AttributeColumn
from ..index.columns import Column
from ..index.id_column import UNKNOWN, IdColumn
from ..index.index import Index
from ..index.label_columns import GroupColumn
from ..inputs.any_rows import is_dask, read_rows
from ..inputs.attributes import named_columns
from ..inputs.ids import as_ids
from ..inputs.labels import shared_if_single
from ..inputs.parameters import as_indices, check_count
from ..metrics import resolve_metric
from ..reductions.weights import Weighting, resolve_weighting
from ..storage.archive import SavedModel, read_model, write_model
from .lookup import attributes_of, rows_named

_locks: dict[int, threading.RLock] = {}


def updating() -> threading.RLock:
    """Updates take turns. One lock for each process: a fork may copy a lock that is held."""
    return _locks.setdefault(os.getpid(), threading.RLock())


class Given(NamedTuple):
    """What the user has said of some rows."""

    y: Any
    groups: Any
    ids: Any
    attributes: Any

    def named_attributes(self) -> dict[str, Any]:
        return {} if self.attributes is None else named_columns(self.attributes)


class StoredModel(IndexedEstimator):
    """A subclass says what its y is."""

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

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, ids: Any = None, attributes: Any = None
    ) -> Self:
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
        attributes : dict or frame, optional
            Named columns of numbers, dates or durations, for the `between` of queries.
        """
        if not is_dask(X) and getattr(X, "shape", (1,))[:1] == (0,):
            raise ValueError(
                f"Found array with 0 sample(s) (shape={X.shape}), but fit needs at least one. To "
                "start a model that has no rows, call partial_fit instead."
            )
        rows = read_rows(X, allow_empty=False)
        index = self._first_index(X, rows, Given(y, groups, ids, attributes), check_copy(self.copy))
        with updating(), all_or_nothing(self):
            self._record_features(X, rows.features)
            self._index = index
        return self

    def _first_index(self, X: Any, rows: Rows, given: Given, copy: bool) -> Index:
        y, groups, ids, _ = given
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
        for name, values in given.named_attributes().items():
            columns[ATTRIBUTE_PREFIX + name] = AttributeColumn.read(values, rows.count, name)
        return self._new_index(X, rows, metric, columns, k, copy)

    def _with_rows(self, X: Any, given: Given, action: str) -> Index:
        """The index with a copy of some more rows. The caller is `updating`."""
        if is_dask(X):
            raise TypeError(f"{action} needs rows in memory. Call .compute() on X first.")
        if self._index is None:
            rows = read_rows(X, allow_empty=True).host_copy()
            if not rows.features:
                raise ValueError("A model that starts with no rows needs X of shape (0, features).")
            self._record_features(X, rows.features)
            given = given._replace(groups=shared_if_single(given.groups, None))
            return self._first_index(X, rows, given, copy=False)
        index = self._fitted_index()
        segments = index.segments(action)
        rows = self._read_queries(index, () if X is None else X)
        values = self._column_values(index, given, action)
        if action == "upsert" and (ids := index.column("ids", IdColumn)):
            values["ids"] = as_ids(given.ids, rows.count)
            replaced = ids.indices_of(values["ids"], segments.is_living)
            if len(replaced := replaced[replaced != UNKNOWN]):
                index = index.without(replaced)
        return index.appended(rows, values)

    def _column_values(self, index: Index, given: Given, action: str) -> dict[str, Any]:
        """What each column is to be given. The user must have given just those."""
        values = {self._y_column: given.y, "groups": given.groups, "ids": given.ids}
        titles = dict(zip(values, Given._fields, strict=False))
        attributes = given.named_attributes()
        for name in {**attributes_of(index), **attributes}:
            titles[ATTRIBUTE_PREFIX + name] = f"the attribute {name!r}"
            values[ATTRIBUTE_PREFIX + name] = (
                (name, attributes[name]) if name in attributes else None
            )
        for name, title in titles.items():
            if (values[name] is None) == (name in index.columns):
                fitted, verb = (
                    ("with", "needs") if values[name] is None else ("without", "cannot take")
                )
                raise ValueError(
                    f"The model was fitted {fitted} {title}, so {action} {verb} {title}."
                )
        return values

    def upsert(
        self, X: Any, y: Any = None, groups: Any = None, ids: Any = None, attributes: Any = None
    ) -> Self:
        """Replace the rows that have these `ids`, and add the others, in one step.

        All the rows take new indices. The arguments are those of `partial_fit`.

        Examples
        --------
        >>> model = KNN(1).fit([[0], [5]], ids=["a", "b"]).upsert([[9], [2]], ids=["a", "c"])
        >>> model.get_rows(ids=["a", "b", "c"]).tolist()
        [[9], [5], [2]]
        """
        if ids is None:
            raise TypeError("upsert needs ids=, to know which rows to replace.")
        with updating(), all_or_nothing(self):
            self._index = self._with_rows(X, Given(y, groups, ids, attributes), "upsert")
        return self

    def remove(self, indices: Any = None, *, ids: Any = None, groups: Any = None) -> Self:
        """Take rows out, by their indices, their ids or their groups. Give one of the three.

        The other rows keep their indices, and no index is used again. An index that is unknown, or
        was removed before, raises `IndexError`. Such an id or group raises `KeyError`.
        """
        if [indices is None, ids is None, groups is None].count(False) != 1:
            raise TypeError("remove takes one of indices, ids= and groups=.")
        with updating():
            index = self._fitted_index()
            if indices is not None:
                self._index = index.without(index.from_public(as_indices(indices).ravel()))
            else:
                name, given = ("groups", groups) if ids is None else ("ids", ids)
                self._index = index.without(rows_named(index, name, given))
        return self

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
