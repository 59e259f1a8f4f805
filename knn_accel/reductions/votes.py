"""The reductions of classification: votes among the neighbours' classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..backends.portable.vote import FEW_CLASSES
from ..backends.protocol import Ballots
from ..core.devices import is_portable
from ..index.gather import Coded, Part, decoded
from ..index.reducing import Batch
from ..inputs.labels import Labels
from .weights import Weighting, vote_weights


def _no_votes(query: int) -> ValueError:
    return ValueError(
        f"Query {query} has no neighbours to vote. Widen the search, or tell predict what such a "
        "query gets, with outlier_label=."
    )


@dataclass(frozen=True)
class Vote:
    """The winning class, or with `shares` each class's share of the vote."""

    labels: Labels
    weighting: Weighting
    shares: bool
    class_weights: Array | None = None
    outcomes: Array | None = None
    """The classes, and then what a query with no neighbours gets. Without this, it is an error."""

    @property
    def calls_user_code(self) -> bool:
        return callable(self.weighting.rule)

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

    def reduce(self, batch: Batch) -> tuple[Part, ...]:
        codes = batch.take(self.labels.codes).astype(np.int64)
        weights = vote_weights(self.weighting, self.class_weights, batch, codes)
        if self.shares:
            return (self._shares(batch, codes, weights),)
        winners = batch.backend.elect(Ballots(codes, weights, max(len(self.labels.classes), 1)))
        if batch.present is not None:
            has_votes = batch.present[:, 0]
            if self.outcomes is None and not has_votes.all():
                raise _no_votes(batch.span.start + int(has_votes.argmin()))
            winners = batch.backend.xp.where(has_votes, winners, len(self.labels.classes))
        outcomes = self.labels.classes if self.outcomes is None else self.outcomes
        if is_portable(outcomes.dtype):
            return (batch.backend.resident(outcomes)[winners],)
        return (Coded(outcomes, winners),)

    def _shares(self, batch: Batch, codes: Array, weights: Array | None) -> Array:
        """A query with no neighbours has no shares: they are all 0."""
        xp, class_count = batch.backend.xp, len(self.labels.classes)
        if not class_count:  # every row has been removed
            return xp.zeros((len(codes), 0))
        tallies = batch.backend.vote(Ballots(codes, weights, class_count))
        if weights is None:
            return tallies / codes.shape[1]
        total = batch.backend.vote(Ballots(xp.zeros(codes.shape, np.int64), weights, 1))
        if self.class_weights is None and batch.present is None:
            return tallies / total
        has_no_votes = total == 0  # every class ties
        shares = xp.where(
            has_no_votes, 1 / class_count, tallies / xp.where(has_no_votes, 1.0, total)
        )
        return shares if batch.present is None else shares * batch.present[:, :1]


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


@dataclass(frozen=True)
class Votes:
    """A vote for each output: the winners as columns of one array, or an array of shares each."""

    votes: tuple[Vote, ...]

    @property
    def calls_user_code(self) -> bool:
        return self.votes[0].calls_user_code

    @property
    def query_bytes(self) -> int:
        return sum(vote.query_bytes for vote in self.votes)

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        answers = tuple(decoded(vote.reduce(batch)[0]) for vote in self.votes)
        return answers if self.votes[0].shares else (np.stack(answers, axis=1),)
