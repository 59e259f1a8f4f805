"""The numbers that a regressor predicts."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from ..arrays import Array
from .foreign import to_host
from .frames import as_frame, has_times
from .labels import refuse_sparse
from .room import extended, filled, spread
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
    y = to_host(y)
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


class TargetColumn(NamedTuple):
    """The targets of each index. Those of a removed row mean nothing."""

    room: Array
    length: int

    @classmethod
    def of(cls, targets: Array, indices: Array | None = None, issued: int = 0) -> "TargetColumn":
        """A column of these targets. With `indices`, they belong to those of `issued` indices."""
        room = spread(targets, indices, issued)
        return cls(room, len(room))

    @property
    def values(self) -> Array:
        return filled(self.room, self.length)

    def appended(self, targets: Array) -> "TargetColumn":
        if not len(targets):
            return self
        if targets[0].size != self.room[0].size:
            raise ValueError(
                f"y has {targets[0].size} targets for each row, but the model was fitted with "
                f"{self.room[0].size}."
            )
        added = targets.reshape(len(targets), *self.room.shape[1:])
        return TargetColumn(extended(self.room, self.length, added), self.length + len(added))
