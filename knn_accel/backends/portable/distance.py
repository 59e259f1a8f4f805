"""The contract's float64 formula in array code.

Features lie along the first axis, so that each step of the fixed summation order is one long
elementwise add. `sum` and `einsum` are no use here: their order depends on layout and library.
"""

from collections.abc import Callable
from typing import Any, assert_never

import numpy as np

from knn_accel.arrays import Array, Namespace, spans
from knn_accel.core.rows import Rows
from knn_accel.metrics import (
    MOST_BITS,
    NEARLY_ORTHOGONAL,
    PARTIAL_SUMS,
    RESCALE,
    SAFE_SQUARED_NORM,
    UNRELATED,
    Metric,
    Primitive,
)

# With so few partial sums, a Python step for each eight features would take all the time. NumPy
# defines `accumulate` as one step after another, so there it can take a slab of features at once.
FEW_SUMS, SLAB_FEATURES = 128, 1024
# Masks of this many features take as much memory as the float64 terms of eight.
SHARING_FEATURES = 64
BYTE_COUNTS = np.bitwise_count(np.arange(256)).astype(np.float64)


def _reduce(terms: Callable[[slice], Array], features: int, combine: Any) -> Array:
    """Combine `terms` of each eight features in the contract's order. They are overwritten."""
    partial, done = terms(slice(0, PARTIAL_SUMS)), PARTIAL_SUMS
    if isinstance(partial, np.ndarray) and partial.size <= FEW_SUMS:
        whole = features - features % PARTIAL_SUMS
        for slab in spans(whole, SLAB_FEATURES, done):
            steps = terms(slab).reshape(-1, *partial.shape)
            combine(partial, steps[0], out=steps[0])
            partial, done = combine.accumulate(steps)[-1], slab.stop
    for block in spans(features, PARTIAL_SUMS, done):
        head = partial[: block.stop - block.start]
        combine(head, terms(block), out=head)
    for gap in (1, 2, 4):  # a partial sum that no feature reached would add nothing
        right = partial[gap :: 2 * gap]
        left = partial[:: 2 * gap][: len(right)]
        combine(left, right, out=left)
    return partial[0]


def _power(xp: Namespace, gaps: Array, metric: Metric) -> Array:
    return metric.raised(gaps) if metric.whole_power else xp.power(gaps, metric.p, out=gaps)


def _bit_terms(xp: Namespace, metric: Metric, queries: Array, rows: Array) -> Array:
    counts = xp.asarray(BYTE_COUNTS)
    left, right = (
        (side if metric.packed else side != 0).astype(np.uint8) for side in (queries, rows)
    )
    either = counts[left | right]
    return (
        either
        - counts[left & right]
        + either * (MOST_BITS if metric.primitive is Primitive.SETS else 0)
    )


def _squared_norms(xp: Namespace, points: Array) -> Array:
    columns = points.T
    return _reduce(lambda block: columns[block] * columns[block], len(columns), xp.add)


def as_points(xp: Namespace, rows: Array, metric: Metric) -> Array:
    """A float64 copy of `rows`, normalised for cosine. There a zero vector becomes NaNs."""
    points = rows.astype(xp.float64, order="C")
    if metric.unit_rows:
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            squared = _squared_norms(xp, points)
            large, small = squared > SAFE_SQUARED_NORM, squared < 1 / SAFE_SQUARED_NORM
            if (large | small).any():
                points *= xp.where(large, 1 / RESCALE, xp.where(small, RESCALE, 1.0))[:, None]
                squared = _squared_norms(xp, points)
            points /= xp.sqrt(squared)[:, None]
    return points


def _shared_rdists(xp: Namespace, queries: Array, rows: Array) -> Array:
    """SHARED_SQUARES. A column that either side lacks adds 0 to its partial sum."""
    features = len(queries)
    shared: Any = features

    def terms(block: slice) -> Array:
        nonlocal shared
        gaps = queries[block] - rows[block]
        is_missing = xp.isnan(gaps)
        shared = shared - is_missing.sum(0)
        return xp.where(is_missing, 0.0, xp.multiply(gaps, gaps, out=gaps))

    with np.errstate(under="ignore"):
        total = _reduce(terms, features, xp.add)
        return xp.where(shared == 0, UNRELATED, total * (features / xp.maximum(shared, 1)))


def _cosine_rdists(xp: Namespace, totals: Array, queries: Array, rows: Array) -> Array:
    """From the sums of squared gaps, which are NaN for a zero vector."""
    rdists = xp.where(xp.isnan(totals), 1.0, xp.minimum(totals * 0.5, 2.0))
    # Asking a GPU whether any pair is that near to 1 would make it wait.
    if xp is np and not (abs(rdists - 1) <= NEARLY_ORTHOGONAL).any():
        return rdists
    shares_a_column = xp.zeros(rdists.shape, bool)
    for block in spans(len(queries), SHARING_FEATURES):
        shares_a_column |= ((queries[block] != 0) & (rows[block] != 0)).any(axis=0)
    return xp.where(shares_a_column, rdists, 1.0)


def exact_rdists(xp: Namespace, metric: Metric, queries: Array, rows: Array) -> Array:
    """Rdists between points whose first axis is the features and whose other axes broadcast."""
    primitive = metric.primitive
    if primitive is Primitive.SHARED_SQUARES:
        return _shared_rdists(xp, queries, rows)

    def terms(block: slice) -> Array:
        if primitive is Primitive.PRODUCTS:
            return queries[block] * rows[block]
        if primitive is Primitive.UNEQUAL:
            return (queries[block] != rows[block]).astype(xp.float64)
        if primitive is Primitive.BITS or primitive is Primitive.SETS:
            return _bit_terms(xp, metric, queries[block], rows[block])
        gaps = queries[block] - rows[block]
        match primitive:
            case Primitive.SQUARES:
                return xp.multiply(gaps, gaps, out=gaps)
            case Primitive.ABSOLUTES | Primitive.MAXIMUM:
                return xp.abs(gaps, out=gaps)
            case Primitive.POWERS:
                return _power(xp, xp.abs(gaps, out=gaps), metric)
        assert_never(primitive)

    combine = xp.maximum if primitive is Primitive.MAXIMUM else xp.add
    with np.errstate(under="ignore"):
        total = _reduce(terms, len(queries), combine)
        if metric.unit_rows:
            return _cosine_rdists(xp, total, queries, rows)
    if primitive is Primitive.SETS:
        return total % MOST_BITS / xp.maximum(total // MOST_BITS, 1.0)
    return 0.0 - total if primitive is Primitive.PRODUCTS else total


def own_rdists(metric: Metric, rows: Rows) -> Array:
    """Each row's rdist from itself."""
    points = as_points(np, rows.to_array(), metric).T
    return exact_rdists(np, metric, points, points)
