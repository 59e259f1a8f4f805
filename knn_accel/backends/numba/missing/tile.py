"""Squared gaps in float32, over the columns that a query and a row both have.

A *panel* holds some rows a column at a time: their values as −b, with 0 in a hole, then their marks
n, which are 0 in a hole and else 1. A query lists only the columns that it has. For each of those
the gap is a·n − b, which is 0 in a hole, so a pair comes to a sum of squares S and a count c.

The bound. Let α and β be a pair's shared values, framed exactly and then clipped to ±CLIP. Clipping
widens no gap, and leaves nothing that can overflow. Let u = 2⁻²⁴, and let d be the features.

1. If the pair's rdist is at most T, then ‖α − β‖² ≤ c·t for t = (1 + δ)·T·scale²/d + underflow,
   where δ = (d + 8) · 2⁻⁵³ is the exact formula's own error.
2. A stored value a is within u′|α| + 2⁻¹²⁶ of α, with u′ = u + 2⁻⁵². As ‖β‖ ≤ ‖α‖ + ‖α − β‖,
   ‖a − b‖ ≤ (1 + u′)‖α − β‖ + 2u′‖α‖ + √c · 2⁻¹²⁵. And ‖α‖ ≤ √c · P, where P is the query's
   greatest |α|. No term depends on the row.
3. Each gap is rounded once, and each square at most c + 1 times on its way into S. So
   S ≤ (1 + u)^(d+3) · ‖a − b‖² + c · 2⁻¹²⁵.

Together, S < c · (1 + u)^(d+8) · (√t + 2uP + FLOOR)², as FLOOR² is far above what underflow adds.
The *limit* is that bound over c, with two more factors of 1 + u for rounding it and its product
with c. A pair is passed over only if S ≥ c · limit.

Rows with no column in common have S = c = 0, so any finite limit passes them over. A query that
still wants such rows has a limit of infinity, whose product with 0 is NaN, and passes over nothing.
"""

import math
from typing import NamedTuple

from knn_accel.metrics import UNRELATED

from ...frame import Frame
from ..jit import inlined
from ..jit.simd import F32, I32, I64, Code, Value, Variable

UNIT = 2.0**-24
CLIP = 2.0**40
FLOOR = 2.0**-60
# The powers of 1 + u in a limit, besides one for each feature.
SPARE_ROUNDINGS = 10
# Counts are exact in float32 up to here. With more features, nothing is passed over.
MAX_FEATURES = 2**24


class PanelShape(NamedTuple):
    """A panel has so many vectors of rows."""

    lanes: int
    vectors: int

    @property
    def rows(self) -> int:
        return self.lanes * self.vectors


class LimitConstants(NamedTuple):
    """The constants of a limit."""

    level_factor: float
    underflow: float
    peak_error: float
    growth: float


def bound_for(frame: Frame) -> LimitConstants:
    features = len(frame.centre)
    growth = (1 + UNIT) ** (features + SPARE_ROUNDINGS) if features <= MAX_FEATURES else math.inf
    return LimitConstants(frame.scale**2 / features, frame.underflow, 2 * UNIT, growth)


@inlined
def framed(value: float, centre: float, scale: float) -> float:
    return min(max((value - centre) * scale, -CLIP), CLIP)


@inlined
def limit_for(bound: LimitConstants, peak: float, max_rdist: float) -> float:
    """The limit of a query that wants no row above `max_rdist`."""
    if max_rdist >= UNRELATED:
        return math.inf
    level = max_rdist * bound.level_factor + bound.underflow
    reach = math.sqrt(level) + bound.peak_error * peak + FLOOR
    return reach * reach * bound.growth


def screen_panel(
    code: Code,
    shape: PanelShape,
    panel: Value,
    queries: Value,
    starts: Value,
    offsets: Value,
    values: Value,
    limits: Value,
    hits: Value,
) -> Value:
    """Routine: list the queries that keep any of a panel's rows, and return how many they are.

    Query i has the entries from `starts[i]` to `starts[i + 1]` of `values`, and of `offsets`, which
    are their columns' places in the panel. A hit is a query and a word with a bit for each row.
    """
    lanes, vectors = shape
    found = Variable(code.constant(0))
    with code.loop(queries) as i:
        sums = [Variable(code.constant(0.0, F32, lanes)) for _ in range(vectors)]
        counts = [Variable(code.constant(0.0, F32, lanes)) for _ in range(vectors)]
        ends = starts.pointer(I64) + i
        with code.loop((ends + 1).load(), start=ends.load()) as entry:
            column = panel.pointer(F32) + (offsets.pointer(I32) + entry).load().convert("zext", I64)
            value = (values.pointer(F32) + entry).load().splat(lanes)
            for v, (total, count) in enumerate(zip(sums, counts, strict=True)):
                negated = (column + v * lanes).load(lanes)
                marks = (column + (shape.rows + v * lanes)).load(lanes)
                gap = value.times_plus(marks, negated)
                total.value = gap.times_plus(gap, total.value)
                count.value += marks
        limit = (limits.pointer(F32) + i).load()
        passed_over = code.constant(0)
        for v, (total, count) in enumerate(zip(sums, counts, strict=True)):
            passed_over |= (count.value * limit <= total.value).bits() << v * lanes
        kept = passed_over ^ (2**shape.rows - 1)
        # Every query writes a hit, and an empty one is overwritten, so that nothing branches.
        hit = hits.pointer(I64) + found.value * 2
        hit.store(i)
        (hit + 1).store(kept)
        found.value += kept.differs(0).convert("zext", I64)
    return found.value
