"""What files and pickles hold of an index: its living rows, and their columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..arrays import Array
from ..core.memory_maps import read_only
from ..core.rows import Rows
from ..core.sparse_rows import SparseRows
from ..index.attribute_column import AttributeColumn
from ..index.columns import Column, StoredColumn, TargetColumn
from ..index.id_column import IdColumn
from ..index.index import ExternalRows, Index
from ..index.label_columns import ClassColumn, GroupColumn
from ..index.public_indices import PublicIndices
from ..index.segments import Segments
from ..metrics import resolve_metric

# A column's kind is the part of its name before any slash.
COLUMN_KINDS: dict[str, type[Column]] = {
    "classes": ClassColumn,
    "targets": TargetColumn,
    "groups": GroupColumn,
    "ids": IdColumn,
    "attributes": AttributeColumn,
}


class Snapshot(NamedTuple):
    """Built-in types and host arrays, which depend on no backend and no machine."""

    rows: dict[str, Array]
    """`Rows.arrays`."""
    features: int
    metric: tuple[str, float]
    indices: Array | None
    """The rows' public indices, if any row has been removed."""
    next_index: int

    @classmethod
    def of(cls, index: Index, action: str) -> "Snapshot":
        segments, next_index = index.segments(action), index.next_public_index
        rows = {name: read_only(each) for name, each in segments.living_part().arrays().items()}
        is_whole = segments.count == next_index
        indices = None if is_whole else index.to_public(segments.living_indices())
        return cls(rows, segments.features, segments.metric.parameters, indices, next_index)

    def restored(self, verify: Callable[[], None] | None = None) -> Segments:
        """The rows are checked at their first use, by `verify` too."""
        values = self.rows["rows"]
        rows: Rows
        if "offsets" in self.rows:
            columns, offsets = self.rows["columns"], self.rows["offsets"]
            rows = SparseRows.restored(values, columns, offsets, self.features)
        elif values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "biuf":
            raise ValueError("its rows are not a table of numbers")
        else:
            rows = Rows(values)
        metric = resolve_metric(*self.metric)
        return Segments.restored(rows, metric, verify)


def stored_columns(index: Index) -> dict[str, StoredColumn]:
    table = index.table
    indices = None if table.count == table.next_index else table.indices[:]
    return {name: column.stored(indices) for name, column in index.columns.items()}


def restored_index(
    table: Segments | ExternalRows,
    stored: Mapping[str, StoredColumn],
    indices: Array | None,
    next_index: int,
) -> Index:
    """`indices` and `next_index` are a `Snapshot`'s."""
    kinds = {name: COLUMN_KINDS[name.partition("/")[0]] for name in stored}
    index = Index.of(table, {name: kinds[name].restored(stored[name]) for name in stored})
    if indices is None:
        return index
    return replace(index, public=PublicIndices(indices, next_index - len(indices)))
