"""An estimator's pickle. It names no internal class, so those stay free to change."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..index.columns import StoredColumn
from ..index.index import ExternalRows
from ..index.segments import Segments
from . import migrate
from .snapshot import Snapshot, restored_index, stored_columns

OpenTable = Callable[[dict[str, Any]], Segments | ExternalRows]


def open_segments(stored: dict[str, Any]) -> Segments:
    return Snapshot(**stored).restored()


def to_state(attributes: Mapping[str, Any]) -> dict[str, Any]:
    state = {**attributes, "_format": migrate.FORMAT}
    if index := state.get("_index"):
        stored = getattr(index.table, "stored", None)  # rows that scikit-learn searches
        table = stored() if stored else Snapshot.of(index, "Pickling")._asdict()
        columns = {name: tuple(column) for name, column in stored_columns(index).items()}
        state["_index"] = {"table": table, "columns": columns}
    return state


def from_state(
    state: Mapping[str, Any], owner: type, open_table: OpenTable = open_segments
) -> dict[str, Any]:
    """The attributes of an estimator of the class `owner`."""
    parameters = inspect.signature(owner).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    attributes = migrate.newest_state(state, defaults)
    if stored := attributes.get("_index"):
        columns = {name: StoredColumn(*fields) for name, fields in stored["columns"].items()}
        table = stored["table"]
        numbering = table.get("indices"), table.get("next_index", 0)
        attributes["_index"] = restored_index(open_table(table), columns, *numbering)
    return attributes
