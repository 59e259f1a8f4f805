"""Rough costs, in nanoseconds of one core, by which methods are chosen. No answer depends on them.

They were fitted on AMD Zen cores. Only their ratios matter, and those only within a factor of two.
"""

from knn_accel.metrics import Metric, Primitive

# Getting a query's heap ready, and sorting it, apart from the neighbours in it.
QUERY = 300.0
NEIGHBOUR = 60.0


def term(metric: Metric) -> float:
    """One feature of one pair, in the exact formula."""
    if metric.primitive is not Primitive.POWERS:
        return 0.1
    return 0.05 * (1 + metric.whole_power.bit_length()) if metric.whole_power else 10.0


def exact_pair(metric: Metric, features: float) -> float:
    """The exact formula on points that are in the cache."""
    return 3 + features * term(metric)


def recheck(metric: Metric, features: int) -> float:
    """Fetching one row from anywhere, and the exact formula."""
    return 20 + features * (0.55 if metric.unit_rows else 0.3) + exact_pair(metric, features)
