"""Indexes that build Dask graphs: chunks of queries against a whole model, or against shards."""

import functools
import itertools
import math
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import dask
import dask.array as da
import numpy as np
from dask import delayed

from ..arrays import spans
from ..backends.neighbours import Request
from ..engine.batch import Question, answer_on_host
from ..engine.filters import OPEN, Filter
from ..engine.gather import placed_like
from ..engine.index import Settings, check_k
from ..engine.radius import Radius
from ..engine.segmented import SegmentedIndex
from ..inputs.foreign import to_host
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
    answers: Sequence[Any],
    chunks: Sequence[_Chunk],
    k: int,
    question: Question,
    like: object = None,
) -> tuple[Any, ...]:
    """Dask arrays from each chunk's tuple of results, which are the kind of array `like` is."""
    nothing = np.empty((0, k)), np.empty((0, k), np.int64)
    return tuple(
        da.concatenate(
            [
                da.from_delayed(answer[position], (chunk.size, *sample.shape[1:]), meta=sample)
                for answer, chunk in zip(answers, chunks, strict=True)
            ]
        )
        for position, sample in enumerate(placed_like(answer_on_host(question, *nothing), like))
    )


def _answer_block(shared: Any, *arguments: Any) -> Any:
    return tasks.answer_block(placement.resolve(shared), *arguments)


def _block_within(shared: Any, *arguments: Any) -> Any:
    index = placement.resolve(shared)
    return tasks.finish_within(index.metric, tasks.block_within(index, *arguments))


def _assemble_within(
    lists: Sequence[Any], chunks: Sequence[_Chunk], listed: bool
) -> tuple[Any, ...]:
    """Dask arrays from each chunk's `Within`. Only computing them tells how long the lists are."""

    def joined(field: int, dtype: type, sizes: Sequence[Any]) -> Any:
        parts = zip(lists, sizes, strict=True)
        return da.concatenate([da.from_delayed(one[field], (n,), dtype) for one, n in parts])

    counts, unknown = joined(0, np.int64, [c.size for c in chunks]), [np.nan] * len(chunks)
    if not listed:
        return (counts,)
    offsets = delayed(tasks.offsets)(*(one[0] for one in lists))
    offsets = da.from_delayed(offsets, (counts.shape[0] + 1,), np.int64)
    return joined(1, np.float64, unknown), joined(2, np.int64, unknown), offsets


def _span(chunk: _Chunk) -> slice:
    """Its queries among all. That matters, and is known, only if something is given for each."""
    return (
        slice(None)
        if math.isnan(chunk.start + chunk.size)
        else slice(chunk.start, chunk.start + chunk.size)
    )


def _filters(only: Filter, chunks: Sequence[_Chunk]) -> list[Any]:
    """Each chunk's filter. What is given for each row goes into the graph once."""
    shared = _opaque(only._replace(keys=None))
    keys = (only.for_queries(_span(chunk)).keys for chunk in chunks)
    return [
        shared if each is None else delayed(tasks.with_keys)(shared, _opaque(each)) for each in keys
    ]


class ReplicatedIndex:
    """A local index that goes whole to each worker, for Dask arrays of queries."""

    def __init__(self, index: SegmentedIndex) -> None:
        self.index, self.rows, self.backend_name = index, index.rows, index.backend_name

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
    ) -> tuple[Any, ...]:
        check_k(request, len(self.rows))
        if not only.is_open:
            count = 1 if only.keys is None else len(only.keys)
            only.check(request.k, self.index.eligible_counts(count, only), None)
        common = placement.share(self.index), _opaque(settings), _opaque(question), request.k
        chunks = _chunks(request.queries)
        answers = [
            delayed(_answer_block)(*common, own, c.block, c.number, c.start)
            for c, own in zip(chunks, _filters(only, chunks), strict=True)
        ]
        return _assemble(answers, chunks, request.k, question, cast(Any, request.queries)._meta)

    def ask_within(
        self, queries: Any, radius: Radius, settings: Settings, like: object, only: Filter = OPEN
    ) -> tuple[Any, ...]:
        common, chunks = (placement.share(self.index), _opaque(settings)), _chunks(queries)
        lists = [
            delayed(_block_within)(
                *common, _opaque(radius.for_queries(_span(c))), own, c.block, c.number
            )
            for c, own in zip(chunks, _filters(only, chunks), strict=True)
        ]
        return _assemble_within(lists, chunks, radius.listed)


def _as_lazy(queries: Any, k: int) -> Any:
    size = max(1, CHUNK_BYTES // (8 * queries.shape[1] + 16 * k))
    return da.from_array(to_host(queries), (size, -1), name=False)


class ShardedIndex:
    """A local index for each chunk of a Dask array, kept on the workers."""

    def __init__(self, rows: Any, metric: Metric, k: int, settings: Settings) -> None:
        metric = metric.over(rows.shape[1])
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

    def _search(self, chunk: _Chunk, settings: Any, k: int, only: Any) -> Any:
        search = delayed(tasks.search_shard)
        lists = [
            search(shard, settings, k, only, chunk.block, chunk.number) for shard in self.shards
        ]
        while len(lists) > 1:
            merge = delayed(tasks.merge_lists)
            lists = [merge(k, *lists[span]) for span in spans(len(lists), MERGE_WIDTH)]
        return lists[0]

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
    ) -> tuple[Any, ...]:
        """Answers that are lazy, unless the queries are an ordinary array."""
        placement.check_alive(self.shards)
        check_k(request, rows := len(self.rows))
        queries, k, own = request.queries, request.k, request.own_start is not None
        if not dask.is_dask_collection(queries):
            lazy = request._replace(queries=_as_lazy(queries, k))
            return placed_like(dask.compute(*self.ask(lazy, question, settings, like, only)), like)
        if not only.is_open:
            count = rows if own else 1 if only.keys is None else len(only.keys)
            only.check(k, only.counts(count, rows), np.arange(rows) if own else None)
        chunks, shared = self.chunks if own else _chunks(queries), _opaque(settings)
        answer = _opaque(functools.partial(tasks.answer_lists, self.metric, question))
        answers = [
            answer(self._search(c, shared, k + own, each), c.start, own)
            for c, each in zip(chunks, _filters(only, chunks), strict=True)
        ]
        return _assemble(answers, chunks, k, question)

    def ask_within(
        self, queries: Any, radius: Radius, settings: Settings, like: object, only: Filter = OPEN
    ) -> tuple[Any, ...]:
        placement.check_alive(self.shards)
        if queries is not None and not dask.is_dask_collection(queries):
            lazy = self.ask_within(_as_lazy(queries, 1), radius, settings, like, only)
            return placed_like(dask.compute(*lazy), like)
        chunks, lists = self.chunks if queries is None else _chunks(queries), []
        search, shared = delayed(tasks.search_shard_within), _opaque(settings)
        for c, each in zip(chunks, _filters(only, chunks), strict=True):
            given = _opaque(radius.for_queries(_span(c))), each, c.block, c.number
            parts = (
                search(s, shared, *given, c.start if queries is None else None) for s in self.shards
            )
            lists.append(delayed(tasks.finish_within)(_opaque(self.metric), *parts))
        return _assemble_within(lists, chunks, radius.listed)
