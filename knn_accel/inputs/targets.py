"""The numbers that a regressor predicts."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from ..arrays import Array
from .arrow import for_numpy
from .frames import as_frame, has_times
from .labels import refuse_sparse
from .tables import first_masked_row
from .times import starts_with_time


def _are_times(y: Any) -> bool:
    y = y.to_frame() if nw.dependencies.is_polars_series(y) else y
    if (frame := as_frame(y)) is not None:
        return has_times(frame)
    return starts_with_time(np.asarray(y[:1] if isinstance(y, list | tuple) else y))


def as_targets(y: Any, count: int) -> Array:
    """A float64 copy of y, which has `count` rows of finite numbers."""
    refuse_sparse(y)
    y = for_numpy(y)
    if _are_times(y):
        raise TypeError(
            "y holds dates or durations, whose mean would come back as a number with no unit. "
            "Convert them first, as with y / np.timedelta64(1, 's'), and drop any that are missing."
        )
    targets = check_array(
        y,
        dtype=np.float64,
        ensure_2d=False,
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name="y",
    ).copy()  # with copy=True, it can still return the memory of a pandas series
    if len(targets) != count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count} rows, {len(targets)} targets."
        )
    row = first_masked_row(y)
    if row is None and not (finite := np.isfinite(targets)).all():
        row = int(np.nonzero(~finite)[0][0])
    if row is not None:
        raise ValueError(f"y has NaN, infinity or a masked value, first in row {row}.")
    return targets
