"""The reductions of regression: weighted means of the neighbours' targets."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Namespace, spans
from ..index.reducing import Batch
from .sweep import Grid
from .weights import Weighting

# The host adds up about this many weighted targets at a time. There may be thousands of outputs.
CHUNK_TARGETS = 2**15
# The copies of a query's targets that are alive at once.
TARGET_COPIES = 6
# Weights are at most 1, so no sum of fewer than 2⁶⁴ targets overflows once they are scaled by this.
SHRINK = 2.0**-64
LARGEST = float(np.finfo(np.float64).max)


def _running_totals(xp: Namespace, terms: Array, before: Array) -> Array:
    """Sums along the second axis, one term after another, which start from `before`."""
    terms[:, :1] += before
    return np.add.accumulate(terms, axis=1) if xp is np else terms  # a GPU takes one column


def enlarged(xp: Namespace, shrunken_means: Array) -> Array:
    """Means of targets that were scaled by SHRINK. Rounding may have carried one past them all."""
    return xp.minimum(xp.maximum(shrunken_means, -LARGEST * SHRINK), LARGEST * SHRINK) / SHRINK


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
    with np.errstate(over="ignore", invalid="ignore"):
        means = _scaled_means(batch, targets, weights, ks, 1.0)
        has_overflowed = xp.isinf(means)  # such a sum stays infinite, as no term is
        if not has_overflowed.any():
            return means
        shrunken = _scaled_means(batch, targets, weights, ks, SHRINK)
        return xp.where(has_overflowed, enlarged(xp, shrunken), means)


def _scaled_means(
    batch: Batch, targets: Array, weights: Array | None, ks: tuple[int, ...], scale: float
) -> Array:
    xp, queries, outputs = batch.backend.xp, len(batch.indices), targets[:1].size
    sums = xp.zeros((queries, 1, outputs))
    totals = xp.zeros((queries, 1, 1))
    step = max(1, CHUNK_TARGETS // max(sums.size, 1)) if xp is np else 1
    means = []
    for columns in spans(ks[-1], step):
        width = columns.stop - columns.start
        terms = batch.take(targets, columns).reshape(queries, width, outputs)
        if scale != 1:
            terms *= scale
        shares = xp.full((queries, width, 1), 1.0) if weights is None else weights[:, columns, None]
        sums = _running_totals(xp, terms if weights is None else terms * shares, sums[:, -1:])
        totals = _running_totals(xp, shares.copy(), totals[:, -1:])
        if wanted := [k - 1 - columns.start for k in ks if columns.start < k <= columns.stop]:
            chosen = slice(None) if len(wanted) == width else wanted
            means.append(sums[:, chosen] / totals[:, chosen])
    return means[0] if len(means) == 1 else xp.concatenate(means, axis=1)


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
        runs = self.grid.runs()
        parts = [_running_means(batch, self.targets, weighting, ks) for weighting, ks in runs]
        shape = (len(batch.indices), self.grid.size, *self.targets.shape[1:])
        return (batch.backend.xp.concatenate(parts, axis=1).reshape(shape),)
