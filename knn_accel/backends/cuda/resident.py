"""Training rows that are all on the card, and the choice of path for each search."""

import functools
from collections.abc import Callable

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import Lists
from knn_accel.core.request import Request
from knn_accel.forking import cached_property
from knn_accel.metrics import Metric, Primitive

from ..batches import collect
from ..portable import scanning, screen
from ..portable.dense_scan import DenseScan, Device, frame_of
from . import screens
from .fused import LARGEST_K, RADIUS_BYTES, FusedSearch
from .gpu import Gpu
from .programs import TensorTile
from .screens import DirectScreen, FusedScreen, TensorScreen, can_screen, packed_bytes
from .survey import row_table
from .transfer import arriving, upload, upload_widened

# Fewer queries than this would leave most of a thread block idle.
LEAST_BATCH = 128
# Host queries travel in blocks of this many: enough to fill the card, and few enough that a batch
# has several, of which only the first is not hidden behind a search.
HOST_BLOCK_QUERIES = 8192


def portable_device(gpu: Gpu) -> Device:
    # The user's settings may turn TF32 on at any time, so its bound is always the one in force.
    # Tiles are as large as memory allows, up to where a launch's overhead is long forgotten.
    return Device(
        xp=gpu.xp,
        upload=functools.partial(upload_widened, gpu.xp),
        precisions=(screen.TF32, screen.FLOAT64),
        slab_pairs=2**26,
        chunk_values=2**25,
    )


class ResidentRows:
    """Uploads and packs `rows`, and searches them with `scratch` more bytes.

    `tile` is the tensor-core tile of the fused path, or None for the portable path alone.
    """

    def __init__(
        self, gpu: Gpu, rows: Array, metric: Metric, scratch: int, tile: TensorTile | None
    ) -> None:
        self.gpu, self.rows, self.metric, self.scratch = gpu, upload(gpu.xp, rows), metric, scratch
        self.fused: FusedSearch | None = None
        features, primitive = rows.shape[1], metric.primitive
        if tile is None or not can_screen(metric, features):
            return
        table = row_table(gpu, self.rows, metric)
        frame = None if primitive.counts else frame_of(rows, metric, scratch)
        chosen: list[FusedScreen] = []
        if frame and primitive.has_product_form:
            chosen.append(TensorScreen(gpu, table, metric, frame, tile))
        if primitive is not Primitive.PRODUCTS:
            chosen.append(DirectScreen(gpu, table, metric, frame))
        # A retry copies its queries. Half the scratch is left for padding them to whole blocks.
        query_bytes = packed_bytes(metric, features) + 8 * features + 64
        self.fused = FusedSearch(chosen, query_bytes, scratch // 2)

    @cached_property
    def portable(self) -> DenseScan:
        return DenseScan(portable_device(self.gpu), self.rows, self.metric, self.scratch)

    def prompt_queries(self) -> int:
        """The most queries to queue before waiting for the card."""
        if self.fused is None:  # whose slabs wait for it anyway
            return max(LEAST_BATCH, screens.FLOAT32_TERMS // self.rows.size)
        return max(LEAST_BATCH, self.fused.screens[0].prompt_queries)

    def begin(self, request: Request) -> Callable[[], Lists]:
        """Queue what needs no waiting, of a search for k. Call the result for the rest."""
        k, queries = request.k, request.queries.values
        assert k
        if self.fused is None or k > LARGEST_K:
            return lambda: scanning.nearest(self.portable, request)
        restriction = self.fused.restricted(request)
        attempts = self.fused.attempts(k, restriction)
        size = self.fused.block_size(attempts[0].capacity)
        if isinstance(queries, np.ndarray):
            size = min(size, HOST_BLOCK_QUERIES)
        settle = self.fused.begin(*arriving(self.gpu.xp, queries, size), k, attempts, restriction)
        return lambda: settle().found

    def find(self, request: Request, max_entries: int) -> Lists:
        if request.k is not None:
            return self.begin(request)()
        if self.fused and len(self.rows) * RADIUS_BYTES <= self.fused.memory:
            return self.fused.by_radius(request, max_entries)
        return collect(request, max_entries, scanning.radius_candidates(self.portable, request))
