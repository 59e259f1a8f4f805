"""The sizes of a table's values, and the refusal of those that have no distance, such as NaN."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from threading import Event

import numpy as np

from ..arrays import Array, ceil_div, spans
from ..metrics import MOST_BITS, Metric, Primitive
from ..threads import NEVER_CANCELLED, run_tasks
from .devices import device_of, namespace_of, on_device_of, to_host

# Small enough that the second of min and max reads from cache, and that Ctrl-C is prompt.
CHUNK_VALUES = 2**17
DEVICE_CHUNK_VALUES, FEW_VALUES = 2**20, 2**8
# To copy columns into rows, a chunk has at least this many rows, which use whole cache lines.
LEAST_COLUMN_RUN = 64
# Fewer values than this are read sooner than another thread wakes up.
TASK_VALUES = 2**19
NAN_REMEDY = (
    "Fill or drop such values, or search with metric='nan_euclidean', which skips them. "
    "knn_accel.impute.KNNImputer fills them from neighbours."
)
HALF_INFINITY_BITS = 0x7C00
# In float32, π rounds up. Longitudes may run from −π to π, or from 0 to 2π.
HALF_TURN = float(np.float32(np.pi))
POLE, FULL_TURN = HALF_TURN / 2, 2 * HALF_TURN


def row_chunks(table: Array) -> list[slice]:
    return list(spans(len(table), max(1, CHUNK_VALUES // table.shape[1])))


def _is_narrow_integer(dtype: np.dtype) -> bool:
    return dtype.kind != "f" and dtype.itemsize < 8


def _chunk_magnitude(chunk: Array, allow_nan: bool) -> float:
    if _is_narrow_integer(chunk.dtype):  # no value of such a type needs any care
        return 2.0 ** (8 * chunk.dtype.itemsize)
    if chunk.dtype == np.float16:  # NumPy compares halves slowly; their bits sort the same way
        bits = chunk.view(np.uint16) & 0x7FFF
        if allow_nan:
            bits[bits > HALF_INFINITY_BITS] = 0
        return float(bits.max().view(np.float16))
    if allow_nan and chunk.dtype.kind == "f":
        return float(np.fmax.reduce(abs(chunk), axis=None, initial=0))
    if chunk.size <= FEW_VALUES:  # for which a reduction's own cost outweighs a temporary's
        return float(np.maximum.reduce(np.fabs(chunk), axis=None))
    return max(-float(chunk.min()), float(chunk.max()))


def _device_extreme(table: Array, extreme: str, skipped: Callable[[Array], Array]) -> float:
    """The "min" or "max" of the absolute values that are not `skipped`, after one wait."""
    xp, neutral = namespace_of(table), math.inf if extreme == "min" else 0.0
    with on_device_of(table):
        found = xp.full((), neutral)
        for span in spans(len(table), max(1, DEVICE_CHUNK_VALUES // table.shape[1])):
            sizes = xp.abs(table[span])
            of_chunk = getattr(xp.where(skipped(sizes), neutral, sizes), extreme)()
            found = (xp.minimum if extreme == "min" else xp.maximum)(found, of_chunk)
        return float(found)


def _device_magnitude(table: Array, allow_nan: bool) -> float:
    """NaN if any value is, unless that is allowed. Nothing of the table's size is allocated."""
    xp = namespace_of(table)
    if allow_nan and table.dtype.kind == "f":
        return _device_extreme(table, "max", xp.isnan)
    if not len(table):
        return 0.0
    with on_device_of(table):
        lows = highs = table
        if not (table.flags.c_contiguous or table.flags.f_contiguous):
            lows, highs = table.min(axis=1), table.max(axis=1)  # CuPy would use one block for all
        return float(xp.maximum(-lows.min().astype(np.float64), highs.max()))


def _chunks(table: Array, share: slice, is_copied: bool = False) -> Iterator[tuple[slice, slice]]:
    """The rows and the columns of each chunk of a share of the rows, which follow its layout."""
    features = table.shape[1]
    height, width = max(1, CHUNK_VALUES // features), features
    is_by_columns = isinstance(table, np.ndarray) and abs(table.strides[0]) < abs(table.strides[1])
    if is_by_columns:
        run = LEAST_COLUMN_RUN if is_copied else min(share.stop - share.start, CHUNK_VALUES)
        height = max(height, run)
        width = max(1, CHUNK_VALUES // height)
    for rows in spans(share.stop, height, share.start):
        for columns in spans(features, width):
            yield rows, columns


def host_magnitude(
    table: Array, allow_nan: bool, threads: int, copy_to: Array | None = None
) -> float:
    """NaN if any value is, unless that is allowed. A chunk is measured while it is in the cache."""

    def measure(share: slice, cancelled: Event) -> float:
        magnitudes = [0.0]
        for rows, columns in _chunks(table, share, is_copied=copy_to is not None):
            if cancelled.is_set():
                break
            chunk = table[rows][:, columns]
            if copy_to is not None:
                copy_to[rows, columns] = chunk
                chunk = copy_to[rows, columns]
            magnitudes.append(_chunk_magnitude(chunk, allow_nan))
        return math.nan if any(map(math.isnan, magnitudes)) else max(magnitudes)

    count, features = table.shape
    if copy_to is None and 0 < count * features <= CHUNK_VALUES:
        return _chunk_magnitude(table[:count], allow_nan)
    # Measuring halves, or past NaN, takes temporaries, which each thread would have of its own.
    is_lean = isinstance(table, np.ndarray) and table.dtype != np.float16 and not allow_nan
    if count * features <= TASK_VALUES or not (is_lean or copy_to is not None):
        return measure(slice(0, count), NEVER_CANCELLED)
    size = max(ceil_div(count, threads), ceil_div(TASK_VALUES, features))
    tasks = [functools.partial(measure, share) for share in spans(count, size)]
    return float(np.max(run_tasks(tasks, threads)))


def finite_magnitude(
    table: Array,
    names: Sequence[object] | None = None,
    allow_nan: bool = False,
    threads: int = 1,
    copy_to: Array | None = None,
) -> float:
    """An upper bound on the absolute values in `table`, which must be finite, or NaN if allowed.

    An error gives the column's name, if there are `names`, or else its number. The same pass fills
    `copy_to`, from a host table.
    """
    if copy_to is None and _is_narrow_integer(table.dtype):
        return _chunk_magnitude(table, allow_nan)
    if device_of(table) is None:
        magnitude = host_magnitude(table, allow_nan, threads, copy_to)
    else:
        magnitude = _device_magnitude(table, allow_nan)
    if math.isfinite(magnitude):
        return magnitude
    largest = 0.0
    for span in row_chunks(table):
        chunk = to_host(table[span])
        magnitude = _chunk_magnitude(chunk, allow_nan)
        if not math.isfinite(magnitude):
            _refuse_first_value(chunk, span.start, names, allow_nan)
        largest = max(largest, magnitude)
    return largest


def _refuse_first_value(
    chunk: Array, start: int, names: Sequence[object] | None, allow_nan: bool
) -> None:
    with np.errstate(over="ignore"):
        values = chunk.astype(np.float64)
    is_refused = np.isinf(values) if allow_nan else ~np.isfinite(values)
    row, column = np.argwhere(is_refused)[0].tolist()
    place = f"first in row {start + row}, column {names[column] if names else column!r}"
    if np.isnan(values[row, column]):
        raise ValueError(f"X contains NaN, {place}. {NAN_REMEDY}")
    raise ValueError(f"X contains infinity, {place}. Fill or drop such values.")


def least_size(table: Array) -> float:
    """The least absolute value in a table that is not zero or NaN, or infinity if there is none."""
    if device_of(table) is not None and table.dtype == np.float64:  # CuPy flushes a tiny float32
        return _device_extreme(table, "min", lambda sizes: ~(sizes > 0))
    chunks = (table[rows][:, columns] for rows, columns in _chunks(table, slice(0, len(table))))
    return min((_least_of_chunk(to_host(chunk)) for chunk in chunks), default=math.inf)


def _least_of_chunk(chunk: Array) -> float:
    """Sizes sort as their bits do. Less 1, those of 0 come last, after infinity's and NaN's."""
    bits, one = np.abs(chunk, dtype=np.float64, casting="unsafe").view(np.uint64), np.uint64(1)
    bits -= one
    least = bits.min(initial=np.float64(math.inf).view(np.uint64) - one)
    return float((least + one).view(np.float64))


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


def check_suits(metric: Metric, table: Array) -> None:
    """Refuse a table of finite values that is not what the metric measures."""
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
        _check_radians(to_host(table[span]), span.start, metric.any_longitude)


def _check_radians(places: Array, start: int, any_longitude: bool) -> None:
    """Refuse host rows, numbered from `start`, that seem to be in degrees."""
    limits = [("latitude", POLE, "π/2"), ("longitude", FULL_TURN, "2π")]
    for column, (name, limit, symbol) in enumerate(limits[:1] if any_longitude else limits):
        angles = places[:, column].astype(np.float64)
        if (beyond := abs(angles) > limit).any():
            row = beyond.argmax()
            raise ValueError(
                f"X has a {name} of {angles[row]:g} in row {start + row}, which is beyond "
                f"{symbol}. It takes latitude and then longitude, in radians: convert degrees with "
                "np.radians(X)."
            )
