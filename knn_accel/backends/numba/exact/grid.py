"""The contract's formula between many queries and many points, a square *grid* of pairs at a time.

One pair alone would wait for each sum, and load twice as much.
"""

from collections.abc import Callable
from typing import NamedTuple

from knn_accel.metrics import NEARLY_ORTHOGONAL, PARTIAL_SUMS, Metric

from ..jit.simd import F64, Code, Pointer, Value, Variable
from .distance import combine, finish, share_column, term

# Wide points are taken this many columns at a time, so that a grid's queries stay in the L1 cache
# and all the points in the L2. The partial sums wait in memory meanwhile.
STRIP_COLUMNS = 512


class Grid(NamedTuple):
    """So many queries by as many points, whose partial sums are all in registers at once."""

    metric: Metric
    side: int


def _fold_each(partials: list[Value], add: Callable[[Value, Value], Value]) -> list[Value]:
    """Vectors of the totals of these partial sums, each combined in the contract's order."""
    evens, odds = range(0, 2 * PARTIAL_SUMS, 2), range(1, 2 * PARTIAL_SUMS, 2)
    for _ in range(PARTIAL_SUMS.bit_length() - 1):
        couples = zip(partials[::2], partials[1::2] or partials, strict=True)
        partials = [add(left.pick(evens, right), left.pick(odds, right)) for left, right in couples]
    return partials


def _settle_strangers(
    code: Code, query: Pointer, points: Pointer, count: Value, width: Value, rdists: Pointer
) -> None:
    """As `settle_orthogonal`, for a line of rdists. It passes over the query's runs of zeros."""
    strangers = Variable(code.constant(0))
    with code.loop(count, PARTIAL_SUMS) as first:
        is_near = abs((rdists + first).load(PARTIAL_SUMS) - 1.0) <= NEARLY_ORTHOGONAL
        strangers.value |= is_near.bits() << first
    j = Variable(code.constant(0))
    with code.repeat(lambda: (j.value < width) & strangers.value.differs(0)):
        values = (query + j.value).load(PARTIAL_SUMS)
        with code.when(values.differs(0).bits().differs(0)), code.each_bit(strangers.value) as c:
            others = (points + c * width + j.value).load(PARTIAL_SUMS)
            is_shared = share_column(values, others).bits().min(1)
            strangers.value ^= is_shared << c
        j.value += PARTIAL_SUMS
    with code.each_bit(strangers.value) as c:
        (rdists + c).store(code.constant(1.0, F64))


def measure_grid(
    code: Code,
    grid: Grid,
    queries: Value,
    query_count: Value,
    points: Value,
    count: Value,
    width: Value,
    waiting: Value,
    out: Value,
) -> None:
    """Routine: `measure` for many queries, each with a line of `count` rdists in `out`.

    `count` is a multiple of 8, up to 64. `out` has lines for whole grids. If there are several
    strips, `waiting` has room for the partial sums of all its rdists.
    """
    metric, side = grid
    assert not metric.allows_nan  # whose counts of holes would take as many registers again
    add, zeros = combine(metric), code.constant(0.0, F64, PARTIAL_SUMS)

    def measure_strip(first_query: Value, first: Value, start: Value, stop: Value) -> None:
        numbers = [(first_query + line).min(query_count - 1) for line in range(side)]
        lefts = [queries.pointer(F64) + number * width for number in numbers]
        rights = [points.pointer(F64) + (first + line) * width for line in range(side)]
        kept = waiting.pointer(F64) + (first_query * count + first * side) * PARTIAL_SUMS
        sums = [Variable(zeros) for _ in range(side * side)]
        with code.when(start > 0):
            for pair, partial in zip(sums, kept.load_all(len(sums), PARTIAL_SUMS), strict=True):
                pair.value = partial
        # Grids take turns to fetch the next queries' part of this strip, and the points' next.
        next_query = lefts[0] + ((first / side & side - 1) + side) * width
        next_strip = rights[0] + (first_query / side & side - 1) * width + STRIP_COLUMNS
        with code.loop(stop, PARTIAL_SUMS, start) as j:
            (next_query + j).prefetch()
            (next_strip + j).prefetch()
            for number, pair in enumerate(sums):
                left, right = lefts[number // side] + j, rights[number % side] + j
                added = term(metric, left.load(PARTIAL_SUMS), right.load(PARTIAL_SUMS))
                pair.value = add(pair.value, added)
        with code.either(stop < width) as (wait, conclude):
            with wait:
                kept.store_all([pair.value for pair in sums])
            with conclude:
                totals = _fold_each([pair.value for pair in sums], add)
                for line in range(side):
                    vector, lane = divmod(line * side, PARTIAL_SUMS)
                    rdists = finish(metric, totals[vector]).pick(range(lane, lane + side))
                    (out.pointer(F64) + (first_query + line) * count + first).store(rdists)

    with (
        code.loop(width, STRIP_COLUMNS) as start,
        code.loop(query_count, side) as first_query,
        code.loop(count, side) as first,
    ):
        measure_strip(first_query, first, start, (start + STRIP_COLUMNS).min(width))
    if metric.unit_rows:
        with code.loop(query_count) as line:
            query, rdists = queries.pointer(F64) + line * width, out.pointer(F64) + line * count
            _settle_strangers(code, query, points.pointer(F64), count, width, rdists)
