"""Searching the rows among themselves, and meeting each pair once for both of its rows."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from knn_accel.core.lists import Lists
from knn_accel.core.request import Budget, Request

from . import all_pairs
from .executor import NearestExecutor, workers_within
from .method import Statistics
from .prune.estimates import Trial
from .radius_log import RadiusExecutor, SymmetricExecutor
from .screen import pairs
from .screen.screened import Screened
from .stages import spread

if TYPE_CHECKING:
    from .searcher import NumbaSearcher

# The scan must answer this share of a trial's queries.
MIN_ANSWERED_SHARE = 0.8
# A place in the result, with its copies on the way to the caller, in bytes.
NEIGHBOUR_BYTES = 48
# Of the memory, one part in this many is for the threads, and the rest for the rows' lists.
THREADS_SHARE = 4
# A block's usual scratch is as large as lists of this length.
SCRATCH_LENGTH = 640
# The lengths of the lists by radius are estimated from this many rows.
SAMPLE_ROWS = 32
# The most that a table of all the rdists may take, however much memory is free.
MOST_TABLE_BYTES = 2**27


def search(
    searcher: "NumbaSearcher", request: Request, budget: Budget
) -> tuple[Lists, list[Statistics]] | None:
    """Every row's list and what each method did, unless batches would be quicker or must do."""
    if request.k is not None:
        return _nearest(searcher, request, budget) if request.max_rdists is None else None
    assert request.max_rdists is not None
    if request.count_only or request.max_rdists.ndim or searcher.copies:
        return None
    return _by_radius(searcher, request, budget)


def _by_all_pairs(
    searcher: "NumbaSearcher", k: int, get_trial: Callable[[], Trial], budget: Budget
) -> tuple[Lists, list[Statistics]] | None:
    planner, rows, thread_memory = searcher.planner, searcher.rows, searcher.memory // THREADS_SHARE
    size = all_pairs.table_bytes(rows.rows) + NEIGHBOUR_BYTES * k * rows.rows
    fits = size <= min(MOST_TABLE_BYTES, searcher.free_memory - thread_memory)
    if searcher.copies or not fits or planner.last.pair_cost < all_pairs.LEAST_PAIR_COST:
        return None
    cost = all_pairs.MEASURED_SHARE * planner.last.cost
    if len(planner.worth_trying(planner.stages, k, rows.rows)) > 1 and get_trial().cost < cost:
        return None
    workers = workers_within(searcher.cpu, rows.features, k, budget.threads, thread_memory)
    count = rows.rows
    statistics = Statistics(all_pairs.NAME, count, count, count**2 // 2, count * cost, 0)
    return all_pairs.search(planner.last, k, workers, budget), [statistics]


def _nearest(
    searcher: "NumbaSearcher", request: Request, budget: Budget
) -> tuple[Lists, list[Statistics]] | None:
    assert request.k
    k, threads, rows = request.k, budget.threads, searcher.rows
    get_trial = functools.cache(lambda: searcher.trial(request, threads))
    if found := _by_all_pairs(searcher, k, get_trial, budget):
        return found
    method = searcher.planner.stages[0].method
    if not isinstance(method, Screened) or not pairs.saves_time(method, k, k, threads):
        return None
    trial = get_trial()
    first = trial.statistics[0]
    if first.method != method.name or first.answered <= MIN_ANSWERED_SHARE * first.admitted:
        return None
    rechecks = first.rechecks / len(trial.points)
    length = pairs.list_length(k, rechecks)
    thread_memory = searcher.memory // THREADS_SHARE
    size = pairs.peak_bytes(method, length) + NEIGHBOUR_BYTES * k * searcher.all_rows.rows
    fits = size <= searcher.free_memory - thread_memory
    if not fits or not pairs.saves_time(method, k, rechecks, threads):
        return None

    workers = workers_within(searcher.cpu, rows.features, k, threads, thread_memory)
    executor = NearestExecutor(rows, request.each_max_rdist(), workers, k)
    block = max(1, workers.max_queries * SCRATCH_LENGTH // (SCRATCH_LENGTH + length))
    search = pairs.PairSearch(method, searcher.selector, executor.lists, length, block)
    unproven, statistics = search.run(workers.threads, budget.advance)
    searcher.run(executor, searcher.selector, unproven)
    lists = executor.lists.part(searcher.copies.kinds()) if searcher.copies else executor.lists
    return lists, [statistics, *executor.statistics]


def _by_radius(
    searcher: "NumbaSearcher", request: Request, budget: Budget
) -> tuple[Lists, list[Statistics]] | None:
    rows, first = searcher.rows, searcher.planner.stages[0]
    if first.losing or first.method.order is None or budget.max_entries < rows.rows:
        return None
    max_rdists, workers = request.each_max_rdist(), searcher.workers(1, budget.threads)
    max_entries = budget.max_entries // 2  # as each is mirrored
    if rows.rows**2 > max_entries:
        sample = spread(rows.rows, SAMPLE_ROWS)
        counting = RadiusExecutor(rows.only(sample), max_rdists, workers, max_entries=0)
        searcher.run(counting, searcher.selector, np.arange(len(sample)))
        if rows.rows * counting.counts.mean() >= max_entries:
            return None
    executor = SymmetricExecutor(first.method, max_rdists, workers, max_entries, budget.advance)
    searcher.run(executor, searcher.selector, np.arange(rows.rows))
    lists = executor.result()
    return (lists, executor.statistics) if lists.is_listed else None
