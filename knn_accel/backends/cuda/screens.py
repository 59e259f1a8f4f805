"""The two screens behind one interface: tensor cores where there is a product, else direct."""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..frame import Frame
from .gpu import Gpu
from .programs import (
    DIRECT_SHAPE,
    NARROW_TILE,
    PANEL,
    STAGE_STEPS,
    WARP,
    Program,
    Shape,
    Tile,
    metric_program,
)
from .records import Geometry, Packed, Shortlists, Table, table_of

# The bound in pack.cu holds up to here.
MOST_FEATURES = 2**19
# A point's terms, sizes and units.
POINT_BYTES = 40


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def packed_bytes(metric: Metric, features: int) -> int:
    """What a screen keeps for each point."""
    padded = round_up(features, STAGE_STEPS * PANEL)
    return 2 * padded + POINT_BYTES if metric.primitive.has_product_form else 0


class Block(NamedTuple):
    """Queries made ready for a screen, and the kernel that suits their number."""

    table: Table
    packed: Packed
    program: Program
    shape: Shape


class DirectScreen:
    """Launches direct.cu on device rows."""

    def __init__(self, gpu: Gpu, rows: Array, metric: Metric) -> None:
        self.gpu, self.program = gpu, metric_program(metric.primitive)
        self.geometry = Geometry(metric.p, metric.whole_power)
        self.rows = table_of(rows, shuffled=True)

    def block(self, queries: Array) -> Block:
        return Block(table_of(queries, shuffled=False), Packed(), self.program, DIRECT_SHAPE)

    def _operands(self, block: Block) -> tuple[tuple, ...]:
        return self.geometry, block.table, self.rows

    def run(self, kernel: str, block: Block, lists: Shortlists, count: int, splits: int) -> None:
        """Screen the first `count` positions, shared among `splits` thread blocks a query."""
        shape = block.shape
        grid = (-(-lists.queries // shape.queries), splits)
        arguments = (*self._operands(block), lists, count)
        self.gpu.launch(
            block.program, kernel, grid, shape.threads, *arguments, shared_bytes=shape.shared_bytes
        )


class TensorScreen(DirectScreen):
    """Launches screen.cu on an fp16 copy of device rows."""

    def __init__(self, gpu: Gpu, rows: Array, metric: Metric, frame: Frame, tile: Tile) -> None:
        super().__init__(gpu, rows, metric)
        self.unit_rows, self.tile = metric.unit_rows, tile
        self.geometry = Geometry(
            metric.p, metric.whole_power, frame.centre, frame.scale, frame.underflow
        )
        self.rows = self._with_units(self.rows)
        padding = int(np.lcm(tile.shape.rows, NARROW_TILE.shape.rows))
        self.packed = self._pack(self.rows, padding, queries=False)

    def block(self, queries: Array) -> Block:
        tile = NARROW_TILE if len(queries) <= 2 * NARROW_TILE.shape.queries else self.tile
        table = self._with_units(table_of(queries, shuffled=False))
        packed = self._pack(table, tile.shape.queries, queries=True)
        return Block(table, packed, tile.program, tile.shape)

    def _operands(self, block: Block) -> tuple[tuple, ...]:
        return block.packed, self.packed

    def _with_units(self, table: Table) -> Table:
        if not self.unit_rows:
            return table
        units = self.gpu.xp.empty((table.points, 2), np.float64)
        threads = table.points * PARTIAL_SUMS
        self.gpu.launch_threads(self.program, "measure_units", threads, table, units)
        return table._replace(units=units)

    def _pack(self, table: Table, padding: int, *, queries: bool) -> Packed:
        xp, points = self.gpu.xp, round_up(table.points, padding)
        steps = round_up(table.features, STAGE_STEPS * PANEL) // PANEL
        packed = Packed(
            fragments=xp.empty((points // PANEL, steps, WARP, 4), np.uint32),
            terms=xp.empty((points, 1 if queries else 2), np.float32),
            sizes=xp.empty((points, 2), np.float64) if queries else None,
            points=points,
            steps=steps,
        )
        threads = points // PANEL * WARP
        self.gpu.launch_threads(self.program, "pack", threads, self.geometry, table, packed)
        return packed
