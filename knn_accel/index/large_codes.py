"""Hamming distance on values beyond 2⁵³, such as hashes, which float64 does not tell apart.

Kernels compare in float64. But this metric asks only whether two values are equal, so each large
value is searched as a number that stands for it alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, shifted, spans
from ..backends.protocol import Backend
from ..core.lists import Found
from ..core.magnitudes import CHUNK_VALUES, finite_magnitude, row_chunks
from ..core.request import Budget, Request
from ..core.rows import Rows
from ..inputs.frames import as_frame
from ..metrics import Metric, Primitive

# float64 holds every integer up to this, and every second one up to twice this.
LARGE, STEP = 2.0**53, 2
# Queries are recoded in batches of about this many values.
BATCH_VALUES = 16 * CHUNK_VALUES


def may_round(metric: Metric, magnitude: float) -> bool:
    return metric.primitive is Primitive.UNEQUAL and magnitude >= LARGE


def mixed_types() -> ValueError:
    return ValueError(
        "Integers beyond 2⁵³ are mixed with values of another type, and would be rounded, so that "
        "hamming took different ones for equal. Give all the rows one dtype, such as int64."
    )


def refuse_rounded(metric: Metric, X: Any, rows: Rows) -> None:
    """Raise if reading a list or a frame X as one table of floats has changed an integer."""
    is_typed = str(getattr(X, "dtype", "object")) != "object" and getattr(X, "ndim", 2) == 2
    if metric.primitive is not Primitive.UNEQUAL or is_typed or rows.dtype.kind != "f":
        return
    if rows.is_lazy or finite_magnitude(rows.stored) < LARGE:
        return
    frame = as_frame(X)
    given = np.array(list(X) if frame is None else frame.rows(), object).ravel()
    integers = np.flatnonzero([isinstance(value, int | np.integer) for value in given])
    read = rows.values.ravel()[integers]
    if list(map(int, given[integers])) != list(map(int, read)):
        raise mixed_types()


def _is_large(values: Array) -> Array:
    return abs(values.astype(np.float64)) >= LARGE


class RecodedSearcher:
    """A `Searcher` of a float64 copy of the rows. LARGE stands for any value that they lack."""

    def __init__(
        self, backend: Backend, rows: Rows, metric: Metric, memory: int, threads: int
    ) -> None:
        rows = rows.readable_from(None)
        chunks = (rows.stored[span] for span in row_chunks(rows.stored))
        self.known = np.unique(np.concatenate([chunk[_is_large(chunk)] for chunk in chunks]))
        self.searcher = backend.prepare(rows.with_values(self._recoded), metric, memory, threads)

    def _codes(self, large: Array) -> Array:
        if not len(self.known):
            return np.full(len(large), LARGE)
        with np.errstate(invalid="ignore", over="ignore"):
            comparable = large.astype(self.known.dtype)
        places = np.searchsorted(self.known, comparable).clip(max=len(self.known) - 1)
        found = self.known[places]
        if found.dtype != large.dtype:  # Python compares any two numbers exactly
            found, large = found.astype(object), large.astype(object)
        return np.where(found == large, LARGE + STEP * (places + 1), LARGE)

    def _recoded(self, table: Array) -> Array:
        recoded = table.astype(np.float64)
        for span in row_chunks(table):
            is_large = _is_large(recoded[span])
            recoded[span][is_large] = self._codes(table[span][is_large])
        return recoded

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        size = min(budget.max_queries, request.queries.rows_within(BATCH_VALUES))
        for span in spans(request.queries.count, size):
            part = request.part(span)
            part = part._replace(queries=part.queries.with_values(self._recoded))
            for found in self.searcher.search(part, budget):
                yield found._replace(span=shifted(found.span, span.start))
