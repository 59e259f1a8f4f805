"""Searching segments, under a filter or by radius, and merging what each of them finds."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, spans
from ..backends.neighbours import Neighbours, Request, merge, without_own
from ..backends.portable.distance import as_points, exact_ranks
from ..backends.within import Ball, Within, as_lists, merge_within, unlisted
from ..inputs.foreign import to_host
from ..inputs.magnitudes import row_chunks
from .batch import BATCH_MEMORY, Question, answer_on_host, batch_queries
from .dispatch import choose_backend
from .eligible import NOBODY, find_eligible, nobody
from .filters import OPEN, Filter
from .gather import gather, placed_like
from .index import Settings, check_k, progress_of
from .local import same_table
from .radius import (
    PASSING_BYTES,
    SAMPLE_QUERIES,
    Growing,
    Radius,
    as_arrays,
    in_batches,
    refuse_if_too_large,
)
from .segments import Segment, Segments, living_rows

# Without a memory limit, a batch of a radius search has at most this many entries.
MOST_ENTRIES = 2**23
MOST_BATCH = 2**15


class SegmentedIndex:
    """An `Index` over `Segments`. Lists are merged, and questions answered, on the host."""

    def __init__(self, segments: Segments) -> None:
        self.segments, self.metric = segments, segments.metric

    def __reduce__(self) -> tuple[Any, ...]:
        return SegmentedIndex, (self.segments,)

    @functools.cached_property
    def rows(self) -> Array:
        return living_rows(self.segments)

    def current(self) -> "SegmentedIndex":
        return self if (now := self.segments.current()) is self.segments else SegmentedIndex(now)

    def backend_name(self, settings: Settings) -> str:
        if not self.segments.parts:
            return choose_backend(settings.backend, np.empty(self.segments.shape)).name
        return self.segments.parts[0].local.backend_name(settings)

    def _parts(
        self, queries: Array, own: bool, k: int, only: Filter, settings: Settings
    ) -> list[tuple[Segment, Filter, Settings]]:
        """Check the queries, and give each segment its filter and its share of the memory."""
        parts, settings = self.segments.parts, settings._replace(progress=False)
        shares = [1.0] if len(parts) == 1 else [1 / 2, *[1 / 8] * len(parts)]
        for part in parts:
            part.local.check_limit(settings, k)
            part.local.check_queries(queries, own and len(parts) == 1)
        return [
            (part, part.narrow(only), part.local.within_share(settings, share, k))
            for part, share in zip(parts, shares, strict=False)
        ]

    def nearest(
        self, request: Request, only: Filter, settings: Settings, query_bytes: int = 0
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Each batch's eligible neighbours. A list with too few ends in NOBODY, at infinity."""
        queries, own = request.queries, request.own_start is not None
        k, count = request.k + own, len(queries)
        parts = self._parts(queries, own, k, only, settings)
        own_rows = self.segments.living_ids() if own else None
        memory = (settings.memory_limit or 8 * BATCH_MEMORY) // 16
        size = batch_queries(memory, k, query_bytes + 2 * queries.shape[1] * queries.dtype.itemsize)
        with progress_of(settings, count) as progress:
            for span in spans(count, min(size, MOST_BATCH)):
                some, lists = to_host(queries[span]), []
                for part, narrowed, shared in parts:
                    ranks, found = find_eligible(
                        part.local, some, k, narrowed.for_queries(span), shared
                    )
                    missing = found == NOBODY
                    lists.append(
                        Neighbours(ranks, np.where(missing, NOBODY, part.ids_at(found * ~missing)))
                    )
                best = lists[0] if len(lists) == 1 else merge(np, k, lists)
                yield span, best if own_rows is None else without_own(np, best, own_rows[span])
                progress.reach(span.stop)
        if not count:
            yield slice(0, 0), nobody(0, request.k)

    def eligible_counts(self, queries: int, only: Filter) -> Array:
        counts = (part.narrow(only).counts(queries, len(part.ids)) for part in self.segments.parts)
        return sum(counts, np.zeros(queries, np.int64))

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
        start: int = 0,
    ) -> tuple[Any, ...]:
        count = len(request.queries)
        if only.is_open or not count:
            check_k(request, self.segments.shape[0])
        else:
            own_rows = None if request.own_start is None else self.segments.living_ids()
            only.check(request.k, self.eligible_counts(count, only), own_rows)
        answers = (
            answer_on_host(question, self.metric.distances(np, ranks), indices, start + span.start)
            for span, (ranks, indices) in self.nearest(
                request, only, settings, question.query_bytes
            )
        )
        return gather(answers, count, like)

    def _own_inside(self, ball: Ball) -> Array:
        """Whether each query, which is a training row, is within its own limit."""
        inside = np.ones(len(ball.limits), bool)
        if self.metric.primitive.is_distance and not self.metric.unit_rows:
            return inside
        for span in row_chunks(ball.queries):
            points = as_points(np, to_host(ball.queries[span]), self.metric).T
            inside[span] = exact_ranks(np, self.metric, points, points) <= ball.limits[span]
        return inside

    def within(
        self, queries: Array, own: bool, radius: Radius, only: Filter, settings: Settings
    ) -> Within:
        """The whole result of a radius search. With `own`, the queries are the living rows."""
        count, listed = len(queries), radius.listed
        ball = Ball(queries, np.broadcast_to(radius.limits, count))
        parts = self._parts(queries, own, 1, only, settings)
        own_rows, result = self.segments.living_ids() if own else None, Growing(count, listed)
        if not count or not parts:
            return result.result()
        most = (
            settings.memory_limit // 4 // PASSING_BYTES if settings.memory_limit else MOST_ENTRIES
        )
        filtered = not all(narrowed.is_open for _, narrowed, _ in parts)

        def cleaned(found: Within, part: Segment, narrowed: Filter, span: slice) -> Within:
            pairs = found.pairs()
            keep = narrowed.for_queries(span).admits(pairs.owners, pairs.indices)
            pairs = pairs._replace(indices=part.ids_at(pairs.indices))
            if own_rows is not None:
                keep &= pairs.indices != own_rows[span][pairs.owners]
            return as_lists(len(found.counts), [pairs.only(keep)], ordered=True)

        def search(span: slice, most: int) -> Within:
            some, lists = ball.part(span), []
            for part, narrowed, shared in parts:
                found = part.local.within(some, most, shared)
                if not found.listed:
                    lists.append(found)
                elif own or filtered:
                    lists.append(cleaned(found, part, narrowed, span))
                else:
                    lists.append(found._replace(indices=part.ids_at(found.indices)))
            return merge_within(lists)

        size = min(part.local.expect(ball, shared) for part, _, shared in parts)
        size = min(size, max(1, most * PASSING_BYTES // (64 + 16 * queries.shape[1])))
        with progress_of(settings, count) as progress:
            if not listed and not filtered:
                for span in spans(count, size):
                    some = ball.part(span)
                    counts = np.sum(
                        [p.local.within(some, 0, s).counts for p, _, s in parts], axis=0
                    )
                    result.add(span, unlisted(counts - (own and self._own_inside(some))))
                    progress.reach(span.stop)
                return result.result()
            mean = 0.0
            if count * self.segments.shape[0] > most:
                sample = slice(None, None, -(-count // SAMPLE_QUERIES))
                counts, eligible = (
                    search(sample, 0).counts,
                    self.eligible_counts(count, only)[sample],
                )
                mean = float(counts.mean())
                refuse_if_too_large(
                    listed * count * np.mean(counts * eligible) / self.segments.shape[0]
                )
            first, narrowed, shared = parts[0]
            alike = len(parts) == 1 and not radius.limits.ndim and 2 * count * mean < most
            if alike and same_table(queries, first.local.rows):
                whole = first.local.own_within(float(radius.limits), most, shared, progress.advance)
                if whole:
                    progress.reach(count)
                    return cleaned(whole, first, narrowed, slice(None))
            size = min(size, int(0.7 * most / mean) + 1) if mean else size
            for span, found in in_batches(search, count, size, most):
                result.add(span, found)
                progress.reach(span.stop)
        return result.result()

    def ask_within(
        self,
        queries: Array | None,
        radius: Radius,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
    ) -> tuple[Any, ...]:
        own = queries is None
        found = self.within(self.rows if queries is None else queries, own, radius, only, settings)
        return placed_like(as_arrays(self.metric, found, radius.listed), like)
