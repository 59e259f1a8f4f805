"""What can be asked of an index, each as a function from a batch of neighbours to results."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from ..arrays import Array, Namespace
from ..engine.batch import Batch
from ..engine.gather import Coded, Part
from ..inputs.foreign import is_portable
from ..inputs.labels import Labels
from .weights import Weighting, total_weight, vote_weights

# Up to this many classes, tallying them all is quicker than finding those that have a vote.
FEW_CLASSES = 128


@dataclass(frozen=True)
class Listing:
    """Distances, if wanted, and indices."""

    with_distances: bool
    query_bytes = 0

    def answer(self, batch: Batch) -> tuple[Array, ...]:
        if self.with_distances:
            return batch.distances, batch.indices
        return (batch.indices,)


@dataclass(frozen=True)
class Vote:
    """The winning class, or with `shares` each class's share of the vote."""

    labels: Labels
    weighting: Weighting
    shares: bool
    class_weights: Array | None = None

    @property
    def query_bytes(self) -> int:
        tallied = (
            len(self.labels.classes) if self.shares else min(len(self.labels.classes), FEW_CLASSES)
        )
        return 24 * tallied + int(self.labels.classes.itemsize)

    def answer(self, batch: Batch) -> tuple[Part, ...]:
        backend, classes = batch.backend, self.labels.classes
        xp, (queries, k) = backend.xp, batch.indices.shape
        codes = batch.take(self.labels.codes).astype(xp.int64)
        weights = vote_weights(self.weighting, self.class_weights, batch, codes)
        if self.shares:
            tallies, total = backend.vote(codes, weights, len(classes)), total_weight(weights, k)
            if self.class_weights is None:
                return (tallies / total,)
            silent = cast(Array, total) == 0  # every class ties, at no votes
            return (xp.where(silent, 1 / len(classes), tallies / xp.where(silent, 1.0, total)),)
        if len(classes) <= max(k, FEW_CLASSES):
            winners = backend.vote(codes, weights, len(classes)).argmax(axis=1)
        else:
            present, places = _classes_present(xp, codes)
            tallies = backend.vote(places, weights, k)
            winners = present[xp.arange(queries), tallies.argmax(axis=1)] * (
                tallies.max(axis=1) > 0
            )
        if is_portable(classes.dtype):
            return (batch.uploads.get(backend, classes)[winners],)
        return (Coded(classes, winners),)


def _classes_present(xp: Namespace, codes: Array) -> tuple[Array, Array]:
    """Each query's different codes in order, and the place there of each neighbour's.

    Tallying those places takes k numbers for a query, however many classes there are.
    """
    order, lines = xp.argsort(codes, axis=1), xp.arange(len(codes))[:, None]
    ordered = xp.take_along_axis(codes, order, axis=1)
    rising, present, places = (xp.zeros(codes.shape, xp.int64) for _ in range(3))
    rising[:, 1:] = xp.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1)
    present[lines, rising], places[lines, order] = ordered, rising
    return present, places


@dataclass(frozen=True)
class Votes:
    """A vote for each output: the winners as columns of one array, or an array of shares each."""

    votes: tuple[Vote, ...]

    @property
    def query_bytes(self) -> int:
        return sum(vote.query_bytes for vote in self.votes)

    def answer(self, batch: Batch) -> tuple[Array, ...]:
        parts = (vote.answer(batch)[0] for vote in self.votes)
        answers = tuple(part.decoded() if isinstance(part, Coded) else part for part in parts)
        return answers if self.votes[0].shares else (np.stack(answers, axis=1),)


@dataclass(frozen=True)
class Mean:
    """The weighted mean of the neighbours' float64 targets, added in neighbour order."""

    targets: Array
    weighting: Weighting

    @property
    def query_bytes(self) -> int:
        return 4 * int(self.targets[:1].nbytes)

    def answer(self, batch: Batch) -> tuple[Array, ...]:
        xp, (queries, k) = batch.backend.xp, batch.indices.shape
        weights = self.weighting.weigh(batch)
        if weights is not None:
            # 1/d can be large enough to overflow a product. A power of two keeps every bit.
            weights = xp.ldexp(weights, -xp.frexp(weights.max(axis=1, keepdims=True))[1])
        sums = xp.zeros((queries, self.targets[:1].size))
        for column in range(k):  # one at a time, as there may be thousands of outputs
            values = batch.take(self.targets, slice(column, column + 1)).reshape(sums.shape)
            sums += values if weights is None else values * weights[:, column : column + 1]
        return ((sums / total_weight(weights, k)).reshape(queries, *self.targets.shape[1:]),)
