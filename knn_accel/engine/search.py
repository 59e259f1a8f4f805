"""One request, searched in each segment, and the segments' lists merged."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array, shifted, spans
from ..backends.filters import Filter
from ..backends.neighbours import NO_ROW, Found, Lists, Neighbours, merge
from ..backends.numbering import Numbering
from ..backends.protocol import Backend, Searcher
from ..backends.request import Budget, Request
from ..inputs.magnitudes import may_underflow, warn_of_underflow
from ..inputs.sparse import narrowed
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
    batches = _search_segment(sources[0], request, budget)
    return batches if len(sources) == 1 else _merged(batches, sources[1:], request, budget)


def _merged(
    batches: Iterator[Found], later: Sequence[Source], request: Request, budget: Budget
) -> Iterator[Found]:
    quiet = Budget(budget.threads, budget.max_queries, budget.max_entries)
    for span, lists, _ in batches:
        lists, rest = lists.on_host(), request.part(span)
        if isinstance(lists, Neighbours):  # only a row within the k-th rank so far can matter
            worst = lists.ranks[:, -1]
            worst = worst if rest.max_ranks is None else np.minimum(worst, rest.max_ranks)
            rest = rest._replace(max_ranks=worst)
        for inner, others, _ in search_segments(later, rest, quiet):
            yield Found(shifted(inner, span.start), merge(lists.part(inner), others.on_host()))


def _search_segment(source: Source, request: Request, budget: Budget) -> Iterator[Found]:
    segment = source.segment
    keys = request.row_filter.keys  # those of this part of the queries
    row_filter = source.row_filter if keys is None else source.row_filter._replace(keys=keys)
    request = request._replace(row_filter=row_filter)
    store = segment.store
    can_underflow = may_underflow(store.metric, request.queries.dtype, store.rows.dtype)
    at_zero: list[tuple[int, int]] = []
    with source.backend.current():
        for span, lists, last in source.searcher.search(request, budget):
            if isinstance(lists, Neighbours) and request.max_ranks is None:
                last = last or Neighbours(lists.ranks[:, -1], lists.indices[:, -1]).on_host()
                if not math.isfinite(last.ranks.max()):
                    _refuse_edited(request, span, last.ranks)
                if can_underflow:
                    at_zero += _sample_at_zero(span, last)
            yield Found(span, _by_index(lists, segment.numbering))
        # Reading rows from a GPU waits for it, so this is left until the end.
        for span in spans(len(at_zero), UNDERFLOW_PAIRS):
            owners, positions = np.array(at_zero[span]).T
            pairs = request.queries.take(owners), store.rows.take(positions)
            warn_of_underflow(store.metric, *(rows.to_array() for rows in narrowed(pairs)))


def _refuse_edited(request: Request, span: slice, last_ranks: Array) -> None:
    """A list that should be full, and is not, shows rows that were edited to NaN or infinity."""
    should_be_full = request.row_filter.for_queries(span).counts(len(last_ranks)) >= request.k
    if (should_be_full & ~np.isfinite(last_ranks)).any():
        raise ValueError(f"{EDITED} It now has NaN or infinity.")


def _sample_at_zero(span: slice, last: Neighbours) -> list[tuple[int, int]]:
    """A few queries whose neighbours are all at 0, each with the last of those."""
    if last.ranks.all():
        return []
    some = np.flatnonzero(last.ranks == 0)[:UNDERFLOW_SAMPLE]
    return list(zip(some + span.start, last.indices[some], strict=True))


def _by_index(lists: Lists, numbering: Numbering) -> Lists:
    if numbering.is_identity:
        return lists
    lists = lists.on_host()
    numbering.renumber(lists.indices, lists.indices != NO_ROW)
    return lists
