"""Weighted means in array code."""

import numpy as np

from knn_accel.arrays import Array, Namespace, spans

# The host adds up about this many weighted targets at a time. There may be thousands of outputs.
CHUNK_TARGETS = 2**15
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


def running_means(
    xp: Namespace, indices: Array, targets: Array, weights: Array | None, ks: tuple[int, ...]
) -> Array:
    """`Backend.means`."""
    with np.errstate(over="ignore", invalid="ignore"):
        means = _scaled_means(xp, indices, targets, weights, ks, 1.0)
        has_overflowed = xp.isinf(means)  # such a sum stays infinite, as no term is
        if not has_overflowed.any():
            return means
        shrunken = _scaled_means(xp, indices, targets, weights, ks, SHRINK)
        return xp.where(has_overflowed, enlarged(xp, shrunken), means)


def _scaled_means(
    xp: Namespace,
    indices: Array,
    targets: Array,
    weights: Array | None,
    ks: tuple[int, ...],
    scale: float,
) -> Array:
    queries, outputs = len(indices), targets[:1].size
    sums = xp.zeros((queries, 1, outputs))
    totals = xp.zeros((queries, 1, 1))
    step = max(1, CHUNK_TARGETS // max(sums.size, 1)) if xp is np else 1
    means = []
    for columns in spans(ks[-1], step):
        width = columns.stop - columns.start
        terms = targets[indices[:, columns]].reshape(queries, width, outputs)
        if scale != 1:
            terms *= scale
        shares = xp.full((queries, width, 1), 1.0) if weights is None else weights[:, columns, None]
        sums = _running_totals(xp, terms if weights is None else terms * shares, sums[:, -1:])
        totals = _running_totals(xp, shares.copy(), totals[:, -1:])
        if wanted := [k - 1 - columns.start for k in ks if columns.start < k <= columns.stop]:
            chosen = slice(None) if wanted == [*range(width)] else wanted
            means.append(sums[:, chosen] / totals[:, chosen])
    return means[0] if len(means) == 1 else xp.concatenate(means, axis=1)
