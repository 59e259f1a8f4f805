"""A radius, as the greatest rdist that is inside it."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..metrics import Metric, Primitive
from .arrow import for_numpy
from .places import refuse_wide_radius

LARGEST = float(np.finfo(np.float64).max)
# A square and a square root are both rounded correctly, so a guess is within this many ulps.
SQUARE_DOUBT = 4


def _greatest_rdists(metric: Metric, radii: Array) -> Array:
    """The greatest rdist whose distance is within each radius, by bisecting the rdists' bits."""
    with np.errstate(over="ignore", under="ignore"):
        guesses = np.minimum(metric.rdist_of(radii), LARGEST).view(np.int64)
        # The root's exponent is rounded, which moves it by up to 709 ulps, and a root has p rdists.
        # Below p = 1 the root may underflow, and then any number of rdists have the same one.
        top = int(np.float64(LARGEST).view(np.int64))
        doubt = int(min(2**12 + 8 * metric.p, top)) if metric.p >= 1 else top
        doubt = SQUARE_DOUBT if metric.p == 2 else doubt
        inside = np.maximum(guesses - doubt, 0)
        outside = np.minimum(guesses, top - doubt) + doubt + 1
        while (outside - inside > 1).any():
            middle = inside + (outside - inside) // 2
            within = metric.distances(np, middle.view(np.float64)) <= radii
            inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    return inside.view(np.float64)


def resolve_radius(radius: Any, metric: Metric, queries: float, as_sklearn: bool = False) -> Array:
    """A request's `max_rdists` for so many queries, which is NaN if Dask does not know.

    A row is inside if its distance is at most the radius. scikit-learn compares their p-th powers
    instead, and √3 squared is below 3 in float64.
    """
    try:
        radii = np.asarray(for_numpy(radius))
        radii = radii.astype(np.float64, casting="unsafe" if radii.dtype == object else "same_kind")
    except (TypeError, ValueError, OverflowError):
        raise ValueError("radius must be a number, or one for each query.") from None
    if radii.shape not in ((), (queries,)):
        raise ValueError(f"radius has shape {radii.shape}, but there are {queries} queries.")
    if np.isnan(radii).any() or np.ma.is_masked(radius):
        raise ValueError("radius must be a number, not NaN, None or masked.")
    if metric.primitive.is_distance and (radii < 0).any():
        raise ValueError(f"radius must not be negative under this metric, got {radii.min()}.")
    refuse_wide_radius(metric, radii)
    if metric.reports_rdists:
        return np.asarray(radii.clip(-LARGEST, LARGEST))
    if as_sklearn and metric.primitive in (Primitive.SQUARES, Primitive.POWERS):
        with np.errstate(over="ignore", under="ignore"):
            # As a gap of just the radius is raised. `np.power` may not be C's `pow` to the bit.
            if metric.p == 2:
                powers = radii * radii
            elif metric.whole_power:
                powers = metric.raised(radii)
            else:
                powers = np.float_power(radii, metric.p)
        return np.asarray(powers.clip(max=LARGEST))
    return _greatest_rdists(metric, radii.reshape(-1) + 0.0).reshape(np.shape(radii))
