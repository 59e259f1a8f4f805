"""One query in one block: finding its columns, scoring the rows, and listing the survivors."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW

from ..exact import topk
from ..exact.selector import Selector, any_eligible
from ..exact.sorting import SortingRoom, new_room, sort_rows
from ..jit import caller, helper, inlined, routine
from ..jit.array_types import Float32_1D, Float64_1D, Int64_1D, Int64_2D
from ..jit.cache_lines import aligned
from ..jit.signatures import Out
from . import inverted_index, sums
from .column_numbers import NO_NUMBER, look_up_numbers
from .inverted_index import LOW_HALF, RARE, TILE_ROWS, Form, InvertedBlock, Rule
from .points import Points, room_for
from .score_bounds import ScoreBound, bound_for, weight_of

# For a shorter list, the best groups hold hardly any survivors but its neighbours.
LEAST_SORTED = 32

_call_add, _call_score = caller(sums.add_postings), caller(sums.score_rows)


class ScoringScratch(NamedTuple):
    """One thread's routines, and its room for one query and one block."""

    add_postings: int
    score_rows: int
    spans: Out[Int64_2D]
    rare_weights: Out[Float32_1D]
    lines: Out[Int64_1D]
    line_weights: Out[Float32_1D]
    common_values: Out[Float32_1D]
    sums: Out[Float32_1D]
    scores: Out[Float32_1D]
    hits: Out[Int64_1D]
    least_scores: Out[Float64_1D]
    heap_scores: Out[Float64_1D]
    heap_hits: Out[Int64_1D]
    survivors: Out[Int64_1D]
    survivor_scores: Out[Float64_1D]
    room: SortingRoom
    numbers: Out[Int64_1D]
    links: Out[Int64_1D]
    row: Points
    rdist: Out[Float64_1D]


def new_scratch(
    rule: Rule, rows: int, k: int, query_length: int, row_length: int
) -> ScoringScratch:
    most_sorted = min(rows, sums.VECTORS * k) if k >= LEAST_SORTED else 0
    rows += TILE_ROWS
    groups = rows // sums.VECTORS
    return ScoringScratch(
        routine(sums.add_postings, Form(rule.form)),
        routine(sums.score_rows, Form(rule.form)),
        spans=np.empty((query_length, 2), np.int64),
        rare_weights=np.empty(query_length, np.float32),
        lines=np.empty(query_length, np.int64),
        line_weights=np.empty(query_length, np.float32),
        # More common columns than this would make some row longer than the longest.
        common_values=np.empty(int(row_length / inverted_index.COMMON_SHARE) + 1, np.float32),
        sums=aligned(np.zeros, (rows,), np.float32),
        scores=aligned(np.zeros, (rows,), np.float32),
        hits=np.empty(groups, np.int64),
        least_scores=np.empty(groups),
        heap_scores=np.empty(groups),
        heap_hits=np.empty(groups, np.int64),
        survivors=np.empty(rows, np.int64),
        survivor_scores=np.empty(most_sorted),
        room=new_room(most_sorted),
        numbers=np.empty(query_length, np.int64),
        links=np.zeros(min(query_length, row_length), np.int64),
        row=room_for(1, row_length),
        rdist=np.empty(1),
    )


@inlined
def _warm_entries(block: InvertedBlock, numbers: Array, scratch: Array) -> None:
    """Read the columns' entries in a loop with no branch, in which the waits for memory overlap."""
    for j in range(len(numbers) if len(block.lines) else 0):
        number = np.uint64(max(0, numbers[j]))
        scratch[j] = block.lines[number] + block.starts[number]


@inlined
def look_up(
    rule: Rule, block: InvertedBlock, queries: Points, query: int, scratch: ScoringScratch
) -> tuple[ScoreBound, int, int, int]:
    """List a query's columns. Return its bound, and how many are rare, frequent and common."""
    common_count = len(block.common)
    for line in range(common_count):
        scratch.common_values[line] = 0
    start, stop = queries.offsets[query], queries.offsets[query + 1]
    numbers = scratch.numbers[: stop - start]
    look_up_numbers(block.columns, queries.columns[start:stop], numbers)
    _warm_entries(block, numbers, scratch.lines)
    size = 1.0 if rule.unit_rows and start == stop else 0.0
    common_size = 0.0
    rare = frequent = common = 0
    are_whole = True
    for place in range(start, stop):
        value = 1.0 if rule.counts else queries.values[place]
        are_whole = are_whole and inverted_index.is_whole(value)
        value *= block.scale
        number = numbers[place - start]
        if number != NO_NUMBER:
            line = block.lines[number]
            if line == RARE:
                scratch.spans[rare, 0] = block.starts[number]
                scratch.spans[rare, 1] = block.starts[number + 1]
                scratch.rare_weights[rare] = weight_of(rule, block, value)
                rare += 1
            elif line >= common_count:
                scratch.lines[frequent] = line - common_count
                scratch.line_weights[frequent] = weight_of(rule, block, value)
                frequent += 1
            else:
                scratch.common_values[line] = value
                common_size += inverted_index.size_term(rule, value)
                common += 1
                continue
        size += inverted_index.size_term(rule, value)
    columns = rare + frequent + common_count
    return bound_for(rule, block, size, common_size, columns, are_whole), rare, frequent, common


@helper
def set_strangers_apart(
    block: InvertedBlock, rare: int, frequent: int, scratch: ScoringScratch
) -> None:
    """Start the sums at infinity for the *strangers*: rows that have none of the listed columns."""
    sums = scratch.sums
    sums[: block.rows] = np.inf
    for column in range(rare):
        for posting in block.postings[scratch.spans[column, 0] : scratch.spans[column, 1]]:
            sums[posting & LOW_HALF] = 0
    for line in scratch.lines[:frequent]:
        values = block.frequent[line]
        for row in range(block.rows):
            sums[row] = 0 if values[inverted_index.interleaved(row)] else sums[row]


@inlined
def score(
    block: InvertedBlock,
    bound: ScoreBound,
    rare: int,
    frequent: int,
    limit: float,
    scratch: ScoringScratch,
) -> int:
    """Score the rows, and return how many groups have a score within the limit."""
    postings = (block.postings, scratch.spans, scratch.rare_weights, rare)
    _call_add(scratch.add_postings, (*postings, scratch.sums))
    layout = (block.rows, block.frequent.shape[1], block.sizes)
    lines = (block.frequent, scratch.lines, scratch.line_weights, frequent)
    common = (block.common, scratch.common_values, len(block.common))
    outputs = (scratch.sums, scratch.scores, scratch.hits, scratch.least_scores)
    return _call_score(
        scratch.score_rows, (*layout, *lines, *common, bound.factor, limit, *outputs)
    )


@helper
def nth_least(scores: Array, count: int, heap_scores: Array, heap_hits: Array) -> float:
    heap_scores, heap_hits = heap_scores[:count], heap_hits[:count]
    for place in range(count):
        heap_scores[place] = np.inf
        heap_hits[place] = NO_ROW
    for hit, score in enumerate(scores):
        if score < heap_scores[0]:
            topk.push(heap_scores, heap_hits, score, hit)
    return heap_scores[0]


@inlined
def list_survivors(
    block: InvertedBlock,
    hits: int,
    low: float,
    high: float,
    selector: Selector,
    i: int,
    scratch: ScoringScratch,
) -> int:
    """List and count the rows that query i may find, with scores above `low` and up to `high`."""
    count = 0
    for hit in range(hits if low < high else 0):
        if scratch.least_scores[hit] > high:
            continue
        for vector in range(sums.VECTORS):
            place = scratch.hits[hit] + vector * sums.LANES
            row = block.start + place
            if low < scratch.scores[place] <= high and any_eligible(selector, i, row):
                scratch.survivors[count] = row
                count += 1
    return count


@inlined
def put_best_first(block: InvertedBlock, survivors: Array, scratch: ScoringScratch) -> None:
    """Sort a long list's survivors by score. More than there is room for are mostly ties."""
    if len(survivors) > len(scratch.survivor_scores):
        return
    scores = scratch.survivor_scores[: len(survivors)]
    for place, row in enumerate(survivors):
        scores[place] = scratch.scores[row - block.start]
    sort_rows(scores, survivors, scratch.room)
