"""Rough costs, in nanoseconds of one core, by which methods are chosen. No answer depends on them.

They were fitted on AMD Zen cores. Only their ratios matter, and those only within a factor of two.
"""

import math

from knn_accel.metrics import Metric, Primitive

# Rounding a query for a scan, and guessing its bound.
SCAN_QUERY = 800.0
# A term of a few arithmetic steps.
LIGHT_TERM = 0.1
# How many times as fast the exact formula is in a grid with each side.
GRID_GAINS = {1: 1.0, 2: 1.5, 4: 2.5}
# A CPU whose grids have this side has short vectors, and takes so many times as long for a term.
SHORT_VECTORS_SIDE, SHORT_VECTORS = 2, 1.5


def shortlisted(k: int) -> float:
    """A scan's work for a query apart from tiles and rechecks: its shortlist and its heap."""
    return SCAN_QUERY + k * (80 + 10 * math.log2(k))


def heaped(k: int) -> float:
    """Keeping a query's heap, where rows come in no good order and many pass through it."""
    return 100 + k * (15 + 4 * math.log2(k) ** 2)


def selected(k: int, rows: int) -> float:
    """Keeping the k nearest of so many rows in a reservoir, and sorting them."""
    return 300 + k * (15 + 8 * math.log2(max(rows / k, 1)))


def term(metric: Metric) -> float:
    """One feature of one pair, in the exact formula."""
    if metric.primitive in (Primitive.BITS, Primitive.SETS):
        return 0.4
    if metric.primitive is not Primitive.POWERS:
        return LIGHT_TERM
    return 0.05 * (1 + metric.whole_power.bit_length()) if metric.whole_power else 10.0


def exact_pair(metric: Metric, features: float) -> float:
    """The exact formula on points that are in the cache."""
    return 3 + features * term(metric)


def lone_pair(metric: Metric, features: float, side: int) -> float:
    """The same, on a CPU whose grids have this side."""
    return exact_pair(metric, features * (SHORT_VECTORS if side == SHORT_VECTORS_SIDE else 1))


def grid_pair(metric: Metric, features: float, side: int) -> float:
    """The same, for pairs in such a grid."""
    return lone_pair(metric, features, side) / GRID_GAINS[side]


def recheck(metric: Metric, features: int) -> float:
    """Fetching one row from anywhere, and the exact formula."""
    return 20 + features * (0.55 if metric.unit_rows else 0.3) + exact_pair(metric, features)
