"""A fitted model's record, to and from what saved files and pickles hold: its living rows alone."""

from typing import Any

import numpy as np

from ..engine.local import LocalIndex
from ..estimator import local_index, pickled_index, pop_pickled_index
from ..inputs.column import Column, GroupColumn
from ..inputs.ids import IdColumn
from ..inputs.labels import Labels
from ..inputs.targets import TargetColumn
from ..metrics import resolve_metric
from ..storage import StoredColumns, StoredModel
from .fitted import Fitted, Targets


def _stored_columns(fitted: Fitted) -> StoredColumns:
    living, targets = fitted.living_indices(), fitted.targets
    columns = StoredColumns(
        groups=fitted.groups.labels_at(living) if fitted.groups else None,
        ids=fitted.of_living_rows(fitted.ids.values) if fitted.ids else None,
    )
    if isinstance(targets, Column):
        declared = np.flatnonzero(targets.declared).tolist()
        return columns._replace(labels=targets.labels_at(living), declared=declared)
    return columns._replace(targets=fitted.of_living_rows(targets.values)) if targets else columns


def _restored(
    index: LocalIndex, metric_parameters: tuple[str, float], columns: StoredColumns
) -> Fitted:
    living, issued = Fitted(index, metric_parameters).living_indices(), index.issued
    targets: Targets | None = None
    if columns.labels:
        declared = np.isin(np.arange(len(columns.labels.classes)), columns.declared)
        targets = Column.of(columns.labels, living, issued, declared)
    elif columns.targets is not None:
        targets = TargetColumn.of(columns.targets, living, issued)
    groups = GroupColumn.of(columns.groups, living, issued) if columns.groups else None
    ids = None if columns.ids is None else IdColumn.of(columns.ids, living, issued)
    return Fitted(index, metric_parameters, targets, groups, ids)


def to_file(fitted: Fitted, parameters: dict[str, Any], names: list[str] | None) -> StoredModel:
    segments = local_index(fitted.index, "save").segments
    return StoredModel(
        parameters,
        segments.living_part(),
        names,
        fitted.living_indices(),
        segments.issued,
        _stored_columns(fitted),
    )


def from_file(stored: StoredModel, metric: Any, p: Any) -> Fitted:
    """Mapped rows are checked at their first use."""
    columns = stored.columns
    label_bytes = sum(each.codes.nbytes for each in (columns.labels, columns.groups) if each)
    label_bytes += 0 if columns.targets is None else columns.targets.nbytes
    index = LocalIndex.restored(
        stored.rows,
        resolve_metric(metric, p),
        label_bytes,
        indices=stored.indices,
        issued=stored.issued,
        verify=stored.verify,
    )
    if stored.verify is None:
        index.segments.check_rows()
    return _restored(index, (metric, float(p)), columns)


def to_pickle(fitted: Fitted) -> dict[str, Any]:
    """Entries for a pickle's state."""
    state = pickled_index(fitted.index) | {"_fitted_metric": fitted.metric_parameters}
    columns = _stored_columns(fitted)
    if columns.labels:
        state |= {"classes_": columns.labels.classes, "_codes": columns.labels.codes}
    if columns.groups:
        state |= {"_groups": tuple(columns.groups)}
    if columns.declared:
        state |= {"_declared_codes": columns.declared}
    if columns.targets is not None:
        state |= {"_targets": columns.targets}
    if columns.ids is not None:
        state |= {"_own_ids": columns.ids}
    return state


def pop_from_pickle(state: dict[str, Any]) -> Fitted:
    metric_parameters = state.pop("_fitted_metric")
    index = pop_pickled_index(state, resolve_metric(*metric_parameters))
    columns = StoredColumns(
        labels=Labels(state.pop("classes_"), state.pop("_codes")) if "_codes" in state else None,
        declared=state.pop("_declared_codes", []),
        targets=state.pop("_targets", None),
        groups=Labels(*state.pop("_groups")) if "_groups" in state else None,
        ids=state.pop("_own_ids", None),
    )
    return _restored(index, metric_parameters, columns)
