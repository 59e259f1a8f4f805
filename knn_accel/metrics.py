"""The metrics, each a record over one of a few primitives that the backends implement.

Backends order rows by *rdist*, which is short for reduced distance, as in scikit-learn: the
metric's value before any root is taken. An rdist is computed in float64 without fused
multiply-adds. Feature j goes to partial sum j mod 8, in rising j, and the eight are combined as
((s0+s1)+(s2+s3))+((s4+s5)+(s6+s7)).
"""

import enum
import math
import reprlib
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array, Namespace

PARTIAL_SUMS = 8

# A row whose squared norm is outside [1/SAFE_SQUARED_NORM, SAFE_SQUARED_NORM] is multiplied or
# divided by RESCALE before it is normalised. That brings the squares of any finite row into
# float64's normal range, and a power of two does not change the row's direction.
SAFE_SQUARED_NORM = 2.0**500
RESCALE = 2.0**600
# Under cosine, rows that share no column have half a sum of squares that is within (d + 4) · 2⁻⁵³
# of 1, for d features. Only a pair that is within this of 1 is examined for a shared column.
NEARLY_ORTHOGONAL = 2.0**-20
# SETS needs two sums, and keeps them in one float64: the bits in either, times this, plus those in
# just one. That is exact for rows of fewer bits than this.
MOST_BITS = 2**26
# The rdist of two rows that have no column in common, whose distance is infinity. No other rdist is
# this large, and it is finite because an rdist of infinity means that there is no row.
UNRELATED = float(np.finfo(np.float64).max)


class Primitive(enum.IntEnum):
    """How two rows are reduced to an rdist."""

    SQUARES = 0  # Σ (q−x)²
    ABSOLUTES = 1  # Σ |q−x|
    MAXIMUM = 2  # max |q−x|
    PRODUCTS = 3  # 0 − Σ q·x
    POWERS = 4  # Σ |q−x|^p
    UNEQUAL = 5  # Σ [q ≠ x]
    BITS = 6  # the bits set in just one of two rows of bytes
    SETS = 7  # those, over the bits set in either; or 0 if there are none
    SHARED_SQUARES = 8  # Σ (q−x)² where neither is NaN, times (features / those); or UNRELATED

    @property
    def of_gaps(self) -> bool:
        """Whether the rdist depends on the gaps |q−x| alone, and never falls as one grows.

        Such an rdist is not negative, ignores a shift of both rows, and is bounded by a box.
        """
        return self in (self.SQUARES, self.ABSOLUTES, self.MAXIMUM, self.POWERS, self.UNEQUAL)

    @property
    def counts(self) -> bool:
        """Whether its terms are whole numbers, which neither overflow nor underflow."""
        return self in (self.UNEQUAL, self.BITS, self.SETS)

    @property
    def is_distance(self) -> bool:
        """Whether the rdist is never negative."""
        return self is not self.PRODUCTS

    @property
    def has_product_form(self) -> bool:
        """Whether the rdist follows from dot products, so that a matrix product can screen it."""
        return self in (self.SQUARES, self.PRODUCTS)


@dataclass(frozen=True)
class Metric:
    """A primitive, the root that turns its rdist into a distance, and how rows are prepared.

    With `unit_rows`, rows are normalised first and the rdist is min(2, ½ Σ (u−v)²), which is
    1 − cos without its cancellation. It is exactly 1 for rows that *share no column*: in each, one
    of them is zero. So a zero vector is at 1 from every row.
    """

    primitive: Primitive
    p: float = 1.0
    unit_rows: bool = False
    packed: bool = False
    """Whether each value is a byte of eight bits. Otherwise, to SETS it is one: set if not 0."""
    on_sphere: bool = False
    """Whether rows are places, ordered by their angle. The primitive then serves only a screen."""
    any_longitude: bool = field(default=False, compare=False, repr=False)
    """Whether a longitude beyond a full turn is an angle like any other, and no sign of degrees."""
    features: int = field(default=1, compare=False, repr=False)
    """What UNEQUAL's rdist is divided by. No kernel depends on it."""
    parameters: tuple[str, float] = field(default=("", 0.0), compare=False, repr=False)
    """The `metric` and `p` that were resolved to it."""
    padding: int = field(default=0, repr=False)
    """For SHARED_SQUARES, how far the features fall short of a multiple of PARTIAL_SUMS."""

    @property
    def allows_nan(self) -> bool:
        """Whether NaN is a missing value, and not an error."""
        return self.primitive is Primitive.SHARED_SQUARES

    @property
    def whole_power(self) -> int:
        """`p` if powers are taken by square-and-multiply from its top bit down, or 0 for `pow`."""
        return int(self.p) if self.p.is_integer() and self.p < 2**53 else 0

    @property
    def reports_rdists(self) -> bool:
        """Whether a distance is just the rdist."""
        return self.p == 1 and self.primitive is not Primitive.UNEQUAL

    def over(self, features: int) -> "Metric":
        padding = -features % PARTIAL_SUMS if self.allows_nan else 0
        return replace(self, features=features, padding=padding)

    def rdist_of(self, distances: Array) -> Array:
        """Nearly the inverse of `distances`."""
        return np.power(distances, self.p) * (
            self.features if self.primitive is Primitive.UNEQUAL else 1
        )

    def raised(self, gaps: Array) -> Array:
        """Their `whole_power`, by square-and-multiply."""
        result = gaps.copy()
        for bit in f"{self.whole_power:b}"[1:]:
            result *= result
            if bit == "1":
                result *= gaps
        return result

    def distances(self, xp: Namespace, rdists: Array) -> Array:
        """Turn rdists into distances in the array namespace `xp`."""
        if self.reports_rdists:
            return rdists
        if self.primitive is Primitive.UNEQUAL:
            return rdists / self.features
        if self.allows_nan:
            return xp.sqrt(xp.where(rdists == UNRELATED, np.inf, rdists))
        if self.p == 2:
            return xp.sqrt(rdists)
        if self.whole_power and xp is not np:  # a device's `pow` differs in the last bit
            return xp.asarray(np.power(xp.asnumpy(rdists), 1 / self.p))
        return xp.power(rdists, 1 / self.p)


_FIXED = {
    "euclidean": Metric(Primitive.SQUARES, p=2.0),
    "manhattan": Metric(Primitive.ABSOLUTES),
    "chebyshev": Metric(Primitive.MAXIMUM),
    "cosine": Metric(Primitive.SQUARES, unit_rows=True),
    "inner_product": Metric(Primitive.PRODUCTS),
    "hamming": Metric(Primitive.UNEQUAL),
    "jaccard": Metric(Primitive.SETS),
    "bit_hamming": Metric(Primitive.BITS, packed=True),
    "bit_jaccard": Metric(Primitive.SETS, packed=True),
    "haversine": Metric(Primitive.SQUARES, on_sphere=True),
    "nan_euclidean": Metric(Primitive.SHARED_SQUARES, p=2.0),
}
_MINKOWSKI_CASES = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
METRIC_NAMES = (*_FIXED, "minkowski")
# scikit-learn's other names for them.
ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}


def as_float(value: Any) -> float:
    """A real parameter. NaN, which fails every test of range, stands for anything else."""
    try:
        return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.nan


def resolve_metric(name: object, p: Any) -> Metric:
    """The record for a metric's name. `p` matters to "minkowski" alone."""
    given = name
    name = ALIASES.get(name, name) if isinstance(name, str) else name
    if not isinstance(name, str) or name not in METRIC_NAMES:
        raise ValueError(f"Unknown metric {name!r}. Valid metrics: {', '.join(METRIC_NAMES)}.")
    if not as_float(p) > 0:
        raise ValueError(f"p must be a positive number that float64 holds, got {reprlib.repr(p)}.")
    if name == "minkowski":
        name = _MINKOWSKI_CASES.get(float(p), name)
    metric = _FIXED.get(name) or Metric(Primitive.POWERS, p=float(p))
    return replace(metric, parameters=(str(given), float(p)))
