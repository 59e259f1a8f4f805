"""The greatest score that a row can have, if its rdist is within a limit.

All is in the block's scale. The sizes A and the shared sum S are those of `backends.sparse.screen`,
but leave out the common columns. Those have sizes C, and their terms add up to D. So for SQUARES
and ABSOLUTES the rdist is R = Aq + Ax + D − 2S, and with an *error* ε a row's score is

    (1 − ε)(Ax + D) − 2S, in float32.

Let M = Aq + Ax + D, and let n be how many of the block's columns take part. Three things move it:

1. A rounded value is within 2⁻⁸ of itself, relatively, and so is its term of S. The magnitudes of
   the terms of 2S add up to at most Aq + Ax. That is `ROUNDING_ERROR`·M, which is far too much for
   rows that share little. So wherever a term's sign is known without its value, the term is
   *lifted* instead: divided by 1 − 2⁻⁸ if it is positive, and by 1 + 2⁻⁸ if not. S is then never
   too low. That serves ABSOLUTES, whose terms are never negative, and blocks of positive values.
2. Each float32 step errs by 2⁻²⁴ of a partial sum, which is hardly over 2M. A column takes two
   steps at most. With the float64 error of the contract's own sum, which has under 2²⁸ terms to a
   partial sum, `STEP_ERROR`·(n + `FIXED_STEPS`)·M covers that.
3. A common gap g comes from two float32 values, so it errs by δ ≤ 2⁻²⁴(abs(q) + abs(x)). For
   ABSOLUTES, those add up to 2⁻²⁴(Cq + Cx). For SQUARES, (g + δ)² ≤ (1 + η)g² + (1 + 1/η)δ². With
   η = `GAP_ERROR`, the last part adds up to just over 2⁻³⁷(Cq + Cx). The constants are twice these.
   A block with no common column needs neither.

With ε the sum of the relative parts, score ≤ R − (1 − ε)Aq + c(Cq + Cx). Underflow, in float32 or
in the contract's float64, adds less than the two constants for it, as the query's size is limited.
Cosine's rdist is R/2 cut off at 2, and R is over 4 by far less than the margin in ε.

For PRODUCTS the score is −S − ε√(Aq·Ax), which is at most the rdist by 1 and 2, as the magnitudes
of the terms of S add up to at most that root. For SETS it is the rdist, rounded to float32.

A row that comes after the worst of a full heap must be strictly nearer. Where rdists are whole,
that is lower by 1. Two ratios that differ, with denominators U and V, differ by at least 1/UV.
Those steps rule out masses of ties.
"""

import math
from typing import NamedTuple

from ..jit import inlined
from .inverted_index import (
    ABSOLUTES,
    PRODUCTS,
    ROUNDING_ERROR,
    SETS,
    SQUARES,
    WHOLE_LIMIT,
    InvertedBlock,
    Rule,
)

# What a query's value is multiplied by to give its column's weight, in each `Form`.
WEIGHTS = (-2.0, 2.0, -1.0, 1.0)
STEP_ERROR, FIXED_STEPS = 2.0**-21, 8
GAP_ERROR = 2.0**-10
COMMON_SQUARES_ERROR, COMMON_ABSOLUTES_ERROR = 2.0**-36, 2.0**-23
RATIO_ERROR = 2.0**-23
SCORE_UNDERFLOW, RDIST_UNDERFLOW = 2.0**-70, 2.0**-1000
# Beyond these, a query is not screened. Then float32 holds any count of its columns exactly.
MAX_SIZE, MAX_ERROR, MAX_COUNT = 2.0**60, 2.0**-3, 2**24


class ScoreBound(NamedTuple):
    """For one query and one block."""

    is_valid: bool
    factor: float
    """What `score_rows` takes."""
    rdist_scale: float
    offset: float
    is_whole: bool
    size: float


@inlined
def _lifts_weights(rule: Rule, block: InvertedBlock) -> bool:
    """For ABSOLUTES it is the row's value that is lifted, in `sums`."""
    return block.is_positive and rule.form in (SQUARES, PRODUCTS)


@inlined
def weight_of(rule: Rule, block: InvertedBlock, value: float) -> float:
    """What `sums` takes for a query's value."""
    if _lifts_weights(rule, block):
        value *= 1 / (1 - ROUNDING_ERROR) if value > 0 else 1 / (1 + ROUNDING_ERROR)
    return WEIGHTS[rule.form] * value


@inlined
def bound_for(
    rule: Rule, block: InvertedBlock, size: float, common_size: float, columns: int, is_whole: bool
) -> ScoreBound:
    """For a query with these sizes, of whose columns so many take part."""
    error = STEP_ERROR * (columns + FIXED_STEPS) + (GAP_ERROR if len(block.common) else 0.0)
    if not (rule.form == ABSOLUTES or _lifts_weights(rule, block)):
        error += ROUNDING_ERROR
    is_valid = block.scale > 0 and size + common_size <= MAX_SIZE and error <= MAX_ERROR
    is_whole = is_whole and block.is_whole and not rule.unit_rows
    if rule.form == SETS:
        return ScoreBound(size + block.longest <= MAX_COUNT, size, 1.0, 0.0, False, size)
    if rule.form == PRODUCTS:
        factor = -error * math.sqrt(size)
        return ScoreBound(is_valid, factor, block.scale**2, -SCORE_UNDERFLOW, is_whole, size)
    if rule.form == ABSOLUTES:
        rdist_scale, common_error = block.scale, COMMON_ABSOLUTES_ERROR
    else:
        rdist_scale, common_error = 2.0 if rule.unit_rows else block.scale**2, COMMON_SQUARES_ERROR
    offset = (1 - error) * size - common_error * (common_size + block.common_size)
    return ScoreBound(is_valid, 1 - error, rdist_scale, offset - SCORE_UNDERFLOW, is_whole, size)


@inlined
def greatest_score(
    rule: Rule, block: InvertedBlock, bound: ScoreBound, rdist: float, is_strict: bool
) -> float:
    """Of a row whose rdist is at most `rdist`, or if `is_strict` is below that of another row."""
    if rule.form == SETS:
        if is_strict:
            # The other row shares at most the query's size. If it shares none, its ratio is 1/1.
            other_union = 1.0 if rdist == 1 else max(1.0, bound.size / (1 - rdist))
            rdist -= 1 / (other_union * max(1.0, bound.size + block.longest))
        return rdist + RATIO_ERROR
    if is_strict and bound.is_whole and abs(rdist) < WHOLE_LIMIT and rdist == int(rdist):
        rdist -= 1
    return (rdist + RDIST_UNDERFLOW) * bound.rdist_scale - bound.offset


@inlined
def stranger_score(rule: Rule, block: InvertedBlock, bound: ScoreBound) -> float:
    """About the least score of a row that shares no column, or NaN if such rows do not all tie.

    No answer depends on it.
    """
    if rule.form == PRODUCTS:
        return bound.factor * block.greatest_size
    return bound.factor * (1 - RATIO_ERROR) if rule.unit_rows else math.nan
