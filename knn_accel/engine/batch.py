"""Batches of neighbours, and the questions that turn them into results."""

import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array, ceil_div, shifted, spans
from ..backends.neighbours import NO_ROW, Found, Lists, Neighbours, Ragged, allocate
from ..backends.protocol import Backend
from ..backends.request import Request
from ..inputs.foreign import device_of
from ..metrics import Metric
from ..threads import for_each_span
from . import memory
from .dispatch import load_backend
from .gather import Part, decoded, gather
from .self_search import without_self
from .short_lists import refuse_cut_by_radius

# What `answer_on_host` may take for a batch is a share of this.
HOST_MEMORY = memory.BATCH_SHARE * memory.MAX_BATCH_BYTES
# A thread answers about this many neighbours at a time, which stay in its cache.
PIECE_NEIGHBOURS = 2**15
# But a sweep takes a step for each neighbour in a list, which must serve enough queries.
MIN_PIECE_QUERIES = 2**11


class Uploads:
    """A device's copies of host arrays, each kept for as long as its original lives."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, str], tuple[weakref.ref[Array], Array]] = {}

    def get(self, backend: Backend, values: Array) -> Array:
        if backend.device is None:
            return values
        key, owner = (id(values), backend.name), weakref.ref(self)

        def evict(dead: object) -> None:
            if uploads := owner():
                uploads._copies.pop(key, None)

        if key not in self._copies:
            self._copies[key] = weakref.ref(values, evict), backend.to_device(values)
        return self._copies[key][1]


@dataclass
class Batch:
    """The neighbours of some consecutive queries, on the backend's device."""

    backend: Backend
    span: slice
    """The queries' places among all those of the call."""
    indices: Array
    """A place that no row takes has index 0, so that anything can be looked up."""
    measure: Callable[[], Array]
    """Gives the distances, which many questions never need."""
    present: Array | None = None
    """A mask of the places that rows take, unless that is all. Such lists are on the host."""
    uploads: Uploads = field(default_factory=Uploads)

    @functools.cached_property
    def distances(self) -> Array:
        return self.measure()

    def take(self, values: Array, columns: slice = slice(None)) -> Array:
        """The neighbours' entries in a host array that has one for each training row."""
        return self.uploads.get(self.backend, values)[self.indices[:, columns]]


class Question(Protocol):
    """Turns a batch of neighbours into arrays with one row for each query."""

    @property
    def query_bytes(self) -> int:
        """What an answer allocates for each query, beyond arrays of k entries."""

    @property
    def calls_user_code(self) -> bool:
        """If so, it answers on the caller's thread alone."""

    def answer(self, batch: Batch) -> tuple[Part, ...]: ...


def backend_holding(lists: Lists, searcher: Backend) -> Backend:
    """The backend that found some lists, or NumPy if they have left its GPU."""
    on_its_device = searcher.device is None or device_of(lists.indices) == searcher.device
    return searcher if on_its_device else load_backend("numpy")


def _split_absent(indices: Array) -> tuple[Array, Array | None]:
    """A batch's `indices` and `present`."""
    if not isinstance(indices, np.ndarray) or not (indices[:, -1] == NO_ROW).any():
        return indices, None
    present = indices != NO_ROW
    return np.where(present, indices, 0), present


class Answering(NamedTuple):
    """The way from a request's lists to its results. It is that of a call from query `start` on."""

    question: Question
    request: Request
    metric: Metric
    uploads: Uploads
    start: int

    def answer(self, backend: Backend, found: Found) -> tuple[Part, ...]:
        """For one batch, or for a piece of one, which still lists each query's own row."""
        request = self.request
        lists = without_self(backend.xp, self.metric, request, found.span, found.lists)
        assert isinstance(lists, Neighbours)
        ranks, indices = lists
        span = shifted(found.span, self.start)
        present = None
        if request.allow_fewer:
            indices, present = _split_absent(indices)
        elif request.max_ranks is not None:
            refuse_cut_by_radius(indices, span.start)
        measure = functools.partial(self.metric.distances, backend.xp, ranks)
        return self.question.answer(Batch(backend, span, indices, measure, present, self.uploads))

    def on_threads(
        self, batches: Iterable[tuple[Backend, Found]], threads: int
    ) -> tuple[Array, ...]:
        """Host results for all queries. Each piece of a batch is answered and stored at once."""
        count, k = self.request.queries.count, self.request.k or 1
        nothing = Found(slice(0, 0), allocate(np, 0, k + (self.request.self_indices is not None)))
        samples = map(decoded, self.answer(load_backend("numpy"), nothing))
        results = tuple(np.empty_like(each, shape=(count, *each.shape[1:])) for each in samples)

        def store(backend: Backend, found: Found, piece: slice) -> None:
            span = shifted(piece, found.span.start)
            parts = self.answer(backend, Found(span, found.lists.part(piece)))
            for result, part in zip(results, parts, strict=True):
                result[span] = decoded(part)

        for backend, found in batches:
            length = found.span.stop - found.span.start
            size = max(1, PIECE_NEIGHBOURS // k, min(ceil_div(length, threads), MIN_PIECE_QUERIES))
            for_each_span(functools.partial(store, backend, found), length, size, threads)
        return results


def answer_on_host(
    question: Question, distances: Array, indices: Array, start: int = 0
) -> tuple[Array, ...]:
    """Answer from neighbours that are all in hand, for the queries from number `start` on."""
    count, k = indices.shape

    def answer(span: slice) -> tuple[Part, ...]:
        some, present = _split_absent(indices[span])
        places = shifted(span, start)
        return question.answer(
            Batch(load_backend("numpy"), places, some, lambda: distances[span], present)
        )

    size = memory.max_queries(HOST_MEMORY, k, question.query_bytes)
    parts = list(spans(count, size)) or [slice(0, 0)]
    return gather(map(answer, parts), count, like=None)


def answer_ragged(question: Question, lists: Ragged) -> tuple[Array, ...]:
    """Answer from lists of any length, which hold distances in place of ranks.

    Lists whose lengths are within a factor of two are padded alike, and answered together.
    """
    count = len(lists.counts)
    results = answer_on_host(question, *lists.padded(1, slice(0)))
    results = tuple(np.empty_like(each, shape=(count, *each.shape[1:])) for each in results)
    size_classes = np.frexp(lists.counts)[1]
    for size_class in np.unique(size_classes):
        alike = np.flatnonzero(size_classes == size_class)
        width = max(1, int(lists.counts[alike].max()))
        for span in spans(len(alike), memory.max_queries(HOST_MEMORY, width, 0)):
            answers = answer_on_host(question, *lists.padded(width, alike[span]))
            for result, answer in zip(results, answers, strict=True):
                result[alike[span]] = answer
    return results
