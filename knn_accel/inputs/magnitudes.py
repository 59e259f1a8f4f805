"""Refuse values that have no distance: infinity, sizes that overflow float64, and mostly NaN."""

import functools
import math
import warnings
from collections.abc import Sequence
from threading import Event
from typing import assert_never

import numpy as np

from ..arrays import Array, ceil_div, spans
from ..metrics import MOST_BITS, Metric, Primitive
from ..threads import run_tasks
from .foreign import device_of, on_device_of, to_host
from .places import check_radians

# Small enough that the second of min and max reads from cache, and that Ctrl-C is prompt.
CHUNK_VALUES = 2**17
# Fewer values than this are read sooner than another thread wakes up.
TASK_VALUES = 2**19
# Just short of overflow, which leaves room for the rounding in any sum.
LARGEST_RANK = np.finfo(np.float64).max * (1 - 2.0**-20)
NAN_REMEDY = (
    "Fill or drop such values, or search with metric='nan_euclidean', which skips them. "
    "knn_accel.impute.KNNImputer fills them from neighbours."
)
HALF_INFINITY_BITS = 0x7C00


def row_chunks(table: Array) -> list[slice]:
    return list(spans(len(table), max(1, CHUNK_VALUES // table.shape[1])))


def _chunk_magnitude(chunk: Array, allow_nan: bool) -> float:
    if chunk.dtype == np.float16:  # NumPy compares halves slowly; their bits sort the same way
        bits = chunk.view(np.uint16) & 0x7FFF
        if allow_nan:
            bits[bits > HALF_INFINITY_BITS] = 0
        return float(bits.max().view(np.float16))
    if allow_nan:
        return float(np.fmax.reduce(abs(chunk), axis=None, initial=0))
    return max(-float(chunk.min()), float(chunk.max()))


def _device_magnitude(table: Array) -> float:
    """NaN if any value is. One reduction each way allocates nothing of the table's size."""
    with on_device_of(table):
        return max(-float(table.min()), float(table.max())) if len(table) else 0.0


def _magnitude_on_threads(table: np.ndarray, threads: int) -> float:
    """NaN if any value is. It allocates nothing, for values wider than float16."""

    def measure(share: Array, cancelled: Event) -> float:
        chunks = (share[span] for span in row_chunks(share) if not cancelled.is_set())
        return np.max([_chunk_magnitude(chunk, allow_nan=False) for chunk in chunks], initial=0)

    size = max(ceil_div(len(table), threads), ceil_div(TASK_VALUES, table.shape[1]))
    tasks = [functools.partial(measure, table[span]) for span in spans(len(table), size)]
    return float(np.max(run_tasks(tasks, threads)))


def finite_magnitude(
    table: Array, names: Sequence[object] | None = None, allow_nan: bool = False, threads: int = 1
) -> float:
    """An upper bound on the absolute values in `table`, which must be finite, or NaN if allowed.

    An error gives the column's name, if there are `names`, or else its number.
    """
    if table.dtype.kind != "f":
        return 2.0 ** (8 * table.dtype.itemsize)
    if device_of(table) is not None and math.isfinite(magnitude := _device_magnitude(table)):
        return magnitude
    may_share = isinstance(table, np.ndarray) and table.itemsize > 2 and not allow_nan
    if may_share and threads > 1 and table.size > TASK_VALUES:
        magnitude = _magnitude_on_threads(table, threads)
        if math.isfinite(magnitude):
            return magnitude
    largest = 0.0
    for span in row_chunks(table):
        chunk = to_host(table[span])
        magnitude = _chunk_magnitude(chunk, allow_nan)
        if not math.isfinite(magnitude):
            with np.errstate(over="ignore"):
                values = chunk.astype(np.float64)
            is_refused = np.isinf(values) if allow_nan else ~np.isfinite(values)
            row, column = np.argwhere(is_refused)[0].tolist()
            name = names[column] if names else column
            place = f"first in row {span.start + row}, column {name!r}"
            if np.isnan(values[row, column]):
                raise ValueError(f"X contains NaN, {place}. {NAN_REMEDY}")
            raise ValueError(f"X contains infinity, {place}. Fill or drop such values.")
        largest = max(largest, magnitude)
    return largest


def corners_of(table: Array) -> Array:
    """The least and the greatest value of each feature, as two float64 host rows.

    Missing values are skipped, so an entry is NaN only if its feature has no value at all.
    """
    with on_device_of(table):
        ends = table.min(axis=0), table.max(axis=0)
    corners = np.array([to_host(end) for end in ends], np.float64)
    if np.isnan(corners).any():
        for span in row_chunks(table):
            values = np.vstack([corners, to_host(table[span])], dtype=np.float64)
            corners = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    return corners


def check_suits(metric: Metric, table: Array, from_file: bool = False) -> None:
    """Refuse a table of finite values that is not what the metric measures.

    Rows `from_file` may have any longitude, since models with such rows have been saved.
    """
    features = table.shape[1]
    if metric.packed and len(table) and table.dtype != np.uint8:
        raise TypeError(
            f"This metric takes packed bits as uint8, but X has dtype {table.dtype}. Pack booleans "
            "with np.packbits(X, axis=1), or see wider words as bytes with X.view(np.uint8)."
        )
    if metric.primitive is Primitive.SETS and features * (8 if metric.packed else 1) >= MOST_BITS:
        raise ValueError(f"Jaccard distance takes rows of fewer than {MOST_BITS:,} bits.")
    if metric.on_sphere and features != 2:
        raise ValueError(
            f"haversine needs 2 columns, latitude and longitude, but X has {features}."
        )
    for span in row_chunks(table) if metric.on_sphere else ():
        if not check_radians(metric, to_host(table[span]), span.start, longitudes=not from_file):
            break  # one warning is enough


def _farthest_ranks(metric: Metric, points: Array, low: Array, high: Array) -> Array:
    """For each point, a bound on |rank| to anywhere in the box from `low` to `high`."""
    gaps = np.maximum(abs(points - low), abs(points - high))
    match metric.primitive:
        case Primitive.PRODUCTS:
            return (abs(points) * np.maximum(abs(low), abs(high))).sum(axis=-1)
        case Primitive.MAXIMUM | Primitive.UNEQUAL | Primitive.BITS | Primitive.SETS:
            return gaps.max(axis=-1)
        case Primitive.SQUARES | Primitive.ABSOLUTES | Primitive.POWERS:
            return (gaps**metric.p).sum(axis=-1)
        case Primitive.SHARED_SQUARES:  # the widest gap may be the only one that a row shares
            return np.fmax.reduce(gaps, axis=-1, initial=0) ** 2 * gaps.shape[-1]
    assert_never(metric.primitive)


def may_overflow(metric: Metric, features: int, magnitude: float) -> bool:
    """Whether a rank between rows with no value larger than `magnitude` could overflow."""
    if metric.unit_rows or metric.primitive.counts:
        return False
    degree = 2 if metric.primitive is Primitive.PRODUCTS else metric.p
    # Below p = 1 the root is larger than the rank, and overflows first.
    exponent = max(degree, 1) * (math.log2(max(magnitude, 1)) + 1)
    return exponent + math.log2(features) / min(degree, 1) >= 1023


def refuse_overflow(metric: Metric, queries: Array, corners: Array) -> None:
    """Raise if a query's rank to the far side of the box between two `corners` overflows."""
    degree = 2 if metric.primitive is Primitive.PRODUCTS else metric.p
    low, high = corners
    for span in row_chunks(queries):
        with np.errstate(over="ignore"):
            points = to_host(queries[span]).astype(np.float64)
            ranks = _farthest_ranks(metric, points, low, high)
        if (ranks > LARGEST_RANK ** min(degree, 1)).any():
            peak = np.nanmax(abs(np.vstack([corners, points])))
            raise ValueError(
                f"Distances from X overflow float64, with values of up to {peak:.3g}. Scale the "
                "data down" + (", or use a p nearer 1." if metric.p not in (1, 2) else ".")
            )


def may_underflow(metric: Metric, *dtypes: np.dtype) -> bool:
    """Whether to look for lost terms. No gap between float32 values or integers is below 2⁻¹⁴⁹."""
    if not metric.warns_of_underflow:
        return False
    wide = any(dtype.kind == "f" and dtype.itemsize > 4 for dtype in dtypes)
    return not (metric.primitive.counts or metric.on_sphere) and (wide or metric.p * 149 > 1074)


def warn_of_underflow(metric: Metric, queries: Array, neighbours: Array) -> None:
    """Warn if pairs of host rows, all of rank 0, have that only because their terms underflow."""
    if metric.allows_nan:
        lost = (abs(queries.astype(float) - neighbours) > 0).any()
    elif metric.primitive.of_gaps:
        lost = not metric.unit_rows and (queries.astype(float) != neighbours.astype(float)).any()
    else:
        with np.errstate(under="ignore"):
            products = queries.astype(float) * neighbours
        lost = (((queries != 0) & (neighbours != 0)).any(axis=1) & ~products.any(axis=1)).any()
    if lost:
        warnings.warn(
            "Distances between different rows underflow float64 to 0, so the neighbours are merely "
            "the first rows. Scale the data up"
            + (", or use a smaller p." if metric.p > 2 else "."),
            stacklevel=2,
        )
