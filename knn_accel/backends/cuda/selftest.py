"""A small search by the fused path, compared with the formula on the host before it is trusted."""

import numpy as np

from knn_accel.arrays import spans
from knn_accel.metrics import Metric, Primitive

from ..portable.distance import as_points, exact_ranks
from ..portable.vote import tally
from .gpu import Gpu
from .programs import Tile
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


def check_search(gpu: Gpu, metric: Metric, tile: Tile) -> None:
    """Raise unless the kernels for this metric compile and answer as the host does."""
    xp, rng = gpu.xp, np.random.default_rng(0)
    # Copies make ties, and distances of zero.
    table = rng.uniform(-0.5, 0.5, (ROWS + max(BATCHES), FEATURES)).astype(np.float32)
    table[1:40:2] = table[ROWS : ROWS + 20] = table[:40:2]
    if metric.primitive is Primitive.POWERS:  # an extreme p would make every row tie
        metric = Metric(Primitive.POWERS, p=3.0 if metric.whole_power else 1.5)
    slab = ResidentRows(gpu, table[:ROWS], metric, SCRATCH, tile)
    queries = upload(xp, table[ROWS:])
    points = as_points(np, table, metric).T
    ranks = exact_ranks(np, metric, points[:, ROWS:, None], points[:, None, :ROWS])
    indices = np.argsort(ranks, axis=1, kind="stable")[:, :K]
    ranks = np.take_along_axis(ranks, indices, axis=1)
    tolerance = 0 if metric.whole_power else POW_TOLERANCE
    assert slab.fused is not None
    for count in BATCHES:
        outcome = slab.fused.search(queries[:count], spans(count, count), K)
        if outcome.retried:
            raise SelfTestError("the screen let too many rows through")
        if not np.array_equal(xp.asnumpy(outcome.indices), indices[:count]):
            raise SelfTestError("its neighbours differ from the host's")
        if not np.allclose(xp.asnumpy(outcome.ranks), ranks[:count], rtol=tolerance, atol=0):
            raise SelfTestError("its distances differ from the host's")


def check_vote(gpu: Gpu) -> None:
    """Raise unless the vote kernel compiles and adds as the host does."""
    xp, rng, classes = gpu.xp, np.random.default_rng(0), 3
    codes, weights = rng.integers(classes, size=(150, 9)), rng.random((150, 9))
    tallies = fused_tally(gpu, upload(xp, codes), upload(xp, weights), classes)
    if not np.array_equal(xp.asnumpy(tallies), tally(np, codes, weights, classes)):
        raise SelfTestError("its votes differ from the host's")
