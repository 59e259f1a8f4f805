"""A small search by the fused path, compared with the formula on the host before it is trusted."""

from dataclasses import replace

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.filters import Eligibility, SortedColumn
from knn_accel.core.lists import Lists
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.metrics import Metric

from ..portable.dense_scan import by_sorting
from ..portable.distance import as_points
from ..portable.means import running_means
from ..portable.placings import placings
from ..portable.vote import elect, tally
from ..protocol import Ballots
from . import reductions
from .device_lists import merged
from .fused import Attempt
from .gpu import Gpu
from .programs import LARGEST_POWER, TensorTile
from .records import OVERFLOWED
from .resident import ResidentRows
from .restriction import Restriction
from .transfer import upload

# Lists in every direction, with enough rows for a sample pass, enough features to go round the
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
    if metric.allows_nan:
        table[table < -0.3] = np.nan
    # Copies make ties, distances of zero, and rows that need not be listed.
    table[1:40:2] = table[ROWS : ROWS + 20] = table[:40:2]
    table[100 : 100 + 2 * K] = table[0]
    if metric.p > LARGEST_POWER or metric.p < 0.5:  # an extreme p would make every row tie
        metric = replace(metric, p=0.5 if metric.p < 1 else 17.0 if metric.whole_power else 17.5)
    return metric, table.astype(np.uint8 if metric.primitive.counts else np.float32)


def check_search(gpu: Gpu, metric: Metric, tile: TensorTile) -> None:
    """Raise unless the kernels for this metric compile and answer as the host does."""
    xp, (metric, table) = gpu.xp, _problem(metric)
    slab = ResidentRows(gpu, table[:ROWS], metric, SCRATCH, tile)
    queries, points = upload(xp, table[ROWS:]), as_points(np, table, metric)
    expected = by_sorting(np, metric, points[ROWS:], points[:ROWS], ROWS)

    def compare(found: Lists, truth: Lists) -> None:
        found = found.on_host().padded(K)
        truth = truth.part(slice(len(found.indices))).padded(K)
        if not np.array_equal(found.indices, truth.indices):
            raise SelfTestError("its neighbours differ from the host's")
        tolerance = 0 if metric.whole_power else POW_TOLERANCE
        if not np.allclose(found.rdists, truth.rdists, rtol=tolerance, atol=0):
            raise SelfTestError("its distances differ from the host's")

    def search(attempt: Attempt, count: int, restriction: Restriction) -> Lists:
        assert slab.fused
        begun = slab.fused.begin(queries[:count], spans(count, count), K, [attempt], restriction)
        found, reports, _ = begun()
        if (reports["index"] == OVERFLOWED).any():
            raise SelfTestError("the screen let too many rows through")
        return found

    assert slab.fused
    request, few = Request(Rows(queries), K), min(BATCHES)
    first, _, *others = slab.fused.attempts(K)
    for attempt, count in [(first, count) for count in BATCHES] + [(each, few) for each in others]:
        compare(search(attempt, count, Restriction(gpu, request)), expected)

    halves = [_half_of_the_rows(number, len(queries)) for number in range(2)]
    restrictions = (Restriction(gpu, request._replace(eligible=half)) for half in halves)
    even, odd = (search(first, len(queries), each) for each in restrictions)
    compare(merged(gpu, even, odd), expected)

    radii = expected.rdists[:few, 4 * K]
    compare(slab.find(Request(Rows(queries[:few]), None, radii), few * ROWS), expected)


def _half_of_the_rows(number: int, queries: int) -> Eligibility:
    """The odd rows, by a mask. Or the even rows, by a term."""
    parities = np.arange(ROWS) % 2
    if number:
        return Eligibility(ROWS, ROWS // 2, np.packbits(parities == 0, bitorder="little"))
    spans = np.tile(np.array([0, ROWS // 2], np.int32), (queries, 1, 1))
    return Eligibility(ROWS, ROWS, places=SortedColumn.of(parities).places, spans=spans)


def check_reductions(gpu: Gpu) -> None:
    """Raise unless the kernels for votes and means compile and add as the host does."""
    xp, rng, classes, ks, tops = gpu.xp, np.random.default_rng(0), 3, (2, 9), (1, 2)
    codes, weights = rng.integers(classes, size=(150, 9)), rng.random((150, 9))
    truth, targets = codes[:, 4].copy(), rng.random((classes, 2))
    ballots = Ballots(codes, weights, classes)
    on_card = Ballots(upload(xp, codes), upload(xp, weights), classes)
    expected = (
        tally(np, ballots),
        elect(np, ballots),
        placings(np, ballots, truth, ks, tops),
        running_means(np, codes, targets, weights, ks),
    )
    found = (
        reductions.vote(gpu, on_card),
        reductions.elect(gpu, on_card),
        reductions.placings(gpu, on_card, upload(xp, truth), ks, tops),
        reductions.means(gpu, on_card.codes, upload(xp, targets), on_card.weights, ks),
    )
    if not all(map(np.array_equal, map(xp.asnumpy, found), expected)):
        raise SelfTestError("its votes or means differ from the host's")
