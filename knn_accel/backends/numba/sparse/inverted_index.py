"""A block's inverted index, in which values are scaled to at most 1, and rounded.

A column is held in one of three ways, by the share of the block's rows that have it:

- *Rare.* A 32-bit *posting* for each such row. Its low half is the row's position in the block, and
  its high half is chosen so that the whole word, read as a float32, is nearest to the value.
- *Frequent.* A dense line of bfloat16, which is the high half of a float32.
- *Common.* A dense line of float32, whose gaps from the query are summed directly. So a large value
  that nearly all rows have, such as a year, does not swamp the bound. Columns are held so only if
  together they make up most of the rows' sizes.
"""

import enum
import math
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from knn_accel.arrays import Array, round_up
from knn_accel.metrics import Metric, Primitive

from ...ties import stranger_rdist
from ..jit import inlined, kernel
from ..jit.array_types import Float32_1D, Float32_2D, Float64_1D, Int32_1D, Int64_1D
from ..jit.cache_lines import aligned
from ..jit.signatures import Layout, Out
from .column_numbers import NO_NUMBER, ColumnNumbers, look_up_numbers
from .long_points import LongPoints
from .points import Points

UInt16_2D: TypeAlias = Annotated[Array, Layout(np.uint16, 2)]
UInt32_1D: TypeAlias = Annotated[Array, Layout(np.uint32, 1)]

# A block's float32 sums stay in the L1 cache. A position must fit in half a posting.
MAX_BLOCK_ROWS = 2**13
# Rows are bounded this many at a time. In a frequent line, a tile's two halves are interleaved.
TILE_ROWS = 64
HALF_TILE = TILE_ROWS // 2
FREQUENT_SHARE, COMMON_SHARE = 1 / 8, 3 / 4
# A scale is 2 to a power within this, so that its square is far from float64's limits.
MAX_EXPONENT = 400
RARE = -1
# A rounded value is within this share of itself.
ROUNDING_ERROR = 2.0**-8
HALF_BITS = 16
HALF_STEP, LOW_HALF, HIGH_HALF, SIGN_BIT = 0x8000, 0xFFFF, 0xFFFF0000, 0x80000000
WHOLE_LIMIT = 2.0**52


class Form(enum.IntEnum):
    """Which line of the table in `backends.sparse.screen` applies."""

    SQUARES = 0
    ABSOLUTES = 1
    PRODUCTS = 2
    SETS = 3


SQUARES, ABSOLUTES, PRODUCTS, SETS = map(int, Form)
# Counting shared columns is ABSOLUTES on values that are all 1.
FORMS = {
    Primitive.SQUARES: Form.SQUARES,
    Primitive.ABSOLUTES: Form.ABSOLUTES,
    Primitive.UNEQUAL: Form.ABSOLUTES,
    Primitive.PRODUCTS: Form.PRODUCTS,
    Primitive.SETS: Form.SETS,
}


class Rule(NamedTuple):
    """What kernels need to know of a metric."""

    form: int
    unit_rows: bool
    counts: bool
    """Whether every stored value is taken as 1."""
    stranger_rdist: float

    @classmethod
    def of(cls, metric: Metric) -> "Rule":
        form = int(FORMS[metric.primitive])
        return cls(form, metric.unit_rows, metric.primitive.counts, stranger_rdist(metric))


class InvertedBlock(NamedTuple):
    """A column that has no number counts in the sizes alone, so no query may share it."""

    start: int
    rows: int
    longest: int
    scale: float
    """What its values were multiplied by, or 0 if they are too large to screen."""
    is_whole: bool
    is_positive: bool
    common_size: float
    """The greatest size of any row over the common columns."""
    greatest_size: float
    """The greatest of `sizes`."""
    columns: ColumnNumbers
    lines: Int32_1D
    """Each column's line among the common and then the frequent ones, or RARE."""
    starts: Int32_1D
    postings: Out[UInt32_1D]
    frequent: Out[UInt16_2D]
    common: Out[Float32_2D]
    sizes: Out[Float32_1D]
    """Over the other columns; their roots for PRODUCTS. NaN pads the last tile."""
    long_rows: LongPoints

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self if not isinstance(field, int | float))


@inlined
def is_whole(value: float) -> bool:
    return abs(value) < WHOLE_LIMIT and value == int(value)


@inlined
def size_term(rule: Rule, value: float) -> float:
    return abs(value) if rule.form == ABSOLUTES else value * value


@kernel
def _add_sizes(rule: Rule, points: Points, sizes: Out[Float64_1D]) -> None:
    for point in range(len(sizes)):
        size = 0.0
        for value in points.values[points.offsets[point] : points.offsets[point + 1]]:
            size += size_term(rule, 1.0 if rule.counts else value)
        sizes[point] = 1.0 if rule.unit_rows else size


def sizes_of(rule: Rule, points: Points) -> Array:
    sizes = np.empty(len(points.offsets) - 1)
    _add_sizes(rule, points, sizes)
    return sizes


@kernel
def _count_values(
    columns: ColumnNumbers, given: Int64_1D, numbers: Out[Int32_1D], counts: Out[Int32_1D]
) -> None:
    """Write the number of each column given, and count how often each number occurs."""
    look_up_numbers(columns, given, numbers)
    for number in numbers:
        if number != NO_NUMBER:
            counts[number] += 1


@inlined
def _nearest_word(value: float, low_half: int) -> int:
    """The bits of the float32 that is nearest to a value, of those with a given low half."""
    bits = int(np.float32(value).view(np.uint32))
    magnitude = max((bits & ~SIGN_BIT) + HALF_STEP - low_half, 0)
    return (bits & SIGN_BIT) | (magnitude & HIGH_HALF) | low_half


@inlined
def interleaved(row: int) -> int:
    """A row's place in a frequent line."""
    in_tile = row % TILE_ROWS
    return row - in_tile + 2 * (in_tile % HALF_TILE) + in_tile // HALF_TILE


@kernel
def _fill(
    rule: Rule,
    points: Points,
    numbers: Int32_1D,
    block: InvertedBlock,
    ends: Out[Int32_1D],
    common_sizes: Out[Float32_1D],
) -> int:
    """Returns whether all the values are whole."""
    are_whole = True
    for row in range(block.rows):
        size = common_size = 0.0
        for place in range(points.offsets[row], points.offsets[row + 1]):
            value = 1.0 if rule.counts else points.values[place]
            are_whole = are_whole and is_whole(value)
            value *= block.scale
            number = numbers[place]
            if number == NO_NUMBER:
                size += size_term(rule, value)
                continue
            line = block.lines[number]
            if line == RARE:
                block.postings[ends[number]] = _nearest_word(value, row)
                ends[number] += 1
            elif line >= len(block.common):
                half = _nearest_word(value, 0) >> HALF_BITS
                # A line is 0 only where nothing is stored. The least step is a mere underflow.
                block.frequent[line - len(block.common), interleaved(row)] = half + (half == 0)
            else:
                block.common[line, row] = value
                common_size += size_term(rule, value)
                continue
            size += size_term(rule, value)
        if rule.unit_rows and points.offsets[row] == points.offsets[row + 1]:
            size = 1.0
        block.sizes[row] = math.sqrt(size) if rule.form == PRODUCTS else size
        common_sizes[row] = common_size
    return int(are_whole)


def _scale(rule: Rule, values: Array, least: float) -> float:
    if rule.unit_rows or rule.counts:
        return 1.0
    exponent = math.frexp(max(-least, values.max(initial=0)))[1]
    return 0.0 if exponent > MAX_EXPONENT else 2.0 ** -max(exponent, -MAX_EXPONENT)


def _outweigh_the_rest(rule: Rule, values: Array, are_chosen: Array) -> bool:
    """Whether some values are worth holding as common ones, which every query must read."""
    if rule.form not in (SQUARES, ABSOLUTES) or rule.counts:
        return False
    with np.errstate(all="ignore"):
        terms = values * values if rule.form == SQUARES else abs(values)
        return bool(2 * (terms * are_chosen).sum() > terms.sum())


def build_block(
    metric: Metric, points: Points, start: int, columns: ColumnNumbers, long_rows: LongPoints
) -> InvertedBlock:
    """The index of some columns of some points, the first of which is the table's row `start`."""
    rule = Rule.of(metric)
    rows, given = len(points.offsets) - 1, points.columns[:-1]
    numbers, counts = np.empty(len(given), np.int32), np.zeros(columns.total, np.int32)
    _count_values(columns, given, numbers, counts)
    padded_rows = round_up(rows, TILE_ROWS)
    is_dense = counts >= FREQUENT_SHARE * padded_rows
    is_common = is_dense & (counts >= COMMON_SHARE * rows)
    if is_common.any():
        are_chosen = is_common[numbers] & (numbers != NO_NUMBER)
        is_common &= _outweigh_the_rest(rule, points.values[:-1], are_chosen)
    common, frequent = np.flatnonzero(is_common), np.flatnonzero(is_dense & ~is_common)
    lines = np.full(columns.total, RARE, np.int32)
    lines[np.concatenate([common, frequent])] = np.arange(len(common) + len(frequent))
    starts = np.zeros(columns.total + 1, np.int32)
    np.cumsum(np.where(is_dense, 0, counts), out=starts[1:])
    # Lines that are an odd number of tiles apart do not compete for the same sets of a cache.
    stride = padded_rows | TILE_ROWS
    least = points.values[:-1].min(initial=0)
    block = InvertedBlock(
        start=start,
        rows=rows,
        longest=int(np.diff(points.offsets).max()),
        scale=_scale(rule, points.values[:-1], least),
        is_whole=False,
        is_positive=bool(least >= 0),
        common_size=0.0,
        greatest_size=0.0,
        columns=columns,
        lines=lines,
        starts=starts,
        postings=np.empty(starts[-1], np.uint32),
        frequent=aligned(np.zeros, (len(frequent), stride), np.uint16),
        common=aligned(np.zeros, (len(common), stride), np.float32),
        sizes=aligned(np.zeros, (padded_rows,), np.float32),
        long_rows=long_rows,
    )
    block.sizes[rows:] = np.nan
    common_sizes = np.empty(rows, np.float32)
    are_whole = _fill(rule, points, numbers, block, starts.copy(), common_sizes)
    return block._replace(
        is_whole=bool(are_whole),
        common_size=float(common_sizes.max()),
        greatest_size=float(block.sizes[:rows].max()),
    )
