"""A k-d tree that holds only an order of the rows and a box for each node.

Node 1 is the root, node v has children 2v and 2v+1, and all leaves are at one depth and of nearly
one size. A box is ranked by applying the exact formula to its point nearest the query. Every step
of that formula is monotonic, so no row in the box ranks lower, and no error bound is needed.
"""

import functools
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..exact.distance import measure_box
from ..exact.reading import Table, read
from ..exact.topk import Nearest, Scratch, new_scratch, recheck
from ..jit.compiling import caller, helper, kernel, routine
from ..threads import run_tasks

# A leaf has between half this many rows and this many.
LEAF_ROWS = 32
# Rows looked at to find a node's widest feature.
SPREAD_SAMPLE = 8
# The rows that one build task splits, at most: about a tenth of a second.
TASK_ROWS = 2**18
# `pow` is monotonic only to within its last bit.
BOX_SHRINK = 1 - 2.0**-40

SPLIT = np.dtype([("axis", np.uint64), ("left_end", np.float64), ("right_start", np.float64)])
"""The feature on which a node is split, and where its children's boxes face each other."""


_call_measure_box = caller(measure_box)


class Tree(NamedTuple):
    order: Array
    boxes: Array
    """[node][0 for the lowest values, 1 for the highest][feature]"""
    splits: Array
    leaves: int
    power: float
    measure_box: int


def _leaves(rows: int) -> int:
    return 1 << ((rows - 1) // LEAF_ROWS).bit_length()


def tree_bytes(rows: int, features: int) -> int:
    """The peak while building."""
    return 16 * rows + _leaves(rows) * (32 * features + 2 * SPLIT.itemsize)


@helper
def _edge(tree: Tree, node: int, level_nodes: int) -> int:
    """Where a node's rows begin in `order`, given how many nodes share its depth."""
    return int((node - level_nodes) / level_nodes * len(tree.order))


@helper
def _enclose(rows: Table, chosen: Array, box: Array, scratch: Scratch) -> None:
    for j in range(rows.features):
        box[0, j], box[1, j] = np.inf, -np.inf
    while len(chosen):
        count = read(rows, chosen, scratch.points)
        for j in range(rows.features):
            low, high = box[0, j], box[1, j]
            for c in range(count):
                low, high = min(low, scratch.points[c, j]), max(high, scratch.points[c, j])
            box[0, j], box[1, j] = low, high
        chosen = chosen[count:]


@helper
def _partition(keys: Array, order: Array, start: int, stop: int, pivot: float) -> int:
    """Move keys below `pivot` to the front without a branch, and return where the rest begin."""
    for c in range(start, stop):
        key, index = keys[c], order[c]
        keys[c], order[c] = keys[start], order[start]
        keys[start], order[start] = key, index
        start += key < pivot
    return start


@helper
def _select(keys: Array, order: Array, start: int, middle: int, stop: int) -> None:
    """Quickselect. The boxes are measured afterwards, so a poor split costs only speed."""
    for attempt in range(64):
        if stop - start < 2:
            return
        size = stop - start
        a, b = keys[start + size // 4], keys[start + size // 2]
        pivot = max(min(a, b), min(max(a, b), keys[start + (3 * size // 4 + 7 * attempt) % size]))
        split = _partition(keys, order, start, stop, pivot)
        if split == start:  # the pivot is the least key: set its copies aside
            split = _partition(keys, order, start, stop, np.nextafter(pivot, np.inf))
            if split >= middle:
                return
        start, stop = (split, stop) if split <= middle else (start, split)
        if start == middle:
            return


@kernel
def _split(
    rows: Table, tree: Tree, keys: Array, top: int, level_nodes: int, levels: int, scratch: Scratch
) -> None:
    """Split `top` and its descendants for `levels` levels, or box those that are leaves."""
    for level in range(levels):
        across = level_nodes << level
        for node in range(top << level, (top + 1) << level):
            start, stop = _edge(tree, node, across), _edge(tree, node + 1, across)
            box, leaf = tree.boxes[node], across == tree.leaves
            for c in range(SPREAD_SAMPLE):
                scratch.indices[c] = tree.order[start + (stop - start) * c // SPREAD_SAMPLE]
            chosen = tree.order[start:stop] if leaf else scratch.indices[:SPREAD_SAMPLE]
            _enclose(rows, chosen, box, scratch)
            if leaf:
                continue
            axis = 0
            for j in range(rows.features):
                if box[1, j] - box[0, j] > box[1, axis] - box[0, axis]:
                    axis = j
            tree.splits[node].axis, done = axis, start
            while done < stop:
                for c in range(read(rows, tree.order[done:stop], scratch.points)):
                    keys[done] = scratch.points[c, axis]
                    done += 1
            _select(keys, tree.order, start, _edge(tree, 2 * node + 1, 2 * across), stop)


def build_tree(rows: Table, metric: Metric, threads: int) -> Tree:
    leaves = _leaves(rows.rows)
    spare = PARTIAL_SUMS  # `measure_box` reads past the end
    boxes = np.zeros((2 * leaves + spare, 2, rows.features))
    splits = np.empty(leaves, SPLIT)
    tree = Tree(
        np.arange(rows.rows), boxes, splits, leaves, metric.p, routine(measure_box, metric).address
    )
    keys = np.empty(rows.rows)

    def split(node: int, across: int, levels: int, cancelled: object) -> None:
        _split(rows, tree, keys, node, across, levels, new_scratch(rows.width))

    across, levels = 1, 1
    while across <= leaves:
        if across >= threads and rows.rows <= across * TASK_ROWS:  # finish each subtree in one go
            levels = (leaves // across).bit_length()
        nodes = range(across, 2 * across)
        run_tasks([functools.partial(split, node, across, levels) for node in nodes], threads)
        across <<= levels
    while leaves := leaves // 2:
        parents, children = tree.boxes[leaves : 2 * leaves], tree.boxes[2 * leaves : 4 * leaves]
        np.minimum(children[::2, 0], children[1::2, 0], out=parents[:, 0])
        np.maximum(children[::2, 1], children[1::2, 1], out=parents[:, 1])
        level, pairs = splits[leaves : 2 * leaves], np.arange(leaves)
        level["left_end"] = children[::2, 1][pairs, level["axis"]]
        level["right_start"] = children[1::2, 0][pairs, level["axis"]]
    return tree


@helper
def _step_down(tree: Tree, node: int, point: Array) -> tuple[int, float]:
    """The child nearer to `point`, and how far the other is along the split feature."""
    split = tree.splits[np.uint64(node)]
    past_left = point[split.axis] - split.left_end
    before_right = split.right_start - point[split.axis]
    return 2 * node + (past_left > before_right), max(past_left, before_right, 0.0)


@kernel
def locate(tree: Tree, queries: Table, chosen: Array, nodes: Array, scratch: Scratch) -> None:
    """The leaf at which each chosen query's search starts."""
    while len(chosen):
        count = read(queries, chosen, scratch.points)
        for c in range(count):
            nodes[c] = 1
        while nodes[0] < tree.leaves:  # level by level, so that the queries' loads overlap
            for c in range(count):
                nodes[c] = _step_down(tree, nodes[c], scratch.points[c])[0]
        chosen, nodes = chosen[count:], nodes[count:]


@kernel
def descend(
    rows: Table,
    tree: Tree,
    nearest: Nearest,
    allowance: int,
    given_up: Array,
    nodes: Array,
    floors: Array,
    scratch: Scratch,
) -> int:
    """Search depth first, nearer child first. The stack holds the farther `nodes`, and `floors`
    on their ranks from the split feature alone, which spare most of them a look at their box.
    """
    rechecks = 0
    for i in range(len(nearest.points)):
        point, visited = nearest.points[i], 0
        nodes[0], floors[0], size = 1, 0.0, 1
        while size and visited <= allowance:
            size -= 1
            node, worst = nodes[size], nearest.ranks[i, 0]
            if floors[size] > worst:
                continue
            _call_measure_box(
                tree.measure_box, (point, tree.boxes[node], rows.features, scratch.ranks)
            )
            if scratch.ranks[0] * BOX_SHRINK > worst:
                continue
            while node < tree.leaves:
                node, gap = _step_down(tree, node, point)
                nodes[size] = node ^ 1
                floors[size] = gap * gap if tree.power == 2 else gap if tree.power == 1 else 0.0
                size += 1
            start, stop = _edge(tree, node, tree.leaves), _edge(tree, node + 1, tree.leaves)
            recheck(rows, nearest, i, tree.order[start:stop], scratch)
            visited += stop - start
        given_up[i] = size > 0
        rechecks += visited
    return rechecks
