"""How much each neighbour's vote counts."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..backends.protocol import Backend
from ..core.devices import to_host
from ..index.reducing import Batch
from ..inputs.labels import codes_in
from ..inputs.matching import UNSEEN
from ..metrics import Metric, Primitive, as_float

WEIGHT_NAMES = ("uniform", "distance", "softmax")
# The rule of lists that hold their weights in place of distances.
GIVEN = "given"
# Below this, distances are scaled up by a power of two so that sums of 1/d stay finite.
TINY_DISTANCE = 2.0**-900
# Times any 1/d, and added up, this stays finite.
MOST_CLASS_WEIGHT = 1e18


@dataclass(frozen=True)
class Weighting:
    """A checked `weights` parameter."""

    rule: str | Callable[[Any], Any]
    temperature: float

    def weigh(self, batch: Batch, k: int | None = None) -> Array | None:
        """The weights of each query's first k neighbours, or None if all count as 1."""
        present = None if batch.present is None else batch.present[:, :k]
        if self.rule == "uniform":
            return None if present is None else present.astype(np.float64)
        weights = self._of_distances(batch.backend, batch.distances[:, :k], present)
        return weights if present is None else batch.backend.xp.where(present, weights, 0.0)

    def _of_distances(self, backend: Backend, distances: Array, present: Array | None) -> Array:
        if callable(self.rule):
            return backend.to_device(_call(self.rule, backend.to_host(distances), to_host(present)))
        if self.rule == GIVEN:
            return distances
        xp = backend.xp
        # If even the nearest has no column in common with the query, all are equally near.
        distances = xp.where(distances[:, :1] == np.inf, 1.0, distances)
        nearest = distances[:, :1]
        with np.errstate(all="ignore"):
            if self.rule == "softmax":
                return xp.exp((nearest - distances) / self.temperature)
            inverse = 1 / (distances * xp.where(nearest < TINY_DISTANCE, 2.0**200, 1.0))
        return xp.where(nearest == 0, (distances == 0).astype(xp.float64), inverse)


def _call(rule: Callable[[Any], Any], distances: Array, present: Array | None) -> Array:
    """A place that no row takes is at infinity, and the weight that it gets is ignored."""
    if not len(distances):
        return distances
    weights = np.asarray(rule(distances.copy()), dtype=np.float64)
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights callable returned shape {weights.shape} for distances of shape "
            f"{distances.shape}. It must return one weight for each distance."
        )
    has_neighbours = np.ones(len(weights), bool)
    if present is not None:
        weights = np.where(present, weights, 0.0)
        has_neighbours = present[:, 0]
    if not ((weights >= 0) & (weights <= np.finfo(np.float64).max / 2 / weights.shape[1])).all():
        raise ValueError(
            "The weights callable returned a weight that is negative, NaN or too large to add up."
        )
    if (has_neighbours & ~weights.any(axis=1)).any():
        raise ValueError("The weights callable gave all neighbours of a query zero weight.")
    return weights


def resolve_weighting(weights: Any, temperature: Any, metric: Metric) -> Weighting:
    """Check the weighting parameters against each other and the metric."""
    if type(weights) is str and type(temperature) is float:  # as nearly always, for every query
        return _named_weighting(weights, temperature, metric.primitive)
    return _checked_weighting(weights, temperature, metric.primitive)


def _checked_weighting(weights: Any, temperature: Any, primitive: Primitive) -> Weighting:
    if not callable(weights) and (not isinstance(weights, str) or weights not in WEIGHT_NAMES):
        raise ValueError(
            f"Unknown weights {weights!r}. Valid weights: {', '.join(WEIGHT_NAMES)}, or a callable."
        )
    if temperature is not True and not 0 < as_float(temperature) < np.inf:
        raise ValueError(f"temperature must be a positive number, got {temperature!r}.")
    if weights == "distance" and not primitive.is_distance:
        raise ValueError(
            "weights='distance' has no meaning for metric='inner_product', whose distances can "
            "be negative. Use 'uniform' or 'softmax'."
        )
    return Weighting(weights, float(temperature))


_named_weighting = functools.lru_cache(maxsize=16)(_checked_weighting)


def check_class_weight(class_weight: Any) -> None:
    if isinstance(class_weight, Mapping):
        if not all(0 <= as_float(weight) <= MOST_CLASS_WEIGHT for weight in class_weight.values()):
            raise ValueError(f"Each class_weight must be a number from 0 to {MOST_CLASS_WEIGHT:g}.")
    elif class_weight is not None and not (
        isinstance(class_weight, str) and class_weight == "balanced"
    ):
        raise ValueError(f"class_weight must be 'balanced', a dict or None, got {class_weight!r}.")


def resolve_class_weights(class_weight: Any, classes: Array, counts: Array) -> Array | None:
    """The weight of each class, as scikit-learn defines it, where `counts` rows have each."""
    if class_weight is None:
        return None
    check_class_weight(class_weight)
    if not class_weight or not len(classes):
        return None
    if class_weight == "balanced":
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    codes = codes_in(classes, list(class_weight), len(class_weight), "class_weight")
    known, weights = codes != UNSEEN, np.ones(len(classes))
    if not known.all() and known.sum() < len(classes):
        stray = list(class_weight)[known.argmin()]
        raise ValueError(
            f"class_weight has {stray!r}, which is not a class, and leaves out some that are. "
            "If its rows were removed, drop it, or keep the class with partial_fit(classes=...)."
        )
    weights[codes[known]] = np.array(list(class_weight.values()), float)[known]
    return weights


def vote_weights(
    weighting: Weighting,
    class_weights: Array | None,
    batch: Batch,
    codes: Array,
    k: int | None = None,
) -> Array | None:
    """What the first k neighbours, whose classes are `codes`, count in a vote. None means 1."""
    weights = weighting.weigh(batch, k)
    if class_weights is None:
        return weights
    factors = batch.backend.resident(class_weights)[codes[:, :k]]
    return factors if weights is None else weights * factors
