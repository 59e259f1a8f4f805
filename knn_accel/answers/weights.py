"""How much each neighbour's vote counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..engine.batch import Batch
from ..metrics import Metric, as_float

WEIGHT_NAMES = ("uniform", "distance", "softmax")
# Below this, distances are scaled up by a power of two so that sums of 1/d stay finite.
TINY_DISTANCE = 2.0**-900


@dataclass(frozen=True)
class Weighting:
    """A checked `weights` parameter."""

    rule: str | Callable[[Any], Any]
    temperature: float

    def weigh(self, batch: Batch, k: int | None = None) -> Array | None:
        """The weights of each query's first k neighbours, or None if all count as 1."""
        if self.rule == "uniform":
            return None
        backend, distances = batch.backend, batch.distances[:, :k]
        if callable(self.rule):
            return backend.to_device(_call(self.rule, backend.to_host(distances)))
        xp, nearest = backend.xp, distances[:, :1]
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            if self.rule == "softmax":
                return xp.exp((nearest - distances) / self.temperature)
            inverse = 1 / (distances * xp.where(nearest < TINY_DISTANCE, 2.0**200, 1.0))
        return xp.where(nearest == 0, (distances == 0).astype(xp.float64), inverse)


def _call(rule: Callable[[Any], Any], distances: Array) -> Array:
    if not len(distances):
        return distances
    weights = np.asarray(rule(distances.copy()), dtype=np.float64)
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights callable returned shape {weights.shape} for distances of shape "
            f"{distances.shape}. It must return one weight for each distance."
        )
    if not ((weights >= 0) & (weights <= np.finfo(np.float64).max / 2 / weights.shape[1])).all():
        raise ValueError(
            "The weights callable returned a weight that is negative, NaN or too large to add up."
        )
    if not weights.any(axis=1).all():
        raise ValueError("The weights callable gave all neighbours of a query zero weight.")
    return weights


def resolve_weighting(weights: Any, temperature: Any, metric: Metric) -> Weighting:
    """Check the weighting parameters against each other and the metric."""
    if not callable(weights) and (not isinstance(weights, str) or weights not in WEIGHT_NAMES):
        raise ValueError(
            f"Unknown weights {weights!r}. Valid weights: {', '.join(WEIGHT_NAMES)}, or a callable."
        )
    if temperature is not True and not 0 < as_float(temperature) < np.inf:
        raise ValueError(f"temperature must be a positive number, got {temperature!r}.")
    if weights == "distance" and not metric.primitive.of_gaps:
        raise ValueError(
            "weights='distance' has no meaning for metric='inner_product', whose distances can "
            "be negative. Use 'uniform' or 'softmax'."
        )
    return Weighting(weights, float(temperature))


def total_weight(weights: Array | None, k: int) -> Array | float:
    """Each query's weights added in neighbour order, as a column (or just k)."""
    if weights is None:
        return float(k)
    total = weights[:, :1].copy()
    for column in range(1, k):
        total += weights[:, column : column + 1]
    return total
