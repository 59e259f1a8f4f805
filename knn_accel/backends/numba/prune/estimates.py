"""Judging from a few trial queries, and a sample of the rows, what pruning would save.

A query's *crowd* is the share of the rows within twice its k-th distance. Boxes of a few rows are
about as wide as that distance, so the crowd is about the share whose boxes a query cannot skip.

That fails for a query that is very near one row among noise, where boxes are far wider. The leaves
of a sample show this. They are coarser than the real ones, so their share is taken to the fourth
power, which leaves it large only if nearly all of them are reached.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import Metric, Primitive

from ...frame import Frame
from ...host import blas_threads
from ...portable.distance import exact_rdists
from .. import costs
from ..exact import topk
from ..exact.reading import Table
from ..method import Method, Statistics
from ..screen.tiles import Cpu, Tile
from . import cells, order, projection, row_copies, tree, walk

SAMPLE_ROWS, SAMPLE_VALUES = 2048, 2**21
# The float64 and float32 copies of a sampled value that are alive at once, in bytes.
SAMPLE_VALUE_BYTES = 24
SAMPLE_LEAF = 16
PROJECTION_LENGTHS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
# Past this, finding the principal directions takes seconds.
MOST_PROJECTED = 4096
# Rounding a projection to int8 moves it by about this share of its norm.
CODE_ERROR = 0.011


class Trial(NamedTuple):
    """Some queries that were answered."""

    points: Array
    k: int
    worst: Array
    """Their k-th rdists."""
    cost: float
    """What one of them cost."""
    statistics: list[Statistics]


class Proposal(NamedTuple):
    """A method that could be built, and what is expected of it."""

    kind: str
    query_cost: float
    build_cost: float
    peak_bytes: int
    build: Callable[[float, int], Method]
    """Takes what the next method costs, and the threads."""


def _leaf_boxes(values: Array) -> tuple[Array, Array]:
    ids = order.order_rows(values, SAMPLE_LEAF, 1)[0]
    leaves = values[ids[: len(ids) - len(ids) % SAMPLE_LEAF]].reshape(
        -1, SAMPLE_LEAF, values.shape[1]
    )
    return leaves.min(axis=1), leaves.max(axis=1)


def _squared_gaps(rows: Array, queries: Array) -> Array:
    """[row][query]. They are only counted, so the quick way in float64 is precise enough."""
    rows = rows.astype(np.float64)
    norms = np.einsum("ij,ij->i", rows, rows)[:, None] + np.square(queries).sum(axis=1)
    return norms - 2 * (rows @ queries.T)


class Estimates:
    def __init__(
        self, cpu: Cpu, rows: Table, dtype: np.dtype, metric: Metric, frame: Frame
    ) -> None:
        self.cpu, self.rows, self.metric, self.frame = cpu, rows, metric, frame
        self.stored = tree.stored_type(dtype, metric)
        self.size = max(1, min(SAMPLE_ROWS, rows.rows // 8, SAMPLE_VALUES // rows.width))
        self.crowd_size = min(self.size, rows.rows // 64 + 64)
        self._analysis: tuple[Array, Array, Array] | None = None

    def might_help(self, memory: int) -> bool:
        """Whether the metric allows pruning, and anything that could be built would fit."""
        projections = cells.peak_bytes(
            self.rows, self.cpu.codes or self.cpu.floats, PROJECTION_LENGTHS[0]
        )
        return (
            self.metric.primitive.of_gaps
            and min(projections, tree.peak_bytes(self.rows, self.stored)) <= memory
        )

    def look_cost(self, queries: int) -> float:
        """What `proposals` costs, unless it goes on to the principal directions."""
        pair = costs.exact_pair(self.metric, self.rows.width)
        return self.crowd_size * (queries * pair + costs.recheck(self.metric, self.rows.features))

    def _sample(self, seed: int, size: int) -> Array:
        return np.sort(np.random.default_rng(seed).choice(self.rows.rows, size, replace=False))

    def _crowds(self, trial: Trial) -> Array:
        metric = self.metric
        rdists = topk.rdists_between(self.rows, trial.points, self._sample(1, self.crowd_size))
        # Below p = 1, the ball around a query is so spiky that its rdist is the better guide.
        twice = 4.0 if metric.unit_rows else 2.0 ** min(max(metric.p, 1), 1000)
        return np.mean(rdists / twice <= trial.worst[:, None], axis=1)

    def proposals(
        self, trial: Trial, budget: float, memory: int, built: str, threads: int
    ) -> list[Proposal]:
        """Methods that might suit such queries, which have cost `budget` or are about to.

        The kind that is `built` already is left out.
        """
        crowds, rows = self._crowds(trial), self.rows
        proposals = [self._tree(trial, crowds, memory)] if built != "tree" else []
        size = min(self.size, memory // (SAMPLE_VALUE_BYTES * rows.width) - 2 * rows.width // 3)
        longest = min(PROJECTION_LENGTHS[-1], rows.features, size // 2)
        analysis = 0.05 * rows.features * (rows.features + 4 * longest) * size
        if (
            built != "projections"
            and self.metric.primitive is Primitive.SQUARES
            and PROJECTION_LENGTHS[0] <= longest
            and rows.features <= MOST_PROJECTED
            and budget > analysis * (4 if crowds.mean() < 0.9 else 100)
        ):
            # Idle BLAS threads spin, and would slow the search. Apple's BLAS raises false flags.
            with blas_threads(1), np.errstate(all="ignore"):
                proposals += self._heads(trial, crowds, size, longest, threads)
        return proposals

    def _tree(self, trial: Trial, crowds: Array, memory: int) -> Proposal:
        rows, metric = self.rows, self.metric
        visited = 1.5 * crowds * rows.rows
        if np.median(visited) / walk.LEAF_ROWS * tree.step_cost(rows, metric) < trial.cost:
            visited = np.maximum(visited, self._boxes_reached(trial, memory) ** 4 * rows.rows)
        steps = 12 + (2 * trial.k + visited) / walk.LEAF_ROWS
        each = np.minimum(steps * tree.step_cost(rows, metric), 1.5 * trial.cost)
        cost = float(each.mean()) + costs.heaped(trial.k)
        build = functools.partial(tree.TreeSearch, rows, metric, self.stored, cost)
        return Proposal(
            "tree", cost, tree.build_cost(rows), tree.peak_bytes(rows, self.stored), build
        )

    def _boxes_reached(self, trial: Trial, memory: int) -> Array:
        """The share of a sample's leaves that each query cannot skip."""
        size = min(
            self.crowd_size, min(memory // SAMPLE_VALUE_BYTES // 2, 2**18) // self.rows.width
        )
        if size < 4 * SAMPLE_LEAF:
            return np.zeros(len(trial.points))
        lows, highs = _leaf_boxes(np.nan_to_num(topk.points_of(self.rows, self._sample(1, size))))
        own = trial.points.T[:, :, None]
        corners = own.clip(lows.T[:, None], highs.T[:, None])
        return np.mean(exact_rdists(np, self.metric, own, corners) <= trial.worst[:, None], axis=1)

    def _framed_sample(self, seed: int, size: int, threads: int) -> Array:
        chosen = self._sample(seed, size)
        return row_copies.copy_rows(self.rows, chosen, np.float32, threads, self.frame)

    def _heads(
        self, trial: Trial, crowds: Array, size: int, longest: int, threads: int
    ) -> list[Proposal]:
        """Count the rows that each projection leaves, in a sample that did not shape the basis."""
        rows, metric, cpu = self.rows, self.metric, self.cpu
        if self._analysis is None:
            sample = self._framed_sample(2, size, threads)
            directions = projection.principal_directions(sample, longest, threads)
            leads = sample @ directions[:, : projection.LEAD].astype(np.float32)
            self._analysis = directions, *_leaf_boxes(leads)
        directions, lows, highs = self._analysis
        queries = row_copies.framed(trial.points, self.frame)
        sample = self._framed_sample(1, min(size, self.crowd_size), threads)
        sample = projection.product(sample, directions.astype(np.float32), threads)
        norms, queries = np.linalg.norm(queries, axis=1), queries @ directions
        levels = np.sqrt(trial.worst * (2 if metric.unit_rows else 1)) * self.frame.scale
        leads = queries[:, None, : projection.LEAD]
        near = np.linalg.norm(leads.clip(lows, highs) - leads, axis=2) <= levels[:, None]
        # A group needs more leaves than one query. The sample's boxes are too few for small crowds.
        pairs = (
            rows.rows * min(1 - (1 - near.mean()) ** 2, max(10 * crowds.mean(), near.mean() ** 4))
            + 8 * cells.LEAF_ROWS
        )
        lengths = [n for n in PROJECTION_LENGTHS if n < directions.shape[1]] + [directions.shape[1]]
        proposals, squared = [], np.zeros((len(sample), len(queries)))
        for start, length in itertools.pairwise([0, *lengths]):
            squared += _squared_gaps(sample[:, start:length], queries[:, start:length])
            for tile in filter(None, (cpu.codes, cpu.floats.of_gaps("squares"))):
                error = projection.relative_error(rows.features, length)
                reach = levels + 2 * norms * (error + (CODE_ERROR if tile.code_limit else 0))
                rechecks = 3 * trial.k + 1.2 * rows.rows * np.mean(squared <= reach**2)
                cost = cells.query_cost(rows, metric, tile, length, pairs, rechecks) + costs.heaped(
                    trial.k
                )
                build = functools.partial(self._cells, directions[:, :length], tile, cost)
                peak = cells.peak_bytes(rows, tile, length)
                proposals.append(
                    Proposal("projections", cost, cells.build_cost(rows, length), peak, build)
                )
        return proposals

    def _cells(
        self, directions: Array, tile: Tile, cost: float, next_cost: float, threads: int
    ) -> Method:
        with blas_threads(1), np.errstate(all="ignore"):
            basis = projection.new_projection(directions, self.frame, self.cpu.floats, threads)
        return cells.Cells(
            self.rows, self.metric, self.frame, basis, tile, cost, next_cost, threads
        )
