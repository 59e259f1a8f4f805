"""The `Index`: rows, a metric and columns. Every front holds one, and asks it for all answers."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from ..arrays import Array, spans
from ..backends.protocol import Backend
from ..core.devices import device_of
from ..core.lists import Found, Lists
from ..core.request import Indices, Request
from ..core.rows import Rows
from ..metrics import Metric
from . import radius_results, underflow
from .columns import Column
from .dispatch import load_backend
from .gather import gather, placed_like, refuse_too_large
from .leave_one_out import including_self, without_self
from .merging import Source, search_segments
from .placement import Placement
from .public_indices import PublicIndices
from .reducing import PIECE_NEIGHBOURS, Listing, Reducing, Reduction, backend_holding, reduce_found
from .segments import Segments
from .settings import DEFAULT_SETTINGS, Progress, Settings
from .short_lists import refuse_too_few_rows

Kind = TypeVar("Kind")
# Columns are read through the living rows' indices this many at a time.
CHUNK_ROWS = 2**14
# Rows are renumbered once the indices of those that have gone outnumber the rest by this many.
SPARE_INDICES = 64


class ExternalRows(Protocol):
    """Rows that something else holds and searches: Dask's workers, or scikit-learn."""

    metric: Metric
    features: int
    count: int
    next_index: int
    no_rows: Rows
    rows: Rows
    indices: Indices
    holder: str
    """Why the rows cannot be changed or saved, and what to do instead."""

    def backend_name(self, settings: Settings) -> str: ...

    def search(
        self, request: Request, reduction: Reduction, settings: Settings, output_like: object
    ) -> tuple[Any, ...]: ...


@dataclass(frozen=True, eq=False)
class Index:
    """It never changes. An update makes a new one, which shares what it can.

    Examples
    --------
    >>> import numpy as np
    >>> from knn_accel.metrics import resolve_metric
    >>> index = Index.build(Rows(np.array([[0], [1], [8]])), resolve_metric("manhattan", 1))
    >>> index.without(np.array([2])).search(Request(Rows(np.array([[7]])), k=2), Listing())
    (array([[6., 7.]]), array([[1, 0]]))
    """

    table: Segments | ExternalRows
    columns: Mapping[str, Column]
    placement: Placement = field(repr=False)
    public: PublicIndices | None = None
    """Unless they are the same as its own. Only a `Listing`'s results are turned into those."""

    @classmethod
    def of(cls, table: Segments | ExternalRows, columns: Mapping[str, Column]) -> "Index":
        return cls(table, columns, Placement(sum(column.nbytes for column in columns.values())))

    @classmethod
    def build(
        cls,
        rows: Rows,
        metric: Metric,
        columns: Mapping[str, Column] | None = None,
        *,
        copy: bool = False,
        settings: Settings | None = None,
        k: int = 1,
    ) -> "Index":
        """An index of some rows, which it borrows unless `copy` is set.

        With `settings`, it builds what a first search for k would, or refuses them.
        """
        if rows.is_lazy:
            from .distributed.task_graphs import Shards

            return cls.of(Shards(rows, metric, k, settings or Settings()), columns or {})
        threads = settings.threads if settings else 1
        index = cls.of(Segments.of(rows, metric, copy=copy, threads=threads), columns or {})
        if settings:
            index.prepare(settings, k)
        return index

    @property
    def metric(self) -> Metric:
        return self.table.metric

    def segments(self, action: str = "This") -> Segments:
        """The rows, for an action that needs them in this process."""
        if not isinstance(self.table, Segments):
            raise TypeError(f"{action} is not possible for a model {self.table.holder}")
        self.table.check_rows()
        return self.table

    def column(self, name: str, kind: type[Kind]) -> Kind | None:
        column = self.columns.get(name)
        return column if isinstance(column, kind) else None

    def with_column(self, name: str, column: Column) -> "Index":
        return replace(self, columns={**self.columns, name: column})

    def of_living_rows(self, by_index: Array) -> Array:
        """The entries of the living rows, from an array that has one for each index."""
        table = self.table
        if table.count == table.next_index:
            return by_index
        values = np.empty((table.count, *by_index.shape[1:]), by_index.dtype)
        for span in spans(table.count, CHUNK_ROWS):
            values[span] = by_index[table.indices[span]]
        return values

    @property
    def next_public_index(self) -> int:
        return self.table.next_index + (self.public.shift if self.public else 0)

    def to_public(self, indices: Array) -> Array:
        return self.public.of(indices) if self.public else indices

    def from_public(self, public: Array) -> Array:
        """The indices of some living rows, from the 1-D array that a user gave."""
        table, limit = self.table, self.next_public_index
        is_living = (public >= 0) & (public < limit)
        indices = self.public.find(public) if self.public else public
        if isinstance(table, Segments):
            is_living &= table.is_living(indices)
        if not is_living.all():
            index = public[~is_living][0]
            fate = "has been removed" if 0 <= index < limit else f"is not in range({limit})"
            raise IndexError(f"Row {index} {fate}.")
        return indices

    def take(self, indices: Array) -> Rows:
        """A host copy of some living rows."""
        if isinstance(self.table, Segments):
            return self.table.take(indices)
        return Rows(np.asarray(self.table.rows.take(indices).to_array()))

    def appended(self, rows: Rows, values: Mapping[str, Any]) -> "Index":
        """With a copy of some more rows, and the user's values for them in each column."""
        segments = self.segments("partial_fit")
        if rows.count:
            segments = segments.appended(rows)
        columns = {
            name: column.appended(values[name], rows.count, segments.is_living)
            for name, column in self.columns.items()
        }
        return self._updated(segments, columns)

    def without(self, indices: Array) -> "Index":
        indices = np.unique(indices)
        segments = self.segments("remove").without(indices)
        columns = {name: column.without(indices) for name, column in self.columns.items()}
        return self._updated(segments, columns)

    def _updated(self, segments: Segments, columns: Mapping[str, Column]) -> "Index":
        """Renumbered if that is due. With no rows it waits, or columns would forget their kinds."""
        if not segments.held or segments.next_index <= 2 * segments.held + SPARE_INDICES:
            return replace(self, table=segments, columns=columns)
        next_public_index = segments.next_index + (self.public.shift if self.public else 0)
        segments, kept = segments.renumbered()
        columns = {name: column.renumbered(kept) for name, column in columns.items()}
        public = PublicIndices(self.to_public(kept), next_public_index - len(kept))
        return Index(segments, columns, self.placement, public)

    def backend_name(self, settings: Settings) -> str:
        if isinstance(self.table, Segments):
            return self.placement.backend(self.table, settings).name
        return self.table.backend_name(settings)

    def prepare(self, settings: Settings, k: int) -> None:
        segments = self.segments()
        self.placement.place(segments, settings, min(k, segments.count), 0, settings.threads)

    def search(
        self,
        request: Request,
        reduction: Reduction,
        settings: Settings = DEFAULT_SETTINGS,
        output_like: object = None,
        start: int = 0,
    ) -> tuple[Any, ...]:
        """What a reduction makes of each query's list, as the kind of array that `output_like` is.

        With `count_only`, that is just the lists' lengths. Errors count the queries from `start`.
        """
        table = self.table
        if self.public and isinstance(reduction, Listing) and reduction.is_public:
            reduction = replace(reduction, public=self.public)
        if request.k and request.allow_fewer and request.k > table.count:  # no list can be so long
            if isinstance(reduction, Listing):
                reduction = replace(reduction, width=request.k)
                refuse_too_large(reduction.query_bytes)
            request = request._replace(k=max(1, table.count))
        if not isinstance(table, Segments):
            return table.search(request, reduction, settings, output_like)
        if request.queries.is_lazy:
            from .distributed.task_graphs import search_replicas

            return search_replicas(self, request, reduction, settings)
        if request.k is None:
            is_result = isinstance(reduction, Listing) and not request.count_only
            lists = self.find(request, settings, device_of(output_like) if is_result else None)
            return placed_like(reduce_found(reduction, request, table.metric, lists), output_like)
        reducing, count = Reducing(reduction, request, table.metric, start), request.queries.count
        with contextlib.closing(self.batches(request, settings, reduction.query_bytes)) as batches:
            is_long = count * request.k > PIECE_NEIGHBOURS and not reduction.calls_user_code
            if is_long and self.backend_name(settings) == "numba":
                return placed_like(reducing.on_threads(batches, settings.threads), output_like)
            return gather(itertools.starmap(reducing.reduce, batches), count, output_like)

    def find(
        self, request: Request, settings: Settings = DEFAULT_SETTINGS, device: int | None = None
    ) -> Lists:
        """The lists of all the queries, on the host. Those by radius may be asked for on a GPU."""
        count = request.queries.count
        if request.k is None and not request.count_only:
            find_counts = functools.partial(self.find, settings=settings._replace(progress=False))
            radius_results.refuse_hopeless(request, self.table.count, find_counts)
        with contextlib.closing(self.batches(request, settings, 0)) as batches:
            finished = (
                Found(span, without_self(backend.xp, self.metric, request, span, lists))
                for backend, (span, lists) in batches
            )
            if device is not None:
                return radius_results.join_on_gpu(finished, device)
            if request.k is None:
                return radius_results.join_batches(finished, count)
            return Lists(*gather((found.lists.arrays for found in finished), count, None))

    def batches(
        self, request: Request, settings: Settings, query_bytes: int
    ) -> Generator[tuple[Backend, Found], None, None]:
        """One batch after another, with the backend that holds it. Own rows are still listed.

        `query_bytes` is what the caller will allocate for each query of a batch. There is at least
        one batch. The backend's device is current until the generator ends or is closed.
        """
        segments, count, threads = self.table, request.queries.count, settings.threads
        assert isinstance(segments, Segments)
        refuse_too_few_rows(request, segments.count)
        segments.check_queries(request.queries, request.self_indices is not None, threads)
        request = including_self(request)
        places, budget = self.placement.place_request(
            segments, settings, request, query_bytes, threads
        )
        if not count or not places:
            for span in list(spans(count, budget.max_queries)) or [slice(0, 0)]:
                nothing = Lists.empty(span.stop - span.start, request.k)
                yield load_backend("numpy"), Found(span, nothing)
            return
        sources = [
            Source(part, backend, searcher, part.unmasked(request.row_filter.mask))
            for part, (backend, searcher) in zip(segments.parts, places, strict=True)
        ]
        guard = underflow.guard_for(segments, request)
        if guard and (audit := guard.audit()):
            for found in search_segments(sources, audit, budget):
                guard.check(found)
        progress = Progress(count) if settings.progress else None
        try:
            budget = budget._replace(advance=progress.advance) if progress else budget
            for found in search_segments(sources, request, budget):
                if guard:
                    guard.check(found)
                if progress:
                    progress.reach(found.span.stop)
                yield backend_holding(found.lists, sources[0].backend), found
        finally:
            if progress:
                progress.close()
