"""Batches of neighbours, and the questions that turn them into results."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ..arrays import Array, spans
from ..backends.protocol import Backend
from .dispatch import load_backend
from .gather import Part, gather

# Larger batches are no faster.
BATCH_MEMORY = 2**26
# A neighbour's rank and index, and their copies on the way to a weighted vote.
NEIGHBOUR_BYTES = 80


class Uploads:
    """A device's copies of host arrays, each kept for as long as its original lives."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[weakref.ref[Array], Array]] = {}

    def get(self, backend: Backend, values: Array) -> Array:
        if backend.device is None:
            return values
        key, owner = id(values), weakref.ref(self)

        def evict(dead: object) -> None:
            if uploads := owner():
                uploads._copies.pop(key, None)

        if key not in self._copies:
            self._copies[key] = weakref.ref(values, evict), backend.to_device(values)
        return self._copies[key][1]


@dataclass(frozen=True)
class Batch:
    """The neighbours of some consecutive queries, on the backend's device."""

    backend: Backend
    span: slice
    """The queries' places among all those of the call."""
    indices: Array
    measure: Callable[[], Array]
    """Gives the distances, which many questions never need."""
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

    def answer(self, batch: Batch) -> tuple[Part, ...]: ...


def batch_queries(memory: int, k: int, query_bytes: int) -> int:
    """How many queries of a batch fit in `memory`."""
    return max(1, min(memory, BATCH_MEMORY) // (k * NEIGHBOUR_BYTES + query_bytes))


def answer_on_host(
    question: Question, distances: Array, indices: Array, start: int = 0
) -> tuple[Array, ...]:
    """Answer from neighbours that are all in hand, for the queries from number `start` on."""
    count, k = indices.shape

    def answer(span: slice) -> tuple[Part, ...]:
        places = slice(start + span.start, start + span.stop)
        batch = Batch(load_backend("numpy"), places, indices[span], lambda: distances[span])
        return question.answer(batch)

    size = batch_queries(BATCH_MEMORY, k, question.query_bytes)
    parts = list(spans(count, size)) or [slice(0, 0)]
    return gather(map(answer, parts), count, like=None)
