"""The method that walks a tree."""

import math
from threading import Event

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.metrics import Metric, Primitive

from ..exact import topk
from ..exact.reading import Table
from ..method import EXACT_CALL_TERMS, Blocking, Outcome
from . import tree


class Pruned:
    """A k-d tree. A query gives up after `share` of the rows, when a scan would be quicker."""

    name, blocking = "tree", Blocking(0, 2048)

    def __init__(self, rows: Table, metric: Metric, share: float, threads: int) -> None:
        self.rows, self.share, self.tree = rows, share, tree.build_tree(rows, metric, threads)

    def admit(self, queries: Table, pending: Array) -> Array:
        """`pending` in the tree's order, in which a query finds most of its rows in the cache."""
        leaves = np.empty(len(pending), np.int64)
        tree.locate(self.tree, queries, pending, leaves, topk.new_scratch(queries.width))
        return pending[np.argsort(leaves)]

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Outcome:
        count, k = nearest.ranks.shape
        allowance = int(self.share * self.rows.rows) + 16 * (k + tree.LEAF_ROWS)
        depth = self.tree.leaves.bit_length() + 1
        work = (np.empty(depth, np.int64), np.empty(depth), topk.new_scratch(self.rows.width))
        given_up, visited = np.zeros(count, bool), 0
        for part in spans(count, max(1, EXACT_CALL_TERMS // allowance)):
            if cancelled.is_set():
                break
            block = topk.Nearest(*(array[part] for array in nearest))
            visited += tree.descend(self.rows, self.tree, block, allowance, given_up[part], *work)
        return Outcome(given_up, visited)


def suits_tree(rows: Table, metric: Metric) -> bool:
    """Whether a tree is likely to visit so few rows that it beats the metric's fastest scan."""
    if not metric.primitive.of_gaps or metric.unit_rows:
        return False
    quick_scan = metric.primitive in (Primitive.SQUARES, Primitive.ABSOLUTES)
    return rows.features <= math.log2(rows.rows) / 2 - (2 if quick_scan else 1)
