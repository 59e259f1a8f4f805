"""Searching just the eligible rows, for queries whose filter leaves few of them.

Any other query goes down the usual methods, whose sinks turn ineligible rows away. Queries with
the same key have the same eligible rows, and go the same way.
"""

import enum
from collections.abc import Iterator

import numpy as np

from knn_accel.arrays import Array

from ..filtering import split_by
from ..filters import Filter
from . import costs
from .exact.reading import Table
from .exact.selector import Selector
from .executor import Executor
from .exhaustive import Listed
from .planner import Planner
from .stages import run_stages

# While a filter leaves this share of the rows, nothing beats the usual methods.
WIDE_SHARE = 0.75
# An eligible row's position, and its copies while they are sorted by group, in bytes.
POSITION_BYTES = 48
# Of a search's memory, one part in this many may go to those, and as much to packed rows.
MEMORY_SHARE = 8
# In `costs`: examining a row's filter, setting up a scan, and turning a row away.
FILTER_COST, SCAN_COST, REJECTION_COST = 1.0, 2e5, 15.0
# About this many rows pass for each that stays in a list.
PASSES = 3


class Way(enum.IntEnum):
    USUAL = 0
    LISTED = 1
    """The exact formula on each eligible row. One run serves any number of groups."""
    SCANNED = 2
    """A scan of one group's rows."""


class Narrowing:
    """One batch under a filter. `rows` are all the segment's, with no copies folded."""

    def __init__(
        self, planner: Planner, rows: Table, row_filter: Filter, executor: Executor, memory: int
    ) -> None:
        self.planner = planner
        self.rows = rows
        self.row_filter = row_filter
        self.executor = executor
        self.room = memory // MEMORY_SHARE
        self.max_rows = self.room // POSITION_BYTES
        count = executor.queries.rows
        self.keys = np.zeros(count, np.int64)
        if row_filter.keys is not None:
            self.keys = row_filter.keys.astype(np.int64)
        self.sizes = row_filter.counts(count)
        self.shares_a_pass = row_filter.keys is not None and row_filter.inside

    def run(self, pending: Array) -> Array:
        """Answer the pending queries that have few eligible rows, and return the others."""
        ways = self._ways(pending)
        for queries, positions in self._eligible(pending[ways == Way.LISTED]):
            self._search_listed(queries, positions)
        for queries, positions in self._eligible(pending[ways == Way.SCANNED]):
            if not self.shares_a_pass:
                self._scan(queries, positions)
                continue
            members = split_by(positions, self.row_filter.groups_at(positions))
            for key, some in split_by(queries, self.keys[queries]).items():
                self._scan(some, members[key])
        return pending[ways == Way.USUAL]

    def _ways(self, pending: Array) -> Array:
        """The cheapest way for each pending query."""
        planner, k, features = self.planner, self.executor.k, self.rows.features
        keys, kinds, sharing = np.unique(
            self.keys[pending], return_inverse=True, return_counts=True
        )
        sizes, sharing = self.sizes[pending], sharing[kinds]
        rejections = np.minimum(
            PASSES * k * (self.rows.rows / np.maximum(sizes, 1) - 1), self.rows.rows
        )
        usual = planner.stages[0].method.cost + costs.shortlisted(k) + rejections * REJECTION_COST
        finding = FILTER_COST * self.rows.rows / (len(keys) if self.shares_a_pass else 1)
        reading = sizes * costs.recheck(planner.metric, features)
        pair = costs.exact_pair(planner.metric, features)
        listed = (finding + reading) / sharing + sizes * pair + costs.heaped(k)
        scanned = (finding + SCAN_COST + 2 * reading) / sharing + costs.shortlisted(k)
        scanned += np.maximum(sizes, 1) * planner.screened_pair_cost
        ways = np.argmin([usual, listed, scanned], axis=0)
        ways[sizes == 0] = Way.LISTED
        ways[sizes > self.max_rows] = Way.USUAL
        return ways

    def _eligible(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Some of the chosen queries, in order of key, and all the rows that they may find."""
        if not len(chosen):
            return
        chosen = chosen[np.argsort(self.keys[chosen], kind="stable")]
        keys, firsts = np.unique(self.keys[chosen], return_index=True)
        totals = np.concatenate([[0], np.cumsum(self.sizes[chosen[firsts]])])
        firsts = np.append(firsts, len(chosen))
        start = 0
        while start < len(keys):
            stop = start + 1
            if self.shares_a_pass:
                stop = np.searchsorted(totals, totals[start] + self.max_rows, "right").item() - 1
            pieces = self.row_filter.eligible_positions(keys[start:stop], self.max_rows + 1)
            yield chosen[firsts[start] : firsts[stop]], next(pieces, np.arange(0))
            start = stop

    def _search_listed(self, queries: Array, positions: Array) -> None:
        ranges = np.zeros((self.executor.queries.rows, 2), np.int64)
        ranges[queries, 1] = len(positions)
        if self.shares_a_pass:
            groups = self.row_filter.groups_at(positions)
            order = np.argsort(groups, kind="stable")
            positions, groups = positions[order], groups[order].astype(np.int64)
            ranges[queries, 0] = np.searchsorted(groups, self.keys[queries], "left")
            ranges[queries, 1] = np.searchsorted(groups, self.keys[queries], "right")
        method = Listed(self.rows, self.planner.metric, positions, ranges)
        self.executor.run(method, Selector(keys=np.arange(len(ranges))), queries)

    def _scan(self, queries: Array, positions: Array) -> None:
        table = self.rows.only(positions)
        stages = self.planner.scans_of(table, self.room, self.executor.workers.threads)
        run_stages(
            stages, self.executor, Selector(np.arange(len(positions) + 1), positions), queries
        )
