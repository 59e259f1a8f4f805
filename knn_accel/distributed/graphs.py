"""The graphs: chunks of queries against a whole model, or against its shards."""

import functools
import itertools
import math
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask import delayed

from ..arrays import Array, spans
from ..index import Index, Settings, check_k
from ..queries import Question
from . import placement, tasks
from .tasks import Job

# Lists merged by one task, which holds them all at once.
MERGE_WIDTH = 8
# NumPy queries to a sharded model go in chunks of about this size, with their lists.
CHUNK_BYTES = 2**25


def as_lazy_table(X: Any, *, allow_empty: bool) -> Any:
    """A 2-D Dask array whose chunks are whole rows. Training rows get known chunk sizes."""
    if not isinstance(X, da.Array):
        raise TypeError(f"X is a Dask {type(X).__name__}. Pass an array: X.to_dask_array().")
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"Expected a 2D array with known features, got a Dask array of {X.shape}.")
    if X.dtype.kind not in "biufO":
        raise TypeError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    table = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    if not allow_empty:
        table = table.copy().compute_chunk_sizes() if math.isnan(table.shape[0]) else table
        if not len(table):
            raise ValueError("X has no rows, and a model needs at least one.")
    return table


class _Chunk(NamedTuple):
    block: Any
    number: int
    start: Any
    size: Any
    """Like `start`, NaN if Dask does not know it."""


def _chunks(table: Any) -> list[_Chunk]:
    sizes = table.chunks[0]
    starts = itertools.accumulate(sizes, initial=0)
    return list(map(_Chunk, table.to_delayed().ravel(), itertools.count(), starts, sizes))


def _opaque(value: Any) -> Any:
    """One graph node for `value`, which Dask neither hashes nor looks into."""
    return delayed(value, traverse=False, name=f"knn-parameters-{uuid.uuid4().hex}")


def _assemble(
    answers: Sequence[Any], chunks: Sequence[_Chunk], job: Job, question: Question
) -> Any:
    """Dask arrays from each chunk's tuple of results."""
    nothing = np.empty((0, job.k)), np.empty((0, job.k), np.int64)
    return tuple(
        da.concatenate(
            [
                da.from_delayed(answer[position], (chunk.size, *sample.shape[1:]), meta=sample)
                for answer, chunk in zip(answers, chunks, strict=True)
            ]
        )
        for position, sample in enumerate(
            tasks.answer_lists(job.metric, question, nothing, 0, False)
        )
    )


def _answer_block(shared: Any, *arguments: Any) -> Any:
    return tasks.answer_block(placement.resolve(shared), *arguments)


def ask_lazily(index: Index, queries: Any, job: Job, question: Question) -> tuple[Any, ...]:
    """Lazy answers for a Dask array of queries, from a model that fits on one worker."""
    check_k(job.k, len(index.rows), leave_one_out=False)
    common = placement.share(index), _opaque(job), _opaque(question)
    chunks = _chunks(queries)
    answers = [delayed(_answer_block)(*common, c.block, c.number, c.start) for c in chunks]
    return _assemble(answers, chunks, job, question)


class ShardedIndex:
    """An index for each chunk of a Dask array, kept on the workers."""

    def __init__(self, rows: Any, job: Job) -> None:
        self.metric, self.count, parameters = job.metric, len(rows), _opaque(job)
        chunks = [chunk for chunk in _chunks(rows) if chunk.size]
        build = delayed(tasks.build_shard)
        self.shards = dask.persist(*(build(parameters, c.block, c.number, c.start) for c in chunks))
        self.chunks = [
            chunk._replace(block=shard.index.rows)
            for chunk, shard in zip(chunks, self.shards, strict=True)
        ]
        dask.compute(*map(delayed(bool), self.shards))  # so that fit raises what a shard did
        placement.anchor(self.shards)

    def backend_name(self, settings: Settings) -> str:
        return str(delayed(tasks.backend_name)(self.shards[0], _opaque(settings)).compute())

    def _search(self, chunk: _Chunk, job: Any, k: int) -> Any:
        search = delayed(tasks.search_shard)
        lists = [search(shard, job, chunk.block, chunk.number) for shard in self.shards]
        while len(lists) > 1:
            lists = [delayed(tasks.merge)(k, *lists[s]) for s in spans(len(lists), MERGE_WIDTH)]
        return lists[0]

    def ask(self, queries: Array | None, job: Job, question: Question) -> tuple[Any, ...]:
        """Answers that are lazy, unless the queries are an ordinary array."""
        check_k(job.k, self.count, leave_one_out=queries is None)
        if queries is not None and not dask.is_dask_collection(queries):
            size = max(1, CHUNK_BYTES // (8 * queries.shape[1] + 16 * job.k))
            lazy = da.from_array(queries, (size, -1), name=False)
            return tuple(dask.compute(*self.ask(lazy, job, question)))
        own = queries is None
        blocks = self.chunks if own else _chunks(queries)
        k = job.k + own
        search = _opaque(replace(job, k=k))
        answer = _opaque(functools.partial(tasks.answer_lists, self.metric, question))
        answers = [answer(self._search(chunk, search, k), chunk.start, own) for chunk in blocks]
        return _assemble(answers, blocks, job, question)
