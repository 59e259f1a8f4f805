"""Lists by radius, whose size is not known until they are found."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ..backends.host import free_host_memory
from ..core.devices import on_device_of, to_gpu
from ..core.lists import Found, Lists
from ..core.request import Request
from ..inputs.parameters import format_size

# A distance and an index of the result.
ENTRY_BYTES = 16
# A result of up to this many entries is taken to fit, and one that grows is checked this often.
UNCHECKED_ENTRIES = 2**22
# A result's size is estimated from this many queries, and from GROWTH times as many while the
# estimate is too large only because of the sample's OUTLIERS longest lists.
SAMPLE_QUERIES, GROWTH, OUTLIERS = 32, 8, 4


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
        counts = find(counting.take(sample)).lengths
        estimate = count * float(counts.mean())
        if _fits(estimate):
            return
        if size == count or not _fits(count * np.sort(counts)[:-OUTLIERS].mean()):
            raise _too_large(estimate)
        size *= GROWTH


def join_on_gpu(batches: Iterable[Found], device: int) -> Lists:
    """The lists of all the queries, on a GPU."""
    parts = [
        (*(to_gpu(each, device) for each in lists.arrays), lists.counts) for _, lists in batches
    ]
    with on_device_of(parts[0][0]):
        fields = zip(*parts, strict=True)
        return Lists(*(each[0] if len(each) == 1 else np.concatenate(each) for each in fields))


def join_batches(batches: Iterable[Found], queries: int) -> Lists:
    """The lists of all the queries. They grow in place as batches arrive."""
    counts = np.zeros(queries, np.int64)
    rdists, indices = np.empty(0), np.empty(0, np.int64)
    checked = UNCHECKED_ENTRIES
    for span, lists in batches:
        lists = lists.on_host()
        if span.stop - span.start == queries:
            return lists
        counts[span] = lists.lengths
        before, after = len(rdists), len(rdists) + len(lists.rdists)
        if after > checked:  # in case the estimate was too low
            checked = after + UNCHECKED_ENTRIES
            expected = math.ceil(after * queries / span.stop)
            if not _fits(min(checked, expected) - before):
                raise _too_large(expected)
        for whole, part in ((rdists, lists.rdists), (indices, lists.indices)):
            whole.resize(after, refcheck=False)
            whole[before:] = part
    return Lists(rdists, indices, counts)
