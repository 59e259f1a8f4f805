"""An index in this process. It needs no estimator around it."""

import contextlib
import functools
from collections.abc import Generator, Sequence
from typing import Any

from ..arrays import Array
from ..backends.filters import Filter
from ..backends.neighbours import Found, Lists, Neighbours, Ragged, as_ragged, no_neighbours
from ..backends.protocol import Backend
from ..backends.request import Budget, Indices, Request
from ..inputs.rows import Rows
from ..metrics import Metric
from . import radius
from .batch import Question, Uploads, answer_batch, backend_holding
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

    @classmethod
    def of(cls, rows: Rows, metric: Metric, label_bytes: int = 0, **given: Any) -> "LocalIndex":
        """An index of one segment. `given` goes to `Segments.of`."""
        return cls(Segments.of(rows, metric, **given), Placement(label_bytes))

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
        self.placement.place(self.segments, settings, min(k, self.segments.living), 0)

    def filters(self, row_filter: Filter) -> list[Filter]:
        """A filter, as it applies to each segment."""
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
        answer = functools.partial(
            answer_batch, question, request, self.metric, self.uploads, start
        )
        with contextlib.closing(self.search(request, settings, question.query_bytes)) as batches:
            return gather((answer(*batch) for batch in batches), request.queries.count, output_like)

    def find(self, request: Request, settings: Settings) -> Lists:
        """The lists of all the queries, on the host."""
        count = request.queries.count
        if request.k is None and not request.count_only:
            find_counts = functools.partial(self.find, settings=settings._replace(progress=False))
            radius.refuse_hopeless(request, self.segments.living, find_counts)
        with contextlib.closing(self.search(request, settings)) as batches:
            if request.k is None:
                return radius.join_batches((found for _, found in batches), count)
            return Neighbours(*gather((found.lists for _, found in batches), count, None))

    def search(
        self, request: Request, settings: Settings, query_bytes: int = 0
    ) -> Generator[tuple[Backend, Found], None, None]:
        """The lists of one batch after another, each with the backend that holds them.

        `query_bytes` is what the caller will allocate for each query of a batch. There is at least
        one batch. The backend's device is current until the generator ends or is closed.
        """
        segments, count = self.segments, request.queries.count
        segments.notice_edits()
        filters = self.filters(request.row_filter)
        refuse_too_few_rows(request, segments.living, filters)
        segments.check_queries(request.queries, are_its_own=request.self_indices is not None)
        wider = including_self(request)
        places, budget = self.placement.place_request(segments, settings, wider, query_bytes)
        if not count or not places:
            backend = self.placement.backend(segments, settings)
            for found in _nothing_found(request, budget):
                yield backend_holding(found.lists, backend), found
            return
        sources = [
            Source(part, *place, row_filter)
            for part, place, row_filter in zip(segments.parts, places, filters, strict=True)
        ]
        if not settings.progress:
            yield from self._batches(sources, request, wider, budget)
            return
        with progress_bar(count) as progress:
            budget = budget._replace(advance=progress.advance)
            for backend, found in self._batches(sources, request, wider, budget):
                progress.reach(found.span.stop)
                yield backend, found

    def _batches(
        self, sources: Sequence[Source], request: Request, wider: Request, budget: Budget
    ) -> Generator[tuple[Backend, Found], None, None]:
        for span, lists, _ in search_segments(sources, wider, budget):
            backend = backend_holding(lists, sources[0].backend)
            if request.self_indices is not None:
                lists = without_self(backend.xp, self.metric, request, span, lists)
            yield backend, Found(span, lists)


def _nothing_found(request: Request, budget: Budget) -> Generator[Found, None, None]:
    """The batches of a request that has no queries, or no rows to search."""
    count = request.queries.count
    for start in range(0, max(count, 1), budget.max_queries):
        length = min(budget.max_queries, count - start)
        lists = as_ragged(length, []) if request.k is None else no_neighbours(length, request.k)
        yield Found(slice(start, start + length), lists)
