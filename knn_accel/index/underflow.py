"""Refusing a search whose answer has been spoilt by terms too small for float64.

A term below TINY, the least normal number, errs by up to 2⁻⁵³ · TINY, and may vanish. In an rdist
of TINY or more, that is no worse than the rounding of any other term. So only a smaller rdist is in
doubt, and it is right if the rows are equal. Such a pair is among the nearest, so an answer that it
has spoilt lists one, unless a radius below TINY has left it out.

A value is a whole multiple of the spacing of floats at any smaller size. So no gap between two
tables, and no value in them, is less than that spacing at their least size but zero: their *grain*.
Ordinary data has so coarse a grain that nothing can underflow, and no pair is examined.
"""

import functools
import math

import numpy as np

from ..arrays import Array, spans
from ..core.lists import Found
from ..core.magnitudes import CHUNK_VALUES, least_size
from ..core.request import Request
from ..core.rows import Rows
from ..forking import cached_property
from ..metrics import Metric, Primitive
from .segments import Segments

TINY_EXPONENT = -1022
TINY = 2.0**TINY_EXPONENT
# Under haversine an rdist is an angle, whose half is squared on the way.
TINY_ANGLE = 2 * math.sqrt(TINY)


def _degree(metric: Metric) -> float:
    """The power of a gap, or of a value, in a term."""
    if metric.unit_rows:  # whose distance is the sum itself, and so is rounded as any result is
        return 1
    return 2 if metric.primitive.has_product_form else metric.p


def _finest_grain(dtype: np.dtype) -> float:
    if dtype.kind != "f":
        return 1.0
    return float(np.finfo(dtype if dtype.itemsize < 8 else np.float64).smallest_subnormal)


def _grain(dtype: np.dtype, least: float) -> float:
    if dtype.kind != "f" or least == math.inf:
        return 1.0
    return max(_finest_grain(dtype), least * float(np.finfo(dtype).eps) / 2)


def _can_underflow(metric: Metric, grain: float) -> bool:
    return _degree(metric) > 1 and _degree(metric) * math.log2(grain) < TINY_EXPONENT + 2


@functools.lru_cache(maxsize=64)
def _types_can_underflow(metric: Metric, *dtypes: np.dtype) -> bool:
    return _can_underflow(metric, min(map(_finest_grain, dtypes)))


def guard_for(segments: Segments, request: Request) -> "UnderflowGuard | None":
    """None, if the metric and the dtypes alone rule underflow out."""
    is_possible = _types_can_underflow(segments.metric, segments.dtype, request.queries.dtype)
    return UnderflowGuard(segments, request) if is_possible else None


class UnderflowGuard:
    """For one request, whose queries' own rows are listed too."""

    def __init__(self, segments: Segments, request: Request) -> None:
        self.segments = segments
        self.request = request
        self.metric = segments.metric
        self.tiny = TINY_ANGLE if self.metric.on_sphere else TINY

    @cached_property
    def _least_of_rows(self) -> float:
        return min(part.store.least_size for part in self.segments.parts)

    def _are_the_rows(self, queries: Rows) -> bool:
        """Queries that are read as they are sliced would be read whole by a look at them."""
        tables = (part.store.rows for part in self.segments.parts)
        return not queries.read_bytes and any(queries.stored is rows.stored for rows in tables)

    @cached_property
    def _is_possible(self) -> bool:
        if _can_underflow(self.metric, _grain(self.segments.dtype, self._least_of_rows)):
            return True
        queries = self.request.queries
        if self._are_the_rows(queries) or not _types_can_underflow(self.metric, queries.dtype):
            return False
        size = queries.rows_within(CHUNK_VALUES) if queries.read_bytes else queries.count
        least = min(least_size(queries.part(span).stored) for span in spans(queries.count, size))
        return _can_underflow(self.metric, _grain(queries.dtype, least))

    def audit(self) -> Request | None:
        """A request that lists every pair in doubt, if the radius may hinge on them."""
        max_rdists = self.request.max_rdists
        if max_rdists is None or not (abs(max_rdists) < self.tiny).any() or not self._is_possible:
            return None
        return self.request._replace(k=None, max_rdists=np.array(self.tiny), count_only=False)

    def check(self, found: Found) -> None:
        rdists = found.lists.rdists
        if isinstance(rdists, np.ndarray):  # a look at those on a GPU would make it wait
            is_sorted_by_size = rdists.ndim == 2 and self.metric.primitive.is_distance
            least = rdists[:, 0] if is_sorted_by_size else abs(rdists)
            if least.min(initial=np.inf) >= self.tiny:
                return
        if not self._is_possible:
            return
        pairs = found.lists.on_host().pairs()
        owners, indices, _ = pairs.only(abs(pairs.rdists) < self.tiny)
        queries = self.request.queries.part(found.span)
        for span in spans(len(owners), max(1, CHUNK_VALUES // queries.max_stored)):
            if self._are_spoilt(queries.take(owners[span]), indices[span]):
                raise self._refusal()

    def _are_spoilt(self, queries: Rows, indices: Array) -> bool:
        if self.metric.primitive is Primitive.PRODUCTS:
            # A row that ties with these at 0 may be the spoilt one, and come too late to be listed.
            return least_size(queries.stored) * self._least_of_rows < TINY
        return self.segments.take(indices).differs_from(queries)

    def _refusal(self) -> ValueError:
        smaller_p = ", or use a smaller p" if self.metric.p > 2 else ""
        return ValueError(
            "Distances between different rows underflow float64, so the neighbours would be wrong. "
            f"Scale the data up{smaller_p}. If only a few values are tiny, and mean nothing, set "
            "them to 0."
        )
