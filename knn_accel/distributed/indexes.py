"""Indexes that build Dask graphs: chunks of queries against a whole model, or against shards."""

import functools
import itertools
import math
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask import delayed

from ..arrays import spans
from ..backends.neighbours import Request
from ..engine.batch import Question, answer_on_host
from ..engine.index import Settings, check_k
from ..engine.local import LocalIndex
from ..metrics import Metric
from . import placement, tasks

# Lists merged by one task, which holds them all at once.
MERGE_WIDTH = 8
# NumPy queries to a sharded model go in chunks of about this size, with their lists.
CHUNK_BYTES = 2**25


def as_lazy_table(X: Any, *, allow_empty: bool) -> Any:
    """A 2-D Dask array whose chunks are whole rows. Training rows get known chunk sizes."""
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
    answers: Sequence[Any], chunks: Sequence[_Chunk], k: int, question: Question
) -> tuple[Any, ...]:
    """Dask arrays from each chunk's tuple of results."""
    nothing = np.empty((0, k)), np.empty((0, k), np.int64)
    return tuple(
        da.concatenate(
            [
                da.from_delayed(answer[position], (chunk.size, *sample.shape[1:]), meta=sample)
                for answer, chunk in zip(answers, chunks, strict=True)
            ]
        )
        for position, sample in enumerate(answer_on_host(question, *nothing))
    )


def _answer_block(shared: Any, *arguments: Any) -> Any:
    return tasks.answer_block(placement.resolve(shared), *arguments)


class ReplicatedIndex:
    """A local index that goes whole to each worker, for Dask arrays of queries."""

    def __init__(self, index: LocalIndex) -> None:
        self.index, self.rows, self.backend_name = index, index.rows, index.backend_name

    def ask(
        self, request: Request, question: Question, settings: Settings, like: object
    ) -> tuple[Any, ...]:
        check_k(request, len(self.rows))
        common = placement.share(self.index), _opaque(settings), _opaque(question), request.k
        chunks = _chunks(request.queries)
        answers = [delayed(_answer_block)(*common, c.block, c.number, c.start) for c in chunks]
        return _assemble(answers, chunks, request.k, question)


class ShardedIndex:
    """A local index for each chunk of a Dask array, kept on the workers."""

    def __init__(self, rows: Any, metric: Metric, k: int, settings: Settings) -> None:
        self.rows, self.metric, common = rows, metric, (_opaque(metric), k, _opaque(settings))
        chunks = [chunk for chunk in _chunks(rows) if chunk.size]
        build = delayed(tasks.build_shard)
        self.shards = dask.persist(*(build(*common, c.block, c.number, c.start) for c in chunks))
        self.chunks = [
            chunk._replace(block=shard.index.rows)
            for chunk, shard in zip(chunks, self.shards, strict=True)
        ]
        dask.compute(*map(delayed(bool), self.shards))  # so that fit raises what a shard did
        placement.anchor(self.shards)

    def backend_name(self, settings: Settings) -> str:
        placement.check_alive(self.shards)
        return str(delayed(tasks.backend_name)(self.shards[0], _opaque(settings)).compute())

    def _search(self, chunk: _Chunk, settings: Any, k: int) -> Any:
        search = delayed(tasks.search_shard)
        lists = [search(shard, settings, k, chunk.block, chunk.number) for shard in self.shards]
        while len(lists) > 1:
            merge = delayed(tasks.merge_lists)
            lists = [merge(k, *lists[span]) for span in spans(len(lists), MERGE_WIDTH)]
        return lists[0]

    def ask(
        self, request: Request, question: Question, settings: Settings, like: object
    ) -> tuple[Any, ...]:
        """Answers that are lazy, unless the queries are an ordinary array."""
        placement.check_alive(self.shards)
        check_k(request, len(self.rows))
        queries, k, own = request.queries, request.k, request.own_start is not None
        if not dask.is_dask_collection(queries):
            size = max(1, CHUNK_BYTES // (8 * queries.shape[1] + 16 * k))
            lazy = request._replace(queries=da.from_array(queries, (size, -1), name=False))
            return tuple(dask.compute(*self.ask(lazy, question, settings, like)))
        chunks, shared = self.chunks if own else _chunks(queries), _opaque(settings)
        answer = _opaque(functools.partial(tasks.answer_lists, self.metric, question))
        answers = [answer(self._search(c, shared, k + own), c.start, own) for c in chunks]
        return _assemble(answers, chunks, k, question)
