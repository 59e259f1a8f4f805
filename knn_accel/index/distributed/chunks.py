"""A request, cut into a graph node for each chunk of its queries."""

import uuid
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from knn_accel.arrays import Array
from knn_accel.core.filters import RowFilter
from knn_accel.core.lazy_rows import Chunk, LazyRows
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows

from . import tasks

# Queries in memory go to a sharded model in chunks of about this size, with their lists.
CHUNK_BYTES = 2**25
VALUE_BYTES, NEIGHBOUR_BYTES = 8, 16


def in_chunks(queries: Rows, k: int) -> LazyRows:
    size = max(1, CHUNK_BYTES // (VALUE_BYTES * queries.features + NEIGHBOUR_BYTES * k))
    return LazyRows(da.from_array(queries.to_array(), (size, -1), name=False))


def opaque(value: Any) -> Any:
    """One graph node for `value`, which Dask neither hashes nor looks into."""
    return delayed(value, traverse=False, name=f"knn-parameters-{uuid.uuid4().hex}")


def chunk_requests(request: Request, chunks: list[Chunk]) -> list[Any]:
    """A node for each chunk's request, which lacks its queries.

    What the filter holds for each training row goes into the graph once.
    """
    mask, terms = request.row_filter
    mask = None if mask is None else mask.copy()  # the caller may change it before computing
    for_rows = opaque((mask, [term.column for term in terms]))
    nothing: Array = np.empty((0, request.queries.features))
    nodes = []
    for chunk in chunks:
        part = request.for_queries(chunk.span, Rows(nothing))
        bounds = tuple(term._replace(column=nothing) for term in part.row_filter.terms)
        own = opaque(part._replace(row_filter=RowFilter(None, bounds)))
        nodes.append(
            own if request.row_filter.is_open else delayed(tasks.with_filter)(own, for_rows)
        )
    return nodes
