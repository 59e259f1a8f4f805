"""The routines that give a block's rows their float32 *scores* for a query. See `score_bounds`."""

from ..jit.cache_lines import CACHE_LINE
from ..jit.simd import F32, F64, I8, I16, I32, I64, Code, Pointer, Value, Variable
from .inverted_index import HALF_BITS, ROUNDING_ERROR, TILE_ROWS, Form

# LLVM splits such a vector into as many registers as the CPU needs.
LANES = 16
VECTORS = TILE_ROWS // LANES
UNROLLED = 8
LIFTED_TWO = 2 / (1 - ROUNDING_ERROR)
# The hardware follows too few streams, so these are asked for ahead: so many rows of each line, and
# so many cache lines of the postings of the column that is so many ahead.
ROWS_AHEAD = 2 * TILE_ROWS
POSTING_LINES, COLUMNS_AHEAD = 6, 4
POSTINGS_AHEAD = POSTING_LINES * CACHE_LINE // 4


def _single(bits: Value) -> Value:
    """A float that a kernel has passed."""
    return bits.view(F64).convert("fptrunc", F32)


def _prefetch(start: Pointer, cache_lines: int) -> None:
    for line in range(cache_lines):
        (start.to(I8) + line * CACHE_LINE).prefetch()


def _with_shared(form: Form, total: Value, value: Value, weight: Value) -> Value:
    """A total, with the term of one shared column."""
    if form is Form.ABSOLUTES:  # the weight is 2q
        doubled = value * weight.like(LIFTED_TWO).math("copysign", weight)
        return total - doubled.min(abs(weight)).max(0.0)
    return total + value if form is Form.SETS else value.times_plus(weight, total)


def add_postings(
    code: Code, form: Form, postings: Value, spans: Value, weights: Value, count: Value, sums: Value
) -> None:
    """Routine: add the terms of `count` rare columns, each a span of the postings, to the sums."""

    def fetch(column: Value) -> None:
        start = (spans.pointer(I64) + column * 2).load()
        _prefetch(postings.pointer(I32) + start, POSTING_LINES)

    with code.loop(count.min(COLUMNS_AHEAD)) as column:
        fetch(column)
    with code.loop(count) as column:
        fetch((column + COLUMNS_AHEAD).min(count - 1))
        span = spans.pointer(I64) + column * 2
        start, stop = span.load(), (span + 1).load()
        weight = (weights.pointer(F32) + column).load()

        def add(place: Value, weight: Value = weight) -> None:
            posting = postings.pointer(F32) + place
            cell = sums.pointer(F32) + posting.to(I16).load().convert("zext", I64)
            value = weight.like(1.0) if form is Form.SETS else posting.load()
            cell.store(_with_shared(form, cell.load(), value, weight))

        unrolled = start + ((stop - start) & -UNROLLED)
        with code.loop(unrolled, UNROLLED, start) as place:
            (postings.pointer(I32) + place + POSTINGS_AHEAD).prefetch()
            for step in range(UNROLLED):
                add(place + step)
        with code.loop(stop, 1, unrolled) as place:
            add(place)


def score_rows(
    code: Code,
    form: Form,
    rows: Value,
    stride: Value,
    sizes: Value,
    frequent: Value,
    lines: Value,
    weights: Value,
    line_count: Value,
    common: Value,
    common_values: Value,
    common_count: Value,
    factor: Value,
    limit: Value,
    sums: Value,
    scores: Value,
    hits: Value,
    least_scores: Value,
) -> Value:
    """Routine: finish the sums and clear them, and return how many *groups* have a survivor.

    A group is the rows in one lane of a tile. Each such group's first row goes in `hits`, and its
    least score in `least_scores`. Only their tiles' `scores` are written.
    """
    zeros = code.constant(0.0, F32, LANES)
    factor, limit = _single(factor), _single(limit)
    found = Variable(code.constant(0))
    least_lanes = code.array(F32, LANES)
    with code.loop(rows, TILE_ROWS) as first:
        totals = [Variable(each) for each in (sizes.pointer(F32) + first).load_all(VECTORS, LANES)]
        if form in (Form.SQUARES, Form.ABSOLUTES):
            with code.loop(common_count) as line:
                query = (common_values.pointer(F32) + line).load()
                start = common.pointer(F32) + line * stride + first
                _prefetch(start + ROWS_AHEAD, VECTORS)
                values = start.load_all(VECTORS, LANES)
                for total, value in zip(totals, values, strict=True):
                    gap = value - query
                    is_squared = form is Form.SQUARES
                    total.value = (
                        gap.times_plus(gap, total.value) if is_squared else total.value + abs(gap)
                    )
        tile_sums = sums.pointer(F32) + first
        for total, shared in zip(totals, tile_sums.load_all(VECTORS, LANES), strict=True):
            total.value = shared if form is Form.SETS else total.value.times_plus(factor, shared)
        tile_sums.store_all([zeros] * VECTORS)
        with code.loop(line_count) as column:
            line = (lines.pointer(I64) + column).load()
            weight = (weights.pointer(F32) + column).load()
            start = frequent.pointer(I16) + line * stride + first
            _prefetch(start + ROWS_AHEAD, VECTORS // 2)
            pairs = start.to(I32).load_all(VECTORS // 2, LANES)
            halves = [pair << HALF_BITS for pair in pairs]
            halves += [pair & -(1 << HALF_BITS) for pair in pairs]
            for total, half in zip(totals, halves, strict=True):
                total.value = _with_shared(form, total.value, half.view(F32, LANES), weight)
        tile = [total.value for total in totals]
        if form is Form.SETS:  # the factor is the query's size
            lengths = (sizes.pointer(F32) + first).load_all(VECTORS, LANES)
            unions = [each + factor - shared for each, shared in zip(lengths, tile, strict=True)]
            tile = [
                (union - shared) / union.max(1.0)
                for union, shared in zip(unions, tile, strict=True)
            ]
        least = tile[0]
        for vector in tile[1:]:
            least = vector.min(least)  # in this order, the padding's NaN is passed over
        survivors = (least <= limit).bits()
        with code.when(survivors.differs(0)):
            (scores.pointer(F32) + first).store_all(tile)
            least_lanes.store(least)
            with code.each_bit(survivors) as lane:
                (hits.pointer(I64) + found.value).store(first + lane)
                score = (least_lanes + lane).load().convert("fpext", F64)
                (least_scores.pointer(F64) + found.value).store(score)
                found.value += 1
    return found.value
