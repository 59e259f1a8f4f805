"""Very long rows or queries, held so that a short one is quickly measured against them.

Such rows, like the best-loved songs in a table of plays, are among the neighbours of most queries.
Each is laid out in *steps*: vectors with the next value of each of the contract's partial sums
(*lanes*). Between two of the short point's columns, a step then adds eight terms at once.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.compressed import offsets_of
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..exact.distance import combine, share_column, term
from ..jit import caller, inlined, kernel, routine
from ..jit.array_types import Int32_1D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from ..jit.simd import F64, I64, Code, Value, Variable
from .points import NO_COLUMN, Points, rdist_of

# Steps are quicker than a plain merge for a point of this length, and this many times the other's.
LEAST_LENGTH, LEAST_RATIO = 64, 5
# A point whose lanes are so uneven that its steps would take this many times its room has none.
MOST_PADDING = 2
# The columns of this many values go unread, if the short point has none up to their last step.
STRIDE = 16 * PARTIAL_SUMS
NOT_LONG, NO_PLACE = -1, -1
# The column of the zeros that pad a lane. All that a short point has left comes before it, and only
# its end comes after.
PADDING = NO_COLUMN - 1


class LongPoints(NamedTuple):
    numbers: Int32_1D
    """Each point's number among the long ones, or NOT_LONG. It is empty if none is long."""
    in_steps: Points
    """The last step of each is all padding, and nothing beyond it may be read."""
    merge: int

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.numbers, *self.in_steps))


NONE_LONG = LongPoints(
    np.empty(0, np.int32), Points(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64)), 0
)


@kernel
def _count_by_lane(points: Points, chosen: Int64_1D, counts: Out[Int64_2D]) -> None:
    for number, point in enumerate(chosen):
        for column in points.columns[points.offsets[point] : points.offsets[point + 1]]:
            counts[number, column & (PARTIAL_SUMS - 1)] += 1


@kernel
def _lay_out(points: Points, chosen: Int64_1D, in_steps: Points, ends: Out[Int64_1D]) -> None:
    for number, point in enumerate(chosen):
        for lane in range(PARTIAL_SUMS):
            ends[lane] = in_steps.offsets[number] + lane
        for place in range(points.offsets[point], points.offsets[point + 1]):
            lane = points.columns[place] & (PARTIAL_SUMS - 1)
            in_steps.values[ends[lane]] = points.values[place]
            in_steps.columns[ends[lane]] = points.columns[place]
            ends[lane] += PARTIAL_SUMS
        for first in ends:
            for place in range(first, in_steps.offsets[number + 1], PARTIAL_SUMS):
                in_steps.values[place], in_steps.columns[place] = 0.0, PADDING


def least_long(usual_length: int) -> int:
    """The least length that is long, beside points that usually have the given one."""
    return max(LEAST_LENGTH, LEAST_RATIO * usual_length)


def long_points_of(points: Points, metric: Metric, least_length: int) -> LongPoints:
    lengths: Array = np.diff(points.offsets)
    chosen = np.flatnonzero(lengths >= least_length)
    if not len(chosen):
        return NONE_LONG
    counts = np.zeros((len(chosen), PARTIAL_SUMS), np.int64)
    _count_by_lane(points, chosen, counts)
    sizes = (counts.max(axis=1) + 1) * PARTIAL_SUMS
    is_even = sizes <= MOST_PADDING * lengths[chosen]
    chosen, offsets = chosen[is_even], offsets_of(sizes[is_even])
    in_steps = Points(np.empty(offsets[-1]), np.empty(offsets[-1], np.int64), offsets)
    _lay_out(points, chosen, in_steps, np.empty(PARTIAL_SUMS, np.int64))
    numbers = np.full(len(lengths), NOT_LONG, np.int32)
    numbers[chosen] = np.arange(len(chosen))
    return LongPoints(numbers, in_steps, routine(merge_in_steps, metric))


def merge_in_steps(
    code: Code,
    metric: Metric,
    short_values: Value,
    short_columns: Value,
    short_length: Value,
    values: Value,
    columns: Value,
    size: Value,
    links: Value,
    out: Value,
) -> None:
    """Routine: the rdist between a short point and a long one. No term depends on which is which.

    `links` is room for the place of the next value in its lane, for each of the short point's.
    """
    add, zeros = combine(metric), code.constant(0.0, F64, PARTIAL_SUMS)
    heads = code.array(I64, PARTIAL_SUMS)
    heads.store(code.constant(NO_PLACE, I64, PARTIAL_SUMS))
    with code.loop(short_length) as taken:
        place = short_length - 1 - taken
        head = heads + ((short_columns.pointer(I64) + place).load() & PARTIAL_SUMS - 1)
        (links.pointer(I64) + place).store(head.load())
        head.store(place)
    due_values, due_columns = Variable(zeros), Variable(code.constant(0, I64, PARTIAL_SUMS))

    def advance(lanes: Value) -> None:
        """In each of these lanes, make the short point's next value the one that is due."""
        with code.each_bit(lanes) as lane:
            place, is_its_lane = (heads + lane).load(), code.lane_numbers(PARTIAL_SUMS).equals(lane)
            known = place.max(0)
            column = (short_columns.pointer(I64) + known).load().where(place > NO_PLACE, NO_COLUMN)
            value = (short_values.pointer(F64) + known).load()
            due_columns.value = column.splat(PARTIAL_SUMS).where(is_its_lane, due_columns.value)
            due_values.value = value.splat(PARTIAL_SUMS).where(is_its_lane, due_values.value)
            (heads + lane).store((links.pointer(I64) + known).load())

    partial, shared = Variable(zeros), Variable(code.constant(0))

    def columns_at(step: Value) -> Value:
        return (columns.pointer(I64) + step).load(PARTIAL_SUMS)

    def any_due(own_columns: Value) -> Value:
        return (due_columns.value <= own_columns).bits().differs(0)

    def add_due(own_columns: Value, own: Variable) -> None:
        """The short point's terms up to a step. They take the values whose columns they share."""
        with code.repeat(lambda: any_due(own_columns)):
            is_due, is_same = (
                due_columns.value <= own_columns,
                due_columns.value.equals(own_columns),
            )
            sides = due_values.value.where(is_due, 0.0), own.value.where(is_same, 0.0)
            partial.value = add(partial.value, term(metric, *sides))
            shared.value |= share_column(*sides).bits()
            own.value = zeros.where(is_same, own.value)
            advance(is_due.bits())

    advance(code.constant(2**PARTIAL_SUMS - 1))
    with code.loop(size, STRIDE) as first:
        stop = (first + STRIDE).min(size)
        with code.either(any_due(columns_at(stop - PARTIAL_SUMS))) as branches:
            for branch, is_met in zip(branches, (True, False), strict=True):
                with branch, code.loop(stop, PARTIAL_SUMS, first) as step:
                    own = Variable((values.pointer(F64) + step).load(PARTIAL_SUMS))
                    if is_met:
                        add_due(columns_at(step), own)
                    partial.value = add(partial.value, term(metric, zeros, own.value))
    sharing = shared.value.convert("sitofp", F64)
    out.pointer(F64).store(rdist_of(metric, partial.value.fold(add), sharing))


_call_merge = caller(merge_in_steps)


@inlined
def long_number(points: LongPoints, i: int) -> int:
    return points.numbers[i] if len(points.numbers) else NOT_LONG


@inlined
def measure_long(
    points: LongPoints, number: int, others: Points, j: int, links: Array, out: Array
) -> None:
    """Put the rdist between a long point and point j of the others at the start of `out`."""
    first, (values, columns, offsets) = others.offsets[j], points.in_steps
    short = (others.values[first:], others.columns[first:], others.offsets[j + 1] - first)
    start, size = offsets[number], offsets[number + 1] - offsets[number]
    _call_merge(points.merge, (*short, values[start:], columns[start:], size, links, out))
