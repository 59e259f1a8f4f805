"""Giving each tool as much of a job as it has time for.

A tool answers every n-th query, where n, its *stride*, is a power of two. So a slow tool's queries
are spread over the whole file, and every quicker tool answers them too.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array, ceil_div
from ..index.dispatch import load_backend
from .data import Job

Result = TypeVar("Result")
TimedSearch = Callable[[Array], Any]
Fit = Callable[[Job], TimedSearch]

# A batch is at most this many times the last, as a short time predicts a long one poorly.
MAX_GROWTH = 8
# Warming up lasts about as long as this many rounds, or as one for a tool that answers every query.
WARM_ROUNDS = 3
# A time is the best of this many calls, as one may compile or meet a busy moment.
TRIES = 2
# A batch should take this many times as long as one query. If one query takes more than the share
# below, the batch may say more about the cost of a call than about throughput.
FIXED_COST_RATIO = 8
MAX_FIXED_SHARE = 1 / 3
TOO_SMALL_NOTE = "* There was time for so few queries that this may understate its speed on many."
# A first trial has about this many rows, and shows whether the tool takes the data at all.
FIRST_TRIAL_ROWS = 256
# Further trials have one row in so many, if that is enough values to outweigh fixed costs.
# Each allows some multiple of the limit, as those costs make the smaller trial overestimate.
TRIALS = ((64, 4), (8, 1))
MAX_RETRIED_EXCESS = 2
MIN_TRIAL_VALUES = 2**18
# However slow a tool is, it answers one query this many times.
MIN_SEARCHES = 4


class DeclinedError(Exception):
    """A tool cannot do a job, or not in the time allowed. The message says why."""


class TimedQueries(NamedTuple):
    """The queries that a tool has time for, and how long they took."""

    queries: Array
    stride: int
    seconds: float
    is_too_small: bool


def refusal(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"it refuses this job: {first_line}"


def timed(call: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    start = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - start


def synchronised(call: Callable[..., Result], backend: str) -> Callable[..., Result]:
    """`call`, made to return only once the backend's card, if it has one, is idle."""
    gpu = getattr(load_backend(backend), "gpu", None)
    if gpu is None:
        return call

    def call_and_wait(*arguments: Any) -> Result:
        result = call(*arguments)
        gpu.synchronize()
        return result

    return call_and_wait


def every(stride: int, table: Array) -> Array:
    return table[::stride] if issparse(table) else np.ascontiguousarray(table[::stride])


def stride_for(count: int, wanted: int) -> int:
    """The least stride that leaves at most `wanted` of `count` queries."""
    stride = 1
    while stride * wanted < count:
        stride *= 2
    return stride


def try_out(fit: Fit, job: Job, max_seconds: float) -> None:
    """Run a tool on parts of the rows, which also loads its code, before it is given them all.

    A fit cannot be interrupted, so this raises `DeclinedError` if it would take over `max_seconds`.
    """
    count = job.rows.shape[0]
    try:
        _trial_seconds(fit, job, max(1, count // max(job.k, FIRST_TRIAL_ROWS)))
    except (ValueError, TypeError) as error:
        raise DeclinedError(refusal(error)) from error
    for stride, allowance in TRIALS:
        if job.rows.size // stride < MIN_TRIAL_VALUES or count // stride < job.k:
            continue
        limit = allowance * max_seconds
        seconds = stride * _trial_seconds(fit, job, stride)
        if limit < seconds < MAX_RETRIED_EXCESS * limit:  # it may have met a busy moment
            seconds = stride * _trial_seconds(fit, job, stride)
        if seconds > limit:
            raise DeclinedError(f"it would take about {seconds:,.0f} s even with very few queries")


def _trial_seconds(fit: Fit, job: Job, stride: int) -> float:
    y = None if job.y is None else job.y[::stride]
    search, fit_seconds = timed(fit, replace(job, rows=every(stride, job.rows), y=y))
    _, search_seconds = timed(search, job.queries[:1])
    return fit_seconds + MIN_SEARCHES * search_seconds


def warm_up(
    search: TimedSearch, queries: Array, seconds: float, max_seconds: float
) -> TimedQueries:
    """Search ever larger batches, and return the largest that takes about `seconds`.

    Many tools pass over all the rows in each call, however few the queries. Their batch may take
    up to `max_seconds`, so that their speed is not just that of this pass. The batch has been
    searched when this returns, so what it needs has been compiled.
    """
    stride = stride_for(queries.shape[0], 1)
    one_query = min(timed(search, queries[:1])[1] for _ in range(TRIES))
    target = min(max_seconds, max(seconds, FIXED_COST_RATIO * one_query))
    times = [one_query] * TRIES
    spent = 0.0
    while spent < WARM_ROUNDS * max_seconds:
        count = ceil_div(queries.shape[0], stride)
        growth = min(stride, _growth(count, min(times), one_query, target))
        # The numba backend builds an index once enough has been asked, and can then take more.
        is_warm = spent >= seconds * (1 if stride == 1 else WARM_ROUNDS)
        if growth > 1:
            stride //= growth
            times = []
        elif is_warm and len(times) >= TRIES:
            break
        times.append(timed(search, every(stride, queries))[1])
        spent += min(times)  # a call that compiles does not use up the time
    is_too_small = stride > 1 and one_query > MAX_FIXED_SHARE * min(times)
    return TimedQueries(every(stride, queries), stride, min(times), is_too_small)


def _growth(count: int, seconds: float, one_query: float, target: float) -> int:
    """By what power of two a batch that took `seconds` can grow, and stay within the target."""
    seconds_for_as_many = max(seconds - one_query, seconds / count)
    growth = MAX_GROWTH
    while growth > 1 and seconds + (growth - 1) * seconds_for_as_many > target:
        growth //= 2
    return growth
