"""The contract's float64 formula. A vector of eight lanes holds its eight partial sums."""

import operator
from collections.abc import Callable
from typing import assert_never

from knn_accel.metrics import (
    MOST_BITS,
    NEARLY_ORTHOGONAL,
    PARTIAL_SUMS,
    RESCALE,
    SAFE_SQUARED_NORM,
    UNRELATED,
    Metric,
    Primitive,
)

from ..jit.simd import F64, I32, I64, Code, Pointer, Value, Variable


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
    """The rdist, from the combined terms."""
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

    def rdist(self, width: Value) -> Value:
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


def share_column(query: Value, row: Value) -> Value:
    return query.differs(0) & row.differs(0)


def settle_orthogonal(
    code: Code, rdists: Value, steps: Value, is_shared: Callable[[Value], Value]
) -> Value:
    """Rdists under cosine, one or a vector, made exactly 1 where the points share no column.

    `is_shared` says for each rdist whether its points share one, in each of so many `steps`.
    """
    settled, is_near = Variable(rdists), abs(rdists - 1.0) <= NEARLY_ORTHOGONAL
    with code.when(is_near.bits().differs(0) if rdists.lanes else is_near):
        settled.value = rdists.like(1.0)
        with code.loop(steps) as step:
            settled.value = rdists.where(is_shared(step), settled.value)
    return settled.value


def _rdist(code: Code, sums: _Sums, query: Pointer, row: Pointer, width: Value) -> Value:
    def is_shared(step: Value) -> Value:
        vectors = ((side + step * PARTIAL_SUMS).load(PARTIAL_SUMS) for side in (query, row))
        return share_column(*vectors).bits().differs(0)

    rdist = sums.rdist(width)
    if sums.metric.unit_rows:
        return settle_orthogonal(code, rdist, width / PARTIAL_SUMS, is_shared)
    return rdist


def measure(
    code: Code, metric: Metric, query: Value, points: Value, count: Value, width: Value, out: Value
) -> None:
    """Routine: the rdists from `query` to `count` points, each zero-padded to `width`."""
    with code.loop(count) as i:
        pair = query.pointer(F64), points.pointer(F64) + i * width, width
        (out.pointer(F64) + i).store(_rdist(code, _reduce(code, metric, *pair), *pair))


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
