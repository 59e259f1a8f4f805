"""Radius search above the backends: limits, batches of unknown size, and refusing the hopeless."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import humanfriendly
import numpy as np

from ..arrays import Array, spans
from ..backends.host import free_host_memory
from ..backends.within import Within
from ..inputs.foreign import to_host
from ..metrics import Metric

# An entry of the result, and the most that one takes on its way there.
ENTRY_BYTES, PASSING_BYTES = 16, 128
SAMPLE_QUERIES = 32
LARGEST = float(np.finfo(np.float64).max)


class Radius(NamedTuple):
    """A radius search, apart from its queries."""

    limits: Array
    """The greatest rank inside, for each query or for all."""
    listed: bool
    """Whether more than the counts is wanted."""

    def for_queries(self, chosen: slice) -> "Radius":
        return self._replace(limits=self.limits[chosen]) if self.limits.ndim else self


def _greatest_ranks(metric: Metric, radii: Array) -> Array:
    """The greatest rank whose distance is within each radius, by bisecting the ranks' bits."""
    with np.errstate(over="ignore", under="ignore"):
        guesses = np.minimum(metric.rank_of(radii), LARGEST).view(np.int64)
        # The root's exponent is rounded, which moves it by up to 709 ulps, and a root has p ranks.
        # Below p = 1 the root may underflow, and then any number of ranks have the same one.
        top = int(np.float64(LARGEST).view(np.int64))
        doubt = int(min(2**12 + 8 * metric.p, top)) if metric.p >= 1 else top
        inside = np.maximum(guesses - doubt, 0)
        outside = np.minimum(guesses, top - doubt) + doubt + 1
        while (outside - inside > 1).any():
            middle = inside + (outside - inside) // 2
            within = metric.distances(np, middle.view(np.float64)) <= radii
            inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    return inside.view(np.float64)


def resolve_radius(radius: Any, metric: Metric, queries: float, listed: bool) -> Radius:
    """Check a radius for so many queries, which is NaN if Dask does not know."""
    try:
        radii = np.asarray(to_host(radius))
        radii = radii.astype(np.float64, casting="unsafe" if radii.dtype == object else "same_kind")
    except (TypeError, ValueError, OverflowError):
        raise ValueError("radius must be a number, or one for each query.") from None
    if radii.shape not in ((), (queries,)):
        raise ValueError(f"radius has shape {radii.shape}, but there are {queries} queries.")
    if np.isnan(radii).any() or np.ma.is_masked(radius):
        raise ValueError("radius must be a number, not NaN, None or masked.")
    if metric.primitive.is_distance and (radii < 0).any():
        raise ValueError(f"radius must not be negative under this metric, got {radii.min()}.")
    if metric.reports_ranks:
        return Radius(radii.clip(-LARGEST, LARGEST), listed)
    return Radius(_greatest_ranks(metric, radii.reshape(-1) + 0.0).reshape(np.shape(radii)), listed)


def refuse_if_too_large(entries: float, held: int = 0) -> None:
    """Raise if a result of so many entries, `held` of them in memory already, could not fit."""
    if (entries - held) * ENTRY_BYTES > (free := free_host_memory()):
        size, room = (humanfriendly.format_size(n) for n in (int(entries * ENTRY_BYTES), free))
        raise MemoryError(
            f"This radius finds about {entries:.2g} neighbours in all, which would take {size}. "
            f"Only {room} is free. Use a smaller radius or fewer queries, or just count them."
        )


def in_batches(
    search: Callable[[slice, int], Within], count: int, size: int, most: int
) -> Iterator[tuple[slice, Within]]:
    """Lists for spans of up to `size` queries, each with at most `most` entries or one query."""
    start, length = 0, size
    while start < count:
        span = slice(start, min(start + length, count))
        found = search(span, most if span.stop - start > 1 else 2**62)
        if found.listed:
            yield span, found
            start = span.stop
        if not found.listed or found.counts.any():
            fitting = int(0.7 * most / found.counts.mean())
            length = max(1, min(fitting, size if found.listed else length // 2))


class Growing:
    """The result of a radius search, which grows in place as batches arrive."""

    def __init__(self, queries: int, listed: bool) -> None:
        self.listed, self.counts = listed, np.zeros(queries, np.int64)
        self.ranks, self.indices, self.checked = np.empty(0), np.empty(0, np.int64), 2**22

    def add(self, span: slice, found: Within) -> None:
        self.counts[span] = found.counts
        if not self.listed:
            return
        held, total = len(self.ranks), len(self.ranks) + len(found.ranks)
        if total > self.checked:  # in case the estimate was too low
            self.checked = total + 2**22
            refuse_if_too_large(
                min(self.checked, math.ceil(total * len(self.counts) / span.stop)), held
            )
        for whole, part in ((self.ranks, found.ranks), (self.indices, found.indices)):
            whole.resize(total, refcheck=False)
            whole[held:] = part

    def result(self) -> Within:
        return Within(self.counts, self.ranks, self.indices)


def as_arrays(metric: Metric, found: Within, listed: bool) -> tuple[Array, ...]:
    """Distances, indices and offsets, or just the counts. The ranks are overwritten."""
    if not listed:
        return (found.counts,)
    for span in spans(len(found.ranks), 2**14):
        found.ranks[span] = metric.distances(np, found.ranks[span])
    return found.ranks, found.indices, np.concatenate([[0], np.cumsum(found.counts)])
