"""What files and pickles hold of an index: its living rows, and their columns."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..arrays import Array
from ..core.memory_maps import read_only
from ..core.rows import Rows
from ..core.sparse_rows import SparseRows
from ..index.columns import Column, StoredColumn, TargetColumn
from ..index.id_column import IdColumn
from ..index.index import ExternalRows, Index
from ..index.label_columns import ClassColumn, GroupColumn
from ..index.segments import Segments
from ..metrics import resolve_metric

# A column's kind is the part of its name before any slash.
COLUMN_KINDS: dict[str, type[Column]] = {
    "classes": ClassColumn,
    "targets": TargetColumn,
    "groups": GroupColumn,
    "ids": IdColumn,
}


class Snapshot(NamedTuple):
    """Built-in types and host arrays, which depend on no backend and no machine."""

    rows: dict[str, Array]
    """`Rows.arrays`."""
    features: int
    metric: tuple[str, float]
    indices: Array | None
    """The rows' indices, if any row has been removed."""
    next_index: int

    @classmethod
    def of(cls, segments: Segments) -> "Snapshot":
        rows = {name: read_only(each) for name, each in segments.living_part().arrays().items()}
        indices = None if segments.count == segments.next_index else segments.living_indices()
        metric = segments.metric.parameters
        return cls(rows, segments.features, metric, indices, segments.next_index)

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
        return Segments.restored(rows, metric, self.indices, self.next_index, verify)


def stored_columns(index: Index) -> dict[str, StoredColumn]:
    table = index.table
    indices = None if table.count == table.next_index else table.indices[:]
    return {name: column.stored(indices) for name, column in index.columns.items()}


def restored_index(table: Segments | ExternalRows, stored: Mapping[str, StoredColumn]) -> Index:
    indices = None if table.count == table.next_index else table.indices[:]
    columns = {
        name: COLUMN_KINDS[name.partition("/")[0]].restored(column, indices, table.next_index)
        for name, column in stored.items()
    }
    return Index.of(table, columns)
