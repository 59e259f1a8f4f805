"""What can be asked of an index, each as a function from a batch of neighbours to results."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .arrays import Array, gather
from .foreign import is_portable
from .index import Batch, Index, Settings
from .labels import Labels
from .metrics import Metric
from .weights import Weighting, total_weight

Lookup = Callable[[Batch, Array], Array]


class Question(Protocol):
    """Turns a batch of neighbours into arrays with one row for each query."""

    @property
    def query_bytes(self) -> int:
        """What an answer allocates for each query, beyond arrays of k entries."""

    def answer(self, batch: Batch, metric: Metric, lookup: Lookup) -> tuple[Array, ...]:
        """`lookup(batch, values)` gives the neighbours' entries of a per-training-row array."""


@dataclass(frozen=True)
class Neighbours:
    """Distances, if wanted, and indices."""

    with_distances: bool
    query_bytes = 0

    def answer(self, batch: Batch, metric: Metric, lookup: Lookup) -> tuple[Array, ...]:
        if self.with_distances:
            return metric.distances(batch.backend.xp, batch.ranks), batch.indices
        return (batch.indices,)


def neighbour_weights(batch: Batch, metric: Metric, weighting: Weighting) -> Array | None:
    """The weight of each neighbour in a batch, or None if all count as 1."""
    if weighting.rule == "uniform":
        return None
    return weighting.weigh(batch.backend, metric.distances(batch.backend.xp, batch.ranks))


@dataclass(frozen=True)
class Vote:
    """The winning class, or with `shares` each class's share of the vote."""

    labels: Labels
    weighting: Weighting
    shares: bool

    @property
    def query_bytes(self) -> int:
        return 24 * len(self.labels.classes) + int(self.labels.classes.itemsize)

    def answer(self, batch: Batch, metric: Metric, lookup: Lookup) -> tuple[Array, ...]:
        backend, classes = batch.backend, self.labels.classes
        codes = lookup(batch, self.labels.codes).astype(backend.xp.int64)
        weights = neighbour_weights(batch, metric, self.weighting)
        tallies = backend.vote(codes, weights, len(classes))
        if self.shares:
            return (tallies / total_weight(weights, codes.shape[1]),)
        winners = tallies.argmax(axis=1)
        if is_portable(classes.dtype):
            return (backend.to_device(classes)[winners],)
        return (classes[backend.to_host(winners)],)


def ask(
    index: Index, queries: Array | None, k: int, settings: Settings, question: Question, like: Any
) -> tuple[Any, ...]:
    """Stream `queries` through `index`, and return the answers as the kind of array `like` is."""
    with contextlib.closing(index.search(queries, k, settings, question.query_bytes)) as batches:
        answers = (question.answer(batch, index.metric, index.lookup) for batch in batches)
        return gather(answers, len(index.rows if queries is None else queries), like)
