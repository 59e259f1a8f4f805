"""What a tile's score proves about a pair.

Bounds enclose the pair's *level*: the distance that the float64 formula gives, in the frame's units
(for cosine, √(2·rdist) · scale). Let a, b be the framed query and row, â, b̂ their rounded forms,
A = ‖â‖², B = ‖b̂‖², and r_a ≥ ‖a − â‖, r_b ≥ ‖b − b̂‖ their *residuals* in the metric's own norm.
Each row has its own, so an outlier loosens only its own bounds. A tile computes, in float32,

    score = base_b + factor_a · sum,   and passes the pair if   score + slope_a · r_b ≤ limit_a.

Two allowances cover float32, whose rounding is u = 2⁻²⁴. Both include ROUNDING = 16u, which also
dwarfs every float64 error, the exact formula's among them (d ≤ 2²⁰ roundings of 2⁻⁵³).

`slack` (ε) is relative to the norms. As 2‖â‖‖b̂‖ ≤ A + B, the product term is at most A + B in size
and the score at most A + 2B + r_b². For int8 the sum is exact, and the term takes four roundings
(the conversion, two products, the stored factor); the base and the addition take one each. That is
under 7u(A + B) + 2u·r_b². A float32 dot product adds d roundings of the term.

`drift` (δ) is relative to the result. Sums of differences have no cancellation, so they err by
under (d + 4)u of themselves. Storing a bound as float32 takes one more u.

The test is rounded too: the slope, its product with r_b, the limit, and the sum, which matters only
where it is near the limit. For EUCLIDEAN that is under 2u(reach + r_b)² + 2uA. The first part is
within the spare half of reach's 2δ, and the second within what ε has left. For the others it is
under 3u of |bound| + |slope|·r_b + r_a + |base_a|, which their allowances below cover.

EUCLIDEAN. With s = ‖â − b̂‖², the triangle inequality gives |level − √s| ≤ r_a + r_b. Take

    margin_a = εA,  base_a = A − margin_a,  margin_b = ε(B + r_b²),  base_b = B − r_b² − margin_b,

with sum = â·b̂ and factor −2. (A tile of differences has sum = s, factor 1, and A = B = 0. A zero
vector under cosine adds scale² to its A or B.) Then low = score + r_b² + base_a is at most s(1+δ),
high = low + 2(margin_a + margin_b) is at least s(1−δ), and

    (1−δ)√low − r_a − r_b  ≤  level  ≤  (1+δ)√high + r_a + r_b.

If level ≤ bound, then low ≤ (reach + r_b)² for reach = (bound + r_a)(1+2δ), as r_b is stored (1+2δ)
too large. Expanding the square gives the tile's test: slope −2·reach, limit reach² − base_a.

LINEAR (Manhattan, Chebyshev). score is the distance between â and b̂, within δ of itself, so

    (1−δ)·score − r_a − r_b  ≤  level  ≤  (1+δ)·score + r_a + r_b:   slope −1, limit reach.

SUMS (Manhattan in int8). All points share one step, and are first clipped to 127 steps, which
takes c_a and c_b off them in the 1-norm and moves no two apart. Residuals are measured from there.
Since |x − y| = 2·max(x, y) − x − y, take sum = 2·Σ max(â, b̂), factor 1, base_b = −Σb̂, and
base_a = −Σâ less what the bias adds. No number on the way exceeds 1024 steps a feature, so adding
ROUNDING of that to each residual covers float32. Centring in float64 errs by 2⁻⁵³ of a value, and
matters to the lower bound only where the value is not clipped, so that is covered too. (Where it is
clipped, it adds 2⁻⁵³ of c_a + c_b to the upper bound, which δ covers.)
With low = score + base_a and margins c_a and c_b,

    (1−δ)·low − r_a − r_b  ≤  level  ≤  (1+δ)(low + c_a + c_b) + r_a + r_b:   limit reach − base_a.

An outlier is thus no likelier to pass than any other row.

INNER. |a·b − â·b̂| ≤ ‖a‖r_b + r_a‖b̂‖ by Cauchy–Schwarz, and float32 adds ε‖â‖‖b̂‖. For any τ > 0
that is at most g_a · g_b, with g_b = r_b + τ‖b̂‖ and g_a = max(‖a‖, (r_a + ε‖â‖)/τ). It is tight
when τ is the usual relative residual. g_a and g_b are stored in place of the residuals:

    score − g_a·g_b − margin_a  ≤  level  ≤  score + g_a·g_b + margin_a:   slope −g_a, limit bound.

The test's roundings are 3u·g_a·g_b and 2u·|bound|. So g_b is stored (1 + ROUNDING) too large, and
the limit is raised by ROUNDING · |bound|. It is also raised by 2·margin_a: once to turn the score
into the lower bound, and once for underflow in the test itself.

POWERS. With P = max(p, 1) and q = min(p, 1), the level is rdist^(1/P) · scale^q, which obeys the
triangle inequality for every p. In it, a gap of Euclidean length e is at most d^(1 − q/2) · e^q
long, which gives the residuals. score is the rdist between â and b̂, cut off at MOST_SCORE. Its
root is within δ of itself, where δ includes `rough_power`'s error, apart from underflow. That adds
under d · 2^(−120q) to the score, whose root goes into r_a, with the same for the exact formula. So

    (1−δ)·score^(1/P) − r_a − r_b  ≤  level  ≤  (1+δ)·score^(1/P) + r_a + r_b,

the second only below MOST_SCORE. By convexity, (reach + r_b)^P is at most
(1 + θ)^(P−1)·reach^P + (1 + 1/θ)^(P−1)·r_b^P for any θ > 0. The first term is the limit. The second
is stored in place of the residual, with slope −1, and r_b itself in place of the margin.

Underflow in float32 is covered by TINY_SQUARE in each margin and TINY in each residual. The exact
formula's own underflow goes into r_a (as its root) or, for INNER, into margin_a.
"""

import math
from typing import Annotated, NamedTuple, Protocol, TypeAlias

import numpy as np

from knn_accel.arrays import Array
from knn_accel.backends.frame import Frame
from knn_accel.metrics import Metric, Primitive

from ..jit import helper
from ..jit.signatures import Layout
from .microkernel import MOST_SCORE
from .powers import LOG_ERROR
from .rounding import CLIPPED, ERROR, NORM, STEP, shared_step
from .tiles import Tile

EUCLIDEAN, LINEAR, SUMS, INNER, POWERS = range(5)

ROUNDING = 2.0**-20
# With at most MOST_FEATURES values that each lose 2⁻¹²⁶ to a flush, these leave ample room.
TINY, TINY_SQUARE = 2.0**-55, 2.0**-100
# Past this, d roundings are no longer a small share of a float32 sum.
MOST_FEATURES = 2**20
# Past this, nearly all powers overflow or underflow float32.
MOST_POWER = 64
THETA = 2.0**-10

QUERY = np.dtype(
    [(name, np.float64) for name in ("base", "margin", "residual", "bound")]
    + [
        (name, np.int64)
        for name in ("waiting", "due", "rechecked", "given_up", "unproven", "crowded")
    ]
)
"""A query's terms, and its progress: see `scan`."""
Queries: TypeAlias = Annotated[Array, Layout(QUERY, 1)]


class QueryRecord(Protocol):
    """An element of an array of QUERY."""

    base: float
    margin: float
    residual: float
    bound: float
    """The level beyond which rows are dropped."""
    waiting: int
    due: int
    rechecked: int
    given_up: int
    unproven: int
    crowded: int


class Bounds(NamedTuple):
    """The constants above for one tile, metric and frame."""

    geometry: int
    factor: float
    norms: float
    """1 if A and B enter the score, 0 for a tile of differences."""
    slack: float
    drift: float
    relative_residual: float
    """The part of a residual that is not measured, over ‖b̂‖."""
    tau: float
    underflow: float
    scale: float
    rdist_factor: float
    shared_step: float
    least_residual: float
    bias_sum: float
    """What the codes' bias adds to a score of SUMS."""
    power: float
    stretch: float
    """d^(1 − q/2), for POWERS."""


def derive_bounds(tile: Tile, metric: Metric, frame: Frame) -> Bounds:
    features = len(frame.centre)
    summing = 0.0 if tile.code_limit else (features + 4) * 2.0**-24 * 1.125
    differences = tile.step in ("squares", "absolutes", "maximum")
    geometry = {
        Primitive.SQUARES: EUCLIDEAN,
        Primitive.PRODUCTS: INNER,
        Primitive.ABSOLUTES: SUMS if tile.manhattan else LINEAR,
        Primitive.MAXIMUM: LINEAR,
        Primitive.POWERS: POWERS,
    }[metric.primitive]
    step, codes = shared_step(frame) if tile.manhattan else 0.0, 4 * -(-features // 4)
    # Centring rounds each value by 2⁻⁵³ and float32 by 2⁻²⁴. ‖·‖∞ ≤ ‖·‖₂, and ‖·‖₁ ≤ √d‖·‖₂.
    relative = 2.0**-50 if tile.code_limit else 2.0**-24 * 1.125
    if metric.primitive is Primitive.ABSOLUTES:
        relative *= math.sqrt(features)
    slack = ROUNDING + (0.0 if differences else summing)
    underflow, lesser = frame.underflow, min(metric.p, 1)
    if geometry == POWERS:
        summing += 0.0 if metric.whole_power else 2 * LOG_ERROR
        root = 1 / max(metric.p, 1)
        underflow = (features * 2.0 ** (-120 * lesser)) ** root
        underflow += (features * 2.0**-1068) ** root * frame.scale**lesser
    return Bounds(
        geometry=geometry,
        factor=1.0 if differences or tile.manhattan else -1.0 if geometry == INNER else -2.0,
        norms=0.0 if differences else 1.0,
        slack=slack,
        drift=ROUNDING + (summing if differences else 0.0),
        relative_residual=relative,
        tau=2.0**-7 if tile.code_limit else slack + relative,
        underflow=underflow,
        scale=frame.scale,
        rdist_factor=2.0 if metric.unit_rows else 1.0,
        shared_step=step,
        least_residual=TINY + ROUNDING * 1024 * step * codes,
        bias_sum=2 * tile.bias * step * codes,
        power=metric.p,
        stretch=features ** (1 - lesser / 2),
    )


@helper
def _residual(bounds: Bounds, report: Array) -> float:
    residual = report[ERROR]
    if bounds.geometry != SUMS:
        residual = math.sqrt(residual) + bounds.relative_residual * math.sqrt(report[NORM])
    residual += bounds.least_residual
    if bounds.geometry == POWERS:
        residual = bounds.stretch * residual ** min(bounds.power, 1.0)
    return residual * (1 + 2 * bounds.drift)


@helper
def row_terms(bounds: Bounds, report: Array, lift: float) -> tuple[float, float, float]:
    """base, residual and margin from `round_point`'s report. A wild row's residual is infinite."""
    residual, norm = _residual(bounds, report), report[NORM]
    if bounds.geometry == SUMS:
        return -norm, residual, report[CLIPPED]
    if bounds.geometry == POWERS:
        power = max(bounds.power, 1.0)
        return 0.0, ((1 + 1 / THETA) ** (1 - 1 / power) * residual) ** power, residual
    if bounds.geometry == INNER:
        residual = (residual + bounds.tau * math.sqrt(norm)) * (1 + ROUNDING)
    if bounds.geometry != EUCLIDEAN or residual == np.inf:
        return 0.0, residual, 0.0
    own, squared = bounds.norms * norm + lift, residual * residual
    margin = bounds.slack * (own + squared) + TINY_SQUARE
    return own - squared - margin, residual, margin


@helper
def query_factor(bounds: Bounds, report: Array) -> float:
    """factor_a, with the query's step if the sum is of products."""
    return bounds.factor * (1.0 if bounds.geometry == SUMS else report[STEP])


@helper
def set_query_terms(bounds: Bounds, query: QueryRecord, report: Array, lift: float) -> None:
    residual, norm = _residual(bounds, report), report[NORM]
    own = bounds.norms * norm + lift
    query.base = query.margin = 0.0
    if bounds.geometry == SUMS:
        query.base, query.margin = -norm - bounds.bias_sum, report[CLIPPED]
    elif bounds.geometry == INNER:
        length = math.sqrt(norm)
        residual = max(length + residual, (residual + bounds.slack * length) / bounds.tau)
        query.margin = bounds.underflow + TINY_SQUARE
    elif bounds.geometry == POWERS:
        residual += bounds.underflow * (1 + 2 * bounds.drift)
    elif bounds.geometry == EUCLIDEAN:
        residual += math.sqrt(bounds.underflow)
        query.margin = bounds.slack * own + TINY_SQUARE
        query.base = own - query.margin
    query.residual = residual


@helper
def slope_and_limit(bounds: Bounds, query: QueryRecord) -> tuple[float, float]:
    """The tile's test for the query's present bound."""
    if bounds.geometry == INNER:
        raised = query.bound * (1 + math.copysign(ROUNDING, query.bound))  # not NaN at −∞
        return -query.residual, raised + 2 * query.margin
    reach = (query.bound + query.residual) * (1 + 2 * bounds.drift)
    if bounds.geometry == EUCLIDEAN:
        return -2 * reach, reach * reach - query.base
    if bounds.geometry == POWERS:
        power = max(bounds.power, 1.0)
        return -1.0, (1 + THETA) ** (power - 1) * max(reach, 0.0) ** power
    return -1.0, reach - query.base


@helper
def enclose(
    bounds: Bounds, query: QueryRecord, score: float, residual: float, margin: float
) -> tuple[float, float]:
    """Lower and upper bounds on a pair's level, from its score and the row's terms."""
    if residual == np.inf:
        return -np.inf, np.inf
    if bounds.geometry == INNER:
        error = query.residual * residual + query.margin
        return score - error, score + error
    low, margins = score + query.base, margin + query.margin
    high = low + margins
    if bounds.geometry == POWERS:
        low, residual = score ** (1 / max(bounds.power, 1.0)), margin
        high = low if score < MOST_SCORE else np.inf
    if bounds.geometry == EUCLIDEAN:
        low += residual * residual
        low, high = math.sqrt(max(low, 0.0)), math.sqrt(max(low + 2 * margins, 0.0))
    error = residual + query.residual
    return low * (1 - bounds.drift) - error, high * (1 + bounds.drift) + error


@helper
def level(bounds: Bounds, rdist: float) -> float:
    if bounds.geometry == EUCLIDEAN:
        return math.sqrt(rdist * bounds.rdist_factor) * bounds.scale
    if bounds.geometry == POWERS:
        return rdist ** (1 / max(bounds.power, 1.0)) * bounds.scale ** min(bounds.power, 1.0)
    return rdist * (bounds.scale * bounds.scale if bounds.geometry == INNER else bounds.scale)
