"""The two screens behind one interface: tensor cores on fp16, and every term in float32."""

import abc
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array, round_up
from knn_accel.metrics import PARTIAL_SUMS, Metric, Primitive

from ..frame import Frame
from .gpu import Gpu
from .programs import (
    DIRECT_SHAPE,
    NARROW_TILE,
    PANEL,
    STAGE_STEPS,
    WARP,
    BlockShape,
    Program,
    TensorTile,
    direct_program,
    metric_program,
)
from .records import DeviceTable, Filter, Geometry, Packed, Shortlists
from .restriction import Restriction
from .survey import query_table
from .transfer import upload

# The bounds in pack.cu and gaps.cu hold up to here.
MOST_FEATURES = 2**19
# direct.cu counts the bits of two sets in 16 bits.
MOST_SET_BITS = 2**16 - 1
# A point's terms, sizes, units and repeats, or before those what it takes to sort its hash.
POINT_BYTES = 48
# Ctrl-C waits for what is queued, so that is kept to this many terms: a fraction of a second at the
# nominal rate of a small card's tensor cores, float32 units and float64 units.
TENSOR_TERMS, FLOAT32_TERMS, FLOAT64_TERMS = 2**43, 2**39, 2**34


def padded_features(features: int) -> int:
    return round_up(features, STAGE_STEPS * PANEL)


def can_screen(metric: Metric, features: int) -> bool:
    if metric.primitive is Primitive.SETS:
        return features * (8 if metric.packed else 1) <= MOST_SET_BITS
    return features <= MOST_FEATURES


def packed_bytes(metric: Metric, features: int) -> int:
    """What the screens keep for each point."""
    return POINT_BYTES + 2 * padded_features(features) * metric.primitive.has_product_form


class QueryBlock(NamedTuple):
    """Queries made ready for a screen, and the kernel that suits their number."""

    table: DeviceTable
    packed: Packed
    program: Program
    shape: BlockShape
    operands: tuple[tuple, ...]
    """What the kernel takes before the lists."""


class FusedScreen(abc.ABC):
    """Lists the candidates among `rows` for a block of queries."""

    recheck_cost: int
    """An estimate of the pairs that it screens in the time of one recheck."""
    least_queries: int
    """And of the queries that take it as long as one does."""

    def __init__(self, gpu: Gpu, rows: DeviceTable, metric: Metric, terms: int) -> None:
        self.gpu, self.rows, self.metric, self.program = gpu, rows, metric, metric_program(metric)
        self.geometry = Geometry(metric.p, metric.whole_power)
        self.prompt_queries = max(1, terms // (rows.points * padded_features(rows.features)))
        """The most queries to queue before waiting for the card."""

    @abc.abstractmethod
    def block(
        self, queries: Array, restriction: Restriction, block_filter: Filter
    ) -> QueryBlock: ...

    def rows_under(self, restriction: Restriction) -> DeviceTable:
        return self.rows if restriction.eligible.is_open else self.rows._replace(repeats=None)

    def run(
        self, kernel: str, block: QueryBlock, lists: Shortlists, count: int, splits: int
    ) -> None:
        """Screen the first `count` positions, shared among `splits` thread blocks a query."""
        shape = block.shape
        grid = (-(-lists.queries // shape.queries), splits)
        arguments = (*block.operands, lists, count)
        self.gpu.launch(
            block.program, kernel, grid, shape.threads, *arguments, shared_bytes=shape.shared_bytes
        )


class DirectScreen(FusedScreen):
    """Launches direct.cu on the rows as they are. A metric that counts has no frame."""

    recheck_cost, least_queries = 32, 8

    def __init__(self, gpu: Gpu, rows: DeviceTable, metric: Metric, frame: Frame | None) -> None:
        super().__init__(gpu, rows, metric, FLOAT32_TERMS)
        if frame is None:
            return
        self.geometry = self.geometry._replace(scale=frame.scale)
        # Centring would only round values that float32 holds. Whole numbers must stay whole.
        if metric.unit_rows or not np.can_cast(rows.values.dtype, np.float32):
            centre = np.rint(frame.centre) if rows.whole else frame.centre
            self.geometry = self.geometry._replace(centre=upload(gpu.xp, centre))

    def block(self, queries: Array, restriction: Restriction, block_filter: Filter) -> QueryBlock:
        table = query_table(self.gpu, queries, self.metric)
        sizes = self.gpu.xp.empty((table.points, 2), np.float64)
        if not self.metric.primitive.counts:
            arguments = (self.geometry, table, self.rows, sizes)
            threads = table.points * PARTIAL_SUMS
            self.gpu.launch_threads(self.program, "measure_gaps", threads, *arguments)
        operands = self.geometry, table, self.rows_under(restriction), block_filter
        program = direct_program(self.metric, block_filter.terms > 0)
        return QueryBlock(table, Packed(sizes=sizes), program, DIRECT_SHAPE, operands)


class TensorScreen(FusedScreen):
    """Launches screen.cu on an fp16 copy of the rows."""

    recheck_cost, least_queries = 256, 128

    def __init__(
        self, gpu: Gpu, rows: DeviceTable, metric: Metric, frame: Frame, tile: TensorTile
    ) -> None:
        super().__init__(gpu, rows, metric, TENSOR_TERMS)
        self.tile = tile
        self.geometry = self.geometry._replace(
            centre=upload(gpu.xp, frame.centre), scale=frame.scale, underflow=frame.underflow
        )
        padding = int(np.lcm(tile.shape.rows, NARROW_TILE.shape.rows))
        self.packed = self._pack(self.rows, padding, queries=False)

    def block(self, queries: Array, restriction: Restriction, block_filter: Filter) -> QueryBlock:
        tile = NARROW_TILE if len(queries) <= 2 * NARROW_TILE.shape.queries else self.tile
        table = query_table(self.gpu, queries, self.metric)
        packed = self._pack(table, tile.shape.queries, queries=True)
        is_filtered = not restriction.eligible.is_open
        if is_filtered:
            positions = self.packed.points
            block_filter = restriction.shuffled(block_filter, self.program, self.rows, positions)
        operands = packed, self.packed, block_filter
        return QueryBlock(table, packed, tile.program(is_filtered), tile.shape, operands)

    def _pack(self, table: DeviceTable, padding: int, *, queries: bool) -> Packed:
        xp, points = self.gpu.xp, round_up(table.points, padding)
        steps = padded_features(table.features) // PANEL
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
