"""The methods that a query tries in turn, and the record of which of them have been giving up."""

import math
from collections.abc import Iterable

import numpy as np

from knn_accel.arrays import Array

from . import costs
from .exact.selector import Selector
from .executor import Executor
from .method import LOSING_SHARE, Method

# The record so far weighs as much as this many new queries.
MEMORY_QUERIES = 12
# A losing method still gets one query in this many, up to MEMORY_QUERIES at once.
PROBE_EVERY = 64
# A method that fails has wasted a good part of what its rival costs. So a new one first tries a few
# queries, if that cost is this high (see `costs`), and they all take as long as so many such tries.
PROBED_COST, PROBED_PASSES = 1e7, 2
# Among more rows than this, the first method's queries soon give up by themselves.
FEW_ROWS = 2**13


def spread(total: int, count: int) -> Array:
    """At most `count` different numbers, spread evenly over range(total)."""
    count = min(total, count)
    return np.arange(count) * total // max(count, 1)


class Stage:
    """A method and its record. Threads update that without a lock, as it only steers.

    Queries also count as lost if they cost more than `rival_cost` each, beyond `recheck_cost` for
    each neighbour.
    """

    def __init__(
        self, method: Method, rival_cost: float = math.inf, recheck_cost: float = 0
    ) -> None:
        self.method = method
        self.rival_cost = rival_cost
        self.recheck_cost = recheck_cost
        self.lost_share = 0.0
        self.skipped = 0
        self._is_new = rival_cost < math.inf
        """Whether it has a rival, and no record."""

    @property
    def losing(self) -> bool:
        return self.lost_share > LOSING_SHARE

    def _try(self, executor: Executor, selector: Selector, pending: Array) -> Array:
        left = executor.run(self.method, selector, pending)
        if left is pending:  # it declined them
            return left
        self.record(len(pending), len(left), executor.statistics[-1].cost, executor.k)
        return left

    def record(self, count: int, given_up: int, cost: float, k: int) -> None:
        """How so many queries have fared."""
        fair_cost = count * (self.rival_cost + k * self.recheck_cost + 2 * costs.shortlisted(k))
        lost = count if cost > fair_cost else given_up
        memory = 0 if self._is_new and count >= MEMORY_QUERIES else MEMORY_QUERIES
        self.lost_share += (lost - self.lost_share * count) / (count + memory)
        self._is_new = False

    def _repays_a_probe(self, count: int, is_fallback: bool) -> bool:
        """A pass over the rows costs about as much as the method's `least_queries`.

        The methods that divide no rows were built after a trial, and need no other.
        """
        method = self.method
        if not method.blocking.divides_rows or not (is_fallback or method.rows.rows <= FEW_ROWS):
            return False
        passes = count / max(method.blocking.least_queries, 2 * MEMORY_QUERIES)
        return passes >= PROBED_PASSES and count * self.rival_cost > PROBED_COST

    def run(
        self, executor: Executor, selector: Selector, pending: Array, is_fallback: bool = False
    ) -> Array:
        """Answer the `pending` queries that suit the method, and return the others."""
        if self.losing:
            count, self.skipped = divmod(self.skipped + len(pending), PROBE_EVERY)
        elif self._is_new and self._repays_a_probe(len(pending), is_fallback):
            count = MEMORY_QUERIES
        else:
            return self._try(executor, selector, pending)
        probes = spread(len(pending), min(count, MEMORY_QUERIES))
        left = self._try(executor, selector, pending[probes])
        rest = np.delete(pending, probes)
        if not self.losing:
            rest = self._try(executor, selector, rest)
        return np.concatenate([left, rest])


def run_stages(
    stages: Iterable[Stage], executor: Executor, selector: Selector, pending: Array
) -> None:
    """Answer the `pending` queries. The last stage gives up on none."""
    for number, stage in enumerate(stages if len(pending) else ()):
        if not len(pending := stage.run(executor, selector, pending, is_fallback=number > 0)):
            return
