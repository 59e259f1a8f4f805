"""The loops over blocks of queries and slabs of rows."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, Namespace, spans
from knn_accel.core.devices import to_host
from knn_accel.core.lists import Lists, Pairs
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.forking import cached_property
from knn_accel.metrics import PARTIAL_SUMS, Metric

from .. import ties
from ..frame import Frame, choose_frame, sample_rows
from .distance import as_points, exact_rdists
from .missing import SharedScreen, frame_with_holes
from .screen import Operand, Precision, Screen
from .topk import Limits, TopK, smallest

# Peak bytes when every pair of a slab survives and is merged, and for each float64 value of a block
# or slab (the points, a framed copy, the operand, a transposed copy).
PAIR_BYTES = 112
VALUE_BYTES = 40
# Each slab is converted once for each block, which this many queries make negligible.
BLOCK_QUERIES = 2048
# A recheck gathers two rows, and costs about as much as measuring this many pairs of a whole slab.
RECHECK_COST = 4
# Up to this many terms, measuring every pair takes less time than setting up a screen.
DIRECT_TERMS = 2**15
# And up to this many pairs, sorting them all takes less time than selecting the best.
SORTED_PAIRS = 2**11
# A batch on fewer rows than this has several blocks of queries, to spread its fixed cost.
SMALL_ROWS = 2**17


class Device(NamedTuple):
    """An array namespace and what suits it."""

    xp: Namespace
    upload: Callable[[Array], Array]
    """Move a slice of a caller's table to the device, in a dtype that converts to float64."""
    precisions: tuple[Precision, ...]
    """The screens to try, cheapest first."""
    slab_pairs: int
    chunk_values: int
    """The size of the float64 temporaries in the exact formula."""


def least_memory(features: int, k: int) -> int:
    """Room for slabs of a useful size, or at least for one query and a few rows."""
    return max(2**21, 32 * VALUE_BYTES * (features + PARTIAL_SUMS), 8 * PAIR_BYTES * k)


def frame_of(rows: Array, metric: Metric, memory: int) -> Frame:
    """A frame for host or device rows, worked out on the host."""
    sample = as_points(np, to_host(sample_rows(rows, memory)), metric)
    return frame_with_holes(sample) if metric.allows_nan else choose_frame(sample, metric)


def by_sorting(xp: Namespace, metric: Metric, queries: Array, rows: Array, k: int) -> Lists:
    """The k nearest of a few points, from every pair's rdist."""
    rdists = exact_rdists(xp, metric, queries.T[:, :, None], xp.ascontiguousarray(rows.T)[:, None])
    indices = xp.argsort(rdists, axis=1, kind="stable")[:, :k].copy()
    return Lists(rdists[xp.arange(len(rdists))[:, None], indices], indices)


class DenseScan:
    """A `Scan` of `rows`, which may be on the host or the device, within `memory` bytes."""

    def __init__(self, device: Device, rows: Array, metric: Metric, memory: int) -> None:
        self.device, self.rows, self.metric, self.memory = device, rows, metric, memory
        self.xp, self.upload = device.xp, device.upload
        self.screens: list[Screen] = []
        if metric.primitive.has_product_form or metric.allows_nan:
            kind = SharedScreen if metric.allows_nan else Screen
            frame = frame_of(rows, metric, memory)
            frame = frame._replace(centre=device.upload(frame.centre))
            screens = (kind(device.xp, metric, frame, each) for each in device.precisions)
            self.screens = [screen for screen in screens if screen.slack < 1 / 4]

    def batch_size(self, request: Request) -> int:
        return BLOCK_QUERIES * max(1, SMALL_ROWS // len(self.rows))

    def block_size(self, request: Request) -> int:
        return self._slab_shape(request.queries.count, request.k or 1)[0]

    def only(self, positions: Array) -> "DenseScan":
        scan = copy.copy(self)
        scan.rows = self.rows[positions]
        return scan

    def directly(self, request: Request) -> Lists | None:
        """The lists of a plain search for k, if it is too small for any other way."""
        k, size = request.k, request.queries.count * len(self.rows)
        is_small = size <= SORTED_PAIRS and size * self.rows.shape[1] <= DIRECT_TERMS
        is_plain = request.eligible.is_open and request.max_rdists is None
        if not (is_small and is_plain and k and k <= len(self.rows)):
            return None
        with np.errstate(all="ignore"):
            both = self._points(self._table(request.queries)), self._points(self.rows)
            return by_sorting(self.xp, self.metric, *both, k)

    def _table(self, queries: Rows) -> Array:
        return queries.to_array() if self.xp is np else queries.values

    def _points(self, rows: Array) -> Array:
        return as_points(self.device.xp, self.device.upload(rows), self.metric)

    def _slab_shape(self, queries: int, k: int) -> tuple[int, int]:
        """Half the memory goes to pairs, and an eighth each to the block's and slab's values."""
        pairs = min(self.device.slab_pairs, self.memory // 2 // PAIR_BYTES)
        values = min(self.device.slab_pairs, self.memory // 8 // VALUE_BYTES)
        if self.metric.allows_nan:  # whose operands are three times as wide
            values //= 2
        longest = max(1, values // self.rows.shape[1])
        # Slabs much longer than k keep the merges cheap.
        wanted = min(len(self.rows), longest, max(16 * k, math.isqrt(pairs) // 2))
        block = max(1, min(queries, longest, BLOCK_QUERIES, pairs // (wanted + k)))
        # Beside few queries, a longer slab would only be a larger float64 copy of the table.
        useful = max(wanted, longest // 4)
        return block, max(1, min(useful, max(pairs // block - k, k)))

    def candidates(self, request: Request, best: TopK | Limits) -> Iterator[Pairs]:
        # Framing a wild row overflows, and its bounds are then discarded. And on an Apple M4,
        # Accelerate raises flags in products whose results are right.
        with np.errstate(all="ignore"):
            points = self._points(self._table(request.queries))
            slab_size = self._slab_shape(len(points), request.k or 1)[1]
            worthwhile = points.size * len(self.rows) > DIRECT_TERMS
            few = isinstance(best, Limits) or RECHECK_COST * best.k < len(self.rows)
            screens = iter(self.screens if worthwhile and few else [])
            screen = next(screens, None)
            operand = screen.queries(points) if screen else None
            eligible = request.eligible.converted(self.upload)
            zeros = self._zero_queries(points)
            for slab in spans(len(self.rows), slab_size):
                rows, admitted = self._points(self.rows[slab]), None
                positions = self.xp.arange(slab.start, slab.stop)
                if not eligible.is_open:
                    admitted = eligible.admits(self.xp.arange(len(points))[:, None], positions)
                if screen and self.xp is np and isinstance(best, TopK):
                    admitted = self._without_late_ties(rows, zeros, admitted, best.k)
                    if admitted is not None and len(admitted) == 1 and admitted.any():
                        rows, positions, admitted = rows[admitted[0]], positions[admitted[0]], None
                while screen and operand:
                    pairs = self._screen_slab(screen, operand, points, rows, best, admitted)
                    if pairs is not None:
                        owners, columns = pairs // len(rows), pairs % len(rows)
                        rdists = self._recheck(points, rows, owners, columns)
                        break
                    screen = next(screens, None)
                    operand = screen.queries(points) if screen else None
                else:
                    owners, columns, rdists = self._measure_slab(points, rows, best, admitted)
                yield Pairs(owners, positions[columns], rdists)

    @cached_property
    def _has_copies(self) -> bool:
        chosen = ties.sample_for_copies(len(self.rows))
        size = max(1, self._chunk_values() // self.rows.shape[1])
        samples = (self._points(self.rows[chosen[span]]) for span in spans(len(chosen), size))
        hashes = np.concatenate([ties.hashes_of(sample) for sample in samples])
        return ties.suggests_copies(hashes, len(self.rows))

    def _zero_queries(self, points: Array) -> Array | None:
        """A host mask of the queries for which all rows tie, if there are any."""
        if self.xp is not np or math.isnan(ties.stranger_rdist(self.metric)):
            return None
        is_zero = np.isnan(points[:, 0]) if self.metric.unit_rows else (points == 0).all(axis=1)
        return is_zero if is_zero.any() else None

    def _without_late_ties(
        self, rows: Array, zeros: Array | None, admitted: Array | None, k: int
    ) -> Array | None:
        """Of rows that are sure to tie, only the first k that a query admits can be in its list."""
        if zeros is None and not self._has_copies:
            return admitted
        admitted = np.atleast_2d(np.ones(len(rows), bool) if admitted is None else admitted)
        if self._has_copies:
            admitted = ties.without_late_copies(rows, admitted, k)
        if zeros is None:
            return admitted
        return ties.without_late_strangers(zeros[:, None], admitted, k)

    def _screen_slab(
        self,
        screen: Screen,
        queries: Operand,
        query_points: Array,
        points: Array,
        best: TopK | Limits,
        admitted: Array | None,
    ) -> Array | None:
        """Flat positions of the slab's survivors, or None if the screen leaves too many."""
        xp, k = self.device.xp, best.k
        rows = screen.rows(points)
        scores, levels = screen.scores(queries, rows), screen.levels(best.worst)
        mask = screen.survivors(queries, rows, scores, levels)
        if admitted is not None:
            mask &= admitted
        expected = 2 * k * len(scores) if isinstance(best, TopK) else 0
        if k < len(points) and int(xp.count_nonzero(mask)) > expected:
            xp.copyto(
                scores, np.inf, where=rows.wild if admitted is None else rows.wild | ~admitted
            )
            uppers = screen.uppers(queries, rows, *smallest(xp, scores, k))
            mask &= screen.survivors(queries, rows, scores, xp.minimum(levels, uppers.max(axis=1)))
        pairs = xp.flatnonzero(mask)
        has_strangers = xp is np and not math.isnan(ties.stranger_rdist(self.metric))
        if has_strangers and isinstance(best, TopK) and len(pairs) > expected:
            strangers = ties.find_strangers(query_points, points)
            pairs = np.flatnonzero(ties.without_late_strangers(strangers, mask, k))
        # The last screen is worth keeping until rechecks cost as much as measuring every pair.
        share = RECHECK_COST if screen is self.screens[-1] else 16 * RECHECK_COST
        return None if len(pairs) > expected + mask.size // share else pairs

    def _chunk_values(self) -> int:
        return min(self.device.chunk_values, self.memory // 4 // VALUE_BYTES)

    def _recheck(self, queries: Array, rows: Array, owners: Array, columns: Array) -> Array:
        xp = self.device.xp
        rdists = xp.empty(len(owners))
        for chunk in spans(len(owners), max(1, self._chunk_values() // rows.shape[1])):
            left, right = queries[owners[chunk]].T, rows[columns[chunk]].T
            rdists[chunk] = exact_rdists(xp, self.metric, left, right)
        return rdists

    def _measure_slab(
        self, queries: Array, rows: Array, best: TopK | Limits, admitted: Array | None
    ) -> tuple[Array, Array, Array]:
        """Measure every pair, and return (query, column, rdist) of those that may be neighbours."""
        xp = self.device.xp
        rdists = xp.empty((len(queries), len(rows)))
        left, right = xp.ascontiguousarray(queries.T), xp.ascontiguousarray(rows.T)
        pairs = max(1, self._chunk_values() // PARTIAL_SUMS)
        for part in spans(len(rows), pairs):
            for block in spans(len(queries), max(1, pairs // len(rows))):
                rdists[block, part] = exact_rdists(
                    xp, self.metric, left[:, block, None], right[:, None, part]
                )
        if admitted is not None:
            xp.copyto(rdists, np.inf, where=~admitted)
        mask = (
            rdists < best.worst[:, None]
            if isinstance(best, TopK)
            else rdists <= best.worst[:, None]
        )
        if int(xp.count_nonzero(mask)) > 2 * best.k * len(queries):
            mask &= rdists <= smallest(xp, rdists, best.k)[0].max(axis=1)[:, None]
        chosen = xp.flatnonzero(mask)
        return chosen // len(rows), chosen % len(rows), rdists.ravel()[chosen]
