"""One request, searched in each segment, and the segments' lists merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array, shifted, spans
from ..backends.filters import Filter
from ..backends.neighbours import NO_ROW, Found, Lists, Neighbours, Ragged, merge
from ..backends.numbering import Numbering
from ..backends.protocol import Backend, Searcher
from ..backends.request import Budget, Request
from ..inputs.foreign import to_host
from ..inputs.magnitudes import may_underflow, warn_of_underflow
from .segments import Segment
from .store import EDITED

# How many of a batch's queries, of those with all neighbours at 0, are examined for underflow.
UNDERFLOW_SAMPLE = 4
# And how many of those are fetched at a time.
UNDERFLOW_PAIRS = 32


class Source(NamedTuple):
    """A segment, ready for one request."""

    segment: Segment
    backend: Backend
    searcher: Searcher
    row_filter: Filter


def search_segments(sources: Sequence[Source], request: Request, budget: Budget) -> Iterator[Found]:
    """The merged lists of one batch after another, which name rows by index.

    Each segment cuts the batches of the one before it as finely as it needs.
    """
    source, *later = sources
    for found in _search_segment(source, request, budget):
        if not later:
            yield found
            continue
        span, lists = found.span, found.lists.on_host()
        rest = request.part(span)
        if isinstance(lists, Neighbours):  # only a row within the k-th rank so far can matter
            rest = rest._replace(max_ranks=np.minimum(lists.ranks[:, -1], rest.each_max_rank()))
        quiet = Budget(budget.threads, budget.max_queries, budget.max_entries)
        for inner, others, _ in search_segments(later, rest, quiet):
            yield Found(shifted(inner, span.start), merge(lists.part(inner), others.on_host()))


def _search_segment(source: Source, request: Request, budget: Budget) -> Iterator[Found]:
    segment = source.segment
    keys = request.row_filter.keys  # those of this part of the queries
    row_filter = source.row_filter if keys is None else source.row_filter._replace(keys=keys)
    request = request._replace(row_filter=row_filter)
    at_zero: list[tuple[int, int]] = []
    with source.backend.current():
        for span, lists, last in source.searcher.search(request, budget):
            if isinstance(lists, Neighbours):
                if last is None:
                    last = Neighbours(to_host(lists.ranks[:, -1]), to_host(lists.indices[:, -1]))
                _refuse_edited(request, span, last.ranks)
                at_zero += _sample_at_zero(segment, request, span, last)
            yield Found(span, _by_index(lists, segment.numbering))
        # Reading rows from a GPU waits for it, so this is left until the end.
        for span in spans(len(at_zero), UNDERFLOW_PAIRS):
            owners, positions = np.array(at_zero[span]).T
            pairs = request.queries.take(owners), segment.store.rows.take(positions)
            warn_of_underflow(segment.store.metric, *(rows.to_array() for rows in pairs))


def _refuse_edited(request: Request, span: slice, last_ranks: Array) -> None:
    """A list that should be full, and is not, shows rows that were edited to NaN or infinity."""
    if request.max_ranks is not None or np.isfinite(last_ranks).all():
        return
    should_be_full = request.row_filter.for_queries(span).counts(len(last_ranks)) >= request.k
    if (should_be_full & ~np.isfinite(last_ranks)).any():
        raise ValueError(f"{EDITED} It now has NaN or infinity.")


def _sample_at_zero(
    segment: Segment, request: Request, span: slice, last: Neighbours
) -> list[tuple[int, int]]:
    """A few queries whose neighbours may all be at 0 by underflow, with the last of those."""
    store = segment.store
    if last.ranks.all() or not may_underflow(store.metric, request.queries.dtype, store.rows.dtype):
        return []
    some = np.flatnonzero(last.ranks == 0)[:UNDERFLOW_SAMPLE]
    return list(zip(some + span.start, last.indices[some], strict=True))


def _by_index(lists: Lists, numbering: Numbering) -> Lists:
    if numbering.is_identity:
        return lists
    lists = lists.on_host()
    indices = numbering.indices_at(lists.indices)
    if isinstance(lists, Ragged):
        return lists._replace(indices=indices)
    indices[lists.indices == NO_ROW] = NO_ROW
    return Neighbours(lists.ranks, indices)
