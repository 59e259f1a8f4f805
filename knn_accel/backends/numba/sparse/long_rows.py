"""A block's few very long rows, held so that a short query is quickly measured against them.

Such rows, like the best-loved songs in a table of plays, are among the neighbours of most queries.
Each is split by the contract's partial sums. A sum in which the query has no column is the same for
all queries, and in the others the row's terms come in long runs.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..exact.distance import combine, term
from ..jit import caller, inlined, routine
from ..jit.array_types import Float64_1D, Int32_1D
from ..jit.signatures import Out
from ..jit.simd import F64, I64, Code, Value, Variable
from .points import NO_COLUMN, Points, note_shared, rdist_of, split_by_lane

# A row is long if it has this many values, and this many times as many as the table's mean.
LEAST_LENGTH, MEAN_LENGTHS = 128, 8
NOT_LONG = -1


class LongRows(NamedTuple):
    numbers: Int32_1D
    """Each row's number among the long ones, or NOT_LONG."""
    by_lane: Points
    untouched: Out[Float64_1D]
    """Each partial sum for a query of zeros, or NaN until one has needed it."""
    merge: int

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.numbers, self.untouched, *self.by_lane))


def long_rows_of(points: Points, metric: Metric, mean_length: int) -> LongRows:
    lengths = np.diff(points.offsets)
    chosen = np.flatnonzero(lengths >= max(LEAST_LENGTH, MEAN_LENGTHS * mean_length))
    numbers = np.full(len(lengths), NOT_LONG, np.int32)
    numbers[chosen] = np.arange(len(chosen))
    untouched = np.full(len(chosen) * PARTIAL_SUMS, np.nan)
    address = routine(merge_by_lane, metric) if len(chosen) else 0
    return LongRows(numbers, split_by_lane(points, chosen), untouched, address)


def merge_by_lane(
    code: Code,
    metric: Metric,
    query_values: Value,
    query_columns: Value,
    query_length: Value,
    values: Value,
    columns: Value,
    starts: Value,
    untouched: Value,
    out: Value,
) -> None:
    """Routine: the rdist between a point and a long row."""
    add, zero = combine(metric), code.constant(0.0, F64)
    partial, shared = code.array(F64, PARTIAL_SUMS), Variable(zero)
    with code.loop(code.constant(PARTIAL_SUMS)) as lane:
        ends = starts.pointer(I64) + lane
        place, stop, total = Variable(ends.load()), (ends + 1).load(), Variable(zero)
        kept = untouched.pointer(F64) + lane
        is_touched = Variable(code.constant(0))

        def column_in_hand() -> Value:
            return (columns.pointer(I64) + place.value).load().where(place.value < stop, NO_COLUMN)

        def add_run(end: Value) -> None:
            """The row's terms before this column."""
            with code.repeat(lambda: column_in_hand() < end):
                value = (values.pointer(F64) + place.value).load()
                total.value = add(total.value, term(metric, zero, value))
                place.value += 1

        with code.loop(query_length) as j:
            column = (query_columns.pointer(I64) + j).load()
            with code.when((column & PARTIAL_SUMS - 1).equals(lane)):
                add_run(column)
                is_shared = column_in_hand().equals(column)
                query = (query_values.pointer(F64) + j).load()
                row = (values.pointer(F64) + place.value).load().where(is_shared, 0.0)
                total.value = add(total.value, term(metric, query, row))
                note_shared(metric, shared, query, row)
                place.value += is_shared.convert("zext", I64)
                is_touched.value = code.constant(1)
        known = kept.load()
        with code.either(is_touched.value.equals(0) & known.equals(known)) as (recall, work_out):
            with recall:
                total.value = known
            with work_out:
                add_run(code.constant(NO_COLUMN))
                with code.when(is_touched.value.equals(0)):
                    kept.store(total.value)  # any other thread stores the same
        (partial + lane).store(total.value)
    out.pointer(F64).store(rdist_of(metric, partial.load(PARTIAL_SUMS).fold(add), shared.value))


_call_merge = caller(merge_by_lane)


@inlined
def measure_long(rows: LongRows, queries: Points, i: int, number: int, out: Float64_1D) -> None:
    """Put the rdist between query i and a long row at the start of `out`."""
    first, lanes = queries.offsets[i], number * PARTIAL_SUMS
    query = (queries.values[first:], queries.columns[first:], queries.offsets[i + 1] - first)
    values, columns, starts = rows.by_lane
    _call_merge(rows.merge, (*query, values, columns, starts[lanes:], rows.untouched[lanes:], out))
