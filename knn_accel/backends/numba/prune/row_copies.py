"""Plain arrays of a table's points, from which trees and projections are worked out."""

import numpy as np
from numpy.typing import DTypeLike

from knn_accel.arrays import Array
from knn_accel.backends.frame import Frame
from knn_accel.metrics import Metric, Primitive
from knn_accel.threads import for_each_span, task_size

from ..exact import topk
from ..exact.reading import Table, open_table, read
from ..jit import kernel
from ..jit.array_types import Float64_1D, Float64_2D, Float_2D, Int64_1D
from ..jit.signatures import Out

# Sums of squares of such values are far from overflowing float32.
CLIP = 2.0**30
# Fewer values than this are copied sooner than another thread wakes up.
TASK_VALUES = 2**17


@kernel
def _copy_framed(
    table: Table,
    chosen: Int64_1D,
    frame: tuple[Float64_1D, float, float],
    points: Out[Float64_2D],
    out: Out[Float_2D],
) -> None:
    (centre, scale, limit), done = frame, 0
    while done < len(chosen):
        for point in points[: read(table, chosen[done:], points)]:
            for j in range(table.features):
                value = ((point[j] if point[j] == point[j] else 0.0) - centre[j]) * scale
                out[done, j] = min(max(value, -limit), limit)
            done += 1


def copy_rows(
    table: Table, chosen: Array, dtype: DTypeLike, threads: int, frame: Frame | None = None
) -> Array:
    """The points of some rows, with no padding and with 0 for NaN. In a frame, they are clipped."""
    out = np.empty((len(chosen), table.features), dtype)
    change = (frame.centre, frame.scale, CLIP) if frame else (np.zeros(table.width), 1.0, np.inf)

    def fill(span: slice) -> None:
        _copy_framed(table, chosen[span], change, topk.new_scratch(table.width).points, out[span])

    size = task_size(len(chosen), TASK_VALUES // table.width + 1, threads)
    for_each_span(fill, len(chosen), size, threads)
    return out


def framed(points: Array, frame: Frame) -> Array:
    """The same in float32, for some points."""
    table = open_table(points[:, : len(frame.centre)], Metric(Primitive.SQUARES))
    return copy_rows(table, np.arange(len(points)), np.float32, 1, frame)
