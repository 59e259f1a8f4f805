"""Rounding one point to a tile's words, and measuring what that lost."""

import math
import operator

from knn_accel.backends.frame import WILD_SQUARED_NORM, Frame
from knn_accel.metrics import PARTIAL_SUMS as LANES

from ..jit.simd import F32, F64, I8, I32, Code, Pointer, Value, Variable
from .tiles import Tile

# What the routine reports: the value of one code, ‖rounded‖², and ‖framed − rounded‖² for codes.
# A wild point is rounded to zeros, and its ERROR is infinite.
# For Manhattan codes, NORM is the sum of the rounded values, ERROR is ‖clipped − rounded‖₁, and
# CLIPPED is ‖framed − clipped‖₁.
STEP, NORM, ERROR, CLIPPED = range(REPORT_FIELDS := 4)

# By Cauchy–Schwarz, codes of at most these norms have a dot product that fits the accumulator.
INT16_NORM = 181
INT32_NORM = 46_000
# The product of two steps is then a normal float32.
SMALLEST_STEP = 2.0**-60
# A typical framed row peaks under 1, and keeps three bits however many outliers there are.
LARGEST_SHARED_STEP = 2.0**-3
# Adding and subtracting this rounds a float64 to a whole number on any CPU.
ROUNDER = 1.5 * 2.0**52


def shared_step(frame: Frame) -> float:
    """The value of one Manhattan code, in every row and query. Larger values are clipped."""
    fraction, exponent = math.frexp(min(max(frame.peak / 127, SMALLEST_STEP), LARGEST_SHARED_STEP))
    return math.ldexp(math.ceil(fraction * 2**8), exponent - 8)


def _zeros(code: Code) -> Variable:
    return Variable(code.constant(0.0, F64, LANES))


def _frame(
    code: Code, tile: Tile, point: Pointer, width: Value, centre: Pointer, scale: Value
) -> tuple[Value, Value]:
    """Frame `point` in place. Return its squared norm, and the least step that fits its codes."""
    chunk = 4 * tile.chunk_steps or 2**40
    total, peak, half_peak = _zeros(code), _zeros(code), Variable(code.constant(0.0, F64, 2))
    with code.loop(width, chunk) as first:
        squares = _zeros(code)
        with code.loop((first + chunk).min(width), LANES, start=first) as j:
            framed = ((point + j).load(LANES) - (centre + j).load(LANES)) * scale
            (point + j).store(framed)
            squares.value = framed.times_plus(framed, squares.value)
            peak.value = peak.value.max(abs(framed))
        total.value += squares.value
        # A word's low half takes its first two features, and its high half the other two.
        pairs = squares.value.pick([0, 1, 2, 3]) + squares.value.pick([4, 5, 6, 7])
        half_peak.value = half_peak.value.max(pairs.pick([0, 2]) + pairs.pick([1, 3]))
    squared = total.value.fold(operator.add)
    if not tile.code_limit:
        return squared, squared.like(1.0)
    # Rounding n values adds at most ½√n to the norm of their codes.
    room = squared.like(INT32_NORM) - width.convert("sitofp", F64).math("sqrt") * 0.5
    step = (peak.value.fold(Value.max) * (1 / tile.code_limit)).max(squared.math("sqrt") / room)
    if tile.chunk_steps:
        half_room = INT16_NORM - math.sqrt(chunk / 2) / 2
        step = step.max(half_peak.value.fold(Value.max).math("sqrt") * (1 / half_room))
    # The tile reads the step as a float32, with two bits to spare so that three times it is exact.
    # That rounding is far too small to move a code's limit.
    bits = step.max(SMALLEST_STEP).convert("fptrunc", F32).view(I32) & ~3
    return squared, bits.view(F32).convert("fpext", F64)


def round_point(
    code: Code,
    tile: Tile,
    point: Value,
    width: Value,
    centre: Value,
    scale: Value,
    shared: Value,
    bias: Value,
    words: Value,
    stride: Value,
    report: Value,
) -> None:
    """Routine: frame `point`, which is overwritten, and store it as words `stride` apart."""
    values = point.pointer(F64)
    squared, step = _frame(code, tile, values, width, centre.pointer(F64), scale.view(F64))
    tame = squared < WILD_SQUARED_NORM
    with code.when(tame.equals(0)), code.loop(width, LANES) as j:
        (values + j).store(code.constant(0.0, F64, LANES))
    step = shared.view(F64) if tile.manhattan else step.where(tame, 1.0)
    inverse = step.like(1.0) / step
    norm, error, clipped = _zeros(code), _zeros(code), _zeros(code)
    with code.loop(width, LANES) as j:
        framed = (values + j).load(LANES)
        if tile.manhattan:
            inside = framed.min(step * tile.code_limit).max(step * -tile.code_limit)
            clipped.value += abs(framed - inside)
            framed = inside
        if tile.code_limit:
            codes = framed.times_plus(inverse, ROUNDER) - ROUNDER
            rounded = codes * step  # exact: 8 bits by 24
            gap = framed - rounded
            error.value = (
                error.value + abs(gap) if tile.manhattan else gap.times_plus(gap, error.value)
            )
            biased = codes.convert("fptosi", I32) + bias.convert("trunc", I32)
            packed, first = biased.convert("trunc", I8).view(I32, LANES // 4), j >> 2
        else:
            rounded = framed  # within 2⁻²⁴, which `bounds` allows for
            packed, first = framed.convert("fptrunc", F32).view(I32, LANES), j
        norm.value = rounded.times_plus(1.0 if tile.manhattan else rounded, norm.value)
        for word in range(packed.lanes):
            (words.pointer(I32) + (first + word) * stride).store(packed[word])
    out = report.pointer(F64)
    (out + STEP).store(step)
    (out + NORM).store(norm.value.fold(operator.add))
    (out + ERROR).store(error.value.fold(operator.add).where(tame, math.inf))
    (out + CLIPPED).store(clipped.value.fold(operator.add))
