"""Dask arrays as rows, and a request cut into a graph node for each of their chunks."""

import itertools
import math
import uuid
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask import delayed

from ..arrays import Array
from ..backends.filters import NO_FILTER
from ..backends.request import Request
from ..inputs.rows import Rows
from . import tasks

# Queries in memory go to a sharded model in chunks of about this size, with their lists.
CHUNK_BYTES = 2**25
VALUE_BYTES, NEIGHBOUR_BYTES = 8, 16


class Chunk(NamedTuple):
    block: Any
    number: int
    start: Any
    size: Any
    """Like `start`, NaN if Dask does not know it."""

    @property
    def span(self) -> slice:
        """Its queries among all. That matters, and is known, only if each has a key or radius."""
        stop = self.start + self.size
        return slice(None) if math.isnan(stop) else slice(self.start, stop)


class LazyRows(Rows):
    """A 2-D Dask array whose chunks are whole rows. Its count is NaN if Dask does not know it."""

    is_lazy = True

    def __init__(self, values: Any, chunks: list[Chunk] | None = None) -> None:
        super().__init__(values)
        self._chunks = chunks

    def chunks(self) -> list[Chunk]:
        if self._chunks is not None:
            return self._chunks
        sizes = self.values.chunks[0]
        starts = itertools.accumulate(sizes, initial=0)
        return list(map(Chunk, self.values.to_delayed().ravel(), itertools.count(), starts, sizes))


def as_lazy_rows(X: Any, *, allow_empty: bool) -> LazyRows:
    """The rows of a Dask collection. Training rows, which may not be empty, get known sizes."""
    X = X.to_dask_array() if hasattr(type(X), "to_dask_array") else X
    X = X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") else X  # an xarray
    if not isinstance(X, da.Array):
        raise TypeError(f"X is a Dask {type(X).__name__}. Pass a Dask array or data frame.")
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"Expected a 2D array with known features, got a Dask array of {X.shape}.")
    if X.dtype.kind not in "biufO":
        raise TypeError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    table = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    if not allow_empty:
        table = table.copy().compute_chunk_sizes() if math.isnan(table.shape[0]) else table
        if not len(table):
            raise ValueError("X has no rows, and a model needs at least one.")
    return LazyRows(table)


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
    where = request.row_filter.where
    where = None if where is None else where.copy()  # the caller may change it before computing
    for_rows = opaque(request.row_filter._replace(where=where, keys=None))
    nothing: Array = np.empty((0, request.queries.features))
    nodes = []
    for chunk in chunks:
        part = request.for_queries(chunk.span, Rows(nothing))
        own = opaque(part._replace(row_filter=NO_FILTER._replace(keys=part.row_filter.keys)))
        nodes.append(
            own if request.row_filter.is_open else delayed(tasks.with_filter)(own, for_rows)
        )
    return nodes
