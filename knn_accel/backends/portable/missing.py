"""The matrix products that bound rdists between rows with missing values.

The names are those of `screen`. A pair's level is the mean of (a−b)² over the c columns that both
have, which is rdist · scale² / d. Let m and n mark the values that a and b have, with zeros in
their holes, and let A and B be the sums of a² and b² over the shared columns. Then

    [m, (1−ε)a², −2a, 1] · [(1−ε)b², n, b, floor]  =  c · level − ε(A + B) + floor,    m · n = c.

Apart from `floor`, the 3d terms of the first product add up to at most 2(A + B) in size. Rounding
the operands costs (2u + u²)(A + B) in the terms with a·b, and u(A + B) in the others. Adding costs
(3d+1)v/(1 − (3d+1)v) · 2(A + B). The second product is exact. The quotient, `score`, costs one more
rounding of at most 2v(A + B), and float64 costs (2d + 40) · 2⁻⁵³ · (A + B), as in `screen`. All of
that is below ε(A + B) for the ε that `Precision.slack` gives for 3d + 2 features, if ε < ¼.

Underflow is as in `screen`, for three times the terms, so it moves the product by less than
`floor`. The rounding of `floor` itself is less than `floor` too. With P and Q the greatest a² and
b², A + B ≤ c(P + Q), and c ≥ 1. So

    lower = score − 3·floor  ≤  level  ≤  score + 2ε(P + Q) + floor  ≤  upper,

where upper = lower + 2ε(P + Q) + 6·floor has the form that `Screen.uppers` computes.

Rows with no column in common score floor / 0, which is infinity, and so is their level.
"""

import numpy as np

from knn_accel.arrays import Array, Namespace
from knn_accel.metrics import UNRELATED, Metric, resolve_metric

from ..frame import WILD_SQUARED_NORM, Frame, choose_frame
from .screen import Operand, Precision, Screen

# The blocks of an operand: one for each of a², b² and a·b.
BLOCKS = 3
# `Screen` counts its floor once below a score. Here that is three of the floors above.
FLOORS = 3


def frame_with_holes(sample: Array) -> Frame:
    """`choose_frame` for a sample with NaN, each of which stands for its column's median."""
    is_missing = np.isnan(sample)
    middles = np.count_nonzero(~is_missing, axis=0) // 2
    medians = np.sort(sample, axis=0)[middles, np.arange(sample.shape[1])]  # NaN sorts last
    return choose_frame(np.where(is_missing, medians, sample), resolve_metric("euclidean", 2))


class SharedScreen(Screen):
    """An operand's `squared_norms` are the greatest squares, P or Q."""

    def __init__(self, xp: Namespace, metric: Metric, frame: Frame, precision: Precision) -> None:
        super().__init__(xp, metric, frame, precision)
        self.features = len(frame.centre)
        terms = BLOCKS * self.features + 2
        self.slack = precision.slack(terms)
        self.lift = terms * 2.0**-72 + frame.underflow
        self.floor = FLOORS * self.lift

    def _block(self, matrix: Array, number: int) -> Array:
        return matrix[:, number * self.features : (number + 1) * self.features]

    def _side(self, points: Array, marks_block: int, squares_block: int) -> Operand:
        xp = self.xp
        is_missing = xp.isnan(points)
        framed = points - self.frame.centre
        framed *= self.frame.scale
        xp.copyto(framed, 0.0, where=is_missing)
        peaks = xp.abs(framed).max(axis=1)
        greatest = peaks * peaks
        wild = ~(greatest * self.features < WILD_SQUARED_NORM)
        xp.copyto(framed, 0.0, where=wild[:, None])
        matrix = xp.empty((len(points), BLOCKS * self.features + 1), self.dtype)
        self._block(matrix, marks_block)[...] = ~is_missing
        self._block(matrix, 2)[...] = framed
        framed *= framed
        framed *= 1 - self.slack
        self._block(matrix, squares_block)[...] = framed
        return Operand(matrix, xp.where(wild, 0.0, greatest), wild)

    def queries(self, points: Array) -> Operand:
        side = self._side(points, marks_block=0, squares_block=1)
        self._block(side.matrix, 2)[...] *= -2
        side.matrix[:, -1] = 1
        return side

    def rows(self, points: Array) -> Operand:
        side = self._side(points, marks_block=1, squares_block=0)
        side.matrix[:, -1] = self.lift
        return side

    def scores(self, queries: Operand, rows: Operand) -> Array:
        scores = super().scores(queries, rows)
        scores /= self._block(queries.matrix, 0) @ self._block(rows.matrix, 1).T
        return scores

    def levels(self, rdists: Array) -> Array:
        return self.xp.where(rdists < UNRELATED, super().levels(rdists) / self.features, np.inf)

    def offsets(self, queries: Operand) -> Array:
        return self.xp.where(queries.wild, -np.inf, -self.floor)
