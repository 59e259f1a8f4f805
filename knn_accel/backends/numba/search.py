"""Choosing the methods for a training set."""

import mmap

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import Metric

from ..frame import choose_frame, sample_rows
from ..neighbours import Neighbours, Request
from ..portable.distance import as_points
from .division import Division
from .exact.reading import open_table, readable
from .method import Exhaustive, Method, Statistics
from .prune import tree
from .prune.pruned import Pruned, suits_tree
from .screen.bounds import MOST_FEATURES
from .screen.screened import Screened, screen_tiles
from .screen.tiles import Cpu, Tile

# A recheck costs about as much as this many pairs in a float32 tile, and in the exact scan.
FLOAT_PAIRS, EXACT_PAIRS = 48, 6


def _may_keep_packed(tile: Tile, rows: Array) -> bool:
    """Packed values are never wider than the caller's, and are narrower than a mapped file's."""
    owner: object = rows
    packed = 1 if tile.code_limit else 4
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return bool(packed < rows.itemsize if isinstance(owner, mmap.mmap) else packed <= rows.itemsize)


class NumbaSearcher:
    def __init__(self, cpu: Cpu, rows: Array, metric: Metric, memory: int, threads: int) -> None:
        self.cpu, self.metric, self.array = cpu, metric, readable(rows)
        self.rows = table = open_table(self.array, metric)
        tiles = screen_tiles(cpu, metric) if table.features <= MOST_FEATURES else []
        screens = []
        if tiles:
            frame = choose_frame(as_points(np, sample_rows(rows, memory), metric), metric)
            for tile in tiles:
                share = 1 / (EXACT_PAIRS if tile is tiles[-1] else FLOAT_PAIRS)
                screens.append(Screened(table, tile, metric, frame, share))
        self.methods: list[Method] = [*screens, Exhaustive(table)]

        # Only the first method keeps anything.
        self.memory = memory
        kept = tree.tree_bytes(table.rows, table.features)
        if suits_tree(table, metric) and kept <= memory // 2:
            share = 1 / (FLOAT_PAIRS if screens else EXACT_PAIRS)
            self.methods.insert(0, Pruned(table, metric, share, threads))
            self.memory -= kept
        elif screens and _may_keep_packed(tiles[0], rows):
            kept = screens[0].row_bytes * (table.rows + tiles[0].panel_rows)
            if kept <= memory // 2:
                screens[0].keep_packed(threads)
                self.memory -= kept

    def batch_size(self, threads: int) -> int:
        blocks = max(1, min(2**34 // (self.rows.rows * self.rows.width), 2**16) // 1024)
        return threads * max(2400, blocks * self.methods[0].blocking.most_queries)

    def search(self, request: Request, threads: int) -> Neighbours:
        return self.trace(request, threads)[0]

    def trace(self, request: Request, threads: int) -> tuple[Neighbours, list[Statistics]]:
        """`search`, and what each method that took part did."""
        queries = readable(request.queries)
        table = open_table(queries, self.metric)
        division = Division(self.cpu, self.rows, table, request.k, threads, self.memory)
        pending = np.arange(len(queries))
        for method in self.methods:
            if not len(pending := division.run(method, pending)):
                break
        return division.found, division.statistics
