"""What runs on the workers."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from ..arrays import Array
from ..backends.filters import Filter
from ..backends.neighbours import Lists, Neighbours, Ragged, merge
from ..backends.request import Request
from ..engine.batch import Question, answer_on_host
from ..engine.local import LocalIndex
from ..engine.radius import as_arrays
from ..engine.settings import Settings
from ..engine.short_lists import refuse_cut_by_radius
from ..inputs.rows import Rows
from ..inputs.tables import as_table
from ..metrics import Metric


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

    index: LocalIndex

    def __sizeof__(self) -> int:
        """Tells Dask that queries are cheaper to move than this is."""
        return self.index.rows.count * self.index.rows.row_bytes


@contextlib.contextmanager
def _in_chunk(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In chunk {number} of the Dask array: {error}") from error


def with_filter(request: Request, for_rows: Filter) -> Request:
    return request._replace(row_filter=for_rows._replace(keys=request.row_filter.keys))


def _with_queries(request: Request, block: Any) -> Request:
    return request._replace(queries=Rows(as_table(block, allow_empty=True)))


def answer_block(
    index: LocalIndex,
    settings: Settings,
    question: Question,
    request: Request,
    block: Any,
    number: int,
    start: int,
) -> tuple[Any, ...]:
    """Answer a chunk of queries against a whole model. Lists by radius stay on the host."""
    with _in_chunk(number):
        output_like = None if request.k is None else block
        request = _with_queries(request, block)
        return index.ask(request, question, _here(settings), output_like, start)


def build_shard(
    metric: Metric, k: int, settings: Settings, block: Any, number: int, start: int
) -> Shard:
    with _in_chunk(number):
        rows = Rows(as_table(block, allow_empty=False))
        index = LocalIndex.of(rows, metric, start=start)
    index.prepare(_here(settings), k)
    return Shard(index)


def rows_of(shard: Shard) -> Array:
    return shard.index.rows.values


def backend_name(shard: Shard, settings: Settings) -> str:
    return shard.index.backend_name(settings)


def search_shard(
    shard: Shard, settings: Settings, request: Request, block: Any, number: int
) -> Lists:
    """A chunk's lists among one shard's rows, which may be too few."""
    request = request._replace(allow_fewer=True)
    own_rows = request.self_indices
    if own_rows is not None and not shard.index.segments.is_living(own_rows[:1]).any():
        request = request._replace(self_indices=None)  # they are another shard's rows
    with _in_chunk(number):
        return shard.index.find(_with_queries(request, block), _here(settings))


def merge_lists(first: Lists, *others: Lists) -> Lists:
    """A task's inputs may be used again, so they are left as they are."""
    if isinstance(first, Neighbours):
        first = Neighbours(first.ranks.copy(), first.indices.copy())
    return functools.reduce(merge, others, first)


def answer_lists(
    metric: Metric, question: Question, request: Request, lists: Lists, start: int
) -> tuple[Array, ...]:
    """What `Index.ask` returns for a chunk, from its merged lists."""
    if isinstance(lists, Ragged):
        return as_arrays(metric, request, lists._replace(ranks=lists.ranks.copy()))
    if request.max_ranks is not None and not request.allow_fewer:
        refuse_cut_by_radius(lists.indices, start)
    return answer_on_host(question, metric.distances(np, lists.ranks), lists.indices, start)


def joined_offsets(*offsets: Array) -> Array:
    return np.cumsum(np.concatenate([[0], *map(np.diff, offsets)]))
