"""Running a method for one batch, on blocks of its queries or on shares of the rows."""

import abc
import functools
import operator
from collections.abc import Sequence
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from knn_accel.arrays import Array, ceil_div, round_up, spans
from knn_accel.core.lists import Lists, merge_nearest
from knn_accel.threads import NEVER_CANCELLED, run_tasks

from . import costs
from .exact import topk
from .exact.reading import Table, padded_width
from .exact.selector import Selector
from .exact.sorting import sort_into
from .method import LOSING_SHARE, Blocking, Method, Outcome, Statistics
from .screen import packing, screened, shortlist
from .screen.tiles import Cpu

# A thread's blocks stop gaining from more scratch memory than this.
THREAD_MEMORY = 2**25
# NumPy's buffers and the pool's records, for each thread.
SPARE_BYTES = 3 * 2**16
# What a thread holds for each feature of its few points, and a query for each of its own: in bytes.
THREAD_FEATURE_BYTES, QUERY_FEATURE_BYTES = 64, 16
# A place in a heap, with its copies while heaps are merged; and a query's records.
NEIGHBOUR_BYTES, RECORD_BYTES = 64, 256
# Less work than this (see `costs`) is done sooner than another thread wakes up.
TASK_COST = 1e5
# A pass over the rows takes this many queries' time, however few there are.
PASS_QUERIES = 4
# A block of fewer queries than the second spends too much of its time on fetching rows.
BLOCKS_FOR_A_THREAD, LEAST_BLOCK = 4, 200


def _thread_bytes(cpu: Cpu, features: int) -> int:
    """A thread's slab of panels and its few points."""
    panel = cpu.floats.panel_rows * packing.row_bytes(cpu.floats, features)
    points = 4 * topk.POINT_BYTES + THREAD_FEATURE_BYTES * padded_width(features)
    return max(screened.SLAB_BYTES, panel) + points


def _query_bytes(features: int, k: int) -> int:
    """A query's point, words and heap."""
    return QUERY_FEATURE_BYTES * padded_width(features) + RECORD_BYTES + NEIGHBOUR_BYTES * k


def least_memory(cpu: Cpu, features: int, k: int) -> int:
    """Twice what one thread needs for one group, as half may go to packed rows."""
    query_bytes = _query_bytes(features, k) + shortlist.query_bytes(k)
    return 2 * (_thread_bytes(cpu, features) + cpu.floats.height * query_bytes)


class Workers(NamedTuple):
    """How many threads may search at once, and the most queries that each may hold."""

    threads: int
    max_queries: int
    max_plain_queries: int
    """The same for queries that have no shortlists."""


@functools.lru_cache(maxsize=64)
def workers_within(cpu: Cpu, features: int, k: int, threads: int, memory: int) -> Workers:
    thread_bytes, plain_bytes = _thread_bytes(cpu, features), _query_bytes(features, k)
    query_bytes = plain_bytes + shortlist.query_bytes(k)
    group = cpu.floats.height
    threads = max(1, min(threads, memory // (thread_bytes + group * query_bytes)))
    room = min(THREAD_MEMORY, memory // threads - thread_bytes - SPARE_BYTES)
    return Workers(threads, max(group, room // query_bytes), max(group, room // plain_bytes))


class Executor(abc.ABC):
    """One batch's results, filled in by one method after another."""

    k: int

    def __init__(self, queries: Table, max_rdists: Array, workers: Workers) -> None:
        self.queries = queries
        self.max_rdists = max_rdists
        self.workers = workers
        self.statistics: list[Statistics] = []

    @abc.abstractmethod
    def _search(
        self, method: Method, selector: Selector, block: Array, share: slice, cancelled: Event
    ) -> tuple[Any, Outcome]:
        """What a block of queries finds in a share of the rows."""

    @abc.abstractmethod
    def _keep(self, block: Array, found: Sequence[Any], given_up: Array) -> None:
        """Store what a block found in each of the shares."""

    @abc.abstractmethod
    def result(self) -> Lists: ...

    def _admit(self, method: Method, pending: Array) -> Array:
        return method.admit(self.queries, pending, self.workers.threads)

    def _divide(self, method: Method, blocking: Blocking, count: int) -> tuple[int, list[slice]]:
        """The size of a block of queries, and the shares of the rows that each block searches."""
        rows, workers = method.rows, self.workers
        cost = max(count, PASS_QUERIES) * (method.cost + costs.heaped(self.k))
        threads = max(1, min(workers.threads, int(cost / TASK_COST)))
        max_queries = workers.max_queries if blocking.has_shortlists else workers.max_plain_queries
        blocks = ceil_div(count, min(blocking.most_queries, max_queries))
        if threads == blocks == 1:
            return count, [slice(0, rows.rows)]
        # Each share of the rows takes its own copy of every query, and its own rechecks. It also
        # gives a list of k, and long ones are slow to merge.
        repaid = min(blocking.least_queries, rows.rows // (2 * (self.k + 2)))
        least_queries = 1 if self.k > topk.MOST_SORTED else max(1, repaid)
        blocks = max(blocks, min(threads, count // least_queries))
        shares = max(1, threads // blocks) if blocking.divides_rows else 1
        if shares == 1 and blocks > 1:
            least_block = max(LEAST_BLOCK, PASS_QUERIES * blocking.least_queries)
            # Many threads end more nearly together if each takes a few blocks.
            wanted = min(BLOCKS_FOR_A_THREAD * threads * (threads > 2), count // least_block)
            blocks = round_up(max(blocks, wanted - wanted % threads), threads)
        block_size = round_up(ceil_div(count, blocks), blocking.multiple)
        share_size = round_up(ceil_div(rows.rows, shares), topk.MOST_POINTS)
        return min(block_size, max_queries), list(spans(rows.rows, share_size))

    def run(self, method: Method, selector: Selector, pending: Array) -> Array:
        """Answer the `pending` queries, and return those that `method` declined or gave up on."""
        if not len(pending) or not len(admitted := self._admit(method, pending)):
            return pending
        size, shares = self._divide(method, method.blocking, len(admitted))
        if size >= len(admitted) and len(shares) == 1:
            found, outcome = self._search(method, selector, admitted, shares[0], NEVER_CANCELLED)
            self._keep(admitted, [found], outcome.given_up)
            left, outcomes = admitted[outcome.given_up], [outcome]
        else:
            left, outcomes = self._run_on_threads(method, selector, admitted, size, shares)
        self.statistics.append(Statistics.of(method.name, len(pending), len(left), outcomes))
        return left

    def _run_on_threads(
        self, method: Method, selector: Selector, admitted: Array, size: int, shares: list[slice]
    ) -> tuple[Array, list[Outcome]]:
        blocks = [admitted[span] for span in spans(len(admitted), size)]
        search = functools.partial(self._search, method, selector)
        outcomes: list[Outcome] = []
        losses: list[float] = []

        def keep(block: Array, results: Sequence[tuple[Any, Outcome]]) -> Array:
            found, block_outcomes = zip(*results, strict=True)
            given_up = functools.reduce(operator.or_, (each.given_up for each in block_outcomes))
            self._keep(block, found, given_up)
            outcomes.extend(block_outcomes)
            losses.append(np.count_nonzero(given_up) / len(block))
            return block[given_up]

        def search_whole(block: Array, cancelled: Event) -> Array:
            if losses and sum(losses) > LOSING_SHARE * len(losses):  # this method does not suit
                return block
            return keep(block, [search(block, shares[0], cancelled)])

        threads = self.workers.threads
        if len(shares) == 1:
            left = run_tasks([functools.partial(search_whole, block) for block in blocks], threads)
        else:
            tasks = [
                functools.partial(search, block, share) for block in blocks for share in shares
            ]
            results = run_tasks(tasks, threads)
            by_block = (results[span] for span in spans(len(results), len(shares)))
            left = list(map(keep, blocks, by_block))
        return np.concatenate(left), outcomes


class NearestExecutor(Executor):
    """The k nearest rows."""

    def __init__(self, queries: Table, max_rdists: Array, workers: Workers, k: int) -> None:
        super().__init__(queries, max_rdists, workers)
        self.k = k
        self.lists = Lists.allocate(np, queries.rows, k)

    def _search(
        self, method: Method, selector: Selector, block: Array, share: slice, cancelled: Event
    ) -> tuple[Lists, Outcome]:
        heaps = topk.empty_heaps(self.queries, block, self.max_rdists, self.k, selector)
        outcome = method.search(heaps, share, cancelled)
        return Lists(heaps.rdists, heaps.indices), outcome

    def _keep(self, block: Array, found: Sequence[Lists], given_up: Array) -> None:
        if len(found) == 1:
            sort_into(*found[0].arrays, block, self.lists)
            return
        parts = [Lists.allocate(np, len(block), self.k) for _ in found]
        for heaps, part in zip(found, parts, strict=True):
            sort_into(*heaps.arrays, np.arange(len(block)), part)
        self.lists.put(block, merge_nearest(np, self.k, parts))

    def result(self) -> Lists:
        return self.lists
