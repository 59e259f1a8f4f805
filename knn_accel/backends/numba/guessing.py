"""Starting long heaps from a guessed limit, for the methods that measure every row.

Of rows in no order, about k·ln(rows/k) enter a heap only to leave it again, and that can take
longer than measuring them all. So a sample of the rows first gives each query a limit that should
be just beyond its k-th rdist. No answer depends on it: a heap that fills within its limit holds
the true neighbours, and a query whose heap does not is searched again without one.
"""

import math
from collections.abc import Callable
from threading import Event

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import NO_ROW

from .exact import topk
from .method import Outcome

# A guess pays for lists of at least this length, among at least so many rows for each neighbour.
LEAST_GUESSED, LEAST_ROWS_FOR_A_NEIGHBOUR = 256, 2
# The sample is about this share of the rows, in so many runs that are spread over them.
SAMPLE_SHARE, RUNS = 1 / 16, 8
# Its count of true neighbours is about Poisson. The limit allows for so many standard deviations.
DEVIATIONS = 3

Search = Callable[[topk.Sink, slice, Event], Outcome]


def is_worth_a_guess(k: int, rows: int) -> bool:
    return k >= LEAST_GUESSED and rows >= LEAST_ROWS_FOR_A_NEIGHBOUR * k


def _emptied(heaps: topk.Nearest, limits: Array, k: int) -> topk.Nearest:
    rdists = limits.repeat(k).reshape(-1, k)
    return heaps._replace(rdists=rdists, indices=np.full(rdists.shape, NO_ROW, np.int64))


def search_from_a_guess(search: Search, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
    """`search` gives up on no query."""
    k, rows = sink.rdists.shape[1], span.stop - span.start
    if not isinstance(sink, topk.Nearest) or not is_worth_a_guess(k, rows):
        return search(sink, span, cancelled)
    max_rdists, run = sink.rdists[:, 0].copy(), math.ceil(rows * SAMPLE_SHARE / RUNS)
    expected = k * run * RUNS / rows
    sample = _emptied(sink, max_rdists, math.ceil(expected + DEVIATIONS * math.sqrt(expected)))
    for number in range(RUNS):
        start = span.start + number * rows // RUNS
        search(sample, slice(start, start + run), cancelled)
    limits = sample.rdists[:, 0]
    sink.rdists[:] = limits[:, None]
    outcome = search(sink, span, cancelled)

    missed = np.flatnonzero((sink.indices[:, 0] == NO_ROW) & (limits < max_rdists))
    if len(missed):
        again = sink.part(missed)
        again.rdists[:], again.indices[:] = max_rdists[missed, None], NO_ROW
        search(again, span, cancelled)
        sink.rdists[missed], sink.indices[missed] = again.rdists, again.indices
    return outcome._replace(repeated=len(missed))
