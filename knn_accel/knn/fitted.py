"""All that a fitted model knows, as one record that never changes."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array, spans
from ..engine.index import Index
from ..engine.local import LocalIndex
from ..estimator import local_index
from ..inputs.column import Column, GroupColumn
from ..inputs.foreign import to_host
from ..inputs.ids import UNKNOWN, IdColumn, as_ids
from ..inputs.labels import CHUNK_LABELS, Labels, encode_labels, shared_if_single
from ..inputs.matching import UNSEEN
from ..inputs.ownership import mapped_path
from ..inputs.rows import Rows
from ..inputs.targets import TargetColumn, as_targets

Targets: TypeAlias = Column | TargetColumn


def _is_given(column: object, values: object, name: str) -> bool:
    """Whether an append has values for a column, as it must if and only if the model has one."""
    if column is None and values is not None:
        raise ValueError(f"The model was fitted without {name}, so partial_fit cannot take {name}.")
    if column is not None and values is None:
        raise ValueError(f"The model was fitted with {name}, so partial_fit needs {name}.")
    return values is not None


def _as_list(values: Any) -> Any:
    """One id or group, or any collection of them, as a sequence."""
    values = bytes(values) if isinstance(values, bytearray) else to_host(values)
    if isinstance(values, str | bytes) or not np.iterable(values):
        return [values]
    is_sequence = isinstance(values, list | tuple) or hasattr(values, "__array__")
    return values if is_sequence else list(values)


@dataclass(frozen=True)
class Fitted:
    """A query reads it once, and an update replaces it. Each column has an entry for each index."""

    index: Index
    metric_parameters: tuple[str, float]
    """`metric` and `p`, as they were."""
    targets: Targets | None = None
    groups: GroupColumn | None = None
    ids: IdColumn | None = None

    def living_indices(self) -> Array | None:
        """The indices of the rows that have not been removed, unless that is all of them."""
        index = self.index
        if isinstance(index, LocalIndex) and index.segments.living < index.issued:
            return index.segments.living_indices()
        return None

    def of_living_rows(self, by_index: Array) -> Array:
        """The entries of the living rows, from an array that has one for each index."""
        count = self.index.rows.count
        if count == self.index.issued:
            return by_index
        values = np.empty((count, *by_index.shape[1:]), by_index.dtype)
        for span in spans(count, CHUNK_LABELS):
            values[span] = by_index[self.index.indices[span]]
        return values

    def mapped_paths(self) -> list[str]:
        parts = local_index(self.index, "save").segments.parts
        return [path for part in parts if (path := mapped_path(part.store.rows.stored))]

    def check_living(self, indices: Array) -> None:
        if isinstance(self.index, LocalIndex):
            self.index.segments.check_living(indices)
        elif ((indices < 0) | (indices >= self.index.issued)).any():
            raise IndexError(f"indices must be in range({self.index.issued}).")

    def appended(self, rows: Rows, y: Any, groups: Any, ids: Any) -> "Fitted":
        index = local_index(self.index, "partial_fit")
        if rows.count:
            index = index.appended(rows)
        changes: dict[str, Any] = {"index": index}
        if _is_given(self.targets, y, "y") and self.targets:
            if isinstance(self.targets, Column):
                changes["targets"] = self.targets.appended(encode_labels(y, rows.count), "y")
            else:
                changes["targets"] = self.targets.appended(as_targets(y, rows.count))
        if _is_given(self.groups, groups, "groups") and self.groups:
            groups = shared_if_single(groups, self.groups.classes)
            labels = encode_labels(groups, rows.count, "groups")
            changes["groups"] = self.groups.appended(labels, "groups")
        if _is_given(self.ids, ids, "ids") and self.ids:
            changes["ids"] = self.ids.appended(as_ids(ids, rows.count), index.segments.is_living)
        return replace(self, **changes)

    def without(self, indices: Array) -> "Fitted":
        indices = np.unique(indices)
        index = local_index(self.index, "remove").without(indices)
        targets = (
            self.targets.without(indices) if isinstance(self.targets, Column) else self.targets
        )
        groups = self.groups and self.groups.without(indices)
        return replace(self, index=index, targets=targets, groups=groups)

    def indices_of_ids(self, given: Any) -> Array:
        if self.ids is None:
            raise ValueError("The model has no ids. Call fit(X, y, ids=...).")
        listed = _as_list(given)
        ids = as_ids(listed, len(listed))
        indices = self.ids.find(ids, local_index(self.index, "remove").segments.is_living)
        if len(unknown := np.flatnonzero(indices == UNKNOWN)):
            raise KeyError(f"No row has the id {ids.item(unknown[0])!r}.")
        return indices

    def indices_in_groups(self, given: Any) -> Array:
        if self.groups is None:
            raise ValueError("The model has no groups. Call fit(X, y, groups=...).")
        is_single = shared_if_single(given, self.groups.classes) is not given
        listed = [given] if is_single else _as_list(given)
        keys = self.groups.codes_of(listed, len(listed), "groups")
        if len(unknown := np.flatnonzero(keys == UNSEEN)):
            raise KeyError(f"No row is in the group {to_host(list(listed)[unknown[0]])!r}.")
        wanted = np.zeros(len(self.groups.counts), bool)
        wanted[keys] = True
        codes = self.groups.codes
        chunks = spans(len(codes), CHUNK_LABELS)
        indices = np.concatenate([np.flatnonzero(wanted[codes[s]]) + s.start for s in chunks])
        return indices[local_index(self.index, "remove").segments.is_living(indices)]


def labels_of(column: Column | GroupColumn, indices: Array) -> Array:
    labels: Labels = column.labels_at(indices)
    return labels.classes[labels.codes]
