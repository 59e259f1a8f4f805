"""The methods that a query tries in turn, and the record of which of them have been giving up."""

import math

import numpy as np

from knn_accel.arrays import Array

from . import costs
from .division import Division
from .method import Method

# A method is *losing* while it gives up on more than this share of recent queries.
LOSING_SHARE = 0.75
# The record so far weighs as much as this many new queries.
MEMORY_QUERIES = 12
# A losing method still gets one query in this many, up to MEMORY_QUERIES at once.
PROBE_EVERY = 64


def spread(total: int, count: int) -> Array:
    """At most `count` different numbers, spread evenly over range(total)."""
    count = min(total, count)
    return np.arange(count) * total // max(count, 1)


class Stage:
    """A method and its record. Threads update that without a lock, as it only steers.

    Queries also count as lost if they cost more than `rival_cost` each.
    """

    def __init__(self, method: Method, rival_cost: float = math.inf) -> None:
        self.method, self.rival_cost, self.lost, self.skipped = method, rival_cost, 0.0, 0

    @property
    def losing(self) -> bool:
        return self.lost > LOSING_SHARE

    def _try(self, division: Division, pending: Array) -> Array:
        left = division.run(self.method, pending)
        if left is not pending:  # else it declined them
            dear = division.statistics[-1].cost > len(pending) * (
                self.rival_cost + 2 * costs.shortlisted(division.k)
            )
            lost = len(pending if dear else left)
            self.lost += (lost - self.lost * len(pending)) / (len(pending) + MEMORY_QUERIES)
        return left

    def run(self, division: Division, pending: Array) -> Array:
        """Answer the `pending` queries that suit the method, and return the others."""
        if not self.losing:
            return self._try(division, pending)
        count, self.skipped = divmod(self.skipped + len(pending), PROBE_EVERY)
        probes = spread(len(pending), min(count, MEMORY_QUERIES))
        left, rest = self._try(division, pending[probes]), np.delete(pending, probes)
        return np.concatenate([left, rest if self.losing else self._try(division, rest)])
