"""What `KNN` holds: rows with their classes and groups, fitted, updated, saved and loaded."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from .answers.weights import Weighting, check_class_weight, resolve_weighting
from .arrays import Array
from .engine.local import LocalIndex
from .engine.plain import index_of
from .engine.segmented import SegmentedIndex
from .engine.segments import Segments
from .estimator import SearchEstimator, is_lazy, read_table
from .inputs.column import Column
from .inputs.foreign import to_host
from .inputs.labels import Labels, encode_labels
from .inputs.parameters import check_count
from .storage import StoredModel, read_model, write_model

PARAMETERS = (
    *("k", "metric", "p", "weights", "temperature", "class_weight"),
    *("backend", "n_jobs", "memory_limit", "progress"),
)
# Updates take turns. One lock for each process: a fork may copy a lock that another thread holds.
_locks: dict[int, Any] = {}


def _as_indices(indices: Any) -> Array:
    given = np.asarray(to_host(indices))
    if given.dtype == object and np.iterable(indices):  # a set, a generator, or boxed integers
        given = np.array(list(indices))
    if given.size and given.dtype.kind not in "iu":
        hint = " For a mask, pass np.flatnonzero(mask)." if given.dtype == bool else ""
        raise TypeError(f"indices must be integers, but have dtype {given.dtype}.{hint}")
    return given.astype(np.int64)


class Updatable(SearchEstimator):
    """A change is made to a shallow copy, whose attributes then replace the model's in one step.

    A query works on such a copy too, so it sees the state before a change or after it.
    """

    k: int
    weights: Any
    temperature: float
    class_weight: Any = None  # for models that were pickled without one

    _class_column: Column | None = None
    _group_column: Column | None = None

    # With metadata routing on, `groups` is for the splitter unless the user says otherwise.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _weighting(self) -> Weighting:
        return resolve_weighting(self.weights, self.temperature, self._metric())

    def _copy(self) -> Self:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__.copy())
        return view

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Self]:
        with _locks.setdefault(os.getpid(), threading.RLock()):
            before, draft = (
                self._copy(),
                self._copy(),
            )  # the first keeps old values from dying early
            yield draft
            changed = vars(draft).items()
            self.__dict__.update({n: v for n, v in changed if vars(before).get(n, draft) is not v})

    def _snapshot(self) -> Self:
        view = self._copy()
        index = getattr(view, "_index", None)
        if isinstance(index, SegmentedIndex) and (now := index.current()) is not index:
            with self._changing() as draft:
                draft._index = now if draft._index is index else draft._index
            view._index = now
        view._is_snapshot = True
        return view

    @property
    def classes_(self) -> Array:
        if self._class_column is None:
            raise AttributeError("classes_ exists only after a fit with labels.")
        return self._class_column.classes

    @classes_.setter
    def classes_(self, classes: Array) -> None:
        self._class_column = self._class_column and self._class_column._replace(classes=classes)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Index the training rows.

        The model refers to an array X instead of copying it, and also holds data packed from it.
        After changing X, fit again: only an edit to whole columns is sure to be noticed.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y : array-like of shape (rows,), optional
            Class labels. Without them the model can search but not predict.
        groups : array-like of shape (rows,), optional
            A label of any sortable type for each row, for the `within` and `outside` of queries.
        """
        k = check_count(self.k, "k")
        self._weighting()
        check_class_weight(self.class_weight)
        rows = read_table(X, allow_empty=False)
        classes, groups = (
            None if labels is None else Column.of(encode_labels(labels, len(rows), name))
            for labels, name in ((y, "y"), (groups, "groups"))
        )
        self._fit_index(
            X, rows, k, held=sum(each.room.nbytes for each in (classes, groups) if each)
        )
        self._class_column, self._group_column = classes, groups
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, groups: Any = None) -> Self:
        """Add a copy of some rows, which take the next indices. The model need not be fitted.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y, groups : array-like of shape (rows,), optional
            Each is needed if and only if the model has them. New labels may appear.
        classes : array-like, optional
            Labels to have in `classes_` even while no row has them.
        """
        if is_lazy(X):
            raise TypeError("partial_fit needs rows in memory. Call .compute() on X first.")
        if classes is not None and y is None:
            raise ValueError("classes was given without y.")
        with self._changing() as draft:
            if draft.__sklearn_is_fitted__():
                draft._append(X, y, groups)
            else:
                draft.fit(X, y, **({} if groups is None else {"groups": groups}))
                segments = draft._local_index("partial_fit").segments
                own = Segments([], 0, draft.n_features_in_, segments.metric).appended(
                    segments.whole()
                )
                draft._index = index_of(own)
            if classes is not None and draft._class_column:
                listed = list(classes) if isinstance(classes, set | frozenset) else classes
                declared = encode_labels(listed, len(listed), "classes").classes
                draft._class_column = draft._class_column.declaring(declared)
        return self

    def _append(self, X: Any, y: Any, groups: Any) -> None:
        self._local_index("partial_fit")
        rows = self._queries(() if X is None else X)
        assert rows is not None
        for attribute, labels, name in (
            ("_class_column", y, "y"),
            ("_group_column", groups, "groups"),
        ):
            if ((column := getattr(self, attribute)) is None) != (labels is None):
                had, now = ("without", "cannot take") if column is None else ("with", "needs")
                raise ValueError(f"The model was fitted {had} {name}, so partial_fit {now} {name}.")
            if column:
                setattr(
                    self, attribute, column.appended(encode_labels(labels, len(rows), name), name)
                )
        if len(rows):
            self._index = index_of(self._local_index("partial_fit").segments.appended(rows[:]))

    def remove(self, indices: Any) -> Self:
        """Take rows out. The others keep their indices, and no index is used again.

        An index that is unknown, or was removed before, raises `IndexError`.
        """
        ids = np.unique(_as_indices(indices))
        with self._changing() as draft:
            draft._queries(None)
            draft._index = index_of(draft._local_index("remove").segments.without(ids))
            draft._class_column, draft._group_column = (
                column and column.without(ids)
                for column in (draft._class_column, draft._group_column)
            )
        return self

    def get_rows(self, indices: Any) -> Array:
        """A NumPy copy of training rows, with the shape of `indices` and then the features."""
        view, ids = self._snapshot(), _as_indices(indices)
        view._queries(None)
        if isinstance(view._index, SegmentedIndex):
            rows = view._index.segments.take(ids.ravel())
        elif ((ids < 0) | (ids >= len(view._index.rows))).any():
            raise IndexError(f"indices must be in range({len(view._index.rows)}).")
        else:
            rows = np.asarray(view._index.rows[ids.ravel()])
        return rows.reshape(*ids.shape, view.n_features_in_)

    def _living(self, column: Column | None) -> Labels | None:
        """The labels of the rows that have not been removed."""
        index = self._index
        if column and isinstance(index, SegmentedIndex) and len(index.rows) < column.length:
            return Labels(column.classes, column.room[index.segments.living_ids()])
        return column and column.labels

    def _declared(self) -> list[int]:
        return np.flatnonzero(self._class_column.declared).tolist() if self._class_column else []

    def _restore(self, labels: Labels | None, groups: Labels | None, declared: list[int]) -> None:
        segments = self._index.segments  # type: ignore[attr-defined]
        ids = segments.living_ids() if segments.shape[0] < segments.issued else None
        mask = labels and np.isin(np.arange(len(labels.classes)), declared)
        self._class_column = labels and Column.of(labels, ids, segments.issued, mask)
        self._group_column = groups and Column.of(groups, ids, segments.issued)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, training rows included, to one file for `KNN.load`.

        If the save fails or is killed, a file already at `path` stays as it was.
        """
        view = self._snapshot()
        view._queries(None)
        segments = view._local_index("save").segments
        if callable(view.weights):
            name = getattr(view.weights, "__name__", repr(view.weights))
            raise TypeError(
                f"The callable weights={name} cannot be saved, as the file holds no code. Save "
                "with weights='uniform', and set the callable again after loading."
            )
        names = getattr(view, "feature_names_in_", None)
        stored = StoredModel(
            {name: getattr(view, name) for name in PARAMETERS},
            segments.whole(),
            segments.held_and_magnitude()[1],
            view._living(view._class_column),
            None if names is None else names.tolist(),
            view._living(view._group_column),
            view._declared(),
            segments.living_ids() if segments.shape[0] < segments.issued else None,
            segments.issued,
        )
        write_model(path, stored)

    @classmethod
    def load(cls, path: str | os.PathLike[str], mmap: bool = False) -> Self:
        """Open a file written by `save`. No code in it is run.

        Parameters
        ----------
        path : str or path
        mmap : bool, default=False
            Map the training rows instead of reading them. Their checksum is then not verified.
        """
        return read_model(path, mmap, functools.partial(cls._from_stored, mapped=mmap))

    @classmethod
    def _from_stored(cls, stored: StoredModel, mapped: bool) -> Self:
        model = cls(**stored.parameters)
        held = sum(each.codes.nbytes for each in (stored.labels, stored.groups) if each)
        local = LocalIndex(stored.rows, model._metric(), held, deferred=mapped)
        model._adopt(index_of(Segments.of(local, stored.ids, stored.issued)))
        model.n_features_in_ = stored.rows.shape[1]
        if stored.feature_names is not None:
            model.feature_names_in_ = np.array(stored.feature_names, object)
        model._restore(stored.labels, stored.groups, stored.declared)
        return model

    def __getstate__(self) -> dict[str, Any]:
        view = self._copy()
        state = SearchEstimator.__getstate__(view)
        if state.pop("_class_column", None):
            state |= zip(
                ("classes_", "_codes"), view._living(view._class_column) or (), strict=True
            )
        if state.pop("_group_column", None):
            state |= {"_groups": tuple(view._living(view._group_column) or ()), "_format": 2}
        if declared := view._declared():
            state |= {"_declared_codes": declared, "_format": 2}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        labels = Labels(state.pop("classes_"), state.pop("_codes")) if "_codes" in state else None
        groups, declared = state.pop("_groups", None), state.pop("_declared_codes", [])
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._restore(labels, groups and Labels(*groups), declared)
