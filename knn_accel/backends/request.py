"""What a search is asked for, and what it may use."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array
from ..inputs.rows import Rows
from .filters import NO_FILTER, Filter


class Indices(Protocol):
    """An array of indices, or something that works them out as it is sliced."""

    def __getitem__(self, span: slice, /) -> Array: ...


class Request(NamedTuple):
    """For each query, the eligible rows within its radius, or the nearest k of them."""

    queries: Rows
    k: int | None
    """None asks for all the rows within the radius."""
    max_ranks: Array | None = None
    """The radius, as the greatest rank inside it: one for each query, or a 0-d array for all."""
    row_filter: Filter = NO_FILTER
    self_indices: Indices | None = None
    """If the queries are training rows, the index of each, which it must not find."""
    allow_fewer: bool = False
    """Whether a list of fewer than k is an answer, and not an error."""
    count_only: bool = False
    """Whether, with no k, the lengths of the lists are all that is wanted."""

    def part(self, span: slice) -> "Request":
        """The same for some consecutive queries, which are then in memory."""
        is_all = span.start == 0 and span.stop == self.queries.count
        if is_all and self.self_indices is None and not self.queries.read_bytes:
            return self
        return self.for_queries(span, self.queries.part(span))

    def take(self, chosen: Array) -> "Request":
        """The same for some queries in rising order, copied only if they have gaps."""
        if chosen[-1] - chosen[0] == len(chosen) - 1:
            return self.part(slice(int(chosen[0]), int(chosen[-1]) + 1))
        return self.for_queries(chosen, self.queries.take(chosen))

    def for_queries(self, chosen: slice | Array, queries: Rows) -> "Request":
        """The same for `queries`, which are the `chosen` of its own."""
        max_ranks, self_indices = self.max_ranks, self.self_indices
        if max_ranks is not None and max_ranks.ndim:
            max_ranks = max_ranks[chosen]
        if self_indices is not None:
            assert isinstance(chosen, slice)  # no searcher sees a request with these
            self_indices = self_indices[chosen]
        row_filter = self.row_filter.for_queries(chosen)
        return Request(
            queries, self.k, max_ranks, row_filter, self_indices, self.allow_fewer, self.count_only
        )

    def each_max_rank(self) -> Array:
        """`max_ranks` with an entry for each query, which is infinity if there is no radius."""
        max_ranks = np.empty(self.queries.count)
        max_ranks[:] = np.inf if self.max_ranks is None else self.max_ranks
        return max_ranks


def _ignore(queries: int) -> None:
    pass


class Budget(NamedTuple):
    """What a search may use besides its searcher's memory. None of this affects its result."""

    threads: int
    max_queries: int
    """The most queries in a batch."""
    max_entries: int
    """The most entries in a batch of lists by radius, unless it is one query's."""
    advance: Callable[[int], None] = _ignore
    """Is told, perhaps from other threads, of so many queries' worth of work ahead of a batch."""
