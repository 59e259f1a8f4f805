"""What a radius search is asked for and what it finds, on the host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..inputs.foreign import take


class Ball(NamedTuple):
    """The training rows whose rank from each query is at most that query's limit."""

    queries: Array
    limits: Array

    def part(self, span: slice) -> "Ball":
        return Ball(self.queries[span], self.limits[span])

    def at(self, chosen: Array) -> "Ball":
        """The same for some queries in rising order, which are copied only if they have gaps."""
        if chosen[-1] - chosen[0] == len(chosen) - 1:
            return self.part(slice(int(chosen[0]), int(chosen[-1]) + 1))
        return Ball(take(self.queries, chosen), self.limits[chosen])


class Pairs(NamedTuple):
    """Queries (*owners*) and rows, in no order."""

    owners: Array
    indices: Array
    ranks: Array

    def only(self, mask: Array) -> "Pairs":
        return Pairs(self.owners[mask], self.indices[mask], self.ranks[mask])


class Within(NamedTuple):
    """Each query's count, and all their lists end to end, each sorted by rank and then index.

    The lists are left empty if they were not wanted, or would have been too long.
    """

    counts: Array
    ranks: Array
    indices: Array

    @property
    def listed(self) -> bool:
        return len(self.indices) == int(self.counts.sum())

    def pairs(self) -> Pairs:
        return Pairs(np.repeat(np.arange(len(self.counts)), self.counts), self.indices, self.ranks)


def unlisted(counts: Array) -> Within:
    return Within(counts, np.empty(0), np.empty(0, np.int64))


def as_lists(queries: int, parts: Sequence[Pairs], ordered: bool = False) -> Within:
    """The lists that some pairs make. If they are `ordered` as lists already, nothing is sorted."""
    if not parts:
        return unlisted(np.zeros(queries, np.int64))
    owners, indices, ranks = map(np.concatenate, zip(*parts, strict=True))
    order = slice(None) if ordered else np.lexsort((indices, ranks, owners))
    return Within(np.bincount(owners, minlength=queries), ranks[order], indices[order])


def collect(limits: Array, most: int, candidates: Iterable[Pairs]) -> Within:
    """The candidates that are within their owners' limits, listed if there are at most `most`."""
    counts, parts = np.zeros(len(limits), np.int64), []
    for pairs in candidates:
        parts.append(pairs := pairs.only(pairs.ranks <= limits[pairs.owners]))
        np.add.at(counts, pairs.owners, 1)
        if (most := most - len(pairs.owners)) < 0:
            parts.clear()
    return unlisted(counts) if most < 0 else as_lists(len(counts), parts)


def merge_within(parts: Sequence[Within]) -> Within:
    """The same queries' lists among different rows, as one."""
    counts = np.sum([part.counts for part in parts], axis=0)
    if not all(part.listed for part in parts):
        return unlisted(counts)
    return parts[0] if len(parts) == 1 else as_lists(len(counts), [part.pairs() for part in parts])
