"""What runs on the workers."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from ..arrays import Array, as_table, gather, spans
from ..dispatch import load_backend
from ..index import BATCH_MEMORY, NEIGHBOUR_BYTES, Batch, Index, Settings, without_self
from ..metrics import Metric
from ..queries import Question
from ..resources import thread_count

Lists = tuple[Array, Array]
"""Sorted ranks and indices on the host."""


@dataclass(frozen=True)
class Job:
    """One call's parameters."""

    k: int
    metric: Metric
    settings: Settings
    n_jobs: int | None

    def settings_here(self) -> Settings:
        """A worker runs one task on each of its threads, so a task takes one unless asked."""
        threads = thread_count(self.n_jobs)
        with contextlib.suppress(ValueError):  # no worker: Dask's local scheduler
            allowance = get_worker().state.nthreads
            threads = 1 if self.n_jobs is None else min(threads, allowance)
        return self.settings._replace(threads=threads, progress=False)


@dataclass(frozen=True)
class Shard:
    """A chunk of training rows that begins at row `start`."""

    index: Index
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


def _lookup(batch: Batch, values: Array) -> Array:
    return batch.backend.to_device(values)[batch.indices]


def _answers(
    question: Question, metric: Metric, batches: Iterable[Batch], start: int
) -> Iterator[Any]:
    """Answer the batches of a chunk that begins at query `start`."""
    for batch in batches:
        span = slice(start + batch.span.start, start + batch.span.stop)
        yield question.answer(batch._replace(span=span), metric, _lookup)


def answer_block(
    index: Index, job: Job, question: Question, block: Any, number: int, start: int
) -> Any:
    """Answer a chunk of queries against a whole model."""
    with _in_chunk(number):
        queries = as_table(block, allow_empty=True)
        batches = index.search(queries, job.k, job.settings_here(), question.query_bytes)
        return gather(_answers(question, job.metric, batches, start), len(queries), block)


def build_shard(job: Job, block: Any, number: int, start: int) -> Shard:
    with _in_chunk(number):
        index = Index(as_table(block, allow_empty=False), job.metric)
    index.prepare(job.settings_here(), min(job.k, len(index.rows)))
    return Shard(index, start)


def backend_name(shard: Shard, settings: Settings) -> str:
    return shard.index.backend(settings).name


def search_shard(shard: Shard, job: Job, block: Any, number: int) -> Lists:
    with _in_chunk(number):
        queries = as_table(block, allow_empty=True)
        batches = shard.index.search(
            queries, min(job.k, len(shard.index.rows)), job.settings_here()
        )
        lists = (
            (batch.backend.to_host(batch.ranks), batch.backend.to_host(batch.indices) + shard.start)
            for batch in batches
        )
        ranks, indices = gather(lists, len(queries), None)
    return ranks, indices


def merge(k: int, *parts: Lists) -> Lists:
    """The best k of lists from consecutive shards. A stable sort keeps the tie order."""
    ranks, indices = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(ranks, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(ranks, order, axis=1), np.take_along_axis(indices, order, axis=1)


def answer_lists(metric: Metric, question: Question, lists: Lists, start: int, own: bool) -> Any:
    """Answer from merged lists. With `own`, the queries are training rows, to be left out."""
    ranks, indices = lists
    count, backend = len(ranks), load_backend("numpy")
    if own:
        ranks, indices = without_self(np, slice(start, start + count), ranks, indices)
    size = max(1, BATCH_MEMORY // (ranks.shape[1] * NEIGHBOUR_BYTES + question.query_bytes))
    parts = list(spans(count, size)) or [slice(0, 0)]
    batches = (Batch(backend, part, ranks[part], indices[part]) for part in parts)
    return gather(_answers(question, metric, batches, start), count, None)
