"""A radius as a rank, and results whose size is not known until they are found."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..arrays import Array, spans
from ..backends.host import free_host_memory
from ..backends.neighbours import Found, Lists, Ragged
from ..backends.request import Request
from ..inputs.foreign import to_host
from ..inputs.parameters import format_size
from ..inputs.places import refuse_wide_radius
from ..metrics import Metric, Primitive

LARGEST = float(np.finfo(np.float64).max)
# A distance and an index of the result.
ENTRY_BYTES = 16
# A result of up to this many entries is taken to fit, and one that grows is checked this often.
UNCHECKED_ENTRIES = 2**22
# A result's size is estimated from this many queries, and from GROWTH times as many while the
# estimate is too large only because of the sample's OUTLIERS longest lists.
SAMPLE_QUERIES, GROWTH, OUTLIERS = 32, 8, 4
CHUNK_ENTRIES = 2**14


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


def resolve_radius(radius: Any, metric: Metric, queries: float, as_sklearn: bool = False) -> Array:
    """A request's `max_ranks` for so many queries, which is NaN if Dask does not know.

    A row is inside if its distance is at most the radius. scikit-learn compares their p-th powers
    instead, and √3 squared is below 3 in float64.
    """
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
    refuse_wide_radius(metric, radii)
    if metric.reports_ranks:
        return np.asarray(radii.clip(-LARGEST, LARGEST))
    if as_sklearn and metric.primitive in (Primitive.SQUARES, Primitive.POWERS):
        with np.errstate(over="ignore", under="ignore"):
            # `power` may take a vector routine, whose last bit is not that of C's `pow`.
            powers = radii * radii if metric.p == 2 else np.float_power(radii, metric.p)
        return np.asarray(powers.clip(max=LARGEST))
    return _greatest_ranks(metric, radii.reshape(-1) + 0.0).reshape(np.shape(radii))


def _fits(entries: float) -> bool:
    return entries * ENTRY_BYTES <= free_host_memory()


def _too_large(entries: float) -> MemoryError:
    size = format_size(int(entries * ENTRY_BYTES))
    free = format_size(free_host_memory())
    return MemoryError(
        f"This radius finds about {entries:.2g} neighbours in all, which would take {size}. "
        f"Only {free} is free. Use a smaller radius or fewer queries, or just count them."
    )


def refuse_hopeless(request: Request, rows: int, find: Callable[[Request], Lists]) -> None:
    """Raise if counting for a sample of the queries shows that the lists could not fit."""
    count = request.queries.count
    if count * rows <= UNCHECKED_ENTRIES or _fits(count * rows):
        return
    counting = request._replace(self_indices=None, count_only=True)
    size = SAMPLE_QUERIES
    while True:
        size = min(size, count)
        sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        lists = find(counting.take(sample))
        assert isinstance(lists, Ragged)
        estimate = count * float(lists.counts.mean())
        if _fits(estimate):
            return
        if size == count or not _fits(count * np.sort(lists.counts)[:-OUTLIERS].mean()):
            raise _too_large(estimate)
        size *= GROWTH


def join_batches(batches: Iterable[Found], queries: int) -> Ragged:
    """The lists of all the queries. They grow in place as batches arrive."""
    counts = np.zeros(queries, np.int64)
    ranks, indices = np.empty(0), np.empty(0, np.int64)
    checked = UNCHECKED_ENTRIES
    for span, lists in batches:
        assert isinstance(lists, Ragged)
        if span.stop - span.start == queries:
            return lists
        counts[span] = lists.counts
        before, after = len(ranks), len(ranks) + len(lists.ranks)
        if after > checked:  # in case the estimate was too low
            checked = after + UNCHECKED_ENTRIES
            expected = math.ceil(after * queries / span.stop)
            if not _fits(min(checked, expected) - before):
                raise _too_large(expected)
        for whole, part in ((ranks, lists.ranks), (indices, lists.indices)):
            whole.resize(after, refcheck=False)
            whole[before:] = part
    return Ragged(counts, ranks, indices)


def as_arrays(metric: Metric, request: Request, lists: Ragged) -> tuple[Array, ...]:
    """Distances, indices and offsets, or just the counts. The ranks are overwritten."""
    if request.count_only:
        return (lists.counts,)
    for span in spans(len(lists.ranks), CHUNK_ENTRIES):
        lists.ranks[span] = metric.distances(np, lists.ranks[span])
    return lists.ranks, lists.indices, lists.offsets()
