"""Haversine distance on any backend: its Euclidean search of unit vectors screens the places.

Two places an angle θ apart have unit vectors a *chord* of 2·sin(θ/2) apart, which rises with θ.
Each coordinate of a computed vector is within 5u of the true one, for u = 2⁻⁵³ and sines good to
2u. So a computed chord is within 28u of the true one. `angles` errs by under 16u of itself, and so
of π, which moves a chord by no more. CHORD_ERROR is over ten times the sum.

Past a pole the formula's terms cancel, leaving 8u of error under a root. And a difference of huge
coordinates is rounded by u of their size. `_chord_error` adds both.
"""

import itertools
from typing import cast

import numpy as np

from ..arrays import Array, spans
from ..backends.neighbours import Neighbours, Request, allocate
from ..backends.protocol import Backend, Searcher
from ..backends.within import Ball, Pairs, Within, collect
from ..inputs.foreign import to_host
from ..inputs.magnitudes import row_chunks
from ..inputs.tables import StoredTable
from ..metrics import resolve_metric
from .radius import in_batches

CHORD_ERROR, CANCELLATION_ERROR = 1e-13, 2e-7
# A row's unit vector and a host copy of it, and the formula's temporaries for a pair, in bytes.
ROW_BYTES, PAIR_BYTES = 40, 256
MOST_PAIRS = 2**19
# A search asks for this many more than k, and then for GROWTH times as many until that is enough.
SPARE, GROWTH = 1, 8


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


def _unit_vectors(places: Array) -> Array:
    vectors = np.empty((len(places), 3))
    for span in spans(len(places), 2**12):
        lat, lon = places[span].astype(np.float64).T
        across = np.cos(lat)
        vectors[span] = np.column_stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)])
    return vectors


def _chord_error(places: Array) -> float:
    peaks = np.max([abs(places[span].astype(float)).max(axis=0) for span in row_chunks(places)], 0)
    return float(CHORD_ERROR + CANCELLATION_ERROR * (peaks[0] > np.pi / 2) + 2.0**-48 * peaks.max())


class _Vectors:
    """Places, whose unit vectors are worked out as they are sliced."""

    def __init__(self, places: Array) -> None:
        self.places, self.shape, self.dtype = places, (len(places), 3), np.dtype(np.float64)

    def __getitem__(self, span: slice) -> Array:
        return _unit_vectors(to_host(self.places[span]))


def least_memory(backend: Backend, rows: int, k: int) -> int:
    return ROW_BYTES * rows + 2 * max(backend.least_memory(3, k + SPARE), PAIR_BYTES * (k + SPARE))


class SphereSearcher(Searcher):
    def __init__(self, backend: Backend, rows: Array, memory: int, threads: int) -> None:
        self.backend, self.rows = backend, to_host(rows)
        memory = (memory - ROW_BYTES * len(rows)) // 2
        self.error, self.most = _chord_error(self.rows), min(MOST_PAIRS, memory // PAIR_BYTES)
        self.chords = backend.prepare(
            _unit_vectors(self.rows), resolve_metric("euclidean", 2), memory, threads
        )

    def _ball(self, places: Array, limits: Array) -> Ball:
        """The squared chords beyond which no row is within these angles."""
        chords = 2 * np.sin(np.minimum(limits, np.pi) / 2) + self.error + _chord_error(places)
        return Ball(_unit_vectors(places), chords**2)

    def expect(self, request: Request | Ball, threads: int) -> int:
        places = cast(Array, StoredTable(_Vectors(request.queries)))
        if isinstance(request, Ball):
            chords = 2 * np.sin(np.minimum(request.limits, np.pi) / 2)
            return self.chords.expect(Ball(places, chords**2), threads)
        return self.chords.expect(Request(places, request.k), threads)

    def search(self, request: Request, threads: int) -> Neighbours:
        places, k = to_host(request.queries).astype(np.float64), request.k
        found, pending, width = allocate(np, len(places), k), np.arange(len(places)), k + SPARE
        while len(pending):
            width, unproven = min(width, len(self.rows)), []
            for some in (pending[span] for span in spans(len(pending), self.most // width + 1)):
                nearest = self.chords.search(Request(_unit_vectors(places[some]), width), threads)
                squares, indices = map(to_host, nearest)
                indices = np.sort(indices, axis=1)
                ranks = angles(
                    places[some, None], self.rows.take(indices, 0, mode="clip").astype(float)
                )
                best = np.argsort(ranks, axis=1, kind="stable")[:, :k]
                found.ranks[some] = np.take_along_axis(ranks, best, axis=1)
                found.indices[some] = np.take_along_axis(indices, best, axis=1)
                reach = self._ball(places[some], found.ranks[some, -1]).limits
                unproven.append(some[(squares[:, -1] <= reach) & (width < len(self.rows))])
            pending, width = np.concatenate(unproven), GROWTH * width
        return Neighbours(*map(self.backend.to_device, found))

    def search_within(self, ball: Ball, most: int, threads: int) -> Within:
        places = to_host(ball.queries).astype(np.float64)
        wider = self._ball(places, ball.limits)

        def search(span: slice, room: int) -> Within:
            return self.chords.search_within(wider.part(span), room, threads)

        def ranked(span: slice, found: Within) -> Pairs:
            owners, indices, _ = found.pairs()
            owners += span.start
            return Pairs(owners, indices, angles(places[owners], self.rows[indices].astype(float)))

        batches = in_batches(search, len(places), len(places), self.most)
        return collect(ball.limits, most, itertools.starmap(ranked, batches))
