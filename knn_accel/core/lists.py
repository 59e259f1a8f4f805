"""What a search finds: a list of neighbours for each query, of k or by radius."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Namespace
from .devices import to_host

NO_ROW = np.iinfo(np.int64).max
"""The index in a place that no row takes. The rdist there is infinity, so such places come last."""


class Pairs(NamedTuple):
    """Queries (*owners*) and rows, in no order."""

    owners: Array
    indices: Array
    rdists: Array

    def only(self, mask: Array) -> "Pairs":
        return Pairs(self.owners[mask], self.indices[mask], self.rdists[mask])


class Lists(NamedTuple):
    """Float64 rdists and int64 indices. Each query's list is sorted by rdist, and then by index.

    Lists of k are the lines of two arrays of shape (queries, k). Lists by radius lie end to end.
    """

    rdists: Array
    indices: Array
    counts: Array | None = None
    """By radius, each list's length, on the host. The lists themselves may have been left out."""

    @classmethod
    def allocate(cls, xp: Namespace, queries: int, k: int) -> "Lists":
        return cls(xp.empty((queries, k)), xp.empty((queries, k), xp.int64))

    @classmethod
    def empty(cls, queries: int, k: int | None) -> "Lists":
        """Host lists with no rows."""
        if k is None:
            return cls.of_counts(np.zeros(queries, np.int64))
        return cls(np.full((queries, k), np.inf), np.full((queries, k), NO_ROW))

    @classmethod
    def of_counts(cls, counts: Array) -> "Lists":
        return cls(np.empty(0), np.empty(0, np.int64), counts)

    @classmethod
    def of_pairs(cls, queries: int, parts: Sequence[Pairs], is_sorted: bool = False) -> "Lists":
        """The lists by radius that some host pairs make."""
        if not parts:
            return cls.empty(queries, None)
        owners, indices, rdists = map(np.concatenate, zip(*parts, strict=True))
        order = slice(None) if is_sorted else np.lexsort((indices, rdists, owners))
        return cls(rdists[order], indices[order], np.bincount(owners, minlength=queries))

    @property
    def arrays(self) -> tuple[Array, Array]:
        return self.rdists, self.indices

    @property
    def lengths(self) -> Array:
        """The places in each list, whether or not rows take them."""
        return np.full(*self.rdists.shape) if self.counts is None else self.counts

    @property
    def is_listed(self) -> bool:
        return self.counts is None or len(self.indices) == int(self.counts.sum())

    def offsets(self) -> Array:
        """With the lists end to end, query i has those from `offsets[i]` to `offsets[i + 1]`."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def pairs(self) -> Pairs:
        lengths = self.lengths
        owners = np.repeat(np.arange(len(lengths)), lengths)
        return Pairs(owners, self.indices.ravel(), self.rdists.ravel())

    def on_host(self) -> "Lists":
        if type(self.rdists) is np.ndarray:
            return self
        return Lists(to_host(self.rdists), to_host(self.indices), self.counts)

    def part(self, chosen: slice | Array) -> "Lists":
        """The lists of some queries. By radius, those must be consecutive."""
        if self.counts is None:
            return Lists(self.rdists[chosen], self.indices[chosen])
        assert isinstance(chosen, slice)
        start = int(self.counts[: chosen.start].sum())
        entries = slice(start, start + int(self.counts[chosen].sum()))
        return Lists(self.rdists[entries], self.indices[entries], self.counts[chosen])

    def put(self, chosen: slice | Array, lists: "Lists") -> None:
        """Overwrite the first places of some lists of k."""
        width = lists.rdists.shape[1]
        self.rdists[chosen, :width] = lists.rdists
        self.indices[chosen, :width] = lists.indices

    def only(self, kept: Array) -> "Lists":
        """Host lists of k, with no row in the places that are not `kept`."""
        return Lists(np.where(kept, self.rdists, np.inf), np.where(kept, self.indices, NO_ROW))

    def padded(self, k: int, chosen: slice | Array = slice(None)) -> "Lists":
        """The first k entries of the `chosen` host lists, as lists of k."""
        present = np.arange(k) < self.lengths[chosen][:, None]
        entries = (self.offsets()[:-1][chosen][:, None] + np.arange(k))[present]
        lists = Lists.empty(len(present), k)
        lists.rdists[present] = self.rdists.ravel()[entries]
        lists.indices[present] = self.indices.ravel()[entries]
        return lists

    def without_own(self, xp: Namespace, own_rows: Array) -> "Lists":
        """Without each query's own row. Lists of k lose their last if that row is not in them."""
        if self.counts is None:
            is_own = self.indices == xp.asarray(own_rows)[:, None]
            moves_up = xp.cumsum(is_own, axis=1)[:, :-1] > 0
            rdists, indices = (xp.where(moves_up, a[:, 1:], a[:, :-1]) for a in self.arrays)
            return Lists(rdists, indices)
        offsets = self.offsets()
        if xp is np:
            own_of_entries = np.repeat(own_rows, self.counts)
        else:  # CuPy repeats by a list one entry at a time
            owners = xp.searchsorted(xp.asarray(offsets[1:]), xp.arange(offsets[-1]), side="right")
            own_of_entries = xp.asarray(own_rows)[owners]
        kept = xp.flatnonzero(self.indices != own_of_entries)
        offsets = to_host(xp.searchsorted(kept, xp.asarray(offsets)))
        return Lists(self.rdists[kept], self.indices[kept], np.diff(offsets))

    def merged(self, other: "Lists") -> "Lists":
        """With the same queries' host lists among other rows. These may be overwritten."""
        if self.counts is None:
            count, k = self.rdists.shape
            (changed,) = (other.indices[:, 0] != NO_ROW).nonzero()
            if len(changed) == count:
                return merge_nearest(np, k, [self, other])
            if len(changed):
                self.put(changed, merge_nearest(np, k, [self.part(changed), other.part(changed)]))
            return self
        if not (self.is_listed and other.is_listed):
            return Lists.of_counts(self.counts + other.lengths)
        if not len(other.indices):
            return self
        return Lists.of_pairs(len(self.counts), [self.pairs(), other.pairs()])


class Found(NamedTuple):
    """The lists of one batch, which is a span of a request's queries."""

    span: slice
    lists: Lists


def merge_nearest(xp: Namespace, k: int, parts: Sequence[Lists]) -> Lists:
    """The best k of the same queries' neighbours among different rows."""
    all_rdists, all_indices, _ = zip(*parts, strict=True)
    rdists, indices = xp.concatenate(all_rdists, axis=1), xp.concatenate(all_indices, axis=1)
    if xp is np:
        order = np.lexsort((indices, rdists))[:, :k]
    else:  # CuPy's lexsort has no axis. A stable sort by rdist keeps this order among ties.
        by_index = xp.argsort(indices, axis=1, kind="stable")
        by_rdist = xp.argsort(xp.take_along_axis(rdists, by_index, axis=1), axis=1, kind="stable")
        order = xp.take_along_axis(by_index, by_rdist[:, :k], axis=1)
    lines = xp.arange(len(order))[:, None]
    return Lists(rdists[lines, order], indices[lines, order])
