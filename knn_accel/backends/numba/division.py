"""Dividing a method's work among threads: into blocks of queries, or shares of the rows."""

import abc
import functools
import operator
from collections.abc import Sequence
from threading import Event
from typing import Any

import numpy as np

from knn_accel.arrays import Array, spans

from ..neighbours import Neighbours, allocate, merge
from .exact import topk
from .exact.reading import Table, padded_width
from .method import Blocking, Method, Outcome, Statistics
from .screen import packing, screened, shortlist
from .screen.tiles import Cpu
from .threads import run_tasks

# A thread's blocks stop gaining from more scratch memory than this.
THREAD_MEMORY = 2**25
# NumPy's buffers and the pool's records, for each thread.
SPARE_BYTES = 3 * 2**16
# Fewer values than this are compared sooner than another thread wakes up.
TASK_TERMS = 2**22


def _fixed_bytes(cpu: Cpu, features: int) -> int:
    """A thread's slab of panels and its few points."""
    panel = cpu.floats.panel_rows * packing.row_bytes(cpu.floats, features)
    return max(screened.SLAB_BYTES, panel) + 4 * topk.POINT_BYTES + 64 * padded_width(features)


def _query_bytes(features: int, k: int) -> int:
    """A query's point, words, heap and shortlist, and copies of its heap while they are merged."""
    return 16 * padded_width(features) + 64 * k + shortlist.query_bytes(k) + 256


def least_memory(cpu: Cpu, features: int, k: int) -> int:
    """Twice what one thread needs for one group, as half may go to packed rows."""
    return 2 * (_fixed_bytes(cpu, features) + cpu.floats.height * _query_bytes(features, k))


class Division(abc.ABC):
    """One request's results, filled in by one method after another within `memory` bytes."""

    def __init__(
        self, cpu: Cpu, rows: Table, queries: Table, k: int, threads: int, memory: int
    ) -> None:
        self.rows, self.queries, self.k = rows, queries, k
        self.statistics: list[Statistics] = []
        fixed, each = _fixed_bytes(cpu, rows.features), _query_bytes(rows.features, k)
        height = cpu.floats.height
        self.threads = max(1, min(threads, memory // (fixed + height * each)))
        room = min(THREAD_MEMORY, memory // self.threads - fixed - SPARE_BYTES)
        self.most_queries = max(height, room // each)

    @abc.abstractmethod
    def _search(
        self, method: Method, block: Array, part: slice, cancelled: Event
    ) -> tuple[Any, Outcome]:
        """What a block of queries finds in a share of the rows."""

    @abc.abstractmethod
    def _keep(self, block: Array, shares: Sequence[Any], given_up: Array) -> None:
        """Store what a block found in all the shares."""

    def _admit(self, method: Method, pending: Array) -> Array:
        return method.admit(self.queries, pending, self.threads)

    def _divide(self, blocking: Blocking, count: int) -> tuple[int, list[slice]]:
        """The size of a block of queries, and the spans of rows that each block is split over."""
        rows = self.rows.rows
        # A pass over the rows takes a few queries' time, however few there are.
        terms = max(count, 16) * rows * self.rows.width if blocking.least_queries else count * 2**13
        threads = max(1, min(self.threads, terms // TASK_TERMS))
        blocks = -(-count // min(blocking.most_queries, self.most_queries))
        blocks = max(blocks, min(threads, count // max(1, blocking.least_queries)))
        parts = max(1, threads // blocks) if blocking.least_queries else 1
        if parts == 1 and blocks > 1:
            blocks += -blocks % threads
        size = min(-(-count // (blocks * blocking.multiple)) * blocking.multiple, self.most_queries)
        return size, list(spans(rows, -(-rows // (parts * topk.MOST_POINTS)) * topk.MOST_POINTS))

    def run(self, method: Method, pending: Array) -> Array:
        """Answer the `pending` queries, and return those that `method` declined or gave up on."""
        if not len(pending) or not len(admitted := self._admit(method, pending)):
            return pending
        size, parts = self._divide(method.blocking, len(admitted))
        blocks = [admitted[block] for block in spans(len(admitted), size)]
        outcomes: list[Outcome] = []
        losses: list[float] = []
        search = functools.partial(self._search, method)

        def keep(block: Array, shares: list[tuple[Any, Outcome]]) -> Array:
            found, results = zip(*shares, strict=True)
            given_up = functools.reduce(operator.or_, (each.given_up for each in results))
            self._keep(block, found, given_up)
            outcomes.extend(results)
            losses.append(np.count_nonzero(given_up) / len(block))
            return block[given_up]

        def search_whole(block: Array, cancelled: Event) -> Array:
            if losses and sum(losses) > 0.75 * len(losses):  # this method does not suit
                return block
            return keep(block, [search(block, parts[0], cancelled)])

        if len(parts) == 1:
            wholes = [functools.partial(search_whole, block) for block in blocks]
            left = np.concatenate(run_tasks(wholes, self.threads))
        else:
            tasks = [functools.partial(search, block, part) for block in blocks for part in parts]
            results = run_tasks(tasks, self.threads)
            shares = (results[span] for span in spans(len(results), len(parts)))
            left = np.concatenate(list(map(keep, blocks, shares)))
        totals = map(sum, zip(*(outcome[1:] for outcome in outcomes), strict=True))
        answered = len(pending) - len(left)
        self.statistics.append(Statistics(method.name, len(pending), answered, *totals))
        return left


class Ranking(Division):
    """The k nearest rows."""

    def __init__(
        self, cpu: Cpu, rows: Table, queries: Table, k: int, threads: int, memory: int
    ) -> None:
        super().__init__(cpu, rows, queries, k, threads, memory)
        self.found = allocate(np, queries.rows, k)

    def _search(
        self, method: Method, block: Array, part: slice, cancelled: Event
    ) -> tuple[Neighbours, Outcome]:
        nearest = topk.empty_heaps(topk.points_of(self.queries, block), self.k)
        outcome = method.search(nearest, part, cancelled)
        topk.sort_heaps(nearest.ranks, nearest.indices)
        return Neighbours(nearest.ranks, nearest.indices), outcome

    def _keep(self, block: Array, shares: Sequence[Neighbours], given_up: Array) -> None:
        found = shares[0] if len(shares) == 1 else merge(np, self.k, shares)
        topk.scatter(*found, block, *self.found)
