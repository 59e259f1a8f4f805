"""Whether a query is left to the original tree. Only ties and the last bits depend on it.

The estimates are in nanoseconds of one core, and come from counts and never from a clock.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.lists import Lists
from ..core.request import Request
from ..core.rows import Rows
from ..index.dispatch import has_started, is_usable
from ..index.index import Index
from ..index.reducing import Listing
from ..index.settings import Settings
from ..inputs.radii import resolve_radius
from ..metrics import Metric

# The original: sorting a value into each level; a query; a feature of a row that it meets; a
# neighbour; and a row within a radius.
THEIR_LEVEL, THEIR_QUERY, THEIR_FEATURE, THEIR_NEIGHBOUR, THEIR_ENTRY = 10.0, 300.0, 1.0, 60.0, 12.0
# It meets this many rows on a line, and this many times as many for each further feature.
LINE_ROWS, GROWTH = 16, 1.7
# Ours: a call; loading the backend; fitting a value; putting a row in our tree; a pair in a scan.
CALL, LOADING, VALUE, TREE_ROW, PAIR = 1.5e5, 4e8, 4.0, 200.0, 0.3
# Our walk as a share of theirs, and a row within a radius if it is listed, and if it is counted.
WALK_SHARE, ENTRY, COUNTED_ENTRY = 0.4, 60.0, 3.0
# What a radius holds is estimated from this many queries.
SAMPLE_QUERIES = 32
# One that holds more than this many is mostly whole nodes, which the original counts at once.
MOST_COUNTED = 2000
TOO_SMALL = "too small to gain"


class Declined(Exception):
    """A call is left to the original. The message is the reason, as a report shows it."""


class TreeRows:
    """A tree's float64 rows, and an index of them for each metric that has been worth one."""

    missed_by_all = 0.0
    """What the process would have saved so far, had the backend been loaded."""

    def __init__(self, data: Array, has_original: bool, backend: str = "numba") -> None:
        self.data, self.has_original, self.backend = data, has_original, backend
        count, features = data.shape
        met = min(count, LINE_ROWS * GROWTH ** min(features - 1, 99))
        self.walk = THEIR_QUERY + THEIR_FEATURE * met * features
        self.least_queries = CALL / ((1 - WALK_SHARE) * self.walk)
        """Fewer than this are quicker in the original, once that is built."""
        self.ran_on = backend
        self._indexes: dict[Metric, Index] = {}
        self._missed = 0.0

    def is_too_few(self, arguments: tuple[Any, ...]) -> bool:
        """Whether a call's first argument is plainly too few queries. It costs next to nothing."""
        return (
            bool(arguments)
            and type(arguments[0]) is np.ndarray
            and arguments[0].size < self.least_queries * self.data.shape[1]
        )

    def search(self, metric: Metric, queries: Array, threads: int | None, k: int = 0) -> "TreeCall":
        """Raise `Declined`, unless it would be quicker. What we have missed so far counts too."""
        (count, features), asked = self.data.shape, len(queries)
        if asked < self.least_queries or not count:
            raise Declined(TOO_SMALL)
        if queries.ndim != 2 or queries.shape[1] != features or queries.dtype.kind not in "biuf":
            raise Declined("queries that do not suit the tree")
        theirs = asked * (self.walk + k * THEIR_NEIGHBOUR)
        saving = (1 - WALK_SHARE) * theirs - CALL
        if not self.has_original:
            saving += count * math.log2(count) * (THEIR_LEVEL + features)
        if metric not in self._indexes:
            saving -= count * (features * VALUE + min(TREE_ROW, asked * PAIR))
        if saving + self._missed < 0:
            self._missed += (1 - WALK_SHARE) * theirs
            raise Declined(TOO_SMALL)
        if not has_started("numba") and saving + TreeRows.missed_by_all < LOADING:
            TreeRows.missed_by_all += max(saving, 0)
            raise Declined("too small to make up for loading")
        if not is_usable("numba"):
            raise Declined("the numba backend cannot run")
        if metric not in self._indexes:
            self._indexes[metric] = Index.build(Rows(self.data), metric)
        return TreeCall(self, self._indexes[metric], Rows(queries), Settings(self.backend, threads))


class TreeCall(NamedTuple):
    tree: TreeRows
    target: Index
    queries: Rows
    settings: Settings

    def _run(self, request: Request, listing: Listing) -> tuple[Any, ...]:
        results = self.target.search(request, listing, self.settings)
        self.tree.ran_on = self.target.backend_name(self.settings)
        return results

    def max_rdists(self, radius: Any, of_powers: bool = True) -> Array:
        return resolve_radius(radius, self.target.metric, self.queries.count, as_sklearn=of_powers)

    def nearest(
        self, k: int, with_distances: bool, max_rdists: Array | None = None
    ) -> tuple[Any, ...]:
        request = Request(self.queries, k, max_rdists, allow_fewer=True)
        return self._run(request, Listing(with_distances))

    def _by_radius(self, max_rdists: Array, count_only: bool) -> Request:
        """Decline a radius that holds so much that the original is quicker."""
        request = Request(self.queries, None, max_rdists, count_only=count_only)
        sample = np.unique(np.arange(SAMPLE_QUERIES) * self.queries.count // SAMPLE_QUERIES)
        entries = self.target.find(
            request.take(sample)._replace(count_only=True), self.settings
        ).lengths.mean()
        ours = entries * (COUNTED_ENTRY if count_only else ENTRY) / self.settings.threads
        theirs = min(entries, MOST_COUNTED) if count_only else entries
        if ours > (1 - WALK_SHARE) * self.tree.walk + theirs * THEIR_ENTRY:
            raise Declined("a radius that holds very many rows")
        return request

    def counts(self, max_rdists: Array) -> Array:
        return self._run(self._by_radius(max_rdists, count_only=True), Listing())[0]

    def lists(self, max_rdists: Array) -> Lists:
        """They hold distances."""
        distances, indices, offsets = self._run(self._by_radius(max_rdists, False), Listing())
        return Lists(distances, indices, np.diff(offsets))

    def pair_counts(self, max_rdists: Array) -> Array:
        """For each of some radii, the pairs of a query and a row that are within it."""
        if len(max_rdists) == 1:
            return self.counts(max_rdists[0, ...]).sum(keepdims=True)
        request = self._by_radius(np.asarray(max_rdists.max()), count_only=False)
        totals = np.zeros(len(max_rdists), np.int64)
        for rdists in self._rdists(request):
            totals += np.searchsorted(np.sort(rdists), max_rdists, side="right")
        return totals

    def _rdists(self, request: Request) -> Iterator[Array]:
        for backend, found in self.target.batches(request, self.settings, 0):
            self.tree.ran_on = backend.name
            yield found.lists.on_host().rdists
