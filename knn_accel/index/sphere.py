"""Haversine distance on any backend: its Euclidean search of unit vectors screens the places.

Two places an angle θ apart have unit vectors a *chord* of 2·sin(θ/2) apart, which rises with θ.
Each coordinate of a computed vector is within 5u of the true one, for u = 2⁻⁵³ and sines good to
2u. So a computed chord is within 28u of the true one. `angles` errs by under 16u of itself, and so
of π, which moves a chord by no more. CHORD_ERROR is over ten times the sum.

Past a pole the formula's terms cancel, leaving 8u of error under a root. And a difference of huge
coordinates is rounded by u of their size. `_chord_error` adds both.
"""

import functools
from collections.abc import Iterator

import numpy as np

from ..arrays import Array, spans
from ..backends.batches import collect, in_batches
from ..backends.protocol import Backend
from ..core.lists import NO_ROW, Found, Lists, Pairs
from ..core.magnitudes import row_chunks
from ..core.request import Budget, Request
from ..core.rows import Rows, StoredRows, StoredTable
from ..metrics import resolve_metric
from ..threads import for_each_span

CHORD_ERROR, CANCELLATION_ERROR = 1e-13, 2e-7
# A row's unit vector and a host copy of it, and the formula's temporaries for a pair, in bytes.
ROW_BYTES, PAIR_BYTES = 40, 256
MAX_PAIRS = 2**19
CHUNK_PLACES = 2**12
# A thread works out the angles of about this many pairs at a time.
TASK_PAIRS = 2**14
# A search asks for this many more than k, which shows whether the k-th is in doubt.
SPARE = 1


def angles(queries: Array, rows: Array) -> Array:
    """The contract's formula, between float64 places whose last axis is latitude and longitude."""
    (lat, lon), (other_lat, other_lon) = np.moveaxis(queries, -1, 0), np.moveaxis(rows, -1, 0)
    gap = lon - other_lon
    # What that subtraction lost, which is all that is left of a short step across the date line.
    kept = lon - gap
    lost = (lon - (gap + kept)) + (kept - other_lon)
    sine, cosine = np.sin(gap / 2), np.cos(gap / 2)
    sine, cosine = sine + cosine * (lost / 2), cosine - sine * (lost / 2)
    both = np.cos(lat) * np.cos(other_lat)
    with np.errstate(under="ignore"):
        near = np.sin((lat - other_lat) / 2) ** 2 + both * sine**2
        far = np.sin((lat + other_lat) / 2) ** 2 + both * cosine**2
    return 2 * np.arctan2(np.sqrt(near.clip(0)), np.sqrt(far.clip(0)))


def _unit_vectors(places: Array, threads: int) -> Array:
    vectors = np.empty((len(places), 3))

    def fill(span: slice) -> None:
        lat, lon = places[span].astype(np.float64).T
        across = np.cos(lat)
        vectors[span] = np.column_stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)])

    for_each_span(fill, len(places), CHUNK_PLACES, threads)
    return vectors


def _chord_error(places: Array) -> float:
    peaks = np.max([abs(places[span].astype(float)).max(axis=0) for span in row_chunks(places)], 0)
    return float(CHORD_ERROR + CANCELLATION_ERROR * (peaks[0] > np.pi / 2) + 2.0**-48 * peaks.max())


class _Vectors:
    """Places, whose unit vectors are worked out as they are sliced."""

    def __init__(self, places: Rows, threads: int) -> None:
        self.places = places
        self.threads = threads
        self.shape = (places.count, 3)
        self.dtype = np.dtype(np.float64)

    def __getitem__(self, span: slice) -> Array:
        return _unit_vectors(self.places.part(span).to_array(), self.threads)


def least_memory(backend: Backend, rows: int, k: int) -> int:
    return ROW_BYTES * rows + 2 * max(backend.least_memory(3, k + SPARE), PAIR_BYTES * (k + SPARE))


class SphereSearcher:
    """A `Searcher` of places. Half of what their vectors leave of its memory goes to the chords."""

    def __init__(self, backend: Backend, rows: Rows, memory: int, threads: int) -> None:
        self.places = rows.to_array()
        self.error = _chord_error(self.places)
        memory = (memory - ROW_BYTES * rows.count) // 2
        self.max_pairs = min(MAX_PAIRS, memory // PAIR_BYTES)
        vectors = Rows(_unit_vectors(self.places, threads))
        self.chords = backend.prepare(vectors, resolve_metric("euclidean", 2), memory, threads)

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        if request.k is None:
            find = functools.partial(self._by_radius, budget=budget)
            yield from in_batches(find, request, budget, self.max_pairs)
            return
        width = request.k + SPARE
        size = min(budget.max_queries, self.max_pairs // width + 1)
        by_chord = self._by_chord(request, budget)._replace(k=width)
        for span, nearest in self.chords.search(by_chord, budget._replace(max_queries=size)):
            yield Found(span, self._nearest(request.part(span), nearest.on_host(), budget))

    def _reach(self, queries: Rows, max_angles: Array) -> Array:
        """The squared chords beyond which no row is within these angles."""
        parts = (queries.part(span).to_array() for span in spans(queries.count, CHUNK_PLACES))
        error = self.error + max(map(_chord_error, parts))
        return np.asarray((2 * np.sin(np.minimum(max_angles, np.pi) / 2) + error) ** 2)

    def _by_chord(self, request: Request, budget: Budget) -> Request:
        """A request among the unit vectors, whose radius leaves out no row that is inside."""
        vectors = StoredRows(StoredTable(_Vectors(request.queries, budget.threads)))
        if request.max_rdists is None:
            return request._replace(queries=vectors)
        reach = self._reach(request.queries, request.max_rdists)
        return request._replace(queries=vectors, max_rdists=reach, count_only=False)

    def _by_angle(self, request: Request, listed: Array) -> Lists:
        """The k nearest by angle, among the rows that are `listed` for each query."""
        places = request.queries.to_array().astype(np.float64)
        indices = np.sort(listed, axis=1)
        rdists = angles(places[:, None], self.places.take(indices, 0, mode="clip").astype(float))
        inside = (indices != NO_ROW) & (rdists <= request.each_max_rdist()[:, None])
        candidates = Lists(rdists, indices).only(inside)
        best = np.argsort(candidates.rdists, axis=1, kind="stable")[:, : request.k]
        return Lists(*(np.take_along_axis(array, best, axis=1) for array in candidates.arrays))

    def _nearest(self, request: Request, by_chord: Lists, budget: Budget) -> Lists:
        """The k nearest by angle, from a few more by chord."""
        request = request._replace(queries=Rows(request.queries.to_array()))
        assert request.k
        lists = Lists.allocate(np, request.queries.count, request.k)

        def fill(span: slice) -> None:
            lists.put(span, self._by_angle(request.part(span), by_chord.indices[span]))

        size = TASK_PAIRS // request.k + 1
        for_each_span(fill, request.queries.count, size, budget.threads)

        # A row that was not listed may be nearer only if the last one listed is within reach.
        max_angles = np.minimum(lists.rdists[:, -1], request.each_max_rdist())
        doubtful = np.flatnonzero(
            by_chord.rdists[:, -1] <= self._reach(request.queries, max_angles)
        )
        if len(doubtful):
            by_radius = request._replace(k=None, max_rdists=max_angles).take(doubtful)
            lists.put(doubtful, self._first_by_radius(by_radius, request.k, budget))
        return lists

    def _first_by_radius(self, request: Request, k: int, budget: Budget) -> Lists:
        lists = Lists.empty(request.queries.count, k)
        for span, inside in self.search(request, budget):
            lists.put(span, inside.padded(k))
        return lists

    def _by_radius(self, request: Request, max_entries: int, budget: Budget) -> Lists:
        places = request.queries.to_array().astype(np.float64)
        budget = Budget(budget.threads, budget.max_queries, self.max_pairs)

        def candidates() -> Iterator[Pairs]:
            for span, lists in self.chords.search(self._by_chord(request, budget), budget):
                owners, indices, _ = lists.on_host().pairs()
                owners += span.start
                rdists = angles(places[owners], self.places[indices].astype(float))
                yield Pairs(owners, indices, rdists)

        return collect(request, max_entries, candidates())
