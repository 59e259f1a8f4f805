"""What a way of finding neighbours provides, and the plainest of them."""

from threading import Event
from typing import NamedTuple, Protocol

import numpy as np

from knn_accel.arrays import Array, spans

from .exact import topk
from .exact.reading import Table

# One kernel call compares about this many values (some 30 ms), so that Ctrl-C is prompt.
EXACT_CALL_TERMS = 2**23
# What a pair costs beyond its features, counted in features.
PAIR_OVERHEAD = 16


class Blocking(NamedTuple):
    """The sizes of block that suit a method."""

    least_queries: int
    """With fewer than this for each thread, the rows are divided instead. 0: they never are."""
    most_queries: int
    multiple: int = 1


class Outcome(NamedTuple):
    """How a block of queries fared."""

    given_up: Array
    """A mask of the queries that the next method must take."""
    rechecks: int
    repeated: int = 0
    """The queries that were searched twice, as a guess proved too tight."""


class Statistics(NamedTuple):
    """What one method did for a request."""

    method: str
    answered: int
    rechecks: int
    repeated: int


class Method(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def blocking(self) -> Blocking: ...

    def admit(self, queries: Table, pending: Array) -> Array:
        """The `pending` queries in the order that suits it, or none if they are not worth it."""

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Outcome:
        """Offer a share of the rows to the heaps.

        Spans that divide range(rows) at whole panels stand for shares that divide the rows.
        """


class Exhaustive:
    """The exact formula on every row."""

    name, blocking = "exhaustive", Blocking(16, 128)

    def __init__(self, rows: Table) -> None:
        self.rows = rows

    def admit(self, queries: Table, pending: Array) -> Array:
        return pending

    def search(self, nearest: topk.Nearest, span: slice, cancelled: Event) -> Outcome:
        scratch = topk.new_scratch(self.rows.width)
        terms = len(nearest.points) * (self.rows.width + PAIR_OVERHEAD)
        for part in spans(span.stop, max(1, EXACT_CALL_TERMS // terms), span.start):
            if cancelled.is_set():
                break
            topk.measure_all(self.rows, part.start, part.stop, nearest, scratch)
        count = len(nearest.points)
        return Outcome(np.zeros(count, bool), count * (span.stop - span.start))
