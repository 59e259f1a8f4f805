"""Choosing the methods for a training set, and dividing a search among threads."""

import functools
import mmap
from threading import Event

import numpy as np

from ...arrays import Array, spans
from ...frame import choose_frame, sample_rows
from ...metrics import Metric
from ..tiled.distance import as_points
from . import methods, packing, shortlist, topk, tree
from .bounds import MOST_FEATURES
from .reading import Table, open_table, padded_width, readable
from .threads import run_tasks
from .tiles import Cpu, Tile

# A thread's blocks stop gaining from more scratch memory than this.
THREAD_MEMORY = 2**25
# Fewer values than this are compared sooner than another thread wakes up.
TASK_TERMS = 2**22
# Below this many terms, or for so few queries that packing cannot pay, no screen is set up.
DIRECT_TERMS, DIRECT_QUERIES = 2**16, 4


def _fixed_bytes(cpu: Cpu, features: int) -> int:
    """A thread's slab of panels and its few points."""
    panel = cpu.floats.panel_rows * packing.row_bytes(cpu.floats, features)
    return max(methods.SLAB_BYTES, panel) + 4 * topk.POINT_BYTES + 64 * padded_width(features)


def _query_bytes(features: int, k: int) -> int:
    """A query's point, words, heap and shortlist, and copies of its heap while they are merged."""
    return 16 * padded_width(features) + 64 * k + shortlist.query_bytes(k) + 256


def least_memory(cpu: Cpu, features: int, k: int) -> int:
    """Twice what one thread needs for one group, as half may go to packed rows."""
    return 2 * (_fixed_bytes(cpu, features) + cpu.floats.height * _query_bytes(features, k))


def _may_keep_packed(tile: Tile, rows: Array) -> bool:
    """Packed values are never wider than the caller's, and are narrower than a mapped file's."""
    owner, packed = rows, 1 if tile.code_limit else 4
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return bool(packed < rows.itemsize if isinstance(owner, mmap.mmap) else packed <= rows.itemsize)


class NumbaSearcher:
    def __init__(self, cpu: Cpu, rows: Array, metric: Metric, memory: int, threads: int) -> None:
        self.cpu, self.metric, self.array = cpu, metric, readable(rows)
        self.rows = table = open_table(self.array, metric)
        tiles = methods.screen_tiles(cpu, metric) if table.features <= MOST_FEATURES else []
        screens = []
        if tiles:
            frame = choose_frame(as_points(np, sample_rows(rows, memory), metric), metric)
            for tile in tiles:
                share = 1 / (methods.EXACT_PAIRS if tile is tiles[-1] else methods.FLOAT_PAIRS)
                screens.append(methods.Screened(table, tile, metric, frame, share))
        self.methods: list[methods.Method] = [*screens, methods.Exhaustive(table)]

        # Only the first method keeps anything.
        self.memory = memory
        kept = tree.tree_bytes(table.rows, table.features)
        if methods.suits_tree(table, metric) and kept <= memory // 2:
            share = 1 / (methods.FLOAT_PAIRS if screens else methods.EXACT_PAIRS)
            self.methods.insert(0, methods.Pruned(table, metric, share, threads))
            self.memory -= kept
        elif screens and _may_keep_packed(tiles[0], rows):
            kept = screens[0].row_bytes * (table.rows + tiles[0].panel_rows)
            if kept <= memory // 2:
                screens[0].keep_packed(threads)
                self.memory -= kept

    def batch_size(self, threads: int) -> int:
        blocks = max(1, min(2**34 // (self.rows.rows * self.rows.width), 2**16) // 1024)
        return threads * max(2400, blocks * self.methods[0].appetite.most_queries)

    def search(self, queries: Array, k: int, threads: int) -> tuple[Array, Array]:
        queries = readable(queries)
        job = _Job(self, open_table(queries, self.metric), k, threads)
        pending = np.arange(len(queries))
        for method in self.methods:
            if isinstance(method, methods.Screened):
                small = len(pending) * self.rows.rows * self.rows.width < DIRECT_TERMS
                if small or (not method.panels and len(pending) < DIRECT_QUERIES):
                    continue
            elif isinstance(method, methods.Pruned):
                pending = method.arrange(job.queries, pending)
            pending = job.run(method, pending)
            if not len(pending):
                break
        return job.ranks, job.indices


class _Job:
    """One call's results, filled in by one method after another."""

    def __init__(self, searcher: NumbaSearcher, queries: Table, k: int, threads: int) -> None:
        self.rows, self.queries, self.k = searcher.rows, queries, k
        self.ranks = np.empty((queries.rows, k))
        self.indices = np.empty((queries.rows, k), np.int64)
        fixed, each = (
            _fixed_bytes(searcher.cpu, queries.features),
            _query_bytes(queries.features, k),
        )
        height = searcher.cpu.floats.height
        self.threads = max(1, min(threads, searcher.memory // (fixed + height * each)))
        room = min(THREAD_MEMORY, searcher.memory // self.threads - fixed)
        self.most_queries = max(height, room // each)

    def _divide(self, appetite: methods.Appetite, count: int) -> tuple[int, list[slice]]:
        """The size of a block of queries, and the spans of rows that each block is split over."""
        rows = self.rows.rows
        # A pass over the rows takes a few queries' time, however few there are.
        terms = max(count, 16) * rows * self.rows.width if appetite.least_queries else count * 2**16
        threads = max(1, min(self.threads, terms // TASK_TERMS))
        blocks = -(-count // min(appetite.most_queries, self.most_queries))
        blocks = max(blocks, min(threads, count // max(1, appetite.least_queries)))
        parts = max(1, threads // blocks) if appetite.least_queries else 1
        if parts == 1 and blocks > 1:
            blocks += -blocks % threads
        size = min(-(-count // (blocks * appetite.multiple)) * appetite.multiple, self.most_queries)
        return size, list(spans(rows, -(-rows // (parts * topk.MOST_POINTS)) * topk.MOST_POINTS))

    def run(self, method: methods.Method, pending: Array) -> Array:
        """Answer the `pending` queries, and return those on which `method` gave up."""
        size, parts = self._divide(method.appetite, len(pending))
        blocks = [pending[block] for block in spans(len(pending), size)]
        outcomes: list[float] = []

        def search(block: Array, part: slice, cancelled: Event) -> tuple[Array, Array, Array]:
            nearest = topk.new_nearest(self.queries, block, self.k)
            given_up = method.search(nearest, part, cancelled)
            topk.sort_heaps(nearest.ranks, nearest.indices)
            return nearest.ranks, nearest.indices, given_up

        def search_whole(block: Array, cancelled: Event) -> Array:
            if outcomes and sum(outcomes) > 0.75 * len(outcomes):  # this method does not suit
                return block
            self.ranks[block], self.indices[block], given_up = search(block, parts[0], cancelled)
            outcomes.append(np.count_nonzero(given_up) / len(block))
            return block[given_up]

        if len(parts) == 1:
            wholes = [functools.partial(search_whole, block) for block in blocks]
            return np.concatenate(run_tasks(wholes, self.threads))
        tasks = [functools.partial(search, block, part) for block in blocks for part in parts]
        results = run_tasks(tasks, self.threads)
        shares = (results[span] for span in spans(len(results), len(parts)))
        return np.concatenate(list(map(self._merge, blocks, shares)))

    def _merge(self, block: Array, results: list[tuple[Array, Array, Array]]) -> Array:
        """Join a block's results for different shares of the rows."""
        ranks, indices, given_up = zip(*results, strict=True)
        all_ranks, all_indices = np.hstack(ranks), np.hstack(indices)
        order = np.arange(len(block))[:, None], np.lexsort((all_indices, all_ranks))[:, : self.k]
        self.ranks[block], self.indices[block] = all_ranks[order], all_indices[order]
        return block[np.any(given_up, axis=0)]
