"""The inner loop: score a group of queries against panels of rows, in registers."""

import functools
import operator
from typing import NamedTuple

from .simd import F32, I32, I64, Code, Pointer, Value, Variable
from .tiles import STEPS, Tile, widen_halves

# A panel's terms and a group's terms are float32, laid out [term][member]. See `bounds`.
ROW_STEP, ROW_BASE, ROW_RESIDUAL, ROW_MARGIN = range(ROW_TERMS := 4)
QUERY_FACTOR, QUERY_SLOPE, QUERY_LIMIT = range(QUERY_TERMS := 3)

# A hit is one query's result for one panel.
HIT_PANEL, HIT_MEMBER, HIT_MASK = range(HIT_FIELDS := 3)
# The kernel returns at this many hits, so that the limits that they tighten soon take effect.
HITS_WANTED = 24
# Steps in one pass of the loop. Packed depths are a multiple of it.
UNROLL = 2


class Variant(NamedTuple):
    tile: Tile
    chunked: bool
    """Whether the rows are longer than `tile.chunk_steps`."""


def _accumulate(
    code: Code, tile: Tile, panel: Pointer, group: Pointer, start: Pointer, steps: Value
) -> list[list[Value]]:
    """The sums, [query][vector], over `steps`. Integer sums begin at each query's `start` word."""
    zero = code.constant(0.0, F32, tile.lanes)
    sums = [
        [
            Variable((start + member).load().splat(tile.lanes) if tile.code_limit else zero)
            for _ in range(tile.vectors)
        ]
        for member in range(tile.height)
    ]
    with code.loop(steps, UNROLL) as first:
        for step in (first + offset for offset in range(UNROLL)):
            words = panel + step * tile.panel_rows
            rows = [(words + v * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]
            for member, line in enumerate(sums):
                query = (group + step * tile.height + member).load().splat(tile.lanes)
                for total, row in zip(line, rows, strict=True):
                    total.value = STEPS[tile.step](total.value, row, query)
    finish = widen_halves if tile.chunk_steps else lambda total: total
    return [[finish(total.value) for total in line] for line in sums]


def _accumulate_chunks(
    code: Code, tile: Tile, panel: Pointer, group: Pointer, starts: Pointer, steps: Value
) -> list[list[Value]]:
    zero = code.constant(0, I32, tile.lanes)
    totals = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.height)]
    with code.loop(steps, tile.chunk_steps) as first:
        parts = _accumulate(
            code,
            tile,
            panel + first * tile.panel_rows,
            group + first * tile.height,
            starts + first / tile.chunk_steps * tile.height,
            (steps - first).min(tile.chunk_steps),
        )
        for line, additions in zip(totals, parts, strict=True):
            for total, addition in zip(line, additions, strict=True):
                total.value += addition
    return [[total.value for total in line] for line in totals]


def _judge(
    tile: Tile, sums: list[Value], row_terms: Pointer, query_terms: Pointer
) -> tuple[list[Value], list[Value]]:
    """One query's scores for a panel, and whether each row may be a neighbour."""
    factor, slope, limit = (
        (query_terms + term * tile.height).load()
        for term in (QUERY_FACTOR, QUERY_SLOPE, QUERY_LIMIT)
    )
    scores, passed = [], []
    for v, total in enumerate(sums):
        step, base, residual = (
            (row_terms + (term * tile.panel_rows + v * tile.lanes)).load(tile.lanes)
            for term in (ROW_STEP, ROW_BASE, ROW_RESIDUAL)
        )
        product = total.convert("sitofp", F32) * step if tile.code_limit else total
        scores.append(product.times_plus(factor, base))
        passed.append(residual.times_plus(slope, scores[-1]) <= limit)
    return scores, passed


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
    accumulate = _accumulate_chunks if variant.chunked else _accumulate
    panel, count = Variable(first), Variable(code.constant(0))
    with code.repeat(lambda: (panel.value < stop) & (count.value < HITS_WANTED)):
        rows = words.pointer(I32) + panel.value * depth * tile.panel_rows
        row_terms = terms.pointer(F32) + panel.value * (ROW_TERMS * tile.panel_rows)
        sums = accumulate(code, tile, rows, group.pointer(I32), starts.pointer(I32), steps)
        judged = [
            _judge(tile, line, row_terms, limits.pointer(F32) + m) for m, line in enumerate(sums)
        ]
        anywhere = functools.reduce(operator.or_, (lanes for _, line in judged for lanes in line))
        with code.when(anywhere.bits().differs(0)):
            # Every query writes a hit and only real ones advance: a branch would be a coin toss.
            for member, (line, passed) in enumerate(judged):
                mask = code.constant(0)
                for v, (score, lanes) in enumerate(zip(line, passed, strict=True)):
                    (scores.pointer(F32) + count.value * tile.panel_rows + v * tile.lanes).store(
                        score
                    )
                    mask |= lanes.bits() << (v * tile.lanes)
                hit = hits.pointer(I64) + count.value * HIT_FIELDS
                (hit + HIT_PANEL).store(panel.value)
                (hit + HIT_MEMBER).store(code.constant(member))
                (hit + HIT_MASK).store(mask)
                count.value += mask.differs(0).convert("zext", I64)
        panel.value += 1
    (hits.pointer(I64) + count.value * HIT_FIELDS + HIT_PANEL).store(panel.value)
    return count.value
