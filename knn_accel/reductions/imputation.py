"""Filling holes from their *donors*, which are the training rows that have the hole's column.

A list of a query's nearest rows begins, for every column at once, with that column's nearest
donors. So one search for somewhat more than k rows fills nearly all holes. What it leaves, such as
a column that few rows have, gets a search among that column's donors alone.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from ..arrays import Array, spans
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
from .imputation_costs import Columns, shared_width
from .means import Mean
from .weights import Weighting

METRIC = resolve_metric("nan_euclidean", 2)
# How much longer than expected the lists are, in each search that serves all columns.
STRETCHES = (1, 6)
# No such list is longer than this, or has more than one place for so many bytes of the limit.
MAX_WIDTH = 2**10
LIMIT_BYTES_FOR_A_PLACE = 2**15
# Lists are sifted for donors this many places at a time.
CHUNK_PLACES = 2**15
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
        with contextlib.closing(batches):
            for _, found in batches:
                lists, owners = found.lists.on_host(), chosen[found.span]
                lines, members = np.nonzero(self.pending[np.ix_(owners, columns)])
                for span in spans(len(lines), max(1, CHUNK_PLACES // width)):
                    some = lines[span]
                    self._sift(owners[some], columns[members[span]], lists.part(some))

    def _sift(self, owners: Array, columns: Array, lists: Lists) -> None:
        """Fill each hole whose list is sure to hold its nearest donors."""
        donors, k = self.donors, self.k
        is_related = lists.rdists < UNRELATED
        indices = np.where(is_related, lists.indices, 0)
        is_donor = is_related & ~donors.is_missing[indices, columns[:, None]]
        counts = np.cumsum(is_donor, axis=1, dtype=np.int32)
        has_enough = counts[:, -1] >= np.minimum(k, donors.columns.donors[columns])
        has_all_related = ~is_related[:, -1] | (indices.shape[1] >= donors.columns.rows)
        is_settled = has_enough | has_all_related

        is_used = is_donor & (counts <= k) & is_settled[:, None]
        found = np.minimum(counts[is_settled, -1], k)
        is_taken = np.arange(k) < found[:, None]
        distances = np.full(is_taken.shape, np.inf)
        distances[is_taken] = METRIC.distances(np, lists.rdists[is_used])
        places = np.full(is_taken.shape, NO_ROW)
        places[is_taken] = np.arange(found.sum())

        columns = columns[is_settled]
        means = np.empty(len(found))
        if found.any():
            values = donors.rows[indices[is_used], np.repeat(columns, found)]
            mean = Mean(values.astype(np.float64), self.weighting)
            (means,) = reduce_on_host(mean, Lists(distances, places))
        if not found.all():
            means[found == 0] = donors.means[columns[found == 0]]
        self._settle(owners[is_settled], columns, means)

    def _settle(self, owners: Array, columns: Array, values: Array) -> None:
        self.filled[owners, columns] = values
        self.pending[owners, columns] = False
        if self.advance:
            self.advance(len(owners))
