"""The methods that a query tries in turn, and the record of which of them have been giving up."""

import numpy as np

from knn_accel.arrays import Array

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
    """A method and its record. Threads update that without a lock, as it only steers."""

    def __init__(self, method: Method) -> None:
        self.method, self.lost, self.skipped = method, 0.0, 0

    @property
    def losing(self) -> bool:
        return self.lost > LOSING_SHARE

    def _try(self, division: Division, pending: Array) -> Array:
        left = division.run(self.method, pending)
        if left is not pending:  # else it declined them
            self.lost += (len(left) - self.lost * len(pending)) / (len(pending) + MEMORY_QUERIES)
        return left

    def run(self, division: Division, pending: Array) -> Array:
        """Answer the `pending` queries that suit the method, and return the others."""
        if not self.losing:
            return self._try(division, pending)
        count, self.skipped = divmod(self.skipped + len(pending), PROBE_EVERY)
        probes = spread(len(pending), min(count, MEMORY_QUERIES))
        left, rest = self._try(division, pending[probes]), np.delete(pending, probes)
        return np.concatenate([left, rest if self.losing else self._try(division, rest)])
