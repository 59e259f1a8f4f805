"""Indexes that build Dask graphs: chunks of queries against a whole model, or against shards."""

import functools
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask import delayed

from ..arrays import Array, spans
from ..backends.numbering import Numbering
from ..backends.request import Request
from ..engine.batch import Question, answer_on_host
from ..engine.gather import placed_like
from ..engine.local import LocalIndex
from ..engine.settings import Settings
from ..engine.short_lists import refuse_too_few_rows
from ..inputs.rows import Rows
from ..metrics import Metric
from . import placement, tasks
from .chunks import Chunk, LazyRows, chunk_requests, in_chunks, opaque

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
    question: Question,
    output_like: object = None,
) -> tuple[Any, ...]:
    """What `Index.ask` returns, as Dask arrays, from what it returns for each chunk."""
    sizes = [chunk.size for chunk in chunks]
    ranks, indices = np.empty(0), np.empty(0, np.int64)
    if request.k is not None:
        nothing = ranks.reshape(0, request.k), indices.reshape(0, request.k)
        samples = placed_like(answer_on_host(question, *nothing), output_like)
        return tuple(
            _joined([answer[field] for answer in answers], sizes, sample)
            for field, sample in enumerate(samples)
        )
    if request.count_only:
        return (_joined([answer[0] for answer in answers], sizes, indices),)
    unknown = [np.nan] * len(chunks)  # only computing them tells how long the lists are
    offsets = delayed(tasks.joined_offsets)(*(answer[2] for answer in answers))
    return (
        _joined([answer[0] for answer in answers], unknown, ranks),
        _joined([answer[1] for answer in answers], unknown, indices),
        da.from_delayed(offsets, (sum(sizes) + 1,), np.int64),
    )


def _answer_block(shared: Any, *arguments: Any) -> Any:
    return tasks.answer_block(placement.resolve(shared), *arguments)


class ReplicatedIndex:
    """A local index that goes whole to each worker, for Dask arrays of queries."""

    def __init__(self, index: LocalIndex) -> None:
        self.index = index
        self.metric, self.features, self.issued = index.metric, index.features, index.issued
        self.rows, self.indices = index.rows, index.indices

    def backend_name(self, settings: Settings) -> str:
        return self.index.backend_name(settings)

    def ask(
        self, request: Request, question: Question, settings: Settings, output_like: object = None
    ) -> tuple[Any, ...]:
        assert isinstance(request.queries, LazyRows)
        self.index.segments.check_rows()
        refuse_too_few_rows(request, self.rows.count, self.index.filters(request.row_filter))
        common = placement.share(self.index), opaque(settings), opaque(question)
        chunks = request.queries.chunks()
        answers = [
            delayed(_answer_block)(*common, part, chunk.block, chunk.number, chunk.start)
            for chunk, part in zip(chunks, chunk_requests(request, chunks), strict=True)
        ]
        return _assemble(answers, chunks, request, question, request.queries.values._meta)


class _Consecutive:
    """The indices of rows none of which has been removed."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __getitem__(self, span: slice) -> Array:
        return np.arange(*span.indices(self.count))


class ShardedIndex:
    """A local index for each chunk of a Dask array, kept on the workers."""

    def __init__(self, rows: Rows, metric: Metric, k: int, settings: Settings) -> None:
        assert isinstance(rows, LazyRows)
        self.metric = metric.over(rows.features)
        self.features, self.issued = rows.features, rows.count
        self.indices = _Consecutive(rows.count)
        chunks = [chunk for chunk in rows.chunks() if chunk.size]
        build = functools.partial(delayed(tasks.build_shard), opaque(metric), k, opaque(settings))
        self.shards = dask.persist(*(build(c.block, c.number, c.start) for c in chunks))
        # A self-search reads its queries from the shards, and not from the array's own graph.
        blocks = (delayed(tasks.rows_of)(shard) for shard in self.shards)
        held = [chunk._replace(block=block) for chunk, block in zip(chunks, blocks, strict=True)]
        self.rows = LazyRows(rows.values, held)
        dask.compute(*map(delayed(bool), self.shards))  # so that fit raises what a shard did
        placement.anchor(self.shards)

    def backend_name(self, settings: Settings) -> str:
        placement.check_alive(self.shards)
        return str(delayed(tasks.backend_name)(self.shards[0], opaque(settings)).compute())

    def _search(self, chunk: Chunk, request: Any, settings: Any) -> Any:
        search, merge = delayed(tasks.search_shard), delayed(tasks.merge_lists)
        lists = [
            search(shard, settings, request, chunk.block, chunk.number) for shard in self.shards
        ]
        while len(lists) > 1:
            lists = [merge(*lists[span]) for span in spans(len(lists), MERGE_WIDTH)]
        return lists[0]

    def ask(
        self, request: Request, question: Question, settings: Settings, output_like: object = None
    ) -> tuple[Any, ...]:
        """Answers that are lazy, unless the queries are in memory."""
        placement.check_alive(self.shards)
        if not isinstance(request.queries, LazyRows):
            lazy = request._replace(queries=in_chunks(request.queries, request.k or 1))
            return placed_like(dask.compute(*self.ask(lazy, question, settings)), output_like)
        whole = request.row_filter.for_segment(Numbering.of(range(self.issued)))
        refuse_too_few_rows(request, self.issued, [whole])
        chunks, shared = request.queries.chunks(), opaque(settings)
        answer = opaque(functools.partial(tasks.answer_lists, self.metric, question))
        answers = [
            answer(part, self._search(chunk, part, shared), chunk.start)
            for chunk, part in zip(chunks, chunk_requests(request, chunks), strict=True)
        ]
        return _assemble(answers, chunks, request, question)
