"""Reading back what a model knows about some of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..answers.questions import ABSENT
from ..arrays import Array
from ..inputs.column import Column
from .fitted import Fitted, labels_of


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


def look_up(fitted: Fitted, indices: Array) -> Lookup:
    present = indices != ABSENT
    found = indices[present]
    fitted.check_living(found)

    def placed(values: Array) -> Array:
        shape = (*indices.shape, *values.shape[1:])
        if len(found) == indices.size:
            return values.reshape(shape)
        dtype = values.dtype if values.dtype.kind in "fmM" else object
        nothing: Any = np.array(None, dtype)  # any number or string might be some row's
        result = np.ma.array(np.full(shape, nothing), mask=True, fill_value=nothing)
        result[present] = values
        return result

    targets, ids, labels, groups = fitted.targets, None, None, None
    if fitted.ids:
        ids = placed(fitted.ids.values[found])
    if isinstance(targets, Column):
        labels = placed(labels_of(targets, found))
    elif targets:
        labels = placed(targets.values[found])
    if fitted.groups:
        groups = placed(labels_of(fitted.groups, found))
    return Lookup(indices, ids, labels, groups)
