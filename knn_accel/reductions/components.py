"""Rows that have been joined into *components*, and searches that leave a row's own component.

A row is named here by its *rank* among the living rows.
"""

import contextlib
import uuid
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..arrays import Array, spans
from ..core.filters import RowFilter, Term
from ..core.lists import NO_ROW, Lists
from ..core.request import Request
from ..index.index import Index
from ..index.leave_one_out import without_self
from ..index.settings import Settings

# The rank in a place that no row takes.
NOBODY = -1
# The rows that are copied to be queries, with their lists, take at most this, or this share of the
# memory limit.
CHUNK_BYTES, CHUNK_SHARE = 2**26, 8
PLACE_BYTES = 96


class Components:
    """At first each row is a component of its own. The caller holds `row_bytes` for each row."""

    def __init__(self, index: Index, settings: Settings, row_bytes: int, action: str) -> None:
        table = index.segments(action)
        self.index, self.living = index, table.living_indices()
        self.rows = self.count = table.count
        self.of_rows = np.arange(self.rows, dtype=np.int32)
        """Each row's component, which is below `count`."""
        self.settings = settings.setting_aside(row_bytes * self.rows)
        limit = self.settings.memory_limit
        self._chunk_bytes = min(CHUNK_BYTES, limit // CHUNK_SHARE) if limit else CHUNK_BYTES
        self.settings = self.settings._replace(memory_limit=limit and limit - self._chunk_bytes)
        self._version = uuid.uuid4()

    def join(self, starts: Array, ends: Array) -> None:
        """Add some edges between rows."""
        edges = np.ones(len(starts), bool), (self.of_rows[starts], self.of_rows[ends])
        graph = sparse.coo_array(edges, shape=(self.count, self.count))
        self.count, merged = connected_components(graph, directed=False)
        self.of_rows, self._version = merged[self.of_rows], uuid.uuid4()

    def by_index(self, by_rank: Array) -> Array:
        if self.rows == self.index.table.next_index:
            return by_rank
        spread = np.zeros(self.index.table.next_index, by_rank.dtype)
        spread[self.living] = by_rank
        return spread

    def _ranked(self, lists: Lists) -> Lists:
        rdists, indices, counts = lists.on_host()
        is_absent = indices == NO_ROW
        if self.rows < self.index.table.next_index:
            indices = np.searchsorted(self.living, indices)
        return Lists(rdists, np.where(is_absent, NOBODY, indices), counts)

    def among_all(self, request: Request) -> Iterator[tuple[slice, Lists]]:
        """Host lists of ranks, a span at a time, for a request whose queries are all the rows."""
        metric, query_bytes = self.index.metric, PLACE_BYTES * (request.k or 0)
        with contextlib.closing(self.index.batches(request, self.settings, query_bytes)) as batches:
            for backend, (span, lists) in batches:
                yield span, self._ranked(without_self(backend.xp, metric, request, span, lists))

    def among(
        self, ranks: Array, k: int | None, max_rdists: Array, mask: Array | None, outside: bool
    ) -> Iterator[tuple[Array, Lists]]:
        """Some of `ranks` after another, with their lists among the rows in a `mask` of the ranks.

        With `outside`, those are rows of other components. A radius is 0-d, or one for each.
        """
        index, quiet = self.index, self.settings._replace(progress=False)
        mask = None if mask is None else self.by_index(mask)
        column, row_bytes = self.by_index(self.of_rows), index.table.rows.row_bytes
        size = max(1, self._chunk_bytes // (row_bytes + PLACE_BYTES * (k or 1)))
        for chunk in spans(len(ranks), size):
            chosen, own = ranks[chunk], self.of_rows[ranks[chunk]]
            term = Term("components", column, own, own, False, self._version, bars_nearest=True)
            request = Request(
                index.take(self.living[chosen]),
                k,
                max_rdists[chunk] if max_rdists.ndim else max_rdists,
                RowFilter(mask, (term,) if outside else ()),
                allow_fewer=True,
            )
            with contextlib.closing(index.batches(request, quiet, 0)) as batches:
                for _, (span, lists) in batches:
                    yield chosen[span], self._ranked(lists)
