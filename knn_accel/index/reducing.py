"""Batches of neighbours, and the reductions that turn them into results."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array, Namespace, ceil_div, shifted, spans
from ..backends.protocol import Backend
from ..core.devices import device_of, namespace_of, on_device_of, to_host
from ..core.lists import NO_ROW, Found, Lists
from ..core.request import Request
from ..forking import cached_property
from ..metrics import Metric
from ..threads import for_each_span
from . import memory
from .dispatch import cuda_name, load_backend
from .gather import Part, decoded, gather, with_rows
from .leave_one_out import without_self
from .public_indices import PublicIndices
from .short_lists import refuse_short_lists

# What `reduce_on_host` may take for a batch is a share of this.
HOST_MEMORY = memory.BATCH_SHARE * memory.MAX_BATCH_BYTES
# A thread answers about this many neighbours at a time, which stay in its cache.
PIECE_NEIGHBOURS = 2**15
# But a sweep takes a step for each neighbour in a list, which must serve enough queries.
MIN_PIECE_QUERIES = 2**11
# Rdists become distances this many at a time.
CHUNK_ENTRIES = 2**14
# The index that users see in a place that no row takes.
ABSENT = -1


@dataclass
class Batch:
    """The neighbours of some consecutive queries, on the backend's device."""

    backend: Backend
    span: slice
    """The queries' places among all those of the call."""
    indices: Array
    """A place that no row takes has index 0, so that anything can be looked up."""
    measure: Callable[[], Array]
    """Gives the distances, which many reductions never need."""
    present: Array | None = None
    """A mask of the places that rows take, unless that is known to be all."""

    @cached_property
    def distances(self) -> Array:
        return self.measure()

    def take(self, values: Array) -> Array:
        """The neighbours' entries in a host array that has one for each training row."""
        return self.backend.resident(values)[self.indices]


class Reduction(Protocol):
    """Turns a batch of neighbours into arrays with one row for each query."""

    @property
    def query_bytes(self) -> int:
        """What an answer allocates for each query, beyond arrays of k entries."""

    @property
    def calls_user_code(self) -> bool:
        """If so, it answers on the caller's thread alone."""

    def reduce(self, batch: Batch) -> tuple[Part, ...]: ...


@dataclass(frozen=True)
class Listing:
    """The neighbours themselves: their distances if wanted, and their indices.

    By radius, it gives distances, indices and offsets.
    """

    with_distances: bool = True
    unrelated_as_nan: bool = False
    """Whether rows with no column in common are at NaN, as in scikit-learn, and not at infinity."""
    in_any_order: bool = False
    """Whether lists by radius may be left as scikit-learn finds them, if it does the search."""
    width: int = 0
    """Lists of k are padded to this many places."""
    is_public: bool = True
    """Whether the indices are to be those that users see, which the index gives as `public`."""
    public: PublicIndices | None = None
    calls_user_code = False

    @property
    def query_bytes(self) -> int:
        return 16 * self.width

    def published(self, indices: Array, backend: Backend) -> Array:
        return self.public.of(indices, backend.resident) if self.public else indices

    def _padded(self, xp: Namespace, values: Array, filler: float) -> Array:
        if self.width <= values.shape[1]:
            return values
        padded = xp.full((len(values), self.width), filler, values.dtype)
        padded[:, : values.shape[1]] = values
        return padded

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        xp, indices = batch.backend.xp, self.published(batch.indices, batch.backend)
        if batch.present is not None:
            indices = xp.where(batch.present, indices, ABSENT)
        indices = self._padded(xp, indices, ABSENT)
        if not self.with_distances:
            return (indices,)
        distances = self._padded(xp, batch.distances, np.inf)
        if self.unrelated_as_nan:
            distances = xp.where(distances == np.inf, np.nan, distances)
        return distances, indices


def backend_holding(lists: Lists, searcher: Backend) -> Backend:
    """The backend that found some lists, or NumPy if they have left its GPU."""
    on_its_device = searcher.device is None or device_of(lists.indices) == searcher.device
    return searcher if on_its_device else load_backend("numpy")


def _split_absent(indices: Array) -> tuple[Array, Array | None]:
    """A batch's `indices` and `present`."""
    xp = namespace_of(indices)
    if xp is np and not (indices[:, -1] == NO_ROW).any():  # to ask a GPU would make it wait
        return indices, None
    present = indices != NO_ROW
    return xp.where(present, indices, 0), present


class Reducing(NamedTuple):
    """The way from a request's lists to its results. It is that of a call from query `start` on."""

    reduction: Reduction
    request: Request
    metric: Metric
    start: int

    def reduce(self, backend: Backend, found: Found) -> tuple[Part, ...]:
        """For one batch, or for a piece of one, which still lists each query's own row."""
        request = self.request
        lists = without_self(backend.xp, self.metric, request, found.span, found.lists)
        return self.reduce_lists(backend, lists, shifted(found.span, self.start))

    def reduce_lists(self, backend: Backend, lists: Lists, span: slice) -> tuple[Part, ...]:
        indices, present = lists.indices, None
        if self.request.allow_fewer:
            indices, present = _split_absent(lists.indices)
        elif self.request.may_be_short:
            refuse_short_lists(self.request, indices, span.start)
        measure = functools.partial(self.metric.distances, backend.xp, lists.rdists)
        return self.reduction.reduce(Batch(backend, span, indices, measure, present))

    def on_threads(
        self, batches: Iterable[tuple[Backend, Found]], threads: int
    ) -> tuple[Array, ...]:
        """Host results for all queries. Each piece of a batch is answered and stored at once."""
        count, k = self.request.queries.count, self.request.k or 1
        nothing = Found(
            slice(0, 0), Lists.allocate(np, 0, k + (self.request.self_indices is not None))
        )
        samples = [decoded(each) for each in self.reduce(load_backend("numpy"), nothing)]
        results = with_rows(samples, count)

        def store(backend: Backend, found: Found, piece: slice) -> None:
            span = shifted(piece, found.span.start)
            parts = self.reduce(backend, Found(span, found.lists.part(piece)))
            for result, part in zip(results, parts, strict=True):
                result[span] = decoded(part)

        for backend, found in batches:
            length = found.span.stop - found.span.start
            size = max(1, PIECE_NEIGHBOURS // k, min(ceil_div(length, threads), MIN_PIECE_QUERIES))
            for_each_span(functools.partial(store, backend, found), length, size, threads)
        return results


def reduce_on_host(reduction: Reduction, lists: Lists, start: int = 0) -> tuple[Array, ...]:
    """The results for the queries from number `start` on, from lists that hold distances.

    Lists by radius whose lengths are within a factor of two are padded alike, and go together.
    """
    host = load_backend("numpy")
    if lists.counts is None:
        return reduce_nearest(reduction, lists, host, start)
    if isinstance(reduction, Listing):
        device = device_of(lists.indices)
        backend = load_backend("numpy" if device is None else cuda_name(device))
        with backend.current():
            return lists.rdists, reduction.published(lists.indices, backend), lists.offsets()
    count = len(lists.counts)
    results = with_rows(reduce_nearest(reduction, Lists.empty(0, 1), host), count)
    size_classes = np.frexp(lists.counts)[1]
    for size_class in np.unique(size_classes):
        alike = np.flatnonzero(size_classes == size_class)
        width = max(1, int(lists.counts[alike].max()))
        for span in spans(len(alike), memory.max_queries(HOST_MEMORY, width, 0)):
            parts = reduce_nearest(reduction, lists.padded(width, alike[span]), host)
            for result, part in zip(results, parts, strict=True):
                result[alike[span]] = part
    return results


def reduce_nearest(
    reduction: Reduction, lists: Lists, backend: Backend, start: int = 0, like: object = None
) -> tuple[Array, ...]:
    """The results of lists of k that hold distances, as the kind of array that `like` is."""
    count, k = lists.indices.shape

    def reduce(span: slice) -> tuple[Part, ...]:
        distances, indices = (_moved(each[span], backend) for each in lists.arrays)
        indices, present = _split_absent(indices)
        batch = Batch(backend, shifted(span, start), indices, lambda: distances, present)
        return reduction.reduce(batch)

    size = memory.max_queries(HOST_MEMORY, k, reduction.query_bytes)
    with backend.current():
        return gather(map(reduce, list(spans(count, size)) or [slice(0, 0)]), count, like)


def _moved(array: Array, backend: Backend) -> Array:
    return array if device_of(array) == backend.device else backend.to_device(to_host(array))


def reduce_found(
    reduction: Reduction, request: Request, metric: Metric, lists: Lists, start: int = 0
) -> tuple[Array, ...]:
    """The results of a request, from all its lists. Their rdists are overwritten.

    Only lists by radius, for a `Listing`, may be on a GPU.
    """
    if request.count_only:
        return (lists.lengths,)
    if request.k is not None and not request.allow_fewer:
        refuse_short_lists(request, lists.indices, start)
    if device_of(lists.rdists) is None:
        for span in spans(len(lists.rdists), CHUNK_ENTRIES):
            lists.rdists[span] = metric.distances(np, lists.rdists[span])
    else:
        with on_device_of(lists.rdists):
            distances = metric.distances(namespace_of(lists.rdists), lists.rdists)
        lists = lists._replace(rdists=distances)
    return reduce_on_host(reduction, lists, start)
