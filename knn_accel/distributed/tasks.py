"""What runs on the workers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from ..arrays import Array
from ..backends.neighbours import Neighbours, Request, merge, without_own
from ..backends.within import Within, merge_within
from ..engine.batch import Question, answer_on_host
from ..engine.eligible import NOBODY
from ..engine.filters import Filter
from ..engine.gather import gather
from ..engine.index import Settings
from ..engine.local import LocalIndex
from ..engine.plain import PlainIndex
from ..engine.radius import Radius
from ..engine.segmented import SegmentedIndex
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
    """A chunk of training rows that begins at row `start`."""

    index: PlainIndex
    start: int

    def __sizeof__(self) -> int:
        """Tells Dask that queries are cheaper to move than this is."""
        return int(self.index.rows.nbytes)

    def narrow(self, only: Filter) -> Filter:
        return only.for_rows(slice(self.start, self.start + len(self.index.rows)))


@contextlib.contextmanager
def _in_chunk(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In chunk {number} of the Dask array: {error}") from error


def answer_block(
    index: SegmentedIndex,
    settings: Settings,
    question: Question,
    k: int,
    only: Filter,
    block: Any,
    number: int,
    start: int,
) -> tuple[Any, ...]:
    """Answer a chunk of queries against a whole model."""
    with _in_chunk(number):
        request = Request(as_table(block, allow_empty=True), k)
        return index.ask(request, question, _here(settings), block, only, start)


def block_within(
    index: SegmentedIndex, settings: Settings, radius: Radius, only: Filter, block: Any, number: int
) -> Within:
    with _in_chunk(number):
        queries = as_table(block, allow_empty=True)
        return index.within(queries, False, radius, only, _here(settings))


def build_shard(
    metric: Metric, k: int, settings: Settings, block: Any, number: int, start: int
) -> Shard:
    with _in_chunk(number):
        index = LocalIndex(as_table(block, allow_empty=False), metric)
    index.prepare(_here(settings), min(k, len(index.rows)))
    return Shard(PlainIndex(index), start)


def backend_name(shard: Shard, settings: Settings) -> str:
    return shard.index.backend_name(settings)


def search_shard(
    shard: Shard, settings: Settings, k: int, only: Filter, block: Any, number: int
) -> Neighbours:
    with _in_chunk(number):
        request, index = Request(as_table(block, allow_empty=True), k), shard.index
        if only.is_open:
            request = request._replace(k=min(k, len(index.rows)))
            ranks, indices = index.local.neighbours(request, _here(settings))
        else:
            parts = (
                found for _, found in index.nearest(request, shard.narrow(only), _here(settings))
            )
            ranks, indices = gather(parts, len(request.queries), like=None)
    return Neighbours(ranks, indices + shard.start * (indices != NOBODY))


def search_shard_within(
    shard: Shard,
    settings: Settings,
    radius: Radius,
    only: Filter,
    block: Any,
    number: int,
    own: int | None,
) -> Within:
    """With `own`, the queries are the training rows from that index on, and are left out."""
    if own == shard.start:
        return _shifted(
            shard,
            shard.index.within(shard.index.rows, True, radius, shard.narrow(only), _here(settings)),
        )
    return _shifted(
        shard, block_within(shard.index, settings, radius, shard.narrow(only), block, number)
    )


def _shifted(shard: Shard, found: Within) -> Within:
    return found._replace(indices=found.indices + shard.start)


def finish_within(metric: Metric, *parts: Within) -> Within:
    """One chunk's lists from every shard, with distances in place of ranks."""
    found = merge_within(parts)
    return found._replace(ranks=metric.distances(np, found.ranks))


def merge_lists(k: int, *parts: Neighbours) -> Neighbours:
    return merge(np, k, parts)


def answer_lists(
    metric: Metric, question: Question, found: Neighbours, start: int, own: bool
) -> tuple[Array, ...]:
    """Answer from merged lists. With `own`, the queries are training rows, to be left out."""
    ranks, indices = without_own(np, found, start + np.arange(len(found.ranks))) if own else found
    return answer_on_host(question, metric.distances(np, ranks), indices, start)


def with_keys(only: Filter, keys: Array) -> Filter:
    return only._replace(keys=keys)


def offsets(*counts: Array) -> Array:
    return np.cumsum(np.concatenate([[0], *counts]))
