"""The contract's float64 formula. A vector of eight lanes holds its eight partial sums."""

import operator
from collections.abc import Callable
from typing import assert_never

from knn_accel.metrics import PARTIAL_SUMS, RESCALE, SAFE_SQUARED_NORM, Metric, Primitive

from ..jit.simd import F64, Code, Pointer, Value, Variable


def _term(metric: Metric, query: Value, row: Value) -> Value:
    gap = query - row
    match metric.primitive:
        case Primitive.PRODUCTS:
            return query * row
        case Primitive.SQUARES:
            return gap * gap
        case Primitive.ABSOLUTES | Primitive.MAXIMUM:
            return abs(gap)
        case Primitive.POWERS:
            return _power(metric, abs(gap))
    assert_never(metric.primitive)


def _power(metric: Metric, gap: Value) -> Value:
    if not metric.whole_power:
        return gap.math("pow", metric.p)
    result = gap
    for bit in f"{metric.whole_power:b}"[1:]:
        result = result * result * gap if bit == "1" else result * result
    return result


def _at(point: Pointer) -> Callable[[Value], Value]:
    return lambda j: (point + j).load(PARTIAL_SUMS)


def _reduce(
    code: Code, metric: Metric, query: Pointer, row: Callable[[Value], Value], width: Value
) -> Value:
    """`row(j)` gives the other point's eight values from feature j."""
    combine = Value.max if metric.primitive is Primitive.MAXIMUM else operator.add
    partial = Variable(code.constant(0.0, F64, PARTIAL_SUMS))
    with code.loop(width, PARTIAL_SUMS) as j:
        term = _term(metric, (query + j).load(PARTIAL_SUMS), row(j))
        partial.value = combine(partial.value, term)
    return partial.value.fold(combine)


def measure(
    code: Code, metric: Metric, query: Value, points: Value, count: Value, width: Value, out: Value
) -> None:
    """Routine: the ranks from `query` to `count` points, each zero-padded to `width`."""
    with code.loop(count) as i:
        rank = _reduce(
            code, metric, query.pointer(F64), _at(points.pointer(F64) + i * width), width
        )
        if metric.unit_rows:
            rank = (rank * 0.5).min(2.0).where(rank.equals(rank), 1.0)  # NaN: a zero vector
        elif metric.primitive is Primitive.PRODUCTS:
            rank = rank.like(0.0) - rank
        (out.pointer(F64) + i).store(rank)


def measure_box(
    code: Code, metric: Metric, query: Value, box: Value, features: Value, out: Value
) -> None:
    """Routine: the rank from `query` to the nearest point of a box. It reads a little past it."""
    point, low = query.pointer(F64), box.pointer(F64)
    lanes = Value.join([code.constant(j) for j in range(PARTIAL_SUMS)])

    def nearest(j: Value) -> Value:
        inside = _at(point)(j).max(_at(low)(j)).min(_at(low + features)(j))
        return inside.where(lanes < features - j, 0.0)

    out.pointer(F64).store(_reduce(code, metric, point, nearest, features))


def normalise(code: Code, point: Pointer, width: Value) -> None:
    """Divide `point` by its norm. A zero vector becomes NaNs."""
    products = Metric(Primitive.PRODUCTS)
    squared = Variable(_reduce(code, products, point, _at(point), width))
    large, small = squared.value > SAFE_SQUARED_NORM, squared.value < 1 / SAFE_SQUARED_NORM
    with code.when(large | small):
        factor = code.constant(RESCALE, F64).where(small, 1 / RESCALE)
        with code.loop(width, PARTIAL_SUMS) as j:
            (point + j).store((point + j).load(PARTIAL_SUMS) * factor)
        squared.value = _reduce(code, products, point, _at(point), width)
    norm = squared.value.math("sqrt")
    with code.loop(width, PARTIAL_SUMS) as j:
        (point + j).store((point + j).load(PARTIAL_SUMS) / norm)
