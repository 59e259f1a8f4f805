"""Leaving each query's own row out of its list, when the queries are training rows."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Array, Namespace
from ..backends.neighbours import Lists, Neighbours, as_ragged, counts_only
from ..backends.portable.distance import as_points, exact_ranks
from ..backends.request import Request
from ..backends.sparse import distance as sparse_distance
from ..inputs.magnitudes import row_chunks
from ..inputs.rows import Rows
from ..inputs.sparse import SparseRows
from ..metrics import Metric

# Sparse rows are measured this many at a time, with at most this many values.
SPARSE_CHUNK = 2**13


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
    if isinstance(lists, Neighbours):
        # The own row goes, or else the last neighbour, if all of them came before that row.
        is_own = lists.indices == xp.asarray(own_rows)[:, None]
        moves_up = xp.cumsum(is_own, axis=1)[:, :-1] > 0
        return Neighbours(*(xp.where(moves_up, array[:, 1:], array[:, :-1]) for array in lists))
    if request.count_only:
        return counts_only(lists.counts - _finds_itself(metric, request.part(span), own_rows))
    pairs = lists.pairs()
    others = pairs.only(pairs.indices != own_rows[pairs.owners])
    return as_ragged(len(own_rows), [others], is_sorted=True)


def _finds_itself(metric: Metric, request: Request, own_rows: Array) -> Array:
    """Whether each query's own row is eligible for it, and within its radius."""
    found = request.row_filter.admits_indices(np.arange(len(own_rows)), own_rows)
    if metric.primitive.is_distance and not (metric.unit_rows or metric.allows_nan):  # it is at 0
        return found
    max_ranks = request.each_max_rank()
    for span, ranks in _own_ranks(metric, request.queries):
        found[span] &= ranks <= max_ranks[span]
    return found


def _own_ranks(metric: Metric, rows: Rows) -> Iterator[tuple[slice, Array]]:
    """Each row's rank from itself, a span at a time."""
    if isinstance(rows, SparseRows):
        for span in rows.blocks(SPARSE_CHUNK, SPARSE_CHUNK):
            some = sparse_distance.as_points(rows.part(span), metric)
            yield span, sparse_distance.paired_ranks(metric, some, some)
        return
    table = rows.to_array()
    for span in row_chunks(table):
        points = as_points(np, table[span], metric).T
        yield span, exact_ranks(np, metric, points, points)
