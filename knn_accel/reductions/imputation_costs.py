"""How long a list of neighbours should be, to fill all of a query's holes from one search.

No answer depends on this: a hole whose list has too few donors is searched for again.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array

# With this many standard deviations and spare rows, all but about one list in 10,000 has enough
# donors, if those are as near as any other rows.
DEVIATIONS = 4
SPARE_ROWS = 5

# Rough costs, in nanoseconds: of comparing two rows, of each feature in that, and of a neighbour.
PAIR_COST, PAIR_FEATURE_COST = 0.1, 0.03
NEIGHBOUR_COST = 400
# Reading one feature of a query, and looking at one place of a list for one column.
QUERY_FEATURE_COST, PLACE_COST = 10, 0.5
# Starting a search. Its pass over the rows then costs as much as so many queries.
SEARCH_COST = 5e5
PASS_QUERIES = 64


class Columns(NamedTuple):
    """What is known of each column of the training rows."""

    rows: int
    donors: Array
    """How many rows have it."""
    families: Array
    """A label that it shares with the columns that have the very same donors."""

    @classmethod
    def of(cls, is_missing: Array) -> "Columns":
        rows = len(is_missing)
        labels: dict[bytes, int] = {}
        patterns = np.packbits(is_missing, axis=0).T
        families = [labels.setdefault(pattern.tobytes(), len(labels)) for pattern in patterns]
        return cls(rows, rows - np.count_nonzero(is_missing, axis=0), np.array(families))

    def widths(self, k: int, stretch: int) -> Array:
        """For each column, a length of list that should hold k of its donors, times `stretch`."""
        share = np.maximum(self.donors, 1) / self.rows
        spare = (DEVIATIONS * math.sqrt(k) + SPARE_ROWS) * np.sqrt(1 - share)
        return np.minimum(stretch * np.ceil((k + spare) / share), self.rows).astype(np.int64)


def shared_width(columns: Columns, holes: Array, k: int, widths: Array, max_width: int) -> int:
    """The best of `widths` for one search of all the rows, or 0 if none pays.

    The columns that need a longer list are left to searches among their own donors.
    """
    hole_counts = np.count_nonzero(holes, axis=0)
    receivers = np.count_nonzero(holes.any(axis=1))
    pair = PAIR_COST + PAIR_FEATURE_COST * len(widths)
    apart = SEARCH_COST + (hole_counts + PASS_QUERIES) * columns.donors * pair
    apart += hole_counts * (k * NEIGHBOUR_COST + QUERY_FEATURE_COST * len(widths))
    apart /= np.bincount(columns.families)[columns.families]

    order = np.flatnonzero(hole_counts)
    order = order[np.argsort(widths[order], kind="stable")]
    order = order[widths[order] <= max_width]
    served = np.cumsum(hole_counts[order])
    queries = np.minimum(served, receivers)
    together = SEARCH_COST + (queries + PASS_QUERIES) * columns.rows * pair
    sifted = np.arange(1, len(order) + 1)
    together += widths[order] * queries * (NEIGHBOUR_COST + sifted * PLACE_COST)
    savings = np.cumsum(apart[order]) - together
    return int(widths[order[savings.argmax()]]) if (savings > 0).any() else 0
