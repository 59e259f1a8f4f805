"""One request, searched in each segment, and the segments' lists merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import shifted
from ..backends.filters import Filter
from ..backends.neighbours import NO_ROW, Found, Lists, Neighbours, merge
from ..backends.numbering import Numbering
from ..backends.protocol import Backend, Searcher
from ..backends.request import Budget, Request
from .segments import Segment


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
    for span, lists in batches:
        lists, rest = lists.on_host(), request.part(span)
        if isinstance(lists, Neighbours):  # only a row within the k-th rank so far can matter
            worst = lists.ranks[:, -1]
            worst = worst if rest.max_ranks is None else np.minimum(worst, rest.max_ranks)
            rest = rest._replace(max_ranks=worst)
        for inner, others in search_segments(later, rest, quiet):
            yield Found(shifted(inner, span.start), merge(lists.part(inner), others.on_host()))


def _search_segment(source: Source, request: Request, budget: Budget) -> Iterator[Found]:
    segment = source.segment
    keys = request.row_filter.keys  # those of this part of the queries
    row_filter = source.row_filter if keys is None else source.row_filter._replace(keys=keys)
    request = request._replace(row_filter=row_filter)
    with source.backend.current():
        for found in source.searcher.search(request, budget):
            yield Found(found.span, _by_index(found.lists, segment.numbering))


def _by_index(lists: Lists, numbering: Numbering) -> Lists:
    if numbering.is_identity:
        return lists
    lists = lists.on_host()
    numbering.renumber(lists.indices, lists.indices != NO_ROW)
    return lists
