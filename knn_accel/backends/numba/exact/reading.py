"""Reading the caller's rows where they lie, in any dtype and layout, as float64 *points*."""

import functools
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from knn_accel.arrays import Array
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..jit import caller, helper, routine
from ..jit.simd import F32, F64, I8, I32, I64, Code, Pointer, Value, Variable
from .distance import measure, normalise

# Rechecked rows are scattered in memory. Four rows' work is about one trip to DRAM.
PREFETCH_ROWS = 4
# Rows that lie by columns are read this many columns at a time. The next rows then find their
# values, and the addresses of their pages, still in the cache.
STRIDED_COLUMNS = 256


class Table(NamedTuple):
    """A 2-D array as kernels see it. Whoever holds this must keep the array alive."""

    address: int
    rows: int
    row_stride: int
    column_stride: int
    features: int
    width: int
    """The length of a point: the features, padded with zeros to whole vectors."""
    read: int
    measure: int
    subset: int = 0
    """If not 0, the address of the array's row number for each of this table's rows."""

    def only(self, numbers: Array) -> "Table":
        """Some of the array's rows. `numbers` is contiguous int64, and must be kept alive too."""
        return self._replace(rows=len(numbers), subset=numbers.__array_interface__["data"][0])


class _Format(NamedTuple):
    dtype: str
    contiguous: bool
    tail: int
    unit_rows: bool


def padded_width(features: int) -> int:
    return -(-features // PARTIAL_SUMS) * PARTIAL_SUMS


def readable(array: Array) -> Array:
    """`array`, unless it is wider than float64, to which the contract rounds it anyway."""
    if array.itemsize <= 8:
        return array
    x87 = np.finfo(np.longdouble).nmant == 63 and array.itemsize == 16 and array.dtype.isnative
    return array if x87 else array.astype(np.float64)


@functools.cache
def _routines(dtype: np.dtype, contiguous: bool, tail: int, metric: Metric) -> tuple[int, int]:
    layout = _Format(dtype.str, contiguous, tail, metric.unit_rows)
    return routine(read_rows, layout), routine(measure, metric)


def open_table(array: Array, metric: Metric) -> Table:
    rows, features = array.shape
    row_stride, column_stride = array.strides
    contiguous = column_stride == array.itemsize <= 8
    routines = _routines(array.dtype, contiguous, features % PARTIAL_SUMS, metric)
    width = padded_width(features)
    return Table(array.ctypes.data, rows, row_stride, column_stride, features, width, *routines)


class _X87(ir.Type):
    """x86's 80-bit long double, for which llvmlite has no type."""

    def _to_string(self) -> str:
        return "x86_fp80"


def _half_to_float(bits: Value) -> Value:
    """By integer steps, as a CPU without F16C would need a library call that may be missing."""
    bits = bits.convert("zext", I32)
    size = bits & 0x7FFF
    normal = ((size << 13) + ((127 - 15) << 23)).view(F32, bits.lanes)
    value = normal.where(size > 0x3FF, size.convert("sitofp", F32) * 2.0**-24)
    value = value.where(size <= 0x7C00, np.nan)
    return (value.view(I32, bits.lanes) | ((bits & 0x8000) << 16)).view(F32, bits.lanes)


def _load(layout: _Format, first: Pointer, stride: Value, count: int) -> Value:
    """`count` values as the first lanes of a float64 vector."""
    dtype = np.dtype(layout.dtype)
    padding = [min(lane, count) for lane in range(PARTIAL_SUMS)]
    places = (first + stride * lane for lane in range(count))
    if dtype.itemsize > 8:
        values = [place.to(_X87()).load().convert("fptrunc", F64) for place in places]
        return Value.join(values).pick(padding)
    word = ir.IntType(8 * dtype.itemsize)
    if layout.contiguous:
        bits = first.to(word).load(count).pick(padding)
    else:
        bits = Value.join([place.to(word).load() for place in places]).pick(padding)
    if not dtype.isnative:
        bits = bits.math("bswap")
    if dtype.kind == "b":
        return bits.differs(0).convert("uitofp", F64)
    if dtype.kind != "f":
        return bits.convert("sitofp" if dtype.kind == "i" else "uitofp", F64)
    if dtype.itemsize == 8:
        return bits.view(F64, PARTIAL_SUMS)
    single = _half_to_float(bits) if dtype.itemsize == 2 else bits.view(F32, PARTIAL_SUMS)
    return single.convert("fpext", F64)


def read_rows(
    code: Code,
    layout: _Format,
    address: Value,
    row_stride: Value,
    column_stride: Value,
    width: Value,
    subset: Value,
    indices: Value,
    count: Value,
    known: Value,
    out: Value,
) -> None:
    """Routine: write the rows at `count` indices to `out`. `known` indices may be prefetched."""
    stride = code.constant(np.dtype(layout.dtype).itemsize) if layout.contiguous else column_stride
    whole = width - (PARTIAL_SUMS if layout.tail else 0)

    def find(position: Value) -> Pointer:
        number = Variable((indices.pointer(I64) + position).load())
        with code.when(subset.differs(0)):
            number.value = (subset.pointer(I64) + number.value).load()
        return address.pointer(I8) + number.value * row_stride

    def read_strip(i: Value, start: Value, stop: Value) -> None:
        row, later = find(i), find((i + PREFETCH_ROWS).min(known - 1))
        point = out.pointer(F64) + i * width
        with code.loop(stop.min(whole), PARTIAL_SUMS, start) as j:
            (later + j * stride).prefetch()
            (point + j).store(_load(layout, row + j * stride, stride, PARTIAL_SUMS))
        with code.when(stop >= width):
            if layout.tail:
                (later + whole * stride).prefetch()
                (point + whole).store(_load(layout, row + whole * stride, stride, layout.tail))
            if layout.unit_rows:
                normalise(code, point, width)

    if layout.contiguous:
        with code.loop(count) as i:
            read_strip(i, code.constant(0), width)
    else:
        with code.loop(width, STRIDED_COLUMNS) as start, code.loop(count) as i:
            read_strip(i, start, start + STRIDED_COLUMNS)


_call_read = caller(read_rows)


@helper
def read(table: Table, indices: Array, points: Array) -> int:
    """Fill `points` from the first of `indices`, and return how many that was."""
    count = min(len(indices), len(points))
    source = (table.address, table.row_stride, table.column_stride, table.width, table.subset)
    _call_read(table.read, (*source, indices, count, len(indices), points))
    return count
