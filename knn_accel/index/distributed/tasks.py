"""What runs on the workers."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from knn_accel.arrays import Array
from knn_accel.core.filters import RowFilter
from knn_accel.core.lists import Lists
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.inputs.tables import as_table
from knn_accel.metrics import Metric

from ..index import Index
from ..reducing import Reduction, reduce_found
from ..segments import Segments
from ..settings import Settings


def _here(settings: Settings) -> Settings:
    """A worker runs one task on each of its threads, so a task takes one unless asked."""
    threads = settings.threads
    with contextlib.suppress(ValueError):  # no worker: Dask's local scheduler
        allowance = get_worker().state.nthreads
        threads = 1 if settings.n_jobs is None else min(threads, allowance)
    return settings._replace(n_jobs=threads, progress=False)


@dataclass(frozen=True)
class Shard:
    """A chunk of training rows, which have their indices among all the rows."""

    index: Index

    def __sizeof__(self) -> int:
        """Tells Dask that queries are cheaper to move than this is."""
        return self.index.table.rows.count * self.index.table.rows.row_bytes


@contextlib.contextmanager
def _in_chunk(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In chunk {number} of the Dask array: {error}") from error


def with_filter(request: Request, for_rows: tuple[Array | None, list[Array]]) -> Request:
    mask, columns = for_rows
    pairs = zip(request.row_filter.terms, columns, strict=True)
    terms = tuple(term._replace(column=column) for term, column in pairs)
    return request._replace(row_filter=RowFilter(mask, terms))


def _with_queries(request: Request, block: Any) -> Request:
    return request._replace(queries=Rows(as_table(block, allow_empty=True)))


def answer_block(
    index: Index,
    settings: Settings,
    reduction: Reduction,
    request: Request,
    block: Any,
    number: int,
    start: int,
) -> tuple[Any, ...]:
    """Answer a chunk of queries against a whole model. Lists by radius stay on the host."""
    with _in_chunk(number):
        output_like = None if request.k is None else block
        request = _with_queries(request, block)
        return index.search(request, reduction, _here(settings), output_like, start)


def build_shard(
    metric: Metric, k: int, settings: Settings, block: Any, number: int, start: int
) -> Shard:
    with _in_chunk(number):
        rows = Rows(as_table(block, allow_empty=False))
        index = Index.of(Segments.of(rows, metric, start), {})
    index.prepare(_here(settings), k)
    return Shard(index)


def rows_of(shard: Shard) -> Array:
    return shard.index.table.rows.values


def backend_name(shard: Shard, settings: Settings) -> str:
    return shard.index.backend_name(settings)


def search_shard(
    shard: Shard, settings: Settings, request: Request, block: Any, number: int
) -> Lists:
    """A chunk's lists among one shard's rows, which may be too few."""
    request = request._replace(allow_fewer=True)
    own_rows = request.self_indices
    if own_rows is not None and not shard.index.segments().is_living(own_rows[:1]).any():
        request = request._replace(self_indices=None)  # they are another shard's rows
    with _in_chunk(number):
        return shard.index.find(_with_queries(request, block), _here(settings))


def merge_lists(first: Lists, *others: Lists) -> Lists:
    """A task's inputs may be used again, so they are left as they are."""
    copy = Lists(first.rdists.copy(), first.indices.copy(), first.counts)
    return functools.reduce(Lists.merged, others, copy)


def answer_lists(
    metric: Metric, reduction: Reduction, request: Request, lists: Lists, start: int
) -> tuple[Array, ...]:
    """What `Index.search` returns for a chunk, from its merged lists."""
    copy = lists._replace(rdists=lists.rdists.copy())
    return reduce_found(reduction, request, metric, copy, start)


def joined_offsets(*offsets: Array) -> Array:
    return np.cumsum(np.concatenate([[0], *map(np.diff, offsets)]))
