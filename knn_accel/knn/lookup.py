"""Reading back what a model knows about some of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..index.index import Index
from ..index.reducing import ABSENT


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
    """

    indices: Array
    ids: Array | None
    labels: Array | None
    groups: Array | None


def look_up(index: Index, indices: Array, y_column: str) -> Lookup:
    present = indices != ABSENT
    found = indices[present]
    index.check_living(found)

    def placed(values: Array) -> Array:
        shape = (*indices.shape, *values.shape[1:])
        if len(found) == indices.size:
            return values.reshape(shape)
        dtype = values.dtype if values.dtype.kind in "fmM" else object
        nothing: Any = np.array(None, dtype)  # any number or string might be some row's
        result = np.ma.array(np.full(shape, nothing), mask=True, fill_value=nothing)
        result[present] = values
        return result

    values = {name: placed(column.at(found)) for name, column in index.columns.items()}
    return Lookup(indices, values.get("ids"), values.get(y_column), values.get("groups"))
