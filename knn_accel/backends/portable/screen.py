"""A matrix product that bounds rdists from both sides.

Let a and b be a framed query and row, A = ‖a‖², B = ‖b‖², d the number of features, u the relative
error in an operand of the product and v that of one addition in it. "Level" is an rdist in the
frame's units: rdist · scale², doubled for cosine.

Squared distances. The product [−2a, 1] · [b, (1−ε)B] gives `score`. Against the level,
A + score + εB errs by at most

    (2u + u²) · 2‖a‖‖b‖ + uB          from rounding the operands,
    (d+1)v/(1 − (d+1)v) · (2‖a‖‖b‖ + B)  from adding in any order,
    (2d + 32) · 2⁻⁵³ · (A + B)          from float64: centring, norms, and the exact formula itself.

As 2‖a‖‖b‖ ≤ A + B, the sum is below ε(A + B) for the ε of `Precision.slack`, given ε < ¼. So

    lower = score + (1−ε)A − floor  ≤  level  ≤  lower + 2ε(A + B) + 2·floor = upper.

Inner products. The same terms add up to less than ε‖a‖‖b‖, and [−a, −ε‖a‖] · [b, ‖b‖] gives

    lower = score − floor  ≤  level  ≤  lower + 2ε‖a‖‖b‖ + 2·floor = upper.

Cosine. A zero vector stands for a unit vector along an axis of its own, which is at rdist 1 from
every row, another zero vector included. That axis adds scale² to its A or B and nothing to any
product, so the terms above hold as they are. A computed unit vector's squared norm is within
(d + 4) · 2⁻⁵³ of 1, which moves such a level by that share of scale² ≤ A + B. Setting the rdist
of rows that share no column to 1 moves a level by no more. The formula's clamp
at 2 lowers a level by as small a share of itself, and a level is at most 2(A + B). ε has d · 2⁻⁵²
+ 2⁻⁴⁸ to spare beyond the float64 line above, and the unused part of its 3v a feature, for both.

Underflow, even if flushed to zero, costs each operand and each product at most 2⁻¹²⁶. A lost
operand is multiplied by at most 2⁵¹ (see WILD_SQUARED_NORM), so (d+2) · 2⁻⁷² covers it all. `floor`
is that plus the exact formula's own underflow.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, Namespace
from knn_accel.metrics import Metric, Primitive

from ..frame import WILD_SQUARED_NORM, Frame


class Precision(NamedTuple):
    """What a matrix product in `dtype` may lose on a device."""

    dtype: type
    operand_error: float
    addition_error: float

    def slack(self, features: int) -> float:
        """ε above."""
        per_feature = 3 * self.addition_error + 2.0**-51
        return 4 * self.operand_error + (features + 2) * per_feature + 2.0**-47


FLOAT32 = Precision(np.float32, 2.0**-24, 2.0**-24)
# Tensor cores keep 10 fraction bits of a float32 operand, and may truncate both it and their sums.
TF32 = Precision(np.float32, 2.0**-10, 2.0**-22)
FLOAT64 = Precision(np.float64, 2.0**-53, 2.0**-53)


class Operand(NamedTuple):
    """One side of the product."""

    matrix: Array
    squared_norms: Array
    wild: Array


class Screen:
    """Bounds on the level of every pair of a block of queries and a slab of rows."""

    def __init__(self, xp: Namespace, metric: Metric, frame: Frame, precision: Precision) -> None:
        features = len(frame.centre)
        self.xp, self.metric, self.frame, self.dtype = xp, metric, frame, precision.dtype
        self.products = metric.primitive is Primitive.PRODUCTS
        self.slack = precision.slack(features)
        self.floor = (features + 2) * 2.0**-72 + frame.underflow

    def _operand(self, points: Array) -> Operand:
        xp, frame = self.xp, self.frame
        framed = points - frame.centre
        lift = 0.0
        if self.metric.unit_rows:
            zero = xp.isnan(points[:, 0])
            framed = xp.where(zero[:, None], -frame.centre, framed)
            lift = zero * frame.scale**2
        framed *= frame.scale
        # CuPy's einsum is a matrix product for each row, and asking of a mask waits for the card.
        squares = np.einsum("ij,ij->i", framed, framed) if xp is np else (framed * framed).sum(1)
        squared_norms = squares + lift
        wild = ~(squared_norms < WILD_SQUARED_NORM)
        if xp is not np or wild.any():
            xp.copyto(framed, 0.0, where=wild[:, None])
        matrix = xp.empty((len(points), points.shape[1] + 1), self.dtype)
        matrix[:, :-1] = framed
        return Operand(matrix, xp.where(wild, 0.0, squared_norms), wild)

    def queries(self, points: Array) -> Operand:
        side = self._operand(points)
        side.matrix[:, :-1] *= -1 if self.products else -2
        side.matrix[:, -1] = -self.slack * self.xp.sqrt(side.squared_norms) if self.products else 1
        return side

    def rows(self, points: Array) -> Operand:
        side = self._operand(points)
        norms = side.squared_norms
        side.matrix[:, -1] = self.xp.sqrt(norms) if self.products else (1 - self.slack) * norms
        return side

    def scores(self, queries: Operand, rows: Operand) -> Array:
        return queries.matrix @ rows.matrix.T

    def levels(self, rdists: Array) -> Array:
        return rdists * self.frame.scale**2 * (2 if self.metric.unit_rows else 1)

    def offsets(self, queries: Operand) -> Array:
        """For each query, what turns its scores into lower bounds."""
        own = (0 if self.products else 1 - self.slack) * queries.squared_norms
        return self.xp.where(queries.wild, -np.inf, own - self.floor)

    def uppers(self, queries: Operand, rows: Operand, scores: Array, columns: Array) -> Array:
        """Upper bounds for each query's chosen `columns`, whose `scores` are given."""
        xp, own, other = self.xp, queries.squared_norms[:, None], rows.squared_norms[columns]
        size = xp.sqrt(own) * xp.sqrt(other) if self.products else own + other
        uppers = scores + self.offsets(queries)[:, None] + 2 * (self.slack * size + self.floor)
        return xp.where(queries.wild[:, None] | rows.wild[columns], np.inf, uppers)

    def survivors(self, queries: Operand, rows: Operand, scores: Array, levels: Array) -> Array:
        """A mask of the pairs whose level may be at or below their query's entry in `levels`."""
        # Rounding is monotonic, so a score at or below a limit is also at or below its rounding.
        limits = self.xp.where(queries.wild, np.inf, levels - self.offsets(queries))
        mask = scores <= limits.astype(self.dtype)[:, None]
        mask |= rows.wild
        return mask
