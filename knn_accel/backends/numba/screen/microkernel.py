"""The inner loops: score a group of queries against panels of rows, in registers."""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from ..jit.cache_lines import CACHE_LINE
from ..jit.simd import F32, I16, I32, I64, Code, Pointer, Value, Variable
from .tiles import MAX_CODE, MAX_HEIGHT, MAX_LANES, MAX_PANEL_ROWS, Tile, widen_halves

# A panel's terms and a group's terms are float32, laid out [term][member]. See `bounds`.
ROW_STEP, ROW_BASE, ROW_RESIDUAL, ROW_MARGIN = range(ROW_TERMS := 4)
QUERY_FACTOR, QUERY_SLOPE, QUERY_LIMIT = range(QUERY_TERMS := 3)

# A hit is one query's result for one panel.
HIT_PANEL, HIT_MEMBER, HIT_MASK = range(HIT_FIELDS := 3)
# The kernel returns at this many hits, so that the limits that they tighten soon take effect.
HITS_WANTED = 24
# Panels are scored a *run* at a time with no branch, as one for each panel would be a coin toss.
RUN_PANELS = 8
# A run has a *slot* for each panel and query, and an int64 has a bit for each slot.
RUN_SLOTS = 64
assert RUN_PANELS * MAX_HEIGHT <= RUN_SLOTS
assert MAX_LANES <= 16  # a flag is an int16
# `sample_panels` keeps this many minima for each query. No panel is longer.
BUCKETS = MAX_PANEL_ROWS

# How far ahead rows are asked for, when they are not in any cache.
PREFETCH_WORDS = 512

# Up to this many steps, a hit's scores are worked out again sooner than all scores are stored.
SHORT_STEPS = 8
# A sum under 2²² that starts from these bits is also the float32 MAGIC + sum, with no conversion.
MAGIC, MAGIC_BITS = 1.5 * 2.0**23, 0x4B400000
assert 4 * SHORT_STEPS * MAX_CODE**2 < 2**22
# A sum of powers stops here, as an infinite one would fail the test even for a wild row.
MOST_SCORE = 2.0**120


class Variant(NamedTuple):
    tile: Tile
    chunked: bool
    """Whether the rows are longer than `tile.chunk_steps`."""
    short: bool
    streaming: bool = False
    """Whether to prefetch, which speeds up rows that come from memory and slows cached ones."""

    @property
    def magic(self) -> bool:
        return self.short and self.tile.code_limit > 0 and not self.tile.chunk_steps


def choose_variant(tile: Tile, steps: int) -> Variant:
    return Variant(tile, 0 < tile.chunk_steps < steps, steps <= SHORT_STEPS)


class _Panel(NamedTuple):
    words: Pointer
    terms: Pointer

    def term(self, tile: Tile, term: int) -> list[Value]:
        return (self.terms + term * tile.panel_rows).load_all(tile.vectors, tile.lanes)


def _panel(tile: Tile, words: Value, terms: Value, depth: Value, number: Value) -> _Panel:
    return _Panel(
        words.pointer(I32) + number * depth * tile.panel_rows,
        terms.pointer(F32) + number * (ROW_TERMS * tile.panel_rows),
    )


class _Queries(NamedTuple):
    """Consecutive members of a group."""

    words: Pointer
    starts: Pointer
    terms: Pointer
    members: int

    def only(self, member: Value | int) -> "_Queries":
        return _Queries(self.words + member, self.starts + member, self.terms + member, 1)

    def term(self, tile: Tile, term: int) -> Value:
        return (self.terms + term * tile.height).load()


def _prefetch(words: Pointer, count: int) -> None:
    for offset in range(0, count, CACHE_LINE // 4):
        (words + (PREFETCH_WORDS + offset)).prefetch()


def _accumulate(
    code: Code, variant: Variant, panel: Pointer, queries: _Queries, steps: Value
) -> list[list[Value]]:
    """The sums, [query][vector], over `steps`. Integer sums begin at each query's start word."""
    tile, sums = variant.tile, []
    for member in range(queries.members):
        start = code.constant(0.0, F32)
        if tile.code_limit:
            start = (queries.starts + member).load() + MAGIC_BITS * variant.magic
        sums.append([Variable(start.splat(tile.lanes)) for _ in range(tile.vectors)])
    with code.loop(steps.max(1)) as step:  # LLVM would set up the sums twice, in case it is 0
        words = panel + step * tile.panel_rows
        if variant.streaming:
            _prefetch(words, tile.panel_rows)
        rows = words.load_all(tile.vectors, tile.lanes)
        for member, line in enumerate(sums):
            query = (queries.words + step * tile.height + member).load().splat(tile.lanes)
            for total, row in zip(line, rows, strict=True):
                total.value = tile.apply(total.value, row, query)
    finish = widen_halves if tile.chunk_steps else lambda total: total
    return [[finish(total.value) for total in line] for line in sums]


def _accumulate_chunks(
    code: Code, variant: Variant, panel: Pointer, queries: _Queries, steps: Value
) -> list[list[Value]]:
    tile = variant.tile
    zero = code.constant(0, I32, tile.lanes)
    totals = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(queries.members)]
    with code.loop(steps, tile.chunk_steps) as first:
        chunk = queries._replace(
            words=queries.words + first * tile.height,
            starts=queries.starts + first / tile.chunk_steps * tile.height,
        )
        length = (steps - first).min(tile.chunk_steps)
        parts = _accumulate(code, variant, panel + first * tile.panel_rows, chunk, length)
        for line, additions in zip(totals, parts, strict=True):
            for total, addition in zip(line, additions, strict=True):
                total.value += addition
    return [[total.value for total in line] for line in totals]


def _scores(
    code: Code, variant: Variant, panel: _Panel, queries: _Queries, steps: Value
) -> Iterator[list[Value]]:
    """Each query's scores for a panel, as vectors."""
    tile = variant.tile

    def product(total: Value, step: Value) -> Value:
        if variant.magic:  # the same bits as below, since MAGIC · step is exact: see `rounding`
            return total.view(F32, tile.lanes).math("fma", step, step * -MAGIC)
        if tile.power:
            return total.min(MOST_SCORE)
        return total.convert("sitofp", F32) * step if tile.code_limit else total

    accumulate = _accumulate_chunks if variant.chunked else _accumulate
    sums = accumulate(code, variant, panel.words, queries, steps)
    row_steps, bases = panel.term(tile, ROW_STEP), panel.term(tile, ROW_BASE)
    for member, line in enumerate(sums):
        factor = queries.only(member).term(tile, QUERY_FACTOR)
        yield [
            product(total, step).times_plus(factor, base)
            for total, step, base in zip(line, row_steps, bases, strict=True)
        ]


def _passes(tile: Tile, query: _Queries, score: Value, residual: Value) -> Value:
    slope, limit = query.term(tile, QUERY_SLOPE), query.term(tile, QUERY_LIMIT)
    return (residual.times_plus(slope, score) <= limit).bits()


def _flag(tile: Tile, query: _Queries, scores: list[Value], residuals: list[Value]) -> Value:
    """Not 0 if some row passes, and seldom otherwise.

    Each lane's least score is tested with its greatest residual. As slopes are negative and
    rounding is monotonic, that passes whenever one of the lane's rows does.
    """
    least = functools.reduce(lambda least, score: score.min(least), scores)  # skips NaN padding
    loosest = functools.reduce(lambda most, residual: residual.max(most), residuals)
    return _passes(tile, query, least, loosest).convert("trunc", I16)


def _mask(tile: Tile, query: _Queries, scores: list[Value], residuals: list[Value]) -> Value:
    """A bit for each row that passes."""
    masks = map(functools.partial(_passes, tile, query), scores, residuals)
    return functools.reduce(operator.or_, (m << v * tile.lanes for v, m in enumerate(masks)))


def screen_panels(
    code: Code,
    variant: Variant,
    words: Value,
    terms: Value,
    first: Value,
    stop: Value,
    depth: Value,
    steps: Value,
    group: Value,
    starts: Value,
    limits: Value,
    hits: Value,
    scores: Value,
) -> Value:
    """Routine: screen panels from `first` until `stop` or HITS_WANTED, and return the hit count.

    The HIT_PANEL field just after the last hit is the panel at which to go on.
    """
    tile = variant.tile
    queries = _Queries(group.pointer(I32), starts.pointer(I32), limits.pointer(F32), tile.height)
    stored = code.array(F32, RUN_PANELS * tile.height * tile.panel_rows)
    flags = code.array(I16, RUN_SLOTS)
    start, count = Variable(first), Variable(code.constant(0))
    with code.repeat(lambda: (start.value < stop) & (count.value < HITS_WANTED)):
        length = (stop - start.value).min(RUN_PANELS)
        flags.store(code.constant(0, I16, RUN_SLOTS))
        with code.loop(length) as i:
            panel = _panel(tile, words, terms, depth, start.value + i)
            if variant.streaming:
                _prefetch(panel.terms, ROW_MARGIN * tile.panel_rows)
            for m, line in enumerate(_scores(code, variant, panel, queries, steps)):
                slot, residuals = i * tile.height + m, panel.term(tile, ROW_RESIDUAL)
                (flags + slot).store(_flag(tile, queries.only(m), line, residuals))
                if not variant.short:
                    (stored + slot * tile.panel_rows).store_all(line)

        with code.each_bit(flags.load(RUN_SLOTS).differs(0).bits()) as slot:
            i = slot / tile.height
            number, member = start.value + i, slot - i * tile.height
            panel, query = _panel(tile, words, terms, depth, number), queries.only(member)
            if variant.short:
                (line,) = _scores(code, variant, panel, query, steps)
            else:
                line = (stored + slot * tile.panel_rows).load_all(tile.vectors, tile.lanes)
            (scores.pointer(F32) + count.value * tile.panel_rows).store_all(line)
            mask = _mask(tile, query, line, panel.term(tile, ROW_RESIDUAL))
            hit = hits.pointer(I64) + count.value * HIT_FIELDS
            for field, value in {HIT_PANEL: number, HIT_MEMBER: member, HIT_MASK: mask}.items():
                (hit + field).store(value)
            count.value += mask.differs(0).convert("zext", I64)
        start.value += length
    (hits.pointer(I64) + count.value * HIT_FIELDS + HIT_PANEL).store(start.value)
    return count.value


def sample_panels(
    code: Code,
    variant: Variant,
    words: Value,
    terms: Value,
    stop: Value,
    depth: Value,
    steps: Value,
    group: Value,
    starts: Value,
    limits: Value,
    minima: Value,
) -> None:
    """Routine: deal the rows of `stop` panels into buckets, and lower `minima` to their scores.

    `minima` is [member][bucket].
    """
    tile = variant.tile
    queries = _Queries(group.pointer(I32), starts.pointer(I32), limits.pointer(F32), tile.height)
    with code.loop(stop) as number:
        panel = _panel(tile, words, terms, depth, number)
        first = minima.pointer(F32) + (number * tile.panel_rows & BUCKETS - 1)
        for member, line in enumerate(_scores(code, variant, panel, queries, steps)):
            buckets = first + member * BUCKETS
            least = buckets.load_all(tile.vectors, tile.lanes)
            buckets.store_all(list(map(Value.min, line, least)))
