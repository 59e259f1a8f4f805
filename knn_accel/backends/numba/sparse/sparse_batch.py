"""How sparse rows and queries meet the executors, which know only dense tables.

An executor is given a table of the queries' numbers. So a sink's point is just such a number, by
which a method finds the query in its `SparseBatch`.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import Metric

from ..exact import topk
from ..exact.reading import Table
from . import sparse_costs
from .points import Points, SparseTable


class SparseBatch(NamedTuple):
    metric: Metric
    rows: SparseRows
    table: SparseTable
    queries: SparseRows
    points: Points
    """The same queries, as kernels take them."""


class SparseMethod:
    """The part of `Method` that does not search."""

    order = None

    def __init__(self, batch: SparseBatch, name: str) -> None:
        self.batch = batch
        self.name = name
        self.cost = sparse_costs.scored_query(batch.rows)
        width = batch.rows.mean_stored
        # Executors look only at its shape, to divide the work.
        self.rows = Table(0, batch.rows.count, 0, 0, width, width, 0, 0)

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        return pending

    @staticmethod
    def numbers(sink: topk.Sink) -> Array:
        return sink.points[:, 0].astype(np.int64)
