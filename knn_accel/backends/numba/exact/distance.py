"""The contract's float64 formula. A vector of eight lanes holds its eight partial sums."""

import operator
from collections.abc import Callable
from typing import assert_never

from knn_accel.metrics import (
    MOST_BITS,
    PARTIAL_SUMS,
    RESCALE,
    SAFE_SQUARED_NORM,
    UNRELATED,
    Metric,
    Primitive,
)

from ..jit.simd import F64, I32, I64, Code, Pointer, Value, Variable

# A point is cut into at most this many equal *sections*, one for each bit of a word.
SECTIONS = 64


def term(metric: Metric, query: Value, row: Value) -> Value:
    gap = query - row
    match metric.primitive:
        case Primitive.PRODUCTS:
            return query * row
        case Primitive.SQUARES:
            return gap * gap
        case Primitive.SHARED_SQUARES:
            return (gap * gap).where(gap.equals(gap), 0.0)
        case Primitive.ABSOLUTES | Primitive.MAXIMUM:
            return abs(gap)
        case Primitive.POWERS:
            return power(metric, abs(gap))
        case Primitive.UNEQUAL:
            return query.differs(row).convert("uitofp", F64)
        case Primitive.BITS | Primitive.SETS:
            return _bit_term(metric, query, row)
    assert_never(metric.primitive)


def _bit_term(metric: Metric, query: Value, row: Value) -> Value:
    left, right = (
        side.convert("fptosi", I32) if metric.packed else side.differs(0).convert("zext", I32)
        for side in (query, row)
    )
    count = (left ^ right).math("ctpop")
    if metric.primitive is Primitive.SETS:
        count += (left | right).math("ctpop") * MOST_BITS
    return count.convert("sitofp", F64)


def power(metric: Metric, gap: Value) -> Value:
    if not metric.whole_power:
        return gap.math("pow", metric.p)
    result = gap
    for bit in f"{metric.whole_power:b}"[1:]:
        result = result * result * gap if bit == "1" else result * result
    return result


def combine(metric: Metric) -> Callable[[Value, Value], Value]:
    return Value.max if metric.primitive is Primitive.MAXIMUM else operator.add


def finish(metric: Metric, total: Value) -> Value:
    """The rank, from the combined terms."""
    if metric.unit_rows:
        return (total * 0.5).min(2.0).where(total.equals(total), 1.0)  # NaN: a zero vector
    if metric.primitive is Primitive.SETS:
        whole = total.convert("fptosi", I64)
        either = (whole / MOST_BITS).max(1).convert("sitofp", F64)
        return (whole & MOST_BITS - 1).convert("sitofp", F64) / either
    return total.like(0.0) - total if metric.primitive is Primitive.PRODUCTS else total


class _Sums:
    """The partial sums of one pair of points."""

    def __init__(self, code: Code, metric: Metric) -> None:
        self.metric = metric
        self.partial = Variable(code.constant(0.0, F64, PARTIAL_SUMS))
        # Holes are counted, and not shared columns, as padding and skipped zeros have none.
        self.holes = Variable(code.constant(0, I64, PARTIAL_SUMS)) if metric.allows_nan else None

    def add(self, query: Pointer, row: Pointer, j: Value) -> None:
        left, right = (query + j).load(PARTIAL_SUMS), (row + j).load(PARTIAL_SUMS)
        self.partial.value = combine(self.metric)(
            self.partial.value, term(self.metric, left, right)
        )
        if self.holes:
            gap = left - right
            self.holes.value = self.holes.value.where(gap.equals(gap), self.holes.value + 1)

    def total(self) -> Value:
        return self.partial.value.fold(combine(self.metric))

    def rank(self, width: Value) -> Value:
        if not self.holes:
            return finish(self.metric, self.total())
        features = width - self.metric.padding
        shared = features - self.holes.value.fold(operator.add)
        factor = features.convert("sitofp", F64) / shared.convert("sitofp", F64)
        return (self.total() * factor).where(shared > 0, UNRELATED)


def _reduce(code: Code, metric: Metric, query: Pointer, row: Pointer, width: Value) -> _Sums:
    sums = _Sums(code, metric)
    with code.loop(width, PARTIAL_SUMS) as j:
        sums.add(query, row, j)
    return sums


def measure(
    code: Code, metric: Metric, query: Value, points: Value, count: Value, width: Value, out: Value
) -> None:
    """Routine: the ranks from `query` to `count` points, each zero-padded to `width`."""
    with code.loop(count) as i:
        sums = _reduce(code, metric, query.pointer(F64), points.pointer(F64) + i * width, width)
        (out.pointer(F64) + i).store(sums.rank(width))


def _section_width(width: Value) -> Value:
    return (width + (SECTIONS * PARTIAL_SUMS - 1)) / (SECTIONS * PARTIAL_SUMS) * PARTIAL_SUMS


def mark_sections(
    code: Code, variant: None, points: Value, count: Value, width: Value, marks: Value
) -> None:
    """Routine: for each point, set a bit for each section that holds anything but zeros."""
    step = _section_width(width)
    with code.loop(count) as i:
        bits, bit = Variable(code.constant(0)), Variable(code.constant(1))
        with code.loop(width, step) as first:
            found = Variable(code.constant(0, I64, PARTIAL_SUMS))
            with code.loop((first + step).min(width), PARTIAL_SUMS, start=first) as j:
                found.value |= (points.pointer(I64) + i * width + j).load(PARTIAL_SUMS)
            bits.value |= bit.value.where((found.value << 1).differs(0).bits().differs(0), 0)
            bit.value <<= 1
        (marks.pointer(I64) + i).store(bits.value)


def measure_sparse(
    code: Code,
    metric: Metric,
    query: Value,
    query_marks: Value,
    points: Value,
    marks: Value,
    zeros: Value,
    count: Value,
    width: Value,
    out: Value,
) -> None:
    """Routine: `measure`, skipping sections where both points are zero, as those add nothing.

    Where one is, it is read from `zeros`, which stay in the cache.
    """
    step = _section_width(width)
    with code.loop(count) as i:
        sums = _Sums(code, metric)
        row_marks = (marks.pointer(I64) + i).load()
        with code.each_bit(row_marks | query_marks) as section:
            first = section * step
            sides = [
                (point + first * 8).where((bits >> section & 1).differs(0), zeros).pointer(F64)
                for point, bits in ((query, query_marks), (points + i * width * 8, row_marks))
            ]
            with code.loop(step.min(width - first), PARTIAL_SUMS) as j:
                sums.add(sides[0], sides[1], j)
        (out.pointer(F64) + i).store(sums.rank(width))


def normalise(code: Code, point: Pointer, width: Value) -> None:
    """Divide `point` by its norm. A zero vector becomes NaNs."""
    products = Metric(Primitive.PRODUCTS)
    squared = Variable(_reduce(code, products, point, point, width).total())
    large, small = squared.value > SAFE_SQUARED_NORM, squared.value < 1 / SAFE_SQUARED_NORM
    with code.when(large | small):
        factor = code.constant(RESCALE, F64).where(small, 1 / RESCALE)
        with code.loop(width, PARTIAL_SUMS) as j:
            (point + j).store((point + j).load(PARTIAL_SUMS) * factor)
        squared.value = _reduce(code, products, point, point, width).total()
    norm = squared.value.math("sqrt")
    with code.loop(width, PARTIAL_SUMS) as j:
        (point + j).store((point + j).load(PARTIAL_SUMS) / norm)
