"""The reductions of regression: weighted means of the neighbours' targets."""

from dataclasses import dataclass

from ..arrays import Array
from ..index.reducing import Batch
from .sweep import Grid
from .weights import Weighting

# The copies of a query's targets that are alive at once.
TARGET_COPIES = 6


def _running_means(
    batch: Batch, targets: Array, weighting: Weighting, ks: tuple[int, ...]
) -> Array:
    """The means, (queries, `ks`, outputs), of the first k neighbours for each k.

    Terms are added in neighbour order. A query with no neighbours has a mean of NaN.
    """
    xp = batch.backend.xp
    weights = weighting.weigh(batch, ks[-1])
    if weights is not None:
        # 1/d can be large enough to overflow a product. A power of two keeps every bit.
        weights = xp.ldexp(weights, -xp.frexp(weights.max(axis=1, keepdims=True))[1])
    return batch.backend.means(batch.indices, batch.backend.resident(targets), weights, ks)


@dataclass(frozen=True)
class Mean:
    """The weighted mean of the neighbours' float64 targets."""

    targets: Array
    weighting: Weighting

    @property
    def calls_user_code(self) -> bool:
        return callable(self.weighting.rule)

    @property
    def query_bytes(self) -> int:
        return TARGET_COPIES * int(self.targets[:1].nbytes)

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        queries, k = batch.indices.shape
        means = _running_means(batch, self.targets, self.weighting, (k,))
        return (means.reshape(queries, *self.targets.shape[1:]),)


@dataclass(frozen=True)
class Means:
    """`Mean` for each cell of a grid, as an array of (queries, cells) and then the outputs."""

    targets: Array
    grid: Grid

    @property
    def calls_user_code(self) -> bool:
        return any(map(callable, self.grid.rules))

    @property
    def query_bytes(self) -> int:
        return (TARGET_COPIES + 2 * self.grid.size) * int(self.targets[:1].nbytes)

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        runs = self.grid.runs(batch.indices.shape[1])
        parts = [_running_means(batch, self.targets, weighting, ks) for weighting, ks in runs]
        shape = (len(batch.indices), self.grid.size, *self.targets.shape[1:])
        return (batch.backend.xp.concatenate(parts, axis=1).reshape(shape),)
