"""Refusing a request for k neighbours that some query cannot have."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array, spans
from ..backends.filters import Filter
from ..backends.neighbours import NO_ROW
from ..backends.request import Request

CHUNK_QUERIES = 2**13


def refuse_too_few_rows(request: Request, rows: int, filters: Sequence[Filter]) -> None:
    """Before a search of so many living rows, under the request's filter for each segment."""
    if request.k is None or request.allow_fewer:
        return
    if request.row_filter.is_open or not request.queries.count:
        _check_k(request.k, rows, is_self_query=request.self_indices is not None)
        return
    count = request.queries.count
    if request.row_filter.keys is None and request.self_indices is None:
        count = 1  # all are alike, and Dask may not know how many there are
    for span in spans(count, CHUNK_QUERIES):
        owners = np.arange(span.start, span.stop)
        counts = np.zeros(len(owners), np.int64)
        for row_filter in filters:
            counts += row_filter.for_queries(span).counts(len(owners))
        if request.self_indices is not None:
            counts -= request.row_filter.admits_indices(owners, request.self_indices[span])
        _refuse_first(counts, request.k, span.start, "eligible rows", "Widen the filter")


def _check_k(k: int, rows: int, is_self_query: bool) -> None:
    available = max(0, rows - 1) if is_self_query else rows
    if k > available:
        note = " once a row is left out" if is_self_query else ""
        raise ValueError(
            f"k={k} is larger than the number of training rows{note}: n_samples={available}. "
            "Lower k, or pass allow_fewer=True to use the rows that there are."
        )


def refuse_cut_by_radius(indices: Array, start: int) -> None:
    """After a search, whose host lists belong to the queries from number `start` on."""
    counts = np.count_nonzero(indices != NO_ROW, axis=1)
    _refuse_first(counts, indices.shape[1], start, "rows within the radius", "Widen the radius")


def _refuse_first(counts: Array, k: int, start: int, what: str, remedy: str) -> None:
    if len(short := np.flatnonzero(counts < k)):
        raise ValueError(
            f"Query {start + short[0]} has only {counts[short[0]]} {what}, which is fewer than "
            f"k={k}. {remedy}, lower k, or pass allow_fewer=True to use the rows that there are."
        )
