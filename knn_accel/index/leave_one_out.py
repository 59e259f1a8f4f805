"""Leaving each query's own row out of its list, when the queries are training rows."""

from ..arrays import Array, Namespace, spans
from ..backends.portable import distance
from ..backends.sparse import distance as sparse_distance
from ..core.lists import Lists
from ..core.request import Request
from ..metrics import Metric

# Rows are measured from themselves this many at a time, with at most this many values.
CHUNK_ROWS = CHUNK_VALUES = 2**13
OWN_RDISTS = {"dense": distance.own_rdists, "sparse": sparse_distance.own_rdists}


def including_self(request: Request) -> Request:
    """What to search for in place of a request that leaves the queries' own rows out."""
    if request.self_indices is None:
        return request
    return request._replace(k=request.k and request.k + 1, self_indices=None)


def without_self(
    xp: Namespace, metric: Metric, request: Request, span: slice, lists: Lists
) -> Lists:
    """The lists for a span of the request's queries, from those that `including_self` gave."""
    if request.self_indices is None:
        return lists
    own_rows = request.self_indices[span]
    if request.count_only:
        return Lists.of_counts(lists.lengths - _finds_itself(metric, request.part(span), own_rows))
    return lists.without_own(xp, own_rows)


def _finds_itself(metric: Metric, request: Request, own_rows: Array) -> Array:
    """Whether each query's own row is eligible for it, and within its radius."""
    found = request.row_filter.admits_each(own_rows)
    if metric.primitive.is_distance and not (metric.unit_rows or metric.allows_nan):  # it is at 0
        return found
    max_rdists, rows = request.each_max_rdist(), request.queries
    for span in spans(rows.count, min(CHUNK_ROWS, rows.rows_within(CHUNK_VALUES))):
        found[span] &= OWN_RDISTS[rows.form](metric, rows.part(span)) <= max_rdists[span]
    return found
