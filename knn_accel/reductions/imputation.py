"""Filling holes from their *donors*, which are the training rows that have the hole's column.

A list of a query's nearest rows begins, for every column at once, with that column's nearest
donors. So one search for somewhat more than k rows fills nearly all holes. What it leaves, such as
a column that few rows have, gets a search among that column's donors alone.
"""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..backends.portable.means import SHRINK, enlarged
from ..core.filters import NO_FILTER, RowFilter
from ..core.lists import NO_ROW, Lists
from ..core.request import Request
from ..core.rows import Rows
from ..forking import cached_property
from ..index.index import Index
from ..index.reducing import reduce_on_host
from ..index.settings import Progress, Settings
from ..metrics import UNRELATED, resolve_metric
from ..threads import for_each_span
from .imputation_costs import Columns, shared_width
from .means import Mean
from .weights import Weighting

METRIC = resolve_metric("nan_euclidean", 2)
# How much longer than expected the lists are, in each search that serves all columns.
STRETCHES = (1, 6)
# No such list is longer than this, or has more than one place for so many bytes of the limit.
MAX_WIDTH = 2**13
LIMIT_BYTES_FOR_A_PLACE = 2**15
# Lists are sifted for so many queries at a time as may need this many donors.
CHUNK_CELLS = 2**19
NO_ENTRY = -1
# For each feature of a batch's query: the coordinates of a hole, and its masks.
HOLE_BYTES = 24


class Donors:
    """Float training rows with NaN in their holes, ready to fill the holes of others.

    `is_missing` also marks former holes, which count in distances but are never passed on.
    """

    def __init__(self, rows: Array, is_missing: Array) -> None:
        self.rows = rows
        self.is_missing = is_missing
        self.columns = Columns.of(is_missing)
        self.index = Index.build(Rows(self.rows), METRIC)

    @cached_property
    def means(self) -> Array:
        """Each column's mean, which a hole gets if no donor has a column in common with its row."""
        means = np.full(self.rows.shape[1], np.nan)
        for column in np.flatnonzero(self.columns.donors):
            values = self.rows[~self.is_missing[:, column], column]
            with np.errstate(over="ignore", invalid="ignore"):
                means[column] = values.astype(np.float64).mean()
            if not np.isfinite(means[column]):
                means[column] = enlarged(np, (values * SHRINK).mean())
        return means

    def fill(
        self, table: Array, is_missing: Array, k: int, weighting: Weighting, settings: Settings
    ) -> None:
        """Fill the holes of `table` in place, except in columns that have no donor.

        It is written to only at the end, so it may be the training rows themselves.
        """
        holes = is_missing & (self.columns.donors > 0)
        receivers = np.flatnonzero(holes.any(axis=1))
        if not len(receivers):
            return
        queries = table[receivers]
        queries[is_missing[receivers]] = np.nan
        with contextlib.ExitStack() as stack:
            advance = None
            if settings.progress:
                advance = stack.enter_context(
                    contextlib.closing(Progress(int(holes.sum())))
                ).advance
            quiet = settings._replace(progress=False)
            filling = Filling(self, queries, holes[receivers], k, weighting, quiet, advance)
            filling.run()
        table[holes] = filling.filled[holes[receivers]]


def first_donors(
    lists: Lists, has_column: Array, holes: Array, wanted: Array, k: int
) -> tuple[Array, Array]:
    """For each of the `holes`, the flat entries of its first `wanted` donors, and their number.

    It takes one place of all the lists at a time, so a row costs little in the columns it lacks.
    """
    width, cells = lists.indices.shape[1], np.flatnonzero(holes)
    hole_of = np.empty(holes.size, np.int32)
    hole_of[cells] = np.arange(len(cells))
    entries, found = np.full((len(cells), k), NO_ENTRY), np.zeros(len(cells), np.int64)
    is_waiting, waiting = holes.copy(), len(cells)
    starts = cells // holes.shape[1] * width
    lengths = np.count_nonzero(lists.rdists < UNRELATED, axis=1)
    for place in range(width):
        if len(ended := np.flatnonzero(lengths == place)):
            waiting -= int(np.count_nonzero(is_waiting[ended]))
            is_waiting[ended] = False
        if not waiting:
            break
        is_served = has_column.take(lists.indices[:, place], axis=0, mode="clip") & is_waiting
        served = hole_of[np.flatnonzero(is_served)]
        counts = found[served]
        entries.ravel()[served * k + counts] = starts[served] + place
        found[served] = counts = counts + 1
        done = cells[served[counts == wanted[served]]]
        is_waiting.ravel()[done] = False
        waiting -= len(done)
    return entries, found


class Filling:
    """One call's queries, and which of their holes are still `pending`."""

    def __init__(
        self,
        donors: Donors,
        queries: Array,
        pending: Array,
        k: int,
        weighting: Weighting,
        settings: Settings,
        advance: Callable[[int], None] | None,
    ) -> None:
        self.donors = donors
        self.queries = queries
        self.pending = pending
        self.k = min(k, donors.columns.rows)
        self.weighting = weighting
        self.settings = settings
        self.advance = advance
        self.filled = np.empty_like(queries)

    def run(self) -> None:
        columns = self.donors.columns
        self._fill_unrelated()
        max_width = MAX_WIDTH
        if self.settings.memory_limit:
            max_width = min(max_width, self.settings.memory_limit // LIMIT_BYTES_FOR_A_PLACE)
        for stretch in STRETCHES:
            widths = columns.widths(self.k, stretch)
            if width := shared_width(columns, self.pending, self.k, widths, max_width):
                self._search(np.flatnonzero(widths <= width), width, NO_FILTER)
        for family in np.unique(columns.families[self.pending.any(axis=0)]):
            members = np.flatnonzero(columns.families == family)
            self._search(members, self.k, RowFilter(mask=~self.donors.is_missing[:, members[0]]))

    def _fill_unrelated(self) -> None:
        """A query that has no column in common with any row needs no search."""
        is_useless = np.isnan(self.queries) | (self.donors.columns.donors == 0)
        owners, columns = np.nonzero(self.pending & is_useless.all(axis=1, keepdims=True))
        if len(owners):
            self._settle(owners, columns, self.donors.means[columns])

    def _search(self, columns: Array, width: int, row_filter: RowFilter) -> None:
        """Fill what lists of `width` can, of the holes in `columns`. All donors pass the filter."""
        chosen = np.flatnonzero(self.pending[:, columns].any(axis=1))
        queries = self.queries if len(chosen) == len(self.queries) else self.queries[chosen]
        request = Request(Rows(queries), width, row_filter=row_filter, allow_fewer=True)
        batches = self.donors.index.batches(request, self.settings, HOLE_BYTES * len(columns))
        has_column = np.ascontiguousarray(~self.donors.is_missing[:, columns])
        size = max(1, CHUNK_CELLS // max(len(columns) * self.k, width))
        threads = 1 if callable(self.weighting.rule) else self.settings.threads

        def sift(owners: Array, lists: Lists, span: slice) -> None:
            self._sift(owners[span], columns, has_column, lists.part(span))

        with contextlib.closing(batches):
            for _, found in batches:
                lists, owners = found.lists.on_host(), chosen[found.span]
                for_each_span(functools.partial(sift, owners, lists), len(owners), size, threads)

    def _sift(self, owners: Array, columns: Array, has_column: Array, lists: Lists) -> None:
        """Fill each hole whose list is sure to hold its nearest donors."""
        donors, width = self.donors, lists.indices.shape[1]
        holes = self.pending[np.ix_(owners, columns)]
        lines, members = np.nonzero(holes)
        wanted = np.minimum(self.k, donors.columns.donors[columns])[members]
        entries, found = first_donors(lists, has_column, holes, wanted, self.k)
        has_all_related = (lists.rdists[:, -1] >= UNRELATED) | (width >= donors.columns.rows)
        is_settled = (found == wanted) | has_all_related[lines]
        if not is_settled.all():
            lines, members = lines[is_settled], members[is_settled]
            entries, found = entries[is_settled], found[is_settled]

        columns, means = columns[members], np.empty(len(found))
        if found.any():
            is_taken = entries != NO_ENTRY
            rows = lists.indices.take(entries).clip(max=len(donors.rows) - 1)
            values = np.where(is_taken, donors.rows[rows, columns[:, None]], 0).astype(np.float64)
            distances = np.where(is_taken, METRIC.distances(np, lists.rdists).take(entries), np.inf)
            places = np.where(is_taken, np.arange(entries.size).reshape(entries.shape), NO_ROW)
            mean = Mean(values.ravel(), self.weighting)
            (means,) = reduce_on_host(mean, Lists(distances, places))
        if not found.all():
            means[found == 0] = donors.means[columns[found == 0]]
        self._settle(owners[lines], columns, means)

    def _settle(self, owners: Array, columns: Array, values: Array) -> None:
        self.filled[owners, columns] = values
        self.pending[owners, columns] = False
        if self.advance:
            self.advance(len(owners))
