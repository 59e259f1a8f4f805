"""The exact formula on every sparse row, eight rows at a time.

A *slab* of rows is laid out in *panels* of eight. For each of the contract's partial sums, a panel
has *steps*: the first value that each row adds to that sum, then the second, and so on. A query's
terms are slipped in between the steps by comparing columns. The partial sums in which it has no
column are the same for all queries, so a short query costs little more than their total.
"""

from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.core.compressed import offsets_of, owners_of
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..exact import topk
from ..exact.distance import combine, term
from ..jit import caller, helper, kernel, routine
from ..jit.array_types import Float64_1D, Float64_2D, Int64_1D, Int64_2D
from ..jit.signatures import Out
from ..jit.simd import F64, I64, Code, Value, Variable
from ..method import CALL_COST, Blocking, Outcome
from .points import NO_COLUMN, Points, SparseTable, measure, note_shared, rdist_of, read, room_for
from .sparse_batch import SparseBatch, SparseMethod

PANEL_ROWS = 8
SLAB_ROWS, SLAB_VALUES = 256, 2**12
# A slab's bytes for each value, if no two of them share a step.
SLAB_VALUE_BYTES = 16 * (PANEL_ROWS + 1)
# Slipping in takes the product of two lengths, so a longer query is merged with each row.
MAX_SLIPPED = 128
# The most that a value of a pair costs (see `costs`).
VALUE_COST = 2


class Slab(NamedTuple):
    points: Points
    starts: Out[Int64_1D]
    """The first step of each partial sum of each panel, and then the end of the last."""
    values: Out[Float64_2D]
    columns: Out[Int64_2D]
    untouched: Out[Float64_2D]
    """Each partial sum of each panel, for a query of zeros."""
    rdists: Out[Float64_1D]
    filled: Out[Int64_2D]
    """How many steps each row of the panel in hand has, in each partial sum."""


def _new_slab(values: int) -> Slab:
    return Slab(
        points=room_for(SLAB_ROWS, values),
        starts=np.zeros(SLAB_ROWS // PANEL_ROWS * PARTIAL_SUMS + 1, np.int64),
        values=np.empty((values, PANEL_ROWS)),
        columns=np.empty((values, PANEL_ROWS), np.int64),
        untouched=np.empty((SLAB_ROWS // PANEL_ROWS * PARTIAL_SUMS, PANEL_ROWS)),
        rdists=np.empty(SLAB_ROWS),
        filled=np.empty((PARTIAL_SUMS, PANEL_ROWS), np.int64),
    )


@helper
def _lay_out(slab: Slab, count: int) -> None:
    """Put the slab's first `count` points in panels."""
    values, columns, offsets = slab.points
    for first in range(0, count, PANEL_ROWS):
        rows = min(PANEL_ROWS, count - first)
        starts = slab.starts[first // PANEL_ROWS * PARTIAL_SUMS :]
        slab.filled[:] = 0
        for row in range(rows):
            for place in range(offsets[first + row], offsets[first + row + 1]):
                slab.filled[columns[place] & (PARTIAL_SUMS - 1), row] += 1
        for lane in range(PARTIAL_SUMS):
            steps = 0
            for row in range(PANEL_ROWS):
                steps = max(steps, slab.filled[lane, row])
                slab.filled[lane, row] = starts[lane]
            starts[lane + 1] = starts[lane] + steps
        for step in range(starts[0], starts[PARTIAL_SUMS]):
            for row in range(PANEL_ROWS):
                slab.values[step, row] = 0
                slab.columns[step, row] = NO_COLUMN
        for row in range(rows):
            for place in range(offsets[first + row], offsets[first + row + 1]):
                lane = columns[place] & (PARTIAL_SUMS - 1)
                step = slab.filled[lane, row]
                slab.values[step, row] = values[place]
                slab.columns[step, row] = columns[place]
                slab.filled[lane, row] += 1


def measure_panels(
    code: Code,
    metric: Metric,
    query_values: Value,
    query_columns: Value,
    query_starts: Value,
    is_first: Value,
    count: Value,
    starts: Value,
    values: Value,
    columns: Value,
    untouched: Value,
    limit: Value,
    takes_ties: Value,
    rdists: Value,
) -> Value:
    """Routine: the rdists from a query to a slab's rows. It returns 0 if none is within the limit.

    The query's terms are sorted by partial sum. The first call, on zeros, writes `untouched`.
    """
    add, zeros = combine(metric), code.constant(0.0, F64, PANEL_ROWS)
    query_ends = query_starts.pointer(I64)
    partial = code.array(F64, PARTIAL_SUMS * PANEL_ROWS)
    wanted, shared = Variable(code.constant(0)), Variable(zeros)

    def add_lane(lane: Value, steps: Value) -> Value:
        first, last = (query_ends + lane).load(), (query_ends + lane + 1).load()
        total, previous = Variable(zeros), Variable(code.constant(-1, I64, PANEL_ROWS))

        def slip_in(current: Value) -> Value:
            """Add the query's terms before the current columns, and give its values at them."""
            matched = Variable(zeros)
            with code.loop(last, 1, first) as j:
                column = (query_columns.pointer(I64) + j).load()
                value = (query_values.pointer(F64) + j).load()
                alone = term(metric, value, value.like(0.0)).splat(PANEL_ROWS)
                is_between = (previous.value < column) & (current > column)
                total.value = add(total.value, alone.where(is_between, 0.0))
                matched.value = zeros.like(value).where(current.equals(column), matched.value)
            return matched.value

        ends = starts.pointer(I64) + steps
        with code.loop((ends + 1).load(), 1, ends.load()) as step:
            current = (columns.pointer(I64) + step * PANEL_ROWS).load(PANEL_ROWS)
            row = (values.pointer(F64) + step * PANEL_ROWS).load(PANEL_ROWS)
            matched = slip_in(current)
            total.value = add(total.value, term(metric, matched, row))
            note_shared(metric, shared, matched, row)
            previous.value = current
        slip_in(code.constant(NO_COLUMN, I64, PANEL_ROWS))
        return total.value

    with code.loop(count, PANEL_ROWS) as first_row:
        first_steps = first_row / PANEL_ROWS * PARTIAL_SUMS
        shared.value = zeros
        with code.loop(code.constant(PARTIAL_SUMS)) as lane:
            kept = untouched.pointer(F64) + (first_steps + lane) * PANEL_ROWS
            is_touched = (query_ends + lane).load() < (query_ends + lane + 1).load()
            with code.when(is_touched | is_first.differs(0)):
                total = add_lane(lane, first_steps + lane)
                (partial + lane * PANEL_ROWS).store(total)
                with code.when(is_first.differs(0)):
                    kept.store(total)
            with code.when(is_touched.equals(0)):
                (partial + lane * PANEL_ROWS).store(kept.load(PANEL_ROWS))
        sums = partial.load_all(PARTIAL_SUMS, PANEL_ROWS)
        while len(sums) > 1:
            sums = [add(sums[i], sums[i + 1]) for i in range(0, len(sums), 2)]
        panel_rdists = rdist_of(metric, sums[0], shared.value)
        (rdists.pointer(F64) + first_row).store(panel_rdists)
        is_tied = panel_rdists.equals(limit.view(F64)) & takes_ties.differs(0)
        wanted.value |= ((panel_rdists < limit.view(F64)) | is_tied).bits()
    return wanted.value


_call_panels = caller(measure_panels)


@kernel
def _measure_all(
    panels: int,
    rows: SparseTable,
    start: int,
    stop: int,
    queries: Points,
    by_lane: Points,
    sink: topk.Sink,
    found: Int64_2D,
    slab: Slab,
) -> None:
    """Offer every row from `start` to `stop` to every query.

    `by_lane` has a point for each partial sum of each query, and last of a query of zeros.
    """
    while start < stop:
        count = min(SLAB_ROWS, stop - start)
        while rows.offsets[start + count] - rows.offsets[start] > len(slab.values):
            count = count * 3 // 4
        read(rows, start, start + count, slab.points)
        _lay_out(slab, count)
        terms = (by_lane.values, by_lane.columns)
        laid_out = (count, slab.starts, slab.values, slab.columns, slab.untouched)
        no_terms = by_lane.offsets[len(by_lane.offsets) - PARTIAL_SUMS - 1 :]
        _call_panels(panels, (*terms, no_terms, 1, *laid_out, 0.0, False, slab.rdists))
        for i in range(len(sink.points)):
            query = int(sink.points[i, 0])
            if queries.offsets[query + 1] - queries.offsets[query] > MAX_SLIPPED:
                for row in range(count):
                    measure(rows, queries, query, slab.points, row, slab.rdists[row:])
            else:
                ends, limit = by_lane.offsets[query * PARTIAL_SUMS :], sink.rdists[i, 0]
                takes_ties = found[i, 0] >= start
                outputs = (limit, takes_ties, slab.rdists)
                if not _call_panels(panels, (*terms, ends, 0, *laid_out, *outputs)):
                    continue
            for row in range(count):
                if slab.rdists[row] <= sink.rdists[i, 0]:
                    sink.offer(i, slab.rdists[row], start + row)
        start += count


class PanelScan(SparseMethod):
    # Laying rows out costs as much as dozens of queries, so threads share the rows if they can.
    blocking = Blocking(least_queries=256, most_queries=1024)

    def __init__(self, batch: SparseBatch, thread_memory: int) -> None:
        super().__init__(batch, "sparse panels")
        self.slab_values = min(SLAB_VALUES, thread_memory // SLAB_VALUE_BYTES)
        queries = batch.queries
        lanes = owners_of(queries.offsets) * PARTIAL_SUMS + queries.columns % PARTIAL_SUMS
        order = np.argsort(lanes, kind="stable")
        lengths = np.bincount(lanes, minlength=(queries.count + 1) * PARTIAL_SUMS)
        self.by_lane = Points(queries.data[order], queries.columns[order], offsets_of(lengths))

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        batch, count = self.batch, len(sink.points)
        panels = routine(measure_panels, batch.metric)
        slab = _new_slab(max(self.slab_values, batch.rows.max_stored))
        lengths = batch.queries.lengths[self.numbers(sink)]
        max_rows = max(1, int(CALL_COST / VALUE_COST / (lengths.sum() + count)))
        max_values = int(CALL_COST / VALUE_COST / count)
        searched = batch.points, self.by_lane, sink, self.found(sink), slab
        for part in batch.rows.blocks(max_rows, max_values, span):
            if cancelled.is_set():
                break
            _measure_all(panels, batch.table, part.start, part.stop, *searched)
        pairs = count * (span.stop - span.start)
        return Outcome(np.zeros(count, bool), pairs, pairs * VALUE_COST * batch.rows.mean_stored)
