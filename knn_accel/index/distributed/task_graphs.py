"""Searches as Dask graphs: chunks of queries against a whole model, or against shards."""

import functools
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask import delayed

from knn_accel.arrays import spans
from knn_accel.core.lazy_rows import Chunk, LazyRows
from knn_accel.core.lists import Lists
from knn_accel.core.request import Consecutive, Indices, Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import Metric

from ..gather import placed_like
from ..index import Index
from ..reducing import Reduction, reduce_on_host
from ..settings import Settings
from ..short_lists import refuse_too_few_rows
from . import replicas, tasks
from .chunks import chunk_requests, in_chunks, opaque

# Lists merged by one task, which holds them all at once.
MERGE_WIDTH = 8


def _joined(parts: Sequence[Any], sizes: Sequence[Any], sample: Any) -> Any:
    """One Dask array from lazy parts, which are like `sample` but for their lengths."""
    shapes = ((size, *sample.shape[1:]) for size in sizes)
    return da.concatenate(list(map(functools.partial(da.from_delayed, meta=sample), parts, shapes)))


def _assemble(
    answers: Sequence[Any],
    chunks: Sequence[Chunk],
    request: Request,
    reduction: Reduction,
    output_like: object = None,
) -> tuple[Any, ...]:
    """What `Index.search` returns, as Dask arrays, from what it returns for each chunk."""
    sizes = [chunk.size for chunk in chunks]
    rdists, indices = np.empty(0), np.empty(0, np.int64)
    if request.k is not None:
        samples = placed_like(reduce_on_host(reduction, Lists.empty(0, request.k)), output_like)
        return tuple(
            _joined([answer[field] for answer in answers], sizes, sample)
            for field, sample in enumerate(samples)
        )
    if request.count_only:
        return (_joined([answer[0] for answer in answers], sizes, indices),)
    unknown = [np.nan] * len(chunks)  # only computing them tells how long the lists are
    offsets = delayed(tasks.joined_offsets)(*(answer[2] for answer in answers))
    return (
        _joined([answer[0] for answer in answers], unknown, rdists),
        _joined([answer[1] for answer in answers], unknown, indices),
        da.from_delayed(offsets, (sum(sizes) + 1,), np.int64),
    )


def _answer_block(shared: Any, *arguments: Any) -> Any:
    return tasks.answer_block(replicas.resolve(shared), *arguments)


def search_replicas(
    index: Index, request: Request, reduction: Reduction, settings: Settings
) -> tuple[Any, ...]:
    """For a Dask array of queries, send a local index whole to each worker."""
    assert isinstance(request.queries, LazyRows)
    refuse_too_few_rows(request, index.segments().count)
    common = replicas.share(index), opaque(settings), opaque(reduction)
    chunks = request.queries.chunks()
    answers = [
        delayed(_answer_block)(*common, part, chunk.block, chunk.number, chunk.start)
        for chunk, part in zip(chunks, chunk_requests(request, chunks), strict=True)
    ]
    return _assemble(answers, chunks, request, reduction, request.queries.values._meta)


class Shards:
    """`ExternalRows` of a Dask array: an index for each chunk, kept on the workers."""

    holder = (
        "fitted on a Dask array, whose rows stay on the workers. Store or change the array, and "
        "fit again."
    )

    def __init__(self, rows: Rows, metric: Metric, k: int, settings: Settings) -> None:
        assert isinstance(rows, LazyRows)
        self.metric = metric.over(rows.features)
        self.features = rows.features
        self.no_rows = Rows(np.empty((0, rows.features)))
        self.count = self.next_index = rows.count
        self.indices: Indices = Consecutive(rows.count)
        chunks = [chunk for chunk in rows.chunks() if chunk.size]
        build = functools.partial(delayed(tasks.build_shard), opaque(metric), k, opaque(settings))
        self.shards = dask.persist(*(build(c.block, c.number, c.start) for c in chunks))
        # A self-search reads its queries from the shards, and not from the array's own graph.
        blocks = (delayed(tasks.rows_of)(shard) for shard in self.shards)
        held = [chunk._replace(block=block) for chunk, block in zip(chunks, blocks, strict=True)]
        self.rows: Rows = LazyRows(rows.values, held)
        dask.compute(*map(delayed(bool), self.shards))  # so that fit raises what a shard did
        replicas.anchor(self.shards)

    def backend_name(self, settings: Settings) -> str:
        replicas.check_alive(self.shards)
        return str(delayed(tasks.backend_name)(self.shards[0], opaque(settings)).compute())

    def _search(self, chunk: Chunk, request: Any, settings: Any) -> Any:
        search, merge = delayed(tasks.search_shard), delayed(tasks.merge_lists)
        lists = [
            search(shard, settings, request, chunk.block, chunk.number) for shard in self.shards
        ]
        while len(lists) > 1:
            lists = [merge(*lists[span]) for span in spans(len(lists), MERGE_WIDTH)]
        return lists[0]

    def search(
        self, request: Request, reduction: Reduction, settings: Settings, output_like: object = None
    ) -> tuple[Any, ...]:
        """Answers that are lazy, unless the queries are in memory."""
        replicas.check_alive(self.shards)
        if not isinstance(request.queries, LazyRows):
            lazy = request._replace(queries=in_chunks(request.queries, request.k or 1))
            return placed_like(dask.compute(*self.search(lazy, reduction, settings)), output_like)
        refuse_too_few_rows(request, self.count)
        chunks, shared = request.queries.chunks(), opaque(settings)
        answer = opaque(functools.partial(tasks.answer_lists, self.metric, reduction))
        answers = [
            answer(part, self._search(chunk, part, shared), chunk.start)
            for chunk, part in zip(chunks, chunk_requests(request, chunks), strict=True)
        ]
        return _assemble(answers, chunks, request, reduction)
