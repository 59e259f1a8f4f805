"""An index in this process. It needs no estimator around it."""

import contextlib
import functools
import itertools
from collections.abc import Generator
from typing import Any

from ..arrays import Array
from ..backends.filters import NO_FILTER, Filter
from ..backends.neighbours import Found, Lists, Neighbours, Ragged, as_ragged, no_neighbours
from ..backends.protocol import Backend
from ..backends.request import Budget, Indices, Request
from ..inputs.rows import Rows
from ..metrics import Metric
from . import radius, underflow
from .batch import PIECE_NEIGHBOURS, Answering, Question, Uploads, backend_holding
from .gather import gather, placed_like
from .placement import Placement
from .search import Source, search_segments
from .segments import LivingIndices, Segments
from .self_search import including_self, without_self
from .settings import Settings, progress_bar
from .short_lists import refuse_too_few_rows


class LocalIndex:
    """An `Index` over `Segments`. An update makes a new one, which shares what it can.

    `label_bytes` is what the owner keeps beside it, which counts toward the memory limit.

    Examples
    --------
    >>> import numpy as np
    >>> from knn_accel.metrics import resolve_metric
    >>> index = LocalIndex.of(Rows(np.array([[0], [1], [8]])), resolve_metric("manhattan", 1))
    >>> index.without(np.array([2])).find(Request(Rows(np.array([[7]])), k=2), Settings())
    Neighbours(ranks=array([[6., 7.]]), indices=array([[1, 0]]))
    """

    def __init__(self, segments: Segments, placement: Placement) -> None:
        self.segments = segments
        self.placement = placement
        self.metric = segments.metric
        self.features = segments.features
        self.issued = segments.issued
        self.uploads = Uploads()
        self._living_filters = [NO_FILTER.for_segment(part.numbering) for part in segments.parts]

    @classmethod
    def of(cls, rows: Rows, metric: Metric, label_bytes: int = 0, **given: Any) -> "LocalIndex":
        """An index of one segment. `given` goes to `Segments.of`."""
        return cls(Segments.of(rows, metric, **given), Placement(label_bytes))

    @classmethod
    def restored(cls, rows: Rows, metric: Metric, label_bytes: int, **given: Any) -> "LocalIndex":
        """The same for rows that were stored. `given` goes to `Segments.restored`."""
        return cls(Segments.restored(rows, metric, **given), Placement(label_bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalIndex, (self.segments, Placement(self.placement.label_bytes))

    def appended(self, rows: Rows) -> "LocalIndex":
        return LocalIndex(self.segments.appended(rows), self.placement)

    def without(self, indices: Array) -> "LocalIndex":
        return LocalIndex(self.segments.without(indices), self.placement)

    @property
    def rows(self) -> Rows:
        return self.segments.living_rows()

    @property
    def indices(self) -> Indices:
        return LivingIndices(self.segments)

    def backend_name(self, settings: Settings) -> str:
        return self.placement.backend(self.segments, settings).name

    def prepare(self, settings: Settings, k: int) -> None:
        """Build what the first query would, and refuse settings that cannot serve it."""
        self.placement.place(
            self.segments, settings, min(k, self.segments.living), 0, settings.threads
        )

    def filters(self, row_filter: Filter) -> list[Filter]:
        """A filter, as it applies to each segment."""
        if row_filter is NO_FILTER:
            return self._living_filters
        return [row_filter.for_segment(part.numbering) for part in self.segments.parts]

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        output_like: object = None,
        start: int = 0,
    ) -> tuple[Any, ...]:
        """As `Index.ask`. These are the queries from number `start` on, among all of a call's."""
        if request.k is None:
            lists = self.find(request, settings)
            assert isinstance(lists, Ragged)
            return placed_like(radius.as_arrays(self.metric, request, lists), output_like)
        answering = Answering(question, request, self.metric, self.uploads, start)
        count = request.queries.count
        with contextlib.closing(self.batches(request, settings, question.query_bytes)) as batches:
            is_long = count * request.k > PIECE_NEIGHBOURS and not question.calls_user_code
            if is_long and self.backend_name(settings) == "numba":
                return placed_like(answering.on_threads(batches, settings.threads), output_like)
            return gather(itertools.starmap(answering.answer, batches), count, output_like)

    def find(self, request: Request, settings: Settings) -> Lists:
        """The lists of all the queries, on the host."""
        count = request.queries.count
        if request.k is None and not request.count_only:
            find_counts = functools.partial(self.find, settings=settings._replace(progress=False))
            radius.refuse_hopeless(request, self.segments.living, find_counts)
        with contextlib.closing(self.batches(request, settings, 0)) as batches:
            finished = (
                Found(span, without_self(backend.xp, self.metric, request, span, lists))
                for backend, (span, lists) in batches
            )
            if request.k is None:
                return radius.join_batches(finished, count)
            return Neighbours(*gather((found.lists for found in finished), count, None))

    def batches(
        self, request: Request, settings: Settings, query_bytes: int
    ) -> Generator[tuple[Backend, Found], None, None]:
        """One batch after another, with the backend that holds it. Own rows are still listed.

        `query_bytes` is what the caller will allocate for each query of a batch. There is at least
        one batch. The backend's device is current until the generator ends or is closed.
        """
        segments, count = self.segments, request.queries.count
        filters = self.filters(request.row_filter)
        refuse_too_few_rows(request, segments.living, filters)
        are_its_own = request.self_indices is not None
        segments.check_queries(request.queries, are_its_own, settings.threads)
        request = including_self(request)
        places, budget = self.placement.place_request(segments, settings, request, query_bytes)
        if not count or not places:
            backend = self.placement.backend(segments, settings)
            for found in _nothing_found(request, budget):
                yield backend_holding(found.lists, backend), found
            return
        sources = list(map(Source, segments.parts, *zip(*places, strict=True), filters))
        guard = underflow.guard_for(segments, request)
        if guard and (audit := guard.audit()):
            for found in search_segments(sources, audit, budget):
                guard.check(found)
        with progress_bar(count) if settings.progress else contextlib.nullcontext() as progress:
            if progress:
                budget = budget._replace(advance=progress.advance)
            for found in search_segments(sources, request, budget):
                if guard:
                    guard.check(found)
                if progress:
                    progress.reach(found.span.stop)
                yield backend_holding(found.lists, sources[0].backend), found


def _nothing_found(request: Request, budget: Budget) -> Generator[Found, None, None]:
    """The batches of a request that has no queries, or no rows to search."""
    count = request.queries.count
    for start in range(0, max(count, 1), budget.max_queries):
        length = min(budget.max_queries, count - start)
        lists = as_ragged(length, []) if request.k is None else no_neighbours(length, request.k)
        yield Found(slice(start, start + length), lists)
