"""What runs on the workers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from ..arrays import Array
from ..backends.neighbours import Neighbours, Request, merge, without_own
from ..engine.batch import Question, answer_on_host
from ..engine.gather import gather
from ..engine.index import Settings
from ..engine.local import LocalIndex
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

    index: LocalIndex
    start: int

    def __sizeof__(self) -> int:
        """Tells Dask that queries are cheaper to move than this is."""
        return int(self.index.rows.nbytes)


@contextlib.contextmanager
def _in_chunk(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In chunk {number} of the Dask array: {error}") from error


def answer_block(
    index: LocalIndex,
    settings: Settings,
    question: Question,
    k: int,
    block: Any,
    number: int,
    start: int,
) -> tuple[Any, ...]:
    """Answer a chunk of queries against a whole model."""
    with _in_chunk(number):
        request = Request(as_table(block, allow_empty=True), k)
        return index.ask(request, question, _here(settings), block, start)


def build_shard(
    metric: Metric, k: int, settings: Settings, block: Any, number: int, start: int
) -> Shard:
    with _in_chunk(number):
        index = LocalIndex(as_table(block, allow_empty=False), metric)
    index.prepare(_here(settings), min(k, len(index.rows)))
    return Shard(index, start)


def backend_name(shard: Shard, settings: Settings) -> str:
    return shard.index.backend_name(settings)


def search_shard(shard: Shard, settings: Settings, k: int, block: Any, number: int) -> Neighbours:
    with _in_chunk(number):
        request = Request(as_table(block, allow_empty=True), min(k, len(shard.index.rows)))
        parts = (found for _, _, found in shard.index.search(request, _here(settings)))
        ranks, indices = gather(parts, len(request.queries), like=None)
    return Neighbours(ranks, indices + shard.start)


def merge_lists(k: int, *parts: Neighbours) -> Neighbours:
    return merge(np, k, parts)


def answer_lists(
    metric: Metric, question: Question, found: Neighbours, start: int, own: bool
) -> tuple[Array, ...]:
    """Answer from merged lists. With `own`, the queries are training rows, to be left out."""
    ranks, indices = without_own(np, found, start) if own else found
    return answer_on_host(question, metric.distances(np, ranks), indices, start)
