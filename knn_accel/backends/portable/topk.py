"""The k best pairs so far for each query of a block."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, Namespace
from knn_accel.core.lists import NO_ROW, Lists


def smallest(xp: Namespace, values: Array, k: int) -> tuple[Array, Array]:
    """The k smallest of each row and their columns, in no order.

    `argpartition` breaks ties arbitrarily, so this may set a bound but never pick neighbours.
    """
    columns = xp.argpartition(values, k - 1, axis=1)[:, :k]
    return xp.take_along_axis(values, columns, axis=1), columns


class Limits(NamedTuple):
    """What stands for `TopK` in a radius search: a worst rdist that is fixed, and no limit on k."""

    worst: Array
    k: int


class TopK:
    """Sorted rdists and indices. Each query must be offered rows in rising order of index."""

    def __init__(self, xp: Namespace, k: int, ceilings: Array) -> None:
        """Only rdists below each query's entry of `ceilings` are taken."""
        self.xp, self.k = xp, k
        self.rdists = xp.repeat(ceilings[:, None], k, axis=1)
        self.indices = xp.full((len(ceilings), k), NO_ROW, xp.int64)

    def lists(self) -> Lists:
        return Lists(self.xp.where(self.indices == NO_ROW, np.inf, self.rdists), self.indices)

    @property
    def worst(self) -> Array:
        return self.rdists[:, -1]

    def offer(self, owners: Array, indices: Array, rdists: Array) -> None:
        """Merge pairs, listed by rising query (`owners`) and then by rising index."""
        xp, k = self.xp, self.k
        better = xp.flatnonzero(rdists < self.worst[owners])  # a tie goes to the earlier row
        if not len(better):
            return
        owners, indices, rdists = owners[better], indices[better], rdists[better]
        counts = xp.bincount(owners)
        changed = xp.flatnonzero(counts)
        lines = (xp.cumsum(counts > 0) - 1)[owners]
        slots = k + xp.arange(len(owners)) - (xp.cumsum(counts) - counts)[owners]

        shape = (len(changed), k + int(counts.max()))
        all_rdists, all_indices = xp.full(shape, np.inf), xp.zeros(shape, xp.int64)
        all_rdists[:, :k], all_indices[:, :k] = self.rdists[changed], self.indices[changed]
        all_rdists[lines, slots], all_indices[lines, slots] = rdists, indices
        order = xp.argsort(all_rdists, axis=1, kind="stable")[:, :k]
        self.rdists[changed] = xp.take_along_axis(all_rdists, order, axis=1)
        self.indices[changed] = xp.take_along_axis(all_indices, order, axis=1)
