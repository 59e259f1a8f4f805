"""The exact formula on every sparse row, for a *slab* of rows at a time.

A slab's values are sorted by the contract's partial sum (*lane*), and then by column. A query's
sums with all the rows then grow together, in one pass over those values. Each adds its term to its
own row's sum, and each of the query's adds its term to all the sums at once. So no step waits for
a comparison of columns, as in merging two rows. A lane in which the query has no column is the same
for all queries.

Queries go in `couples`, whose two sums for a row are one vector.
"""

import functools
from itertools import takewhile
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, round_up, spans
from knn_accel.core.compressed import owners_of
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ...sparse.distance import fold
from ..exact import topk
from ..exact.distance import combine, share_column, term
from ..exact.reservoir import through_reservoir
from ..jit import caller, kernel, routine
from ..jit.array_types import Float64_1D, Float64_2D, Int32_1D, Int64_1D, Int64_2D
from ..jit.cache_lines import aligned
from ..jit.signatures import Out
from ..jit.simd import F64, I32, I64, Code, Pointer, Value, Variable
from ..method import CALL_COST, Blocking, Outcome
from . import sparse_costs
from .couples import COUPLE, Couples, couples_of
from .points import (
    NO_COLUMN,
    Points,
    SparseTable,
    measure,
    points_of,
    rdist_of,
)
from .sparse_batch import SparseBatch, SparseMethod

# A lane's sums stay in the L1 cache, and the slab's values in the L2.
SLAB_ROWS, SLAB_VALUES = 512, 2**15
SLAB_VALUE_BYTES = 96
# A *line* has a couple's sums for each row in turn, and is taken this many at a time.
LINE, VECTOR = COUPLE * SLAB_ROWS, 8
# Values that come before a query's next column are added this many at a time.
RUN = 8
# A *key* has a column's lane in its highest bits. No column has the key NO_COLUMN.
LANE_BITS, LANE_SHIFT = 3, 60


class Slab(NamedTuple):
    rows: int
    numbers: Int64_1D
    keys: Int64_1D
    """In rising order, and then a run of NO_COLUMN."""
    values: Float64_1D
    owners: Int32_1D
    """Where each value's row is in a line."""
    starts: Int64_1D
    """Where each lane starts among those, and where the last one ends."""
    terms: Out[Float64_1D]
    """Each value's term for a query of zeros."""
    room: Out[Float64_1D]
    """Lines: see `sweep_columns`."""
    rdists: Out[Float64_2D]
    """[member][row]"""
    least_rdists: Out[Float64_1D]


def _lane_order(columns: Array) -> Array:
    """The order of their keys. If each fits in a word beside its place, a quicker sort does."""
    lanes, others = columns & PARTIAL_SUMS - 1, columns >> LANE_BITS
    column_bits, place_bits = int(others.max(initial=0)).bit_length(), len(columns).bit_length()
    keys = lanes << column_bits | others
    if column_bits + place_bits > LANE_SHIFT:
        return np.argsort(keys)
    return np.sort(keys << place_bits | np.arange(len(keys))) & (1 << place_bits) - 1


def _slab_of(points: Points, start: int) -> Slab:
    count, columns = len(points.offsets) - 1, points.columns[:-1]
    keys = (columns & PARTIAL_SUMS - 1) << LANE_SHIFT | columns >> LANE_BITS
    order = _lane_order(columns)
    keys = np.append(keys[order], [NO_COLUMN] * RUN)
    starts = np.append(keys.searchsorted(np.arange(PARTIAL_SUMS) << LANE_SHIFT), len(order))
    owners = np.zeros(len(keys), np.int32)
    owners[:-RUN] = owners_of(points.offsets)[order] * COUPLE
    room = aligned(np.zeros, ((2 * PARTIAL_SUMS + 2) * LINE,), np.float64)
    terms, rdists = np.zeros(len(keys)), np.empty((COUPLE, SLAB_ROWS))
    return Slab(
        count,
        np.arange(start, start + count),
        keys,
        points.values[order],
        owners,
        starts,
        terms,
        room,
        rdists,
        np.empty(COUPLE),
    )


def sweep_columns(
    code: Code,
    metric: Metric,
    query_values: Value,
    query_columns: Value,
    query_starts: Value,
    is_first: Value,
    count: Value,
    keys: Value,
    values: Value,
    owners: Value,
    starts: Value,
    terms: Value,
    room: Value,
    rdists: Value,
    least_rdists: Value,
) -> None:
    """Routine: the rdists from a couple to a slab's rows, and for each member, a floor under them.

    The first call, on no columns, writes `terms` and the untouched sums.
    """
    add, zero = combine(metric), code.constant(0.0, F64)
    zeros, length = zero.splat(VECTOR), count * COUPLE
    members = [lane % COUPLE for lane in range(VECTOR)]
    touched = room.pointer(F64)
    untouched = touched + PARTIAL_SUMS * LINE
    shared = untouched + PARTIAL_SUMS * LINE
    matched = shared + LINE
    lane_sums = code.array(I64, PARTIAL_SUMS)  # where each lane's are, from `touched`
    last_run = code.array(F64, RUN)

    def key_at(place: Value) -> Value:
        return (keys.pointer(I64) + place).load()

    def owner_at(place: Value) -> Value:
        return (owners.pointer(I32) + place).load().convert("zext", I64)

    def clear(line: Pointer) -> None:
        with code.loop(length, VECTOR) as row:
            (line + row).store(zeros)

    def add_run(sums: Pointer, place: Value, added: Pointer) -> None:
        for step in range(RUN):
            cell = sums + owner_at(place + step)
            cell.store(add(cell.load(COUPLE), (added + step).load()))

    def add_alone(sums: Pointer, place: Variable, key: Value) -> None:
        """The rows' terms before a key. Zeros make up the last run, as a loop would mispredict."""
        with code.repeat(lambda: key_at(place.value + RUN - 1) < key):
            add_run(sums, place.value, terms.pointer(F64) + place.value)
            place.value += RUN
        is_before = (keys.pointer(I64) + place.value).load(RUN) < key
        last_run.store((terms.pointer(F64) + place.value).load(RUN).where(is_before, 0.0))
        add_run(sums, place.value, last_run)
        place.value += is_before.bits().math("ctpop")

    def add_column(sums: Pointer, place: Variable, key: Value, query: Value) -> None:
        """The terms of one of the query's columns, which starts at `place` if any row has it."""
        first = place.value
        with code.repeat(lambda: key_at(place.value).equals(key)):
            owner = owner_at(place.value)
            value = (values.pointer(F64) + place.value).load().splat(COUPLE)
            (matched + owner).store(add((sums + owner).load(COUPLE), term(metric, query, value)))
            if metric.unit_rows:
                is_shared = share_column(query, value)
                flags = shared + owner
                flags.store(query.like(1.0).where(is_shared, flags.load(COUPLE)))
            place.value += 1
        alone = term(metric, query, query.like(0.0)).pick(members)
        with code.loop(length, VECTOR) as row:
            (sums + row).store(add((sums + row).load(VECTOR), alone))
        with code.loop(place.value, 1, first) as entry:
            (sums + owner_at(entry)).store((matched + owner_at(entry)).load(COUPLE))

    entries = (starts.pointer(I64) + PARTIAL_SUMS).load()
    with code.when(is_first.differs(0)), code.loop(entries) as entry:
        value = (values.pointer(F64) + entry).load()
        (terms.pointer(F64) + entry).store(term(metric, zero, value))
    if metric.unit_rows:
        clear(shared)
    with code.loop(code.constant(PARTIAL_SUMS)) as lane:
        ends, query_ends = starts.pointer(I64) + lane, query_starts.pointer(I64) + lane
        is_touched = query_ends.load() < (query_ends + 1).load()
        offset = lane.where(is_touched, lane + PARTIAL_SUMS) * LINE
        (lane_sums + lane).store(offset)
        with code.when(is_touched | is_first.differs(0)):
            sums, place = touched + offset, Variable(ends.load())
            clear(sums)
            with code.loop((query_ends + 1).load(), 1, query_ends.load()) as j:
                key = lane << LANE_SHIFT | (query_columns.pointer(I64) + j).load() >> LANE_BITS
                add_alone(sums, place, key)
                add_column(sums, place, key, (query_values.pointer(F64) + j * COUPLE).load(COUPLE))
            add_alone(sums, place, key_at((ends + 1).load()))

    least = Variable(zeros.like(np.inf))
    lines = [touched + (lane_sums + lane).load() for lane in range(PARTIAL_SUMS)]
    with code.loop(count, VECTOR // COUPLE) as row:
        partial = [(line + row * COUPLE).load(VECTOR) for line in lines]
        found = rdist_of(metric, fold(add, partial), (shared + row * COUPLE).load(VECTOR))
        least.value = found.min(least.value)
        for member in range(COUPLE):
            own = found.pick(range(member, VECTOR, COUPLE))
            (rdists.pointer(F64) + row + member * SLAB_ROWS).store(own)
    for member in range(COUPLE):
        own = least.value.pick(range(member, VECTOR, COUPLE))
        (least_rdists.pointer(F64) + member).store(own.fold(Value.min))


_call_sweep = caller(sweep_columns)
_NO_COLUMNS = np.zeros(PARTIAL_SUMS + 1, np.int64)


@kernel
def _sweep_slab(
    sweep: int,
    slab: Slab,
    couples: Couples,
    no_columns: Int64_1D,
    sink: topk.LineSink,
    found: Int64_2D,
) -> None:
    """Offer a slab's rows to every query. `found[i, 0]` is the row that a tie must come before."""
    query, outputs = (couples.values, couples.columns), (slab.rdists, slab.least_rdists)
    rows = (slab.rows, slab.keys, slab.values, slab.owners, slab.starts, slab.terms, slab.room)
    _call_sweep(sweep, (*query, no_columns, 1, *rows, *outputs))
    for i in range(len(sink.points)):
        couple, member = i // COUPLE, i % COUPLE
        if not member:
            _call_sweep(
                sweep, (*query, couples.offsets[couple * PARTIAL_SUMS :], 0, *rows, *outputs)
            )
        least, limit = slab.least_rdists[member], sink.rdists[i, 0]
        is_wanted = least < limit or (least == limit and found[i, 0] >= slab.numbers[0])
        for first in range(0, slab.rows if is_wanted else 0, topk.MOST_POINTS):
            rdists = slab.rdists[member, first : min(first + topk.MOST_POINTS, slab.rows)]
            topk.offer_line(sink, i, rdists, slab.numbers[first:])


@kernel
def _merge_all(
    table: SparseTable,
    rows: Points,
    start: int,
    queries: Points,
    sink: topk.LineSink,
    rdist: Out[Float64_1D],
) -> None:
    """The same, one pair at a time."""
    for i in range(len(sink.points)):
        for row in range(len(rows.offsets) - 1):
            measure(table, queries, int(sink.points[i, 0]), rows, row, rdist)
            if rdist[0] <= sink.rdists[i, 0]:
                sink.offer(i, rdist[0], start + row)


class ColumnSweep(SparseMethod):
    # Sorting a slab costs as much as dozens of queries, so threads share the rows if they can.
    blocking = Blocking(least_queries=128, most_queries=1024)

    def __init__(self, batch: SparseBatch, thread_memory: int) -> None:
        super().__init__(batch, "column sweep")
        lengths = batch.rows.mean_stored, batch.queries.mean_stored
        self.cost = batch.rows.count * sparse_costs.swept_pair(*lengths)
        self.slab_values = min(SLAB_VALUES, thread_memory // SLAB_VALUE_BYTES)

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        return through_reservoir(sink, functools.partial(self._sweep, span, cancelled))

    def _sweep(self, span: slice, cancelled: Event, sink: topk.LineSink) -> Outcome:
        batch, count = self.batch, len(sink.points)
        # The few queries that other methods leave are often far longer than the rest.
        numbers, offsets = self.numbers(sink), batch.points.offsets
        length = float(np.mean(offsets[numbers + 1] - offsets[numbers]))
        is_swept = sparse_costs.repays_sorting(count, batch.rows.mean_stored, length)
        couples = couples_of(batch.points, numbers) if is_swept else None
        for rows in batch.rows.blocks(SLAB_ROWS, self.slab_values, span):
            if cancelled.is_set():
                break
            points = points_of(batch.table, rows)
            query_cost = sparse_costs.swept_pair(len(points.values), SLAB_ROWS * length)
            call_queries = round_up(int(CALL_COST / query_cost) + 1, COUPLE)
            parts = takewhile(lambda _: not cancelled.is_set(), spans(count, call_queries))
            if couples is None:
                for some in map(sink.part, parts):
                    _merge_all(batch.table, points, rows.start, batch.points, some, np.empty(1))
                continue
            sweep, slab = routine(sweep_columns, batch.metric), _slab_of(points, rows.start)
            for part in parts:
                some, own = sink.part(part), couples.starting_at(part.start)
                _sweep_slab(sweep, slab, own, _NO_COLUMNS, some, topk.last_rows(some))
        pairs = count * (span.stop - span.start)
        return Outcome(np.zeros(count, bool), pairs, pairs * self.cost / batch.rows.count)
