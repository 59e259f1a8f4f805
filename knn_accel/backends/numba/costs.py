"""Rough costs, in nanoseconds of one core, by which methods are chosen. No answer depends on them.

They were fitted on AMD Zen cores. Only their ratios matter, and those only within a factor of two.
"""

import math

from knn_accel.metrics import Metric, Primitive

# Rounding a query for a scan, and guessing its bound.
SCAN_QUERY = 800.0
# A term of a few arithmetic steps.
LIGHT_TERM = 0.1


def shortlisted(k: int) -> float:
    """A scan's work for a query apart from tiles and rechecks: its shortlist and its heap."""
    return SCAN_QUERY + k * (80 + 10 * math.log2(k))


def heaped(k: int) -> float:
    """Keeping a query's heap, where rows come in no good order and many pass through it."""
    return 100 + k * (15 + 4 * math.log2(k) ** 2)


def pushes(k: int, rows: int) -> float:
    """Offering a heap so many rows in no order, of which k(1 + ln(rows/k)) enter it."""
    return k * (10 + 5 * math.log2(k + 1) * math.log(max(rows / k, 1)))


def guessed_pushes(k: int) -> float:
    """The same from a guessed limit, with the search of the sample that gave it."""
    return k * (130 + 10 * math.log2(k))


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


def grid_pair(metric: Metric, features: float, side: int) -> float:
    """The same, for pairs in a grid with this side."""
    return exact_pair(metric, features / math.sqrt(side))


def recheck(metric: Metric, features: int) -> float:
    """Fetching one row from anywhere, and the exact formula."""
    return 20 + features * (0.55 if metric.unit_rows else 0.3) + exact_pair(metric, features)
