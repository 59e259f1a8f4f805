"""The method that takes one query at a time down a k-d tree, which holds a copy of the rows."""

import functools
import math
import threading
from threading import Event
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import PARTIAL_SUMS, Metric
from knn_accel.threads import for_each_span

from .. import costs
from ..exact import topk
from ..exact.reading import Table, read
from ..exact.selector import Selector, member, member_span
from ..jit import caller, kernel, routine, trailing_zeros
from ..jit.array_types import (
    Float64_1D,
    Float64_2D,
    Float_3D,
    Float_4D,
    Int32_3D,
    Int64_1D,
    Int64_2D,
    UInt8_1D,
)
from ..jit.signatures import Out
from ..method import CALL_COST, Blocking, Outcome
from . import walk
from .order import LEVEL_COST, ROW_BYTES, Splits, in_leaf_order, order_rows
from .row_copies import copy_rows
from .walk import CHILDREN, LEAF_ROWS

# Points are converted this many values at a time.
CHUNK_VALUES = 2**15
TASK_VALUES = 2**18
# Fewer queries than this share no leaves, in any order.
LEAST_SORTED = 32

_NO_EXTENTS = np.empty((0, 2, CHILDREN), np.int32)

_call_walk = caller(walk.walk)


class Tree(NamedTuple):
    order: Int64_1D
    leaves: Out[Float_3D]
    """[leaf][feature][member]"""
    boxes: Out[Float_4D]
    """[parent][feature][0 for the lowest values, 1 for the highest][child], height by height."""
    tiers: Int64_2D
    walk: int
    rough: bool


def stored_type(dtype: np.dtype, metric: Metric) -> np.dtype:
    """The narrower float that holds the points of such rows exactly."""
    return np.dtype("f4" if np.can_cast(dtype, "f4") and not metric.unit_rows else "f8")


def peak_bytes(rows: Table, stored: np.dtype) -> int:
    boxed = rows.rows + rows.rows // 6 + 16 * LEAF_ROWS
    return rows.rows * ROW_BYTES + boxed * rows.features * stored.itemsize


def build_cost(rows: Table) -> float:
    levels = math.log2(rows.rows / LEAF_ROWS + 1)
    return rows.rows * (levels * LEVEL_COST + 30 + 4 * rows.features)


def step_cost(rows: Table, metric: Metric) -> float:
    """Entering one node or leaf."""
    return 35 + 2.2 * LEAF_ROWS * rows.features * (
        0.5 if walk.is_rough(metric) else costs.term(metric)
    )


@kernel
def _fill(rows: Table, tree: Tree, first: int, stop: int, points: Out[Float64_2D]) -> None:
    """Copy the rows of some leaves, and box them. NaN, a zero vector, is in no box."""
    for leaf in range(first, stop):
        count = read(rows, tree.order[leaf * LEAF_ROWS :], points)
        values, box = tree.leaves[leaf], tree.boxes[leaf // CHILDREN]
        for j in range(rows.features):
            low, high = np.inf, -np.inf
            for c in range(count):
                values[j, c] = value = points[c, j]
                low, high = value if value < low else low, value if value > high else high
            box[j, 0, leaf % CHILDREN], box[j, 1, leaf % CHILDREN] = low, high


def _ordered(rows: Table, stored: np.dtype, threads: int) -> tuple[Array, Splits]:
    values = copy_rows(rows, np.arange(rows.rows), stored, threads)
    return order_rows(values, LEAF_ROWS, threads)


def _build(rows: Table, metric: Metric, stored: np.dtype, ids: Array, threads: int) -> Tree:
    nodes = [-(-rows.rows // LEAF_ROWS)]
    while nodes[-1] > 1:
        nodes.append(-(-nodes[-1] // CHILDREN))
    firsts = np.cumsum([0, *nodes[1:], 1])
    boxes = np.empty((firsts[-1], rows.features, 2, CHILDREN), stored)
    boxes[:, :, 0], boxes[:, :, 1] = np.inf, -np.inf
    variant = walk.WalkVariant(metric, stored.itemsize == 4, min(rows.features, PARTIAL_SUMS))
    leaves = np.zeros((nodes[0], rows.features, LEAF_ROWS), stored)
    tiers = np.column_stack([firsts[:-1], nodes])
    tree = Tree(ids, leaves, boxes, tiers, routine(walk.walk, variant), walk.is_rough(metric))

    def fill(span: slice) -> None:
        _fill(rows, tree, span.start, span.stop, np.empty((LEAF_ROWS, rows.width)))

    for_each_span(fill, nodes[0], TASK_VALUES // (LEAF_ROWS * rows.width) + 1, threads)
    for height in range(1, len(nodes)):
        below = np.moveaxis(boxes[firsts[height - 1] : firsts[height]], -1, 0)
        parent, child = np.divmod(np.arange(nodes[height]), CHILDREN)
        boxes[firsts[height] + parent, :, 0, child] = functools.reduce(np.minimum, below[..., 0])
        boxes[firsts[height] + parent, :, 1, child] = functools.reduce(np.maximum, below[..., 1])
    return tree


@kernel
def _measure_extents(tree: Tree, selector: Selector, extents: Out[Int32_3D]) -> None:
    """Each node's first and last place under the first term, laid out as the boxes are."""
    for entry, row in enumerate(tree.order):
        parent, child = divmod(entry // LEAF_ROWS, CHILDREN)
        start, stop = member_span(selector, row)
        for each in range(start, stop):
            place = selector.places[0, member(selector, each)]
            extents[parent, 0, child] = min(extents[parent, 0, child], place)
            extents[parent, 1, child] = max(extents[parent, 1, child], place)
    for height in range(1, len(tree.tiers)):
        for node in range(tree.tiers[height, walk.NODES]):
            below = extents[tree.tiers[height - 1, walk.FIRST_SET] + node]
            ends = extents[tree.tiers[height, walk.FIRST_SET] + node // CHILDREN]
            for child in range(CHILDREN):
                ends[0, node % CHILDREN] = min(ends[0, node % CHILDREN], below[0, child])
                ends[1, node % CHILDREN] = max(ends[1, node % CHILDREN], below[1, child])


@kernel
def _search(
    rows: Table,
    tree: Tree,
    sink: topk.Sink,
    extents: Int32_3D,
    steps: int,
    given_up: Out[UInt8_1D],
    work: tuple[Out[Int64_1D], Out[Float64_2D], Out[Float64_1D]],
    scratch: topk.Scratch,
) -> int:
    """Search for each query, in at most so many steps. Return how many they took in all."""
    taken = 0
    (state, floors, found), top = work, len(tree.tiers) - 1
    shape = (rows.features, rows.rows, tree.leaves, tree.boxes, tree.tiers, top)
    for i in range(len(sink.points)):
        point, rdists = sink.points[i], sink.rdists[i]
        state[walk.HEIGHT], state[walk.PARENT], state[walk.STEPS_LEFT] = top, 0, steps
        for child in range(CHILDREN):
            floors[top, child] = np.inf if child else -1.0
        start = length = places = 0
        if len(extents):
            places, span = sink.selector.places.shape[1], sink.selector.spans[i]
            start, length = (np.int64(span[0]) + span[1]) % places, places - span[1]
        while True:
            query = (point, rdists[0])
            mask = _call_walk(tree.walk, (*query, *shape, extents, start, length, places, *work))
            if not mask:
                break
            ids = tree.order[state[walk.LEAF] * LEAF_ROWS :]
            while mask:
                lane = trailing_zeros(mask)
                for other in range(lane, LEAF_ROWS if tree.rough else 0):  # likeliest first
                    lane = other if (mask >> other & 1) & (found[other] < found[lane]) else lane
                mask &= ~(1 << lane)
                if not found[lane] <= rdists[0]:
                    mask *= not tree.rough
                elif tree.rough:
                    topk.recheck(rows, sink, i, ids[lane : lane + 1], scratch)
                else:
                    sink.offer(i, found[lane], ids[lane])
        given_up[i] = state[walk.STEPS_LEFT] == 0
        taken += steps - state[walk.STEPS_LEFT]
    return taken


class TreeSearch:
    """A query gives up once it has cost `next_cost`, as the next method would."""

    name, blocking, order = "tree", Blocking(0, 2048, has_shortlists=False), None

    def __init__(
        self,
        rows: Table,
        metric: Metric,
        stored: np.dtype,
        cost: float,
        next_cost: float,
        threads: int,
    ) -> None:
        self.rows, self.cost, self.step_cost = rows, cost, step_cost(rows, metric)
        self.steps = int(next_cost / self.step_cost)
        ids, self.splits = _ordered(rows, stored, threads)
        self.tree = _build(rows, metric, stored, ids, threads)
        self._kept = threading.local()
        self._extents: tuple[Array | None, Array] = None, _NO_EXTENTS

    def _extents_under(self, selector: Selector) -> Array:
        """The last are kept, with the places that they are for."""
        if not selector.places.size:
            return _NO_EXTENTS
        places, extents = self._extents
        if places is not selector.places:
            extents = np.full((len(self.tree.boxes), 2, CHILDREN), -1, np.int32)
            extents[:, 0] = selector.places.shape[1]
            _measure_extents(self.tree, selector, extents)
            self._extents = selector.places, extents
        return extents

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        if len(pending) < LEAST_SORTED:
            return pending
        points_of, size = functools.partial(topk.points_of, queries), CHUNK_VALUES // queries.width
        return in_leaf_order(self.splits, pending, points_of, size + 1, threads)

    def _room(self) -> tuple[tuple[Array, Array, Array], topk.Scratch]:
        """Each thread keeps its own, as making it takes longer than a query."""
        if (room := getattr(self._kept, "room", None)) is None:
            floors = np.empty((len(self.tree.tiers), CHILDREN))
            work = np.zeros(walk.STATE_FIELDS, np.int64), floors, np.empty(LEAF_ROWS)
            room = self._kept.room = work, topk.new_scratch(self.rows.width, 0)
        return room

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        count, k = sink.rdists.shape
        steps, taken, given_up = self.steps + 64 + k, 0, np.zeros(count, bool)
        extents, room = self._extents_under(sink.selector), self._room()
        size = int(4 * CALL_COST / (steps * self.step_cost)) + 1
        for start in range(0, count, size):
            if cancelled.is_set():
                break
            some = sink.part(slice(start, start + size)) if count > size else sink
            marks = given_up[start:].view(np.uint8)
            taken += _search(self.rows, self.tree, some, extents, steps, marks, *room)
        return Outcome(
            given_up, taken * LEAF_ROWS, taken * self.step_cost + count * costs.heaped(k)
        )
