"""One request, searched in each segment, and the segments' lists merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import shifted
from ..backends.protocol import Backend, Searcher
from ..core.filters import Eligibility
from ..core.lists import Found
from ..core.request import Budget, Request
from .segments import Segment


class Source(NamedTuple):
    """A segment, ready for one request."""

    segment: Segment
    backend: Backend
    searcher: Searcher
    unmasked: Eligibility


def search_segments(sources: Sequence[Source], request: Request, budget: Budget) -> Iterator[Found]:
    """The merged lists of one batch after another, which name rows by index.

    Each segment cuts the batches of the one before it as finely as it needs.
    """
    segment, backend, searcher, eligible = sources[0]
    numbering, later = segment.numbering, sources[1:]
    if terms := request.row_filter.terms:
        eligible = segment.meeting(eligible, terms, request.queries.count)
    own = request if eligible.is_open else request._replace(eligible=eligible)
    with backend.current():
        for found in searcher.search(own, budget):
            if not numbering.is_identity:
                found = Found(found.span, backend.renumbered(found.lists, numbering))
            if later:
                yield from _merged(found, backend, later, request, budget)
            else:
                yield found


def _merged(
    found: Found, backend: Backend, later: Sequence[Source], request: Request, budget: Budget
) -> Iterator[Found]:
    span, lists = found
    rest = request.part(span)
    if request.k is not None and isinstance(lists.rdists, np.ndarray):
        # Only a row within the k-th rdist so far can matter.
        worst = lists.rdists[:, -1]
        worst = worst if rest.max_rdists is None else np.minimum(worst, rest.max_rdists)
        rest = rest._replace(max_rdists=worst)
    quiet = Budget(budget.threads, budget.max_queries, budget.max_entries)
    for inner, others in search_segments(later, rest, quiet):
        yield Found(shifted(inner, span.start), backend.merged(lists.part(inner), others))
