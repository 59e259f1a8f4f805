"""Reading sparse rows where they lie as float64 *points*, and the exact rdist between two."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from knn_accel.arrays import Array
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import PARTIAL_SUMS, RESCALE, SAFE_SQUARED_NORM, Metric, Primitive

from ..exact.distance import combine, finish, share_column, term
from ..jit import caller, inlined, kernel, routine
from ..jit.array_types import Float64_1D, Int64_1D
from ..jit.signatures import Out
from ..jit.simd import F32, F64, I64, Code, Pointer, Value, Variable

NO_COLUMN = np.iinfo(np.int64).max
"""It comes after every column."""
CACHE_LINE = 64
# The hardware fetches the rest of a longer row by itself.
PREFETCH_BYTES = 2**10


class SparseTable(NamedTuple):
    """`SparseRows` as kernels see them. Whoever holds this must keep their arrays alive."""

    data: int
    columns: int
    offsets: Int64_1D
    prefetch: int
    read: int
    merge: int


class Points(NamedTuple):
    """Point i is from `offsets[i]` to `offsets[i + 1]`. One more entry may always be read."""

    values: Out[Float64_1D]
    columns: Out[Int64_1D]
    offsets: Out[Int64_1D]


class _SparseFormat(NamedTuple):
    data: np.dtype
    columns: np.dtype
    unit_rows: bool


def open_sparse(rows: SparseRows, metric: Metric) -> SparseTable:
    layout = _SparseFormat(rows.dtype, rows.columns.dtype, metric.unit_rows)
    return SparseTable(
        rows.data.__array_interface__["data"][0],
        rows.columns.__array_interface__["data"][0],
        rows.offsets,
        routine(prefetch_rows, layout._replace(unit_rows=False)),
        routine(read_rows, layout),
        routine(merge, metric),
    )


def _load_value(address: Value, place: Value, dtype: np.dtype) -> Value:
    if dtype == np.float64:
        return (address.pointer(F64) + place).load()
    if dtype == np.float32:
        return (address.pointer(F32) + place).load().convert("fpext", F64)
    whole = (address.pointer(ir.IntType(8 * dtype.itemsize)) + place).load()
    return whole.convert("sitofp" if dtype.kind == "i" else "uitofp", F64)


def _add_term(code: Code, metric: Metric, partial: Variable, column: Value, added: Value) -> None:
    """The other lanes get zero, which changes none of them."""
    is_its_lane = code.lane_numbers(PARTIAL_SUMS).equals(column & (PARTIAL_SUMS - 1))
    terms = added.splat(PARTIAL_SUMS).where(is_its_lane, 0.0)
    partial.value = combine(metric)(partial.value, terms)


def _squared_norm(code: Code, values: Pointer, columns: Pointer, length: Value) -> Value:
    products = Metric(Primitive.PRODUCTS)
    partial = Variable(code.constant(0.0, F64, PARTIAL_SUMS))
    with code.loop(length) as j:
        value = (values + j).load()
        _add_term(code, products, partial, (columns + j).load(), value * value)
    return partial.value.fold(combine(products))


def _normalise(code: Code, values: Pointer, columns: Pointer, length: Value) -> None:
    squared = Variable(_squared_norm(code, values, columns, length))
    large, small = squared.value > SAFE_SQUARED_NORM, squared.value < 1 / SAFE_SQUARED_NORM
    with code.when(large | small):
        factor = code.constant(RESCALE, F64).where(small, 1 / RESCALE)
        with code.loop(length) as j:
            (values + j).store((values + j).load() * factor)
        squared.value = _squared_norm(code, values, columns, length)
    norm = squared.value.math("sqrt")
    with code.loop(length) as j:
        (values + j).store((values + j).load() / norm)


def read_rows(
    code: Code,
    layout: _SparseFormat,
    data: Value,
    columns: Value,
    offsets: Value,
    count: Value,
    out_values: Value,
    out_columns: Value,
) -> None:
    """Routine: convert `count` consecutive rows, and put them end to end."""
    first = offsets.pointer(I64).load()
    column_type = ir.IntType(8 * layout.columns.itemsize)
    with code.loop(count) as row:
        start = (offsets.pointer(I64) + row).load()
        length = (offsets.pointer(I64) + row + 1).load() - start
        values = out_values.pointer(F64) + (start - first)
        numbers = out_columns.pointer(I64) + (start - first)
        with code.loop(length) as j:
            (values + j).store(_load_value(data, start + j, layout.data))
            (numbers + j).store(
                (columns.pointer(column_type) + start + j).load().convert("sext", I64)
            )
        if layout.unit_rows:
            _normalise(code, values, numbers, length)


def prefetch_rows(
    code: Code,
    layout: _SparseFormat,
    data: Value,
    columns: Value,
    offsets: Value,
    rows: Value,
    count: Value,
) -> None:
    """Routine: start to fetch some scattered rows, so that their waits for memory overlap."""
    with code.loop(count) as i:
        ends = offsets.pointer(I64) + (rows.pointer(I64) + i).load()
        for address, dtype in ((data, layout.data), (columns, layout.columns)):
            start = address + ends.load() * dtype.itemsize
            stop = (address + (ends + 1).load() * dtype.itemsize).min(start + PREFETCH_BYTES)
            with code.loop(stop, CACHE_LINE, start & -CACHE_LINE) as line:
                line.pointer(I64).prefetch()


def note_shared(metric: Metric, shared: Variable, query: Value, row: Value) -> None:
    """Under cosine, make `shared` 1 once there has been a column in which neither value is 0."""
    if metric.unit_rows:
        shared.value = shared.value.like(1.0).where(share_column(query, row), shared.value)


def rdist_of(metric: Metric, total: Value, shared: Value) -> Value:
    rdist = finish(metric, total)
    return rdist.where(shared > 0.0, 1.0) if metric.unit_rows else rdist


def merge(
    code: Code,
    metric: Metric,
    query_values: Value,
    query_columns: Value,
    query_length: Value,
    row_values: Value,
    row_columns: Value,
    row_length: Value,
    out: Value,
) -> None:
    """Routine: the rdist between two points, whose columns are merged without a branch."""
    partial = Variable(code.constant(0.0, F64, PARTIAL_SUMS))
    shared = Variable(code.constant(0.0, F64))
    i, j = Variable(code.constant(0)), Variable(code.constant(0))
    with code.repeat(lambda: (i.value < query_length) | (j.value < row_length)):
        has_query, has_row = i.value < query_length, j.value < row_length
        query_column = (query_columns.pointer(I64) + i.value).load()
        row_column = (row_columns.pointer(I64) + j.value).load()
        query_is_next = has_query & ((query_column <= row_column) | (row_length <= j.value))
        row_is_next = has_row & ((row_column <= query_column) | (query_length <= i.value))
        query_mask = query_is_next.convert("sext", I64)
        row_mask = row_is_next.convert("sext", I64)
        query = ((query_values.pointer(I64) + i.value).load() & query_mask).view(F64)
        row = ((row_values.pointer(I64) + j.value).load() & row_mask).view(F64)
        column = (query_column & query_mask) | (row_column & row_mask)
        _add_term(code, metric, partial, column, term(metric, query, row))
        note_shared(metric, shared, query, row)
        i.value -= query_mask
        j.value -= row_mask
    out.pointer(F64).store(rdist_of(metric, partial.value.fold(combine(metric)), shared.value))


_call_read, _call_merge = caller(read_rows), caller(merge)
_call_prefetch = caller(prefetch_rows)


@inlined
def prefetch(table: SparseTable, rows: Array) -> None:
    _call_prefetch(table.prefetch, (table.data, table.columns, table.offsets, rows, len(rows)))


@inlined
def read(table: SparseTable, start: int, stop: int, points: Points) -> None:
    offsets = table.offsets[start : stop + 1]
    for i, offset in enumerate(offsets):
        points.offsets[i] = offset - offsets[0]
    rows = (table.data, table.columns, offsets, stop - start)
    _call_read(table.read, (*rows, points.values, points.columns))


@inlined
def measure(
    table: SparseTable, queries: Points, i: int, rows: Points, j: int, out: Float64_1D
) -> None:
    """Put the rdist between query i and row j at the start of `out`."""
    first, start = queries.offsets[i], rows.offsets[j]
    query = (queries.values[first:], queries.columns[first:], queries.offsets[i + 1] - first)
    row = (rows.values[start:], rows.columns[start:], rows.offsets[j + 1] - start)
    _call_merge(table.merge, (*query, *row, out))


@kernel
def _read_points(table: SparseTable, start: int, stop: int, points: Points) -> None:
    read(table, start, stop, points)


def room_for(rows: int, values: int) -> Points:
    return Points(
        np.empty(values + 1), np.empty(values + 1, np.int64), np.empty(rows + 1, np.int64)
    )


def points_of(table: SparseTable, span: slice) -> Points:
    values = int(table.offsets[span.stop] - table.offsets[span.start])
    points = room_for(span.stop - span.start, values)
    _read_points(table, span.start, span.stop, points)
    return points


@kernel
def _split_by_lane(points: Points, chosen: Int64_1D, split: Points) -> None:
    split.offsets[0] = 0
    for number, point in enumerate(chosen):
        start, stop = points.offsets[point], points.offsets[point + 1]
        filled, ends = (
            split.offsets[number * PARTIAL_SUMS],
            split.offsets[number * PARTIAL_SUMS + 1 :],
        )
        ends[:PARTIAL_SUMS] = 0
        for column in points.columns[start:stop]:
            ends[column & (PARTIAL_SUMS - 1)] += 1
        for lane in range(PARTIAL_SUMS):
            ends[lane], filled = filled, filled + ends[lane]
        for place in range(start, stop):
            lane = points.columns[place] & (PARTIAL_SUMS - 1)
            split.values[ends[lane]] = points.values[place]
            split.columns[ends[lane]] = points.columns[place]
            ends[lane] += 1


def split_by_lane(points: Points, chosen: Array) -> Points:
    """A point for each partial sum (*lane*) of each of the chosen ones."""
    values = int((points.offsets[chosen + 1] - points.offsets[chosen]).sum())
    split = room_for(len(chosen) * PARTIAL_SUMS, values)
    _split_by_lane(points, chosen, split)
    return split


def as_rows(points: Points, features: int) -> SparseRows:
    return SparseRows(points.values[:-1], points.columns[:-1], points.offsets, features)
