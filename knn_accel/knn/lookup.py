"""Reading back what a model knows about some of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..index.attribute_column import ATTRIBUTE_PREFIX, AttributeColumn
from ..index.columns import Column
from ..index.id_column import IdColumn
from ..index.index import Index
from ..index.label_columns import GroupColumn
from ..index.reducing import ABSENT
from ..index.segments import Segments


@dataclass(frozen=True, eq=False)
class Lookup:
    """What `lookup` returns. Each array has the shape of the indices that it was given.

    If any index is −1, the other arrays are NumPy masked arrays, which are masked there. Under the
    mask is NaN for floats and NaT for dates. Other values are held as objects, with None there.

    Attributes
    ----------
    indices : int64 array
    ids, groups : array, or None if the model was fitted without them
    labels : array, or None if the model was fitted without y
        A regressor's are its targets, with a last axis if it has several.
    attributes : dict of arrays
        Dates that had a time zone are in UTC.
    """

    indices: Array
    ids: Array | None
    labels: Array | None
    groups: Array | None
    attributes: dict[str, Array]


def attributes_of(index: Index) -> dict[str, AttributeColumn]:
    return {
        name.removeprefix(ATTRIBUTE_PREFIX): column
        for name, column in index.columns.items()
        if isinstance(column, AttributeColumn)
    }


def values_at(column: Column | None, indices: Array) -> Array | None:
    """A column's values in the shape of some indices, masked where those are ABSENT."""
    if column is None:
        return None
    present = indices != ABSENT
    values = column.at(indices[present])
    shape = (*indices.shape, *values.shape[1:])
    if len(values) == indices.size:
        return values.reshape(shape)
    dtype = values.dtype if values.dtype.kind in "fmM" else object
    nothing: Any = np.array(None, dtype)  # any number or string might be some row's
    result = np.ma.array(np.full(shape, nothing), mask=True, fill_value=nothing)
    result[present] = values
    return result


def look_up(index: Index, public: Array, y_column: str) -> Lookup:
    indices, present = np.full(public.shape, ABSENT), public != ABSENT
    indices[present] = index.from_public(public[present])
    ids, labels, groups = (
        values_at(index.columns.get(name), indices) for name in ("ids", y_column, "groups")
    )
    attributes: dict[str, Any] = {
        name: values_at(column, indices) for name, column in attributes_of(index).items()
    }
    return Lookup(public, ids, labels, groups, attributes)


def rows_named(index: Index, name: str, given: Any) -> Array:
    """The indices of the living rows that have some "ids", or are in some "groups"."""
    column, table = index.columns.get(name), index.table
    if not isinstance(column, IdColumn | GroupColumn):
        raise ValueError(f"The model has no {name}. Call fit(X, y, {name}=...).")
    is_living = table.is_living if isinstance(table, Segments) else lambda found: found >= 0
    return column.find(given, is_living)
