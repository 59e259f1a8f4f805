"""Lower bounds on the rdists between sparse points, from the columns that they share.

With a row's *size* A, and a sum S over the shared columns, in exact arithmetic:

| Primitive | A          | S                             | Rdist                            |
| --------- | ---------- | ----------------------------- | ------------------------------- |
| SQUARES   | Σ x²       | Σ q·x                         | Aq + Ax − 2S, halved for cosine |
| ABSOLUTES | Σ abs(x)   | Σ of the lesser, if same sign | Aq + Ax − 2S                    |
| PRODUCTS  | Σ x²       | Σ q·x                         | −S                              |
| UNEQUAL   | its length | how many they are             | at least Aq + Ax − 2S           |
| SETS      | its length | how many they are             | (Aq + Ax − 2S) / (Aq + Ax − S)  |

A zero vector under cosine is at 1 from every row, like a unit vector that shares no column. So it
is given size 1.

Let n be the two rows' lengths together, u = 2⁻⁵³, and M = Aq + Ax, or √(Aq·Ax) for PRODUCTS. The
terms of 2S have magnitudes that add up to at most M (those of S, for PRODUCTS). In any order, then,
the sizes and S err by at most n·u·M each. The contract's rdist is at most 2M, and errs by at most
(n + 3)·u of that. With a few steps to combine them, (4n + 16)·u·M covers all. Underflow costs each
term under 2⁻¹⁰⁷⁴, for which `UNDERFLOW` is taken off the rdist, and added to a size below a root.

Sums of whole numbers below 2⁵³ do not err at all, and then the bound is the rdist itself.
"""

from collections.abc import Callable

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.compressed import owners_of
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import Metric, Primitive

from .inverted import Inverted

VALUE_ERROR, FIXED_ERROR = 2.0**-51, 2.0**-49
UNDERFLOW = 2.0**-1000
# Sizes up to this are added exactly, if they are whole. Those beyond the next might overflow.
LARGEST_WHOLE_SIZE, LARGEST_SIZE = 2.0**50, 2.0**1000
# A column that at least one row in this many has is also held as a dense line.
FREQUENT_ROWS = 10


def has_screen(metric: Metric) -> bool:
    return metric.primitive not in (Primitive.MAXIMUM, Primitive.POWERS)


def screened_values(metric: Metric, values: Array) -> Array:
    return np.ones(len(values)) if metric.primitive.counts else values


def sizes_of(metric: Metric, points: SparseRows) -> Array:
    if metric.unit_rows:
        return np.ones(points.count)
    values = screened_values(metric, points.data)
    with np.errstate(over="ignore", under="ignore"):
        terms = values * values if metric.primitive.has_product_form else abs(values)
    return np.bincount(owners_of(points.offsets), terms, points.count).astype(np.float64)


def is_whole(metric: Metric, values: Array) -> bool:
    """Whether rdists between such values are whole numbers, or for SETS their ratios."""
    return metric.primitive.counts or (not metric.unit_rows and bool((values % 1 == 0).all()))


def _overlaps(queries: Array, rows: Array) -> Array:
    """The lesser magnitude of each two values that have the same sign, and else 0."""
    return np.clip(rows * np.sign(queries), 0, abs(queries))


class SparseScreen:
    """The bounds for one block."""

    def __init__(self, points: SparseRows, inverted: Inverted) -> None:
        self.metric = metric = inverted.metric
        self.inverted = inverted
        self.longest = points.max_stored
        self.sizes = sizes_of(metric, points)
        self.is_whole = is_whole(metric, points.data)
        postings = inverted.postings
        self.postings = postings.with_data(screened_values(metric, postings.data))
        frequent = np.flatnonzero(postings.lengths * FREQUENT_ROWS >= points.count)
        self.lines = np.full(postings.count + 1, -1)
        self.lines[frequent] = np.arange(len(frequent))
        self.frequent = self.postings.take(frequent).to_array()
        self.matrix = self.postings.values

    @property
    def nbytes(self) -> int:
        arrays = self.sizes, self.lines, self.frequent, self.postings.data
        return sum(array.nbytes for array in arrays)

    def _shared_sums(self, queries: SparseRows) -> Array:
        """S, as (queries, rows)."""
        places, is_found = self.inverted.find(queries.columns)
        owners = owners_of(queries.offsets)
        values = screened_values(self.metric, queries.data)
        lines = self.lines[places]
        frequent = np.flatnonzero(is_found & (lines >= 0))
        rare = np.flatnonzero(is_found & (lines < 0))
        weights = np.zeros((queries.count, len(self.frequent)))
        weights[owners[frequent], lines[frequent]] = values[frequent]
        offsets = np.searchsorted(rare, queries.offsets)
        terms = SparseRows(values[rare], places[rare], offsets, max(1, self.postings.count))
        if self.metric.primitive is Primitive.ABSOLUTES:
            sums = self._frequent_overlaps(weights)
            self._add_rare(sums, terms, _overlaps)
        else:
            sums = weights @ self.frequent
            self._add_rare(sums, terms, np.multiply)
        return sums

    def _frequent_overlaps(self, weights: Array) -> Array:
        sums = np.zeros((len(weights), len(self.sizes)))
        for owner, line in zip(*np.nonzero(weights), strict=True):
            weight = weights[owner, line]
            if weight > 0:
                sums[owner] += self.frequent[line].clip(0, weight)
            else:
                sums[owner] -= self.frequent[line].clip(weight, 0)
        return sums

    def _add_rare(self, sums: Array, terms: SparseRows, term: Callable[..., Array]) -> None:
        owners, width = owners_of(terms.offsets), sums.shape[1]
        # A rare column has few postings, so those of a span are at most as many as the sums.
        for span in spans(len(owners), FREQUENT_ROWS * terms.count):
            postings = self.matrix[terms.columns[span]]
            lengths = np.diff(postings.indptr)
            added = term(np.repeat(terms.data[span], lengths), postings.data)
            cells = np.repeat(owners[span] * width, lengths)
            cells += postings.indices
            np.add.at(sums.ravel(), cells, added)

    def lower_bounds(self, queries: SparseRows) -> tuple[Array, bool]:
        """The bounds, as (queries, rows), and whether they are the rdists themselves."""
        metric, primitive = self.metric, self.metric.primitive
        sizes = sizes_of(metric, queries)[:, None]
        largest = max(sizes.max(), self.sizes.max())
        if largest > LARGEST_SIZE:
            return np.full((queries.count, len(self.sizes)), -np.inf), False
        is_exact = (
            self.is_whole and largest <= LARGEST_WHOLE_SIZE and is_whole(metric, queries.data)
        )
        error = VALUE_ERROR * (queries.max_stored + self.longest) + FIXED_ERROR
        error, underflow = (0.0, 0.0) if is_exact else (error, UNDERFLOW)
        bounds = self._shared_sums(queries)
        if primitive is Primitive.SETS:
            either = sizes + self.sizes - bounds
            return (either - bounds) / np.maximum(either, 1.0), True
        if primitive is Primitive.PRODUCTS:
            bounds += error * np.sqrt(sizes + underflow) * np.sqrt(self.sizes + underflow)
            return np.subtract(0.0 - underflow, bounds, out=bounds), is_exact
        if metric.unit_rows:
            return np.subtract(1 - error - underflow, bounds, out=bounds), False
        bounds *= -2
        bounds += (1 - error) * self.sizes
        bounds += (1 - error) * sizes - underflow
        return bounds, is_exact and primitive is not Primitive.UNEQUAL
