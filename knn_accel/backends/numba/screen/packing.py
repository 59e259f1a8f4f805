"""Laying rows out as panels, and queries as groups, for a tile."""

import math
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, ceil_div
from knn_accel.backends.frame import Frame
from knn_accel.core.lists import NO_ROW
from knn_accel.metrics import Metric
from knn_accel.threads import for_each_span, task_size

from ..exact.reading import Table, padded_width, read
from ..exact.topk import Scratch, new_scratch
from ..jit import caller, helper, kernel, routine
from ..jit.array_types import Float32_3D, Float64_1D, Float64_2D, Int32_3D, Int64_2D
from ..jit.cache_lines import aligned
from ..jit.signatures import Out
from . import microkernel as mk
from .bounds import (
    QUERY,
    SUMS,
    Bounds,
    Queries,
    QueryRecord,
    derive_bounds,
    query_factor,
    row_terms,
    set_query_terms,
    slope_and_limit,
)
from .rounding import REPORT_FIELDS, STEP, round_point
from .tiles import Tile

# A task packs about this many values, and a row costs as much as this many more.
TASK_VALUES, ROW_OVERHEAD = 2**18, 24

_call_round = caller(round_point)


class CompiledScreen(NamedTuple):
    """A tile, compiled for one metric and frame, as kernels see it."""

    screen_panels: int
    sample_panels: int
    round_point: int
    panel_rows: int
    height: int
    depth: int
    """Words stored for each row."""
    steps: int
    """Words multiplied: `depth` without its padding."""
    chunk_steps: int
    halves: bool
    bias: int
    bounds: Bounds


class Panels(NamedTuple):
    words: Out[Int32_3D]
    terms: Out[Float32_3D]
    ids: Int64_2D
    """[panel][member]: the row's index, or NO_ROW after a short panel's last."""

    def part(self, span: slice) -> "Panels":
        return Panels(self.words[span], self.terms[span], self.ids[span])


class Groups(NamedTuple):
    words: Out[Int32_3D]
    starts: Out[Int32_3D]
    """[group][chunk][member]: minus what the rows' bias adds to each integer sum."""
    terms: Out[Float32_3D]
    queries: Out[Queries]


def row_bytes(tile: Tile, features: int) -> int:
    return padded_width(features) * (1 if tile.code_limit else 4) + 4 * mk.ROW_TERMS + 8


def compile_screen(tile: Tile, metric: Metric, frame: Frame) -> CompiledScreen:
    features, per_word = len(frame.centre), 4 if tile.code_limit else 1
    steps = -(-features // per_word)
    variant = mk.choose_variant(tile, steps)
    return CompiledScreen(
        routine(mk.screen_panels, variant),
        routine(mk.sample_panels, variant),
        routine(round_point, tile),
        tile.panel_rows,
        tile.height,
        padded_width(features) // per_word,
        steps,
        tile.chunk_steps or steps,
        tile.chunk_steps > 0,
        tile.bias,
        derive_bounds(tile, metric, frame),
    )


def with_prefetch(screen: CompiledScreen, tile: Tile) -> CompiledScreen:
    variant = mk.choose_variant(tile, screen.steps)._replace(streaming=True)
    return screen._replace(screen_panels=routine(mk.screen_panels, variant))


def new_panels(screen: CompiledScreen, count: int) -> Panels:
    return Panels(
        aligned(np.empty, (count, screen.depth, screen.panel_rows), np.int32),
        aligned(np.empty, (count, mk.ROW_TERMS, screen.panel_rows), np.float32),
        np.empty((count, screen.panel_rows), np.int64),
    )


def new_groups(screen: CompiledScreen, queries: int) -> Groups:
    count, chunks = ceil_div(queries, screen.height), ceil_div(screen.steps, screen.chunk_steps)
    return Groups(
        np.zeros((count, screen.depth, screen.height), np.int32),
        np.zeros((count, chunks, screen.height), np.int32),
        np.full((count, mk.QUERY_TERMS, screen.height), np.nan, np.float32),  # NaN passes nothing
        np.zeros(queries, QUERY),
    )


@helper
def _round(
    screen: CompiledScreen,
    point: Array,
    centre: Array,
    bias: int,
    words: Array,
    member: int,
    report: Array,
) -> float:
    """Round `point` into a column of `words`. Return scale² for a zero vector under cosine."""
    scale, lift = screen.bounds.scale, 0.0
    if math.isnan(point[0]):
        lift = scale * scale
        for j in range(len(point)):
            point[j] = 0
    target = (words[0, member:], words.shape[1])
    source = (point, len(point), centre, scale, screen.bounds.shared_step)
    _call_round(screen.round_point, (*source, bias, *target, report))
    return lift


@kernel
def pack_rows(
    screen: CompiledScreen, rows: Table, centre: Float64_1D, panels: Panels, scratch: Scratch
) -> None:
    """Fill `panels` with the rows that their ids name."""
    report = scratch.rdists[:REPORT_FIELDS]
    for panel in range(len(panels.words)):
        words, terms = panels.words[panel], panels.terms[panel]
        indices, count = panels.ids[panel], 0
        for member in range(screen.panel_rows):
            count += indices[member] != NO_ROW
            # Beyond the last row, these pass no test and loosen none.
            terms[mk.ROW_BASE, member] = np.nan
            terms[mk.ROW_RESIDUAL, member] = terms[mk.ROW_MARGIN, member] = 0
        member = int(np.int64(0))  # a literal would compile `_round` once more
        while member < count:
            for i in range(read(rows, indices[member:count], scratch.points)):
                lift = _round(screen, scratch.points[i], centre, screen.bias, words, member, report)
                base, residual, margin = row_terms(screen.bounds, report, lift)
                terms[mk.ROW_STEP, member], terms[mk.ROW_BASE, member] = report[STEP], base
                terms[mk.ROW_RESIDUAL, member], terms[mk.ROW_MARGIN, member] = residual, margin
                member += 1


def pack_all(
    screen: CompiledScreen, rows: Table, centre: Array, panels: Panels, threads: int
) -> None:
    """`pack_rows`, on several threads."""

    def pack(span: slice) -> None:
        pack_rows(screen, rows, centre, panels.part(span), new_scratch(rows.width))

    task_panels = TASK_VALUES // ((rows.width + ROW_OVERHEAD) * screen.panel_rows) + 1
    for_each_span(pack, len(panels.ids), task_size(len(panels.ids), task_panels, threads), threads)


def pack_in_order(
    screen: CompiledScreen, rows: Table, centre: Array, order: Array, threads: int
) -> Panels:
    panels = new_panels(screen, -(-len(order) // screen.panel_rows))
    panels.ids[-1] = NO_ROW
    panels.ids.reshape(-1)[: len(order)] = order
    pack_all(screen, rows, centre, panels, threads)
    return panels


@helper
def _cancel_bias(screen: CompiledScreen, words: Array, starts: Array, member: int) -> None:
    for chunk in range(len(starts)):
        low = high = np.int64(0)
        first = chunk * screen.chunk_steps
        for step in range(first, min(first + screen.chunk_steps, screen.steps)):
            word = words[step, member]
            low -= screen.bias * (np.int8(word) + np.int8(word >> 8))
            high -= screen.bias * (np.int8(word >> 16) + np.int8(word >> 24))
        starts[chunk, member] = (low & 0xFFFF) | (high << 16) if screen.halves else low + high


@helper
def publish(screen: CompiledScreen, query: QueryRecord, terms: Array, member: int) -> None:
    """Write the tile's test for a query's present bound to its group's terms."""
    slope, limit = slope_and_limit(screen.bounds, query)
    terms[mk.QUERY_SLOPE, member] = slope
    terms[mk.QUERY_LIMIT, member] = np.nan if query.given_up else limit


def pack_queries(screen: CompiledScreen, points: Array, centre: Array) -> Groups:
    groups = new_groups(screen, len(points))
    fill_groups(screen, points, centre, groups, new_scratch(points.shape[1]))
    return groups


@kernel
def fill_groups(
    screen: CompiledScreen, points: Float64_2D, centre: Float64_1D, groups: Groups, scratch: Scratch
) -> None:
    report, point = scratch.rdists[:REPORT_FIELDS], scratch.points[0]
    bias = screen.bias if screen.bounds.geometry == SUMS else 0  # a maximum needs codes alike
    for i in range(len(points)):
        group, member, query = i // screen.height, i % screen.height, groups.queries[i]
        for j in range(len(point)):
            point[j] = points[i, j]
        lift = _round(screen, point, centre, bias, groups.words[group], member, report)
        if screen.bias and not bias:
            _cancel_bias(screen, groups.words[group], groups.starts[group], member)
        set_query_terms(screen.bounds, query, report, lift)
        query.bound, query.given_up = np.inf, query.residual == np.inf
        query.waiting = query.due = query.rechecked = query.unproven = query.crowded = 0
        groups.terms[group, mk.QUERY_FACTOR, member] = query_factor(screen.bounds, report)
        publish(screen, query, groups.terms[group], member)
