"""What the drop-ins ask beyond `KNN`: several votes at once, and means of targets."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..index import Batch
from ..metrics import Metric
from ..queries import Lookup, Vote, neighbour_weights
from ..weights import Weighting, total_weight


@dataclass(frozen=True)
class Votes:
    """A vote for each output: the winners as columns of one array, or an array of shares each."""

    votes: tuple[Vote, ...]

    @property
    def query_bytes(self) -> int:
        return sum(vote.query_bytes for vote in self.votes)

    def answer(self, batch: Batch, metric: Metric, lookup: Lookup) -> tuple[Array, ...]:
        answers = tuple(vote.answer(batch, metric, lookup)[0] for vote in self.votes)
        return answers if self.votes[0].shares else (np.stack(answers, axis=1),)


@dataclass(frozen=True)
class Mean:
    """The weighted mean of the neighbours' float64 targets, added in neighbour order."""

    targets: Array
    weighting: Weighting

    @property
    def query_bytes(self) -> int:
        return 4 * int(self.targets[:1].nbytes)

    def answer(self, batch: Batch, metric: Metric, lookup: Lookup) -> tuple[Array, ...]:
        xp, (queries, k) = batch.backend.xp, batch.indices.shape
        weights = neighbour_weights(batch, metric, self.weighting)
        if weights is not None:
            # 1/d can be large enough to overflow a product. A power of two keeps every bit.
            weights = xp.ldexp(weights, -xp.frexp(weights.max(axis=1, keepdims=True))[1])
        sums = xp.zeros((queries, self.targets[:1].size))
        for column in range(k):  # one at a time, as there may be thousands of outputs
            neighbour = batch._replace(indices=batch.indices[:, column : column + 1])
            values = lookup(neighbour, self.targets).reshape(sums.shape)
            sums += values if weights is None else values * weights[:, column : column + 1]
        return ((sums / total_weight(weights, k)).reshape(queries, *self.targets.shape[1:]),)
