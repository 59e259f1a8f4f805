"""What a search finds: lists of k, or lists of any length, and how those of two searches merge."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array, Namespace
from ..inputs.foreign import to_host

NO_ROW = np.iinfo(np.int64).max
"""The index in a place that no row takes. The rank there is infinity, so such places come last."""


class Neighbours(NamedTuple):
    """Float64 ranks and int64 indices, (queries, k), each line sorted by rank and then index."""

    ranks: Array
    indices: Array

    def part(self, chosen: slice | Array) -> "Neighbours":
        return Neighbours(self.ranks[chosen], self.indices[chosen])

    def on_host(self) -> "Neighbours":
        if type(self.ranks) is np.ndarray:
            return self
        return Neighbours(to_host(self.ranks), to_host(self.indices))

    def put(self, chosen: slice | Array, lists: "Neighbours") -> None:
        """Overwrite the first places of the `chosen` lines."""
        width = lists.ranks.shape[1]
        self.ranks[chosen, :width] = lists.ranks
        self.indices[chosen, :width] = lists.indices

    def only(self, kept: Array) -> "Neighbours":
        """Host lists with no row in the places that are not `kept`."""
        return Neighbours(np.where(kept, self.ranks, np.inf), np.where(kept, self.indices, NO_ROW))


def allocate(xp: Namespace, queries: int, k: int) -> Neighbours:
    return Neighbours(xp.empty((queries, k)), xp.empty((queries, k), xp.int64))


def no_neighbours(queries: int, k: int) -> Neighbours:
    """Host lists with no rows yet."""
    return Neighbours(np.full((queries, k), np.inf), np.full((queries, k), NO_ROW))


class Pairs(NamedTuple):
    """Queries (*owners*) and rows, in no order."""

    owners: Array
    indices: Array
    ranks: Array

    def only(self, mask: Array) -> "Pairs":
        return Pairs(self.owners[mask], self.indices[mask], self.ranks[mask])


class Ragged(NamedTuple):
    """Each query's count, and all their lists end to end, each sorted by rank and then index.

    They are on the host. The lists are empty if they were not wanted, or would have been too long.
    """

    counts: Array
    ranks: Array
    indices: Array

    @property
    def is_listed(self) -> bool:
        return len(self.indices) == int(self.counts.sum())

    def offsets(self) -> Array:
        """Query i owns the entries from `offsets[i]` to `offsets[i + 1]`."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    def pairs(self) -> Pairs:
        return Pairs(np.repeat(np.arange(len(self.counts)), self.counts), self.indices, self.ranks)

    def part(self, span: slice) -> "Ragged":
        start = self.counts[: span.start].sum()
        entries = slice(start, start + self.counts[span].sum())
        return Ragged(self.counts[span], self.ranks[entries], self.indices[entries])

    def on_host(self) -> "Ragged":
        return self

    def padded(self, k: int, chosen: slice | Array = slice(None)) -> Neighbours:
        """The first k entries of the `chosen` lists."""
        present = np.arange(k) < self.counts[chosen][:, None]
        entries = (self.offsets()[:-1][chosen][:, None] + np.arange(k))[present]
        lists = no_neighbours(*present.shape)
        lists.ranks[present] = self.ranks[entries]
        lists.indices[present] = self.indices[entries]
        return lists


Lists: TypeAlias = Neighbours | Ragged


def counts_only(counts: Array) -> Ragged:
    return Ragged(counts, np.empty(0), np.empty(0, np.int64))


def as_ragged(queries: int, parts: Sequence[Pairs], is_sorted: bool = False) -> Ragged:
    """The lists that some pairs make."""
    if not parts:
        return counts_only(np.zeros(queries, np.int64))
    owners, indices, ranks = map(np.concatenate, zip(*parts, strict=True))
    order = slice(None) if is_sorted else np.lexsort((indices, ranks, owners))
    return Ragged(np.bincount(owners, minlength=queries), ranks[order], indices[order])


class Found(NamedTuple):
    """The lists of one batch, which is a span of a request's queries."""

    span: slice
    lists: Lists


def merge_nearest(xp: Namespace, k: int, parts: Sequence[Neighbours]) -> Neighbours:
    """The best k of the same queries' neighbours among different rows."""
    all_ranks, all_indices = zip(*parts, strict=True)
    ranks, indices = xp.concatenate(all_ranks, axis=1), xp.concatenate(all_indices, axis=1)
    if xp is np:
        order = np.lexsort((indices, ranks))[:, :k]
    else:  # CuPy's lexsort has no axis. A stable sort by rank keeps this order among ties.
        by_index = xp.argsort(indices, axis=1, kind="stable")
        by_rank = xp.argsort(xp.take_along_axis(ranks, by_index, axis=1), axis=1, kind="stable")
        order = xp.take_along_axis(by_index, by_rank[:, :k], axis=1)
    lines = xp.arange(len(order))[:, None]
    return Neighbours(ranks[lines, order], indices[lines, order])


def merge(first: Lists, second: Lists) -> Lists:
    """The same queries' host lists among different rows, as one. `first` may be overwritten."""
    if isinstance(first, Neighbours) and isinstance(second, Neighbours):
        count, k = first.ranks.shape
        (changed,) = (second.indices[:, 0] != NO_ROW).nonzero()
        if len(changed) == count:
            return merge_nearest(np, k, [first, second])
        if len(changed):
            first.put(changed, merge_nearest(np, k, [first.part(changed), second.part(changed)]))
        return first
    assert isinstance(first, Ragged)
    assert isinstance(second, Ragged)
    if not (first.is_listed and second.is_listed):
        return counts_only(first.counts + second.counts)
    if not len(second.indices):
        return first
    return as_ragged(len(first.counts), [first.pairs(), second.pairs()])
