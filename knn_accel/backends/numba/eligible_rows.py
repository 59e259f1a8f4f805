"""The two ways to search just the eligible rows, for queries whose filter leaves few of them."""

import functools
import math
from collections.abc import Iterator
from threading import Event
from typing import TypeAlias

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.filters import Eligibility
from knn_accel.core.request import Request
from knn_accel.threads import run_tasks

from ..narrowing import ALL_ROWS, Costs, Way, narrow
from . import costs
from .exact.reading import Table
from .exact.selector import EVERY_ROW, Selector
from .executor import Executor
from .exhaustive import Listed
from .planner import Planner
from .prune.tree import TreeSearch
from .stages import run_stages

# An eligible row's position and its copies, in bytes.
POSITION_BYTES = 48
# Of a search's memory, one part in this many may go to those, and as much to packed rows.
MEMORY_SHARE = 8
# In `costs`: setting up a scan, and turning a row away.
SCAN_COST, REJECTION_COST = 3.5e5, 15.0
# The exact formula on each listed row, in one run for all cohorts; and a scan for each cohort.
LISTED, SCANNED = range(2)
# Shares are told apart by this many powers of two.
SHARE_CLASSES = 4
# A cohort of up to this many pairs is soon done, even on one thread after Ctrl-C.
SMALL_PAIRS = 2**23

Cohort: TypeAlias = tuple[Array, Array]
"""Its queries, and the positions of its rows."""


def selector_of_cohort(
    folding: Selector, positions: Array, eligible: Eligibility, queries: Array
) -> Selector:
    """For a table of the rows at rising `positions`, whose copies `folding` may have folded."""
    if len(folding.starts):
        selector = Selector(folding.starts, positions[folding.members])
    else:
        selector = Selector(np.arange(len(positions) + 1), positions)
    share = eligible.for_queries(queries).shares().min() * eligible.rows / len(positions)
    share = float(np.clip(share, 1 / len(positions), 1))
    return selector.filtered_by(eligible)._replace(eligible_share=share)


def _in_waves(cohorts: Iterator[Cohort], max_rows: int) -> Iterator[list[Cohort]]:
    """Small cohorts are searched side by side, as each alone would keep few threads busy."""
    wave: list[Cohort] = []
    held = 0
    for queries, positions in cohorts:
        is_large = len(queries) * len(positions) > SMALL_PAIRS
        if wave and (is_large or held + len(positions) > max_rows):
            yield wave
            wave, held = [], 0
        wave.append((queries, positions))
        held += max_rows if is_large else len(positions)
    if wave:
        yield wave


def search_narrowly(
    planner: Planner, rows: Table, request: Request, executor: Executor, memory: int
) -> Array:
    """Answer the queries that have few eligible rows, and return the others.

    `rows` are all the segment's, with no copies folded.
    """
    metric, k, eligible, room = planner.metric, executor.k, request.eligible, memory // MEMORY_SHARE
    reading = costs.recheck(metric, rows.features)
    pair = costs.lone_pair(metric, rows.features, planner.last.grid.side)
    fewest_rows = max(1, math.ceil(eligible.least_share() * rows.rows))
    listing = min(costs.heaped(k), costs.selected(k, fewest_rows))
    ways = [
        Way(cohort=0, row=reading, query=listing, pair=pair),
        Way(SCAN_COST, 2 * reading, *planner.scan_costs(k, fewest_rows)),
    ]
    first = planner.stages[0].method
    skips_them = eligible.bars_nearest and isinstance(first, TreeSearch)
    usual = Costs(planner.usual_cost(k), 0 if skips_them else REJECTION_COST)
    narrowed = narrow(request, usual, ways, room // POSITION_BYTES)
    if narrowed is None:
        return np.arange(request.queries.count)

    if len(queries := narrowed.in_order(LISTED)):
        ranges = np.column_stack([narrowed.starts, narrowed.stops])
        method = Listed(rows, metric, narrowed.positions, int(np.diff(ranges[queries]).max()))
        executor.run(method, EVERY_ROW.filtered_by(eligible)._replace(ranges=ranges), queries)

    def scan(queries: Array, positions: Array, memory: int, cancelled: Event) -> None:
        if not len(positions):
            positions = np.zeros(1, np.int64)  # a row that the selector turns away
        selector = selector_of_cohort(EVERY_ROW, positions, eligible, queries)
        stages = planner.scans_of(rows.only(positions), memory, threads)
        run_stages(planner.worth_trying(stages, k, len(queries)), executor, selector, queries)

    threads = executor.workers.threads
    for wave in _in_waves(narrowed.cohorts(SCANNED, eligible), room // POSITION_BYTES):
        each = room // min(threads, len(wave))
        run_tasks([functools.partial(scan, *cohort, each) for cohort in wave], threads)
    return np.flatnonzero(narrowed.ways == ALL_ROWS)


def by_share(eligible: Eligibility, pending: Array) -> Iterator[tuple[Array, float]]:
    """The `pending` queries in sets whose shares of the rows are alike, and the least of each.

    A method guesses its first bounds from that share.
    """
    shares = eligible.shares()[pending].clip(1 / eligible.rows)
    classes = np.minimum(-np.frexp(shares)[1].clip(max=0), SHARE_CLASSES - 1)
    for each in np.unique(classes):
        yield pending[classes == each], float(shares[classes == each].min())
