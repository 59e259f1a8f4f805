"""What can be asked of an index, each as a function from a batch of neighbours to results."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..arrays import Array, Namespace
from ..engine.batch import Batch
from ..engine.gather import Coded, Part
from ..inputs.foreign import is_portable
from ..inputs.labels import Labels
from .weights import Weighting, total_weight, vote_weights

# Up to this many classes, tallying them all is quicker than finding those that have a vote.
FEW_CLASSES = 128
# The index that users see in a place that no row takes.
ABSENT = -1


@dataclass(frozen=True)
class Listing:
    """Distances, if wanted, and indices."""

    with_distances: bool
    query_bytes = 0

    def answer(self, batch: Batch) -> tuple[Array, ...]:
        indices = batch.indices
        if batch.present is not None:
            indices = np.where(batch.present, indices, ABSENT)
        return (batch.distances, indices) if self.with_distances else (indices,)


@dataclass(frozen=True)
class Vote:
    """The winning class, or with `shares` each class's share of the vote."""

    labels: Labels
    weighting: Weighting
    shares: bool
    class_weights: Array | None = None
    outcomes: Array | None = None
    """The classes, and then what a query with no neighbours gets. Without this, it is an error."""

    def numbered(self) -> "Vote":
        """With each class's code for its name, which any type of label can be scored by."""
        count = len(self.labels.classes) + 1
        return replace(self, outcomes=np.arange(count, dtype=np.min_scalar_type(-count)))

    @property
    def query_bytes(self) -> int:
        tallied = (
            len(self.labels.classes) if self.shares else min(len(self.labels.classes), FEW_CLASSES)
        )
        return 24 * tallied + int(self.labels.classes.itemsize)

    def answer(self, batch: Batch) -> tuple[Part, ...]:
        codes = batch.take(self.labels.codes).astype(np.int64)
        weights = vote_weights(self.weighting, self.class_weights, batch, codes)
        if self.shares:
            return (self._shares(batch, codes, weights),)
        winners = self._winners(batch, codes, weights)
        if batch.present is not None and not batch.present[:, 0].all():
            self._check_outlier_label(batch.span.start + int(batch.present[:, 0].argmin()))
            winners = np.where(batch.present[:, 0], winners, len(self.labels.classes))
        outcomes = self.labels.classes if self.outcomes is None else self.outcomes
        if is_portable(outcomes.dtype):
            return (batch.uploads.get(batch.backend, outcomes)[winners],)
        return (Coded(outcomes, winners),)

    def _check_outlier_label(self, query: int) -> None:
        if self.outcomes is None:
            raise ValueError(
                f"Query {query} has no neighbours to vote. Widen the search, or tell predict what "
                "such a query gets, with outlier_label=."
            )

    def _shares(self, batch: Batch, codes: Array, weights: Array | None) -> Array:
        """A query with no neighbours has no shares: they are all 0."""
        xp, class_count = batch.backend.xp, len(self.labels.classes)
        if not class_count:  # every row has been removed
            return np.zeros((len(codes), 0))
        tallies = batch.backend.vote(codes, weights, class_count)
        total = total_weight(weights, codes.shape[1])
        if self.class_weights is None and batch.present is None:
            return tallies / total
        has_no_votes = cast(Array, total) == 0  # every class ties
        shares = xp.where(
            has_no_votes, 1 / class_count, tallies / xp.where(has_no_votes, 1.0, total)
        )
        return shares if batch.present is None else shares * batch.present[:, :1]

    def _winners(self, batch: Batch, codes: Array, weights: Array | None) -> Array:
        backend, class_count = batch.backend, max(len(self.labels.classes), 1)
        xp, (queries, k) = backend.xp, codes.shape
        if class_count <= max(k, FEW_CLASSES):
            return backend.vote(codes, weights, class_count).argmax(axis=1)
        voted_for, places = _classes_present(xp, codes)
        tallies = backend.vote(places, weights, k)
        winners = voted_for[xp.arange(queries), tallies.argmax(axis=1)]
        return xp.where(tallies.max(axis=1) > 0, winners, 0)


def with_outlier_label(classes: Array, label: Any) -> Array:
    """A vote's `outcomes`, in the dtype of the classes if that can hold the label."""
    if np.ndim(label):
        raise TypeError(f"outlier_label must be one label, got {label!r}.")
    added = np.array([label])
    kinds = {classes.dtype.kind, added.dtype.kind}
    if len(kinds) == 1 or kinds <= set("iuf"):
        with np.errstate(invalid="ignore"):
            for dtype in (classes.dtype, np.result_type(classes, added)):
                outcomes = np.concatenate([classes.astype(dtype), added.astype(dtype)])
                holds_label = outcomes[-1] == added[0] or (dtype.kind == "f" and label != label)
                if holds_label and (outcomes[:-1].astype(classes.dtype) == classes).all():
                    return outcomes
    return np.fromiter([*classes.tolist(), label], object)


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
