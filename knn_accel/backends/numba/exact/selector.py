"""Which of a segment's rows a row of a table stands for, and which of those a query may find.

Methods search a *table*, which may be just the distinct rows of a segment, or just some of them.
Every sink asks its selector before it takes a row, so no ineligible row ever tightens a bound.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.filters import Eligibility

from ..jit import inlined
from ..jit.array_types import Int32_2D, Int64_1D, Int64_2D, UInt8_1D

_NO_INTEGERS = np.empty(0, np.int64)
_NO_BYTES = np.empty(0, np.uint8)
_NO_TERMS = np.empty((0, 0), np.int32)
_NO_RANGES = np.empty((0, 2), np.int64)


class Selector(NamedTuple):
    """An empty array stands for one that does not apply."""

    starts: Int64_1D = _NO_INTEGERS
    members: Int64_1D = _NO_INTEGERS
    """Row i of the table stands for the positions `members[starts[i] : starts[i + 1]]`, rising."""
    is_filtered: bool = False
    """Whether the next three apply. They are those of `Eligibility`, with a line of spans flat."""
    barred: UInt8_1D = _NO_BYTES
    places: Int32_2D = _NO_TERMS
    spans: Int32_2D = _NO_TERMS
    eligible_share: float = 1.0
    """About the least share of the rows that any query may find. It is never 0."""
    ranges: Int64_2D = _NO_RANGES
    """For the method that takes listed rows, where each query's start and stop in its list."""

    def for_queries(self, chosen: slice | Array) -> "Selector":
        selector = self._replace(spans=self.spans[chosen]) if len(self.spans) else self
        return selector._replace(ranges=self.ranges[chosen]) if len(self.ranges) else selector

    def filtered_by(self, eligible: Eligibility) -> "Selector":
        if eligible.is_open:
            return self
        barred, places, spans = eligible.barred, eligible.places, eligible.spans
        return Selector(
            self.starts,
            self.members,
            True,
            _NO_BYTES if barred is None else barred,
            _NO_TERMS if places is None else places,
            _NO_TERMS if spans is None else spans.reshape(len(spans), -1),
            max(eligible.least_share(), 1 / eligible.rows),
        )


EVERY_ROW = Selector()


@inlined
def member_span(selector: Selector, row: int) -> tuple[int, int]:
    """The range that `member` takes for a row of the table."""
    if len(selector.starts):
        return selector.starts[row], selector.starts[row + 1]
    return row, row + 1


@inlined
def member(selector: Selector, place: int) -> int:
    """A position in the segment."""
    return selector.members[place] if len(selector.starts) else place


@inlined
def is_eligible(selector: Selector, i: int, position: int) -> bool:
    """Whether query i may find the row at a position in the segment."""
    if not selector.is_filtered:
        return True
    if len(selector.barred) and (selector.barred[position >> 3] >> (position & 7)) & 1:
        return False
    terms, rows = selector.places.shape
    meets_all = True
    for term in range(terms):
        steps = selector.places[term, position] - selector.spans[i, 2 * term]
        meets_all &= steps + rows * (steps < 0) < selector.spans[i, 2 * term + 1]
    return meets_all


@inlined
def any_eligible(selector: Selector, i: int, row: int) -> bool:
    """Whether a row of the table stands for any that query i may find."""
    if not selector.is_filtered:
        return True
    place, stop = member_span(selector, row)
    while place < stop and not is_eligible(selector, i, member(selector, place)):
        place += 1
    return place < stop
