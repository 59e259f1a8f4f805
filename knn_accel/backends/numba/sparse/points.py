"""Reading sparse rows where they lie as float64 *points*, and the exact rdist between two."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from knn_accel.arrays import Array
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import PARTIAL_SUMS, RESCALE, SAFE_SQUARED_NORM, Metric, Primitive

from ...sparse.distance import fold
from ..exact.distance import combine, finish, term
from ..jit import caller, inlined, kernel, routine
from ..jit.array_types import Float64_1D, Int64_1D
from ..jit.cache_lines import CACHE_LINE
from ..jit.signatures import Out
from ..jit.simd import F32, F64, I64, Code, Pointer, Value, Variable

NO_COLUMN = np.iinfo(np.int64).max
"""It comes after every column."""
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


def _load_values(address: Value, place: Value, dtype: np.dtype, lanes: int) -> Value:
    if dtype == np.float64:
        return (address.pointer(F64) + place).load(lanes)
    if dtype == np.float32:
        return (address.pointer(F32) + place).load(lanes).convert("fpext", F64)
    whole = (address.pointer(ir.IntType(8 * dtype.itemsize)) + place).load(lanes)
    return whole.convert("sitofp" if dtype.kind == "i" else "uitofp", F64)


def _for_each_vector(code: Code, length: Value, emit: Callable[[Value, int], None]) -> None:
    """`emit(place, lanes)` for whole vectors, and then with 0 lanes for each value left."""
    whole = length & -PARTIAL_SUMS
    with code.loop(whole, PARTIAL_SUMS) as place:
        emit(place, PARTIAL_SUMS)
    with code.loop(length, 1, whole) as place:
        emit(place, 0)


class _LaneSums:
    """The contract's partial sums, for terms that come one at a time."""

    def __init__(self, code: Code, metric: Metric) -> None:
        self.combine, self.partial = combine(metric), code.array(F64, PARTIAL_SUMS)
        self.partial.store(code.constant(0.0, F64, PARTIAL_SUMS))

    def add(self, column: Value, added: Value) -> None:
        cell = self.partial + (column & PARTIAL_SUMS - 1)
        cell.store(self.combine(cell.load(), added))

    def total(self) -> Value:
        """One vector's load would wait for the stores to reach the cache."""
        return fold(self.combine, [(self.partial + lane).load() for lane in range(PARTIAL_SUMS)])


def _squared_norm(code: Code, values: Pointer, columns: Pointer, length: Value) -> Value:
    sums = _LaneSums(code, Metric(Primitive.PRODUCTS))
    with code.loop(length) as j:
        value = (values + j).load()
        sums.add((columns + j).load(), value * value)
    return sums.total()


def _normalise(code: Code, values: Pointer, columns: Pointer, length: Value) -> None:
    squared = Variable(_squared_norm(code, values, columns, length))
    large, small = squared.value > SAFE_SQUARED_NORM, squared.value < 1 / SAFE_SQUARED_NORM
    with code.when(large | small):
        factor = code.constant(RESCALE, F64).where(small, 1 / RESCALE)
        with code.loop(length) as j:
            (values + j).store((values + j).load() * factor)
        squared.value = _squared_norm(code, values, columns, length)
    norm = squared.value.math("sqrt")
    _for_each_vector(
        code, length, lambda j, lanes: (values + j).store((values + j).load(lanes) / norm)
    )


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
    given = columns.pointer(ir.IntType(8 * layout.columns.itemsize)) + first
    values, numbers = out_values.pointer(F64), out_columns.pointer(I64)

    def convert(place: Value, lanes: int) -> None:
        (values + place).store(_load_values(data, first + place, layout.data, lanes))
        (numbers + place).store((given + place).load(lanes).convert("sext", I64))

    _for_each_vector(code, (offsets.pointer(I64) + count).load() - first, convert)
    if layout.unit_rows:
        with code.loop(count) as row:
            ends = offsets.pointer(I64) + row
            start, length = ends.load() - first, (ends + 1).load() - ends.load()
            _normalise(code, values + start, numbers + start, length)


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


def rdist_of(metric: Metric, total: Value, shared: Value) -> Value:
    """`shared` is above 0 if there is a column in which neither value is 0."""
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
    sums, zero = _LaneSums(code, metric), code.constant(0.0, F64)
    i, j, shared = Variable(code.constant(0)), Variable(code.constant(0)), Variable(zero)
    with code.repeat(lambda: (i.value < query_length) & (j.value < row_length)):
        query_column = (query_columns.pointer(I64) + i.value).load()
        row_column = (row_columns.pointer(I64) + j.value).load()
        values = (query_values.pointer(F64) + i.value), (row_values.pointer(F64) + j.value)
        # The two sides are one vector, as LLVM would turn a choice between scalars into a branch.
        both = Value.join([query_column, row_column])
        sides = Value.join([each.load() for each in values]).where(both <= both.pick([1, 0]), 0.0)
        sums.add(query_column.min(row_column), term(metric, sides[0], sides[1]))
        if metric.unit_rows:
            shared.value = shared.value.max(abs(sides[0]).min(abs(sides[1])))
        i.value += (query_column <= row_column).convert("zext", I64)
        j.value += (row_column <= query_column).convert("zext", I64)
    for left, columns, length, start in (
        (query_values, query_columns, query_length, i.value),
        (row_values, row_columns, row_length, j.value),
    ):
        with code.loop(length, 1, start) as place:  # no term depends on which side is which
            alone = term(metric, (left.pointer(F64) + place).load(), zero)
            sums.add((columns.pointer(I64) + place).load(), alone)
    out.pointer(F64).store(rdist_of(metric, sums.total(), shared.value))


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


def as_rows(points: Points, features: int) -> SparseRows:
    return SparseRows(points.values[:-1], points.columns[:-1], points.offsets, features)
