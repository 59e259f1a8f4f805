"""The method for rows of bits. It counts the bits that a query shares with 512 rows at a time.

A panel has a *plane* for each bit: that bit of each of its rows. Adding up the planes of the
query's set bits, with adders made of vector logic, gives each row's count, one plane a digit. So
the work follows the query's set bits, and no bit is ever unpacked.

With A and B bits set, of which s are shared, the Hamming rdist is A + B − 2s, and the Jaccard rdist
is that over A + B − s. They are within w only if s ≥ (A + B − w)/2 or s ≥ (A + B)(1 − w)/(2 − w).
Both rise with B, so a panel's least B serves for all its rows, which are sorted by B to make that
tight. ALLOWANCE covers the rounding of w and of these formulas, as A + B < 2²⁷. The rows that pass
get their exact rdists from their counts.
"""

import math
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.metrics import Metric, Primitive
from knn_accel.threads import for_each_span

from ..exact import topk
from ..exact.reading import Table, read
from ..jit import caller, helper, kernel, routine, trailing_zeros
from ..jit.array_types import Float64_2D, Int32_1D, Int32_2D, Int64_1D, Int64_2D, Int64_3D
from ..jit.signatures import Out
from ..jit.simd import I32, I64, Code, Value, Variable
from ..method import CALL_COST, Blocking, Outcome
from .screened import scattered

WORDS, PANEL_ROWS = 8, 512
# This many digits stay in registers, so planes are added 2⁴ at a time.
LOW_DIGITS, STEP = 4, 16
ALLOWANCE = 2.0**-20
# A block's lists of set bits take at most about this many bytes.
LIST_BYTES = 2**18


class Planes(NamedTuple):
    words: Out[Int64_3D]
    """[panel][bit][word]. The last bit of each panel is never set."""
    ids: Int64_1D
    sizes: Out[Int64_1D]
    """[place]: how many bits the row has set, rising within each panel."""
    packed: bool
    binary: bool
    """Whether values other than 0 and 1 are not bits at all."""
    sets: bool
    add_planes: int


def add_planes(
    code: Code,
    variant: None,
    panel: Value,
    bits: Value,
    count: Value,
    least: Value,
    digits: Value,
    out: Value,
) -> Value:
    """Routine: write the `digits` of each row's count, and after them a mask of those ≥ `least`."""
    zero, result = code.constant(0, I64, WORDS), out.pointer(I64)
    low = [Variable(zero) for _ in range(LOW_DIGITS)]
    with code.loop(digits) as digit:
        (result + digit * WORDS).store(zero)
    with code.loop(count, STEP) as first:

        def carry(level: int, offset: int) -> Value:
            """Add 2^level planes to the digits below `level`, and return what they carry."""
            if not level:
                bit = (bits.pointer(I32) + first + offset).load().convert("zext", I64)
                return (panel.pointer(I64) + bit * WORDS).load(WORDS)
            a, b = carry(level - 1, offset), carry(level - 1, offset + (1 << level - 1))
            own, odd = low[level - 1].value, a ^ b
            low[level - 1].value = own ^ odd
            return (a & b) | (own & odd)

        over = Variable(carry(LOW_DIGITS, 0))
        with code.loop(digits, start=code.constant(LOW_DIGITS)) as digit:
            own = (result + digit * WORDS).load(WORDS)
            (result + digit * WORDS).store(own ^ over.value)
            over.value &= own
    result.store_all([each.value for each in low])
    enough = Variable(code.constant(-1, I64, WORDS))
    with code.loop(digits) as digit:
        own, unset = (result + digit * WORDS).load(WORDS), (least >> digit & 1) - 1
        enough.value = (own & enough.value) | ((own | enough.value) & unset)
    (result + digits * WORDS).store(enough.value)
    return enough.value.differs(0).bits()


_call_add = caller(add_planes)


@helper
def _list_bits(planes: Planes, point: Array, bits: Array) -> int:
    """Write the numbers of a point's set bits, and return how many, or −1 if it is not bits."""
    count = 0
    for j, value in enumerate(point):
        if planes.packed:
            byte = int(value)
            while byte:
                bits[count], byte, count = 8 * j + trailing_zeros(byte), byte & byte - 1, count + 1
        elif planes.binary and value != 0 and value != 1:
            return -1
        else:
            bits[count] = j
            count += value != 0
    return count


@kernel
def _fill(
    rows: Table, planes: Planes, start: int, stop: int, point: Out[Float64_2D], bits: Out[Int32_1D]
) -> None:
    """Size the rows at some places and, if there are panels yet, set their bits."""
    for place in range(start, stop):
        read(rows, planes.ids[place : min(place + 5, stop)], point)
        planes.sizes[place] = _list_bits(planes, point[0], bits)
        panel, member = divmod(place, PANEL_ROWS)
        for bit in bits[: planes.sizes[place] if len(planes.words) else 0]:
            planes.words[panel, bit, member >> 6] |= 1 << (member & 63)


@kernel
def _list_queries(
    planes: Planes, points: Float64_2D, lists: Out[Int32_2D], sizes: Out[Int64_1D]
) -> None:
    for i in range(len(points)):
        size = sizes[i] = _list_bits(planes, points[i], lists[i])
        for c in range(max(size, 0), size + STEP):
            lists[i, c] = planes.words.shape[1] - 1


@kernel
def _search(
    planes: Planes,
    panels: Int64_1D,
    sink: topk.Sink,
    lists: Int32_2D,
    sizes: Int64_1D,
    out: Out[Int64_2D],
) -> int:
    passed = 0
    for panel in panels:
        first = panel * PANEL_ROWS
        for i, size in enumerate(sizes):
            total, worst = size + planes.sizes[first], sink.rdists[i, 0]
            needed = total * (1 - worst) / (2 - worst) if planes.sets else (total - worst) / 2
            needed = 0.0 if planes.sets and worst >= 1 else max(needed - ALLOWANCE, 0.0)
            if needed > size:
                continue
            digits = LOW_DIGITS
            while size >> digits:
                digits += 1
            listed = (planes.words[panel], lists[i], size)
            words = _call_add(planes.add_planes, (*listed, math.ceil(needed), digits, out))
            while words:
                word, words = trailing_zeros(words), words & words - 1
                mask = out[digits, word]
                while mask:
                    member, mask, shared = trailing_zeros(mask), mask & mask - 1, 0
                    place = first + 64 * word + member
                    if place >= len(planes.ids):
                        break
                    for digit in range(digits):
                        shared |= (out[digit, word] >> member & 1) << digit
                    either, passed = size + planes.sizes[place] - shared, passed + 1
                    rdist = (either - shared) / (max(either, 1) if planes.sets else 1)
                    if rdist <= sink.rdists[i, 0]:
                        sink.offer(i, rdist, planes.ids[place])
    return passed


def _bits(rows: Table, metric: Metric) -> int:
    return rows.features * (8 if metric.packed else 1)


def peak_bytes(rows: Table, metric: Metric) -> int:
    return (rows.rows + PANEL_ROWS) * (_bits(rows, metric) // 8 + 33) + 64 * rows.width


def _fill_all(rows: Table, planes: Planes, threads: int) -> None:
    def fill(span: slice) -> None:
        room = np.empty((1, rows.width)), np.empty(8 * rows.width + 1, np.int32)
        _fill(rows, planes, span.start, span.stop, *room)

    for_each_span(fill, rows.rows, PANEL_ROWS * (2**11 // rows.width + 1), threads)


def build(rows: Table, metric: Metric, memory: int, threads: int) -> "BitScan | None":
    """The method, unless it would not fit, or the rows have values that it cannot take."""
    if peak_bytes(rows, metric) > memory:
        return None
    kinds = metric.packed, metric.primitive is Primitive.UNEQUAL, metric.primitive is Primitive.SETS
    unsorted = (
        np.empty((0, 1, WORDS), np.int64),
        np.arange(rows.rows),
        np.empty(rows.rows, np.int64),
    )
    planes = Planes(unsorted[0], unsorted[1], unsorted[2], *kinds, routine(add_planes, None))
    _fill_all(rows, planes, threads)
    if planes.sizes.min() < 0:
        return None
    words = np.zeros((-(-rows.rows // PANEL_ROWS), _bits(rows, metric) + 1, WORDS), np.int64)
    planes = planes._replace(words=words, ids=np.argsort(planes.sizes))
    _fill_all(rows, planes, threads)
    return BitScan(rows, planes)


class BitScan:
    """A query gives up only if it is not made of bits."""

    name, order = "bit planes", None

    def __init__(self, rows: Table, planes: Planes) -> None:
        self.rows = rows
        self.planes, self.panels = planes, scattered(len(planes.words))
        self.panel_cost = 30 + planes.sizes.mean()
        self.cost = self.panel_cost * len(planes.words)
        self.list_length = planes.words.shape[1] + STEP + 8
        self.blocking = Blocking(16, max(1, min(512, LIST_BYTES // self.list_length)))

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        return pending

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        count, passed = len(sink.points), 0
        lists, sizes = np.empty((count, self.list_length), np.int32), np.empty(count, np.int64)
        _list_queries(self.planes, sink.points, lists, sizes)
        start, stop = (-(-end // PANEL_ROWS) for end in (span.start, span.stop))
        out = np.empty((64, WORDS), np.int64)
        for part in spans(stop, int(CALL_COST / (count * (self.panel_cost + 500))) + 1, start):
            if not cancelled.is_set():
                passed += _search(self.planes, self.panels[part], sink, lists, sizes, out)
        return Outcome(sizes < 0, passed, count * (stop - start) * self.panel_cost + 15 * passed)
