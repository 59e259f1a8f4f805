"""What a search is asked for, and what it may use."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array
from .filters import ALL_ELIGIBLE, NO_FILTER, Eligibility, RowFilter
from .rows import Rows


class Indices(Protocol):
    """An array of indices, or something that works them out as it is sliced."""

    def __getitem__(self, span: slice, /) -> Array: ...


class Consecutive:
    """The `Indices` of rows none of which has been removed."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __getitem__(self, span: slice, /) -> Array:
        return np.arange(*span.indices(self.rows))


class Request(NamedTuple):
    """For each query, the eligible rows within its radius, or the nearest k of them."""

    queries: Rows
    k: int | None
    """None asks for all the rows within the radius."""
    max_rdists: Array | None = None
    """The radius, as the greatest rdist inside it: one for each query, or a 0-d array for all."""
    row_filter: RowFilter = NO_FILTER
    self_indices: Indices | None = None
    """If the queries are training rows, the index of each, which it must not find."""
    allow_fewer: bool = False
    """Whether a list of fewer than k is an answer, and not an error."""
    count_only: bool = False
    """Whether, with no k, the lengths of the lists are all that is wanted."""
    eligible: Eligibility = ALL_ELIGIBLE
    """What a searcher gets in place of `row_filter`."""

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
        max_rdists, self_indices = self.max_rdists, self.self_indices
        if max_rdists is not None and max_rdists.ndim:
            max_rdists = max_rdists[chosen]
        if self_indices is not None:
            assert isinstance(chosen, slice)  # no searcher sees a request with these
            self_indices = self_indices[chosen]
        return self._replace(
            queries=queries,
            max_rdists=max_rdists,
            row_filter=self.row_filter.for_queries(chosen),
            self_indices=self_indices,
            eligible=self.eligible.for_queries(chosen),
        )

    @property
    def may_be_short(self) -> bool:
        """Whether a list of k may have fewer rows, though the index has enough."""
        return self.allow_fewer or self.max_rdists is not None or not self.row_filter.is_open

    def each_max_rdist(self) -> Array:
        """`max_rdists` with an entry for each query, which is infinity if there is no radius."""
        max_rdists = np.empty(self.queries.count)
        max_rdists[:] = np.inf if self.max_rdists is None else self.max_rdists
        return max_rdists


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
