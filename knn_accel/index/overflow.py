"""Refusing values so large that an rdist could overflow float64."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..arrays import Array, spans
from ..backends.portable.distance import exact_rdists
from ..core.magnitudes import CHUNK_VALUES
from ..core.rows import Rows
from ..metrics import Metric, Primitive

# Just short of overflow, which leaves room for the rounding in any sum.
LARGEST_RDIST = np.finfo(np.float64).max * (1 - 2.0**-20)


def _degree(metric: Metric) -> float:
    return 2 if metric.primitive is Primitive.PRODUCTS else metric.p


@functools.lru_cache(maxsize=64)  # as a rule the rows' magnitude is the greater, query after query
def may_overflow(metric: Metric, terms: int, magnitude: float) -> bool:
    """Whether an rdist of so many terms could, between values no larger than `magnitude`."""
    if metric.unit_rows or metric.primitive.counts:
        return False
    degree = _degree(metric)
    # Below p = 1 the root is larger than the rdist, and overflows first.
    exponent = max(degree, 1) * (math.log2(max(magnitude, 1)) + 1)
    return exponent + math.log2(terms) / min(degree, 1) >= 1023


def _farthest_rdists(metric: Metric, points: Array, low: Array, high: Array) -> Array:
    """For each point, a bound on |rdist| to anywhere in the box from `low` to `high`."""
    if not metric.primitive.is_distance:
        return -exact_rdists(np, metric, abs(points).T, np.maximum(abs(low), abs(high))[:, None])
    gaps = np.maximum(abs(points - low), abs(points - high))
    if metric.allows_nan:  # the widest gap may be the only one that a row shares
        gaps[:] = np.fmax.reduce(gaps, axis=1, initial=0, keepdims=True)
    return exact_rdists(np, metric, gaps.T, np.zeros((len(low), 1)))


def refuse_overflow(
    metric: Metric, tables: Sequence[Rows], queries: Sequence[Rows], magnitude: float
) -> None:
    """Raise if an rdist from `queries` to `tables` could overflow. `magnitude` bounds them all."""
    both = [*tables, *queries]
    terms = min(tables[0].features, 2 * max(rows.max_stored for rows in both))
    if not may_overflow(metric, terms, magnitude):
        return
    both = list(tables[0].without_empty_columns(both))
    corners = Rows(np.vstack([rows.corners() for rows in both[: len(tables)]])).corners()
    for rows in both[len(tables) :]:
        for span in spans(rows.count, max(1, CHUNK_VALUES // rows.features)):
            with np.errstate(over="ignore"):
                points = rows.part(span).to_array().astype(np.float64)
                rdists = _farthest_rdists(metric, points, *corners)
            if (rdists > LARGEST_RDIST ** min(_degree(metric), 1)).any():
                peak = np.nanmax(abs(np.vstack([corners, points])))
                raise ValueError(
                    f"Distances from X overflow float64, with values of up to {peak:.3g}. Scale "
                    "the data down" + (", or use a p nearer 1." if metric.p not in (1, 2) else ".")
                )
