"""The k best pairs so far for each query of a block."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, Namespace


def smallest(xp: Namespace, values: Array, k: int) -> tuple[Array, Array]:
    """The k smallest of each row and their columns, in no order.

    `argpartition` breaks ties arbitrarily, so this may set a bound but never pick neighbours.
    """
    columns = xp.argpartition(values, k - 1, axis=1)[:, :k]
    return xp.take_along_axis(values, columns, axis=1), columns


class Limits(NamedTuple):
    """What stands for `TopK` in a radius search: a worst rank that is fixed, and no limit on k."""

    worst: Array
    k: int


class TopK:
    """Sorted ranks and indices. Each query must be offered rows in rising order of index."""

    def __init__(self, xp: Namespace, queries: int, k: int) -> None:
        self.xp, self.k = xp, k
        self.ranks = xp.full((queries, k), np.inf)
        self.indices = xp.full((queries, k), -1, xp.int64)

    @property
    def worst(self) -> Array:
        return self.ranks[:, -1]

    def offer(self, owners: Array, indices: Array, ranks: Array) -> None:
        """Merge pairs, listed by rising query (`owners`) and then by rising index."""
        xp, k = self.xp, self.k
        better = xp.flatnonzero(ranks < self.worst[owners])  # a tie goes to the earlier row
        if not len(better):
            return
        owners, indices, ranks = owners[better], indices[better], ranks[better]
        counts = xp.bincount(owners)
        changed = xp.flatnonzero(counts)
        lines = (xp.cumsum(counts > 0) - 1)[owners]
        slots = k + xp.arange(len(owners)) - (xp.cumsum(counts) - counts)[owners]

        shape = (len(changed), k + int(counts.max()))
        all_ranks, all_indices = xp.full(shape, np.inf), xp.zeros(shape, xp.int64)
        all_ranks[:, :k], all_indices[:, :k] = self.ranks[changed], self.indices[changed]
        all_ranks[lines, slots], all_indices[lines, slots] = ranks, indices
        order = xp.argsort(all_ranks, axis=1, kind="stable")[:, :k]
        self.ranks[changed] = xp.take_along_axis(all_ranks, order, axis=1)
        self.indices[changed] = xp.take_along_axis(all_indices, order, axis=1)
