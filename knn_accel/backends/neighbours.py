"""What a search is asked for, what it finds, and how what several searches found is merged."""

from collections.abc import Sequence
from typing import NamedTuple

from ..arrays import Array, Namespace
from ..inputs.foreign import to_host


class Request(NamedTuple):
    """The k nearest training rows to each of some queries."""

    queries: Array
    k: int
    own_start: int | None = None
    """If the queries are consecutive training rows, the index of the first."""

    def part(self, span: slice) -> "Request":
        """The same for some consecutive queries."""
        start = None if self.own_start is None else self.own_start + span.start
        return self._replace(queries=self.queries[span], own_start=start)


class Run(NamedTuple):
    """Consecutive queries, and the only rows that they may find, in rising order."""

    queries: slice
    rows: Array


class Neighbours(NamedTuple):
    """Float64 ranks and int64 indices, (queries, k), each line sorted by rank and then index."""

    ranks: Array
    indices: Array


class Found(NamedTuple):
    """Neighbours on the device, and each query's last one on the host, where it can be checked."""

    neighbours: Neighbours
    last: Neighbours

    @staticmethod
    def of(neighbours: Neighbours) -> "Found":
        return Found(neighbours, Neighbours(*(to_host(each[:, -1]) for each in neighbours)))


def allocate(xp: Namespace, queries: int, k: int) -> Neighbours:
    return Neighbours(xp.empty((queries, k)), xp.empty((queries, k), xp.int64))


def merge(xp: Namespace, k: int, parts: Sequence[Neighbours]) -> Neighbours:
    """The best k of the same queries' neighbours among different rows."""
    ranks, indices = (xp.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    # CuPy's lexsort has no axis. A stable sort by rank keeps this order among ties.
    order = xp.argsort(indices, axis=1, kind="stable")
    best = xp.argsort(xp.take_along_axis(ranks, order, axis=1), axis=1, kind="stable")[:, :k]
    order = xp.take_along_axis(order, best, axis=1)
    return Neighbours(*(xp.take_along_axis(array, order, axis=1) for array in (ranks, indices)))


def without_own(xp: Namespace, found: Neighbours, own_rows: Array) -> Neighbours:
    """Drop each query's own row, or its last neighbour if all of them came before that row."""
    own = found.indices == own_rows[:, None]
    shifted = xp.cumsum(own, axis=1)[:, :-1] > 0
    return Neighbours(*(xp.where(shifted, array[:, 1:], array[:, :-1]) for array in found))
