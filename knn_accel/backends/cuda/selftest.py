"""A small search by the fused path, compared with the formula on the host before it is trusted."""

from dataclasses import replace

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.inputs.rows import Rows
from knn_accel.metrics import Metric

from ..batches import collect
from ..neighbours import Neighbours
from ..portable.distance import as_points
from ..portable.search import by_sorting
from ..portable.vote import tally
from ..request import Request
from .gpu import Gpu
from .programs import LARGEST_POWER, Tile
from .records import OVERFLOWED
from .resident import ResidentRows
from .transfer import upload
from .vote import fused_tally

# Ragged in every direction, with enough rows for a sample pass, enough features to go round the
# ring of stages, and batches for both the wide and the narrow tile.
ROWS, FEATURES, K = 900, 70, 5
BATCHES = (70, 3)
# Within the smallest memory_limit, together with the rows.
SCRATCH = 2**20
# The contract's allowance for `pow`.
POW_TOLERANCE = 1e-12


class SelfTestError(Exception):
    """The fused path gave a wrong answer."""


def _problem(metric: Metric) -> tuple[Metric, Array]:
    """A metric with the same kernels, and rows followed by queries."""
    table = np.random.default_rng(0).uniform(-0.5, 0.5, (ROWS + max(BATCHES), FEATURES))
    if metric.primitive.counts:
        table = (table + 0.5) * (256 if metric.packed else 2)
    # Copies make ties, distances of zero, and rows that need not be listed.
    table[1:40:2] = table[ROWS : ROWS + 20] = table[:40:2]
    table[100 : 100 + 2 * K] = table[0]
    if metric.p > LARGEST_POWER or metric.p < 0.5:  # an extreme p would make every row tie
        metric = replace(metric, p=0.5 if metric.p < 1 else 17.0 if metric.whole_power else 17.5)
    return metric, table.astype(np.uint8 if metric.primitive.counts else np.float32)


def check_search(gpu: Gpu, metric: Metric, tile: Tile) -> None:
    """Raise unless the kernels for this metric compile and answer as the host does."""
    xp, (metric, table) = gpu.xp, _problem(metric)
    slab = ResidentRows(gpu, table[:ROWS], metric, SCRATCH, tile)
    queries, points = upload(xp, table[ROWS:]), as_points(np, table, metric)
    ranks, indices = by_sorting(np, metric, points[ROWS:], points[:ROWS], ROWS)

    def compare(found: Neighbours, count: int) -> None:
        if not np.array_equal(found.indices, indices[:count, :K]):
            raise SelfTestError("its neighbours differ from the host's")
        tolerance = 0 if metric.whole_power else POW_TOLERANCE
        if not np.allclose(found.ranks, ranks[:count, :K], rtol=tolerance, atol=0):
            raise SelfTestError("its distances differ from the host's")

    assert slab.fused is not None
    first, _, *others = slab.fused.attempts(K)
    trials = [(first, count) for count in BATCHES] + [(each, min(BATCHES)) for each in others]
    for attempt, count in trials:
        found, reports, _ = slab.fused.begin(queries[:count], spans(count, count), K, [attempt])()
        if (reports["index"] == OVERFLOWED).any():
            raise SelfTestError("the screen let too many rows through")
        compare(Neighbours(*map(xp.asnumpy, found)), count)
    count = min(BATCHES)
    request = Request(Rows(queries[:count]), None, ranks[:count, 4 * K])
    within = collect(request, count * ROWS, slab.candidates(request))
    if (within.counts < K).any():
        raise SelfTestError("its radius search misses rows")
    compare(within.padded(K), count)


def check_vote(gpu: Gpu) -> None:
    """Raise unless the vote kernel compiles and adds as the host does."""
    xp, rng, classes = gpu.xp, np.random.default_rng(0), 3
    codes, weights = rng.integers(classes, size=(150, 9)), rng.random((150, 9))
    tallies = fused_tally(gpu, upload(xp, codes), upload(xp, weights), classes)
    if not np.array_equal(xp.asnumpy(tallies), tally(np, codes, weights, classes)):
        raise SelfTestError("its votes differ from the host's")
