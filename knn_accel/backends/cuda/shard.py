"""Training rows that are all on the card, and the choice of path for each query."""

import functools

from ...arrays import Array, spans
from ...metrics import Metric
from ..tiled import screen
from ..tiled.search import Device, TiledSearcher
from .fused import LARGEST_K, FusedSearch
from .gpu import Gpu
from .programs import Tile, has_product_form
from .screens import MOST_FEATURES, DirectScreen, TensorScreen, packed_bytes
from .transfer import arriving, upload, upload_widened

# Host queries travel in blocks of this many: enough to fill the card, and few enough that a batch
# has several, of which only the first is not hidden behind a search.
HOST_BLOCK_QUERIES = 8192


def tiled_device(gpu: Gpu) -> Device:
    # The user's settings may turn TF32 on at any time, so its bound is always the one in force.
    # Tiles are as large as memory allows, up to where a launch's overhead is long forgotten.
    return Device(
        xp=gpu.xp,
        upload=functools.partial(upload_widened, gpu.xp),
        download=gpu.xp.asnumpy,
        precisions=(screen.TF32, screen.FLOAT64),
        tile_pairs=2**26,
        chunk_values=2**25,
    )


class Shard:
    """Uploads and packs `rows`, and searches them with `scratch` more bytes.

    `tile` is the tensor-core tile of the fused path, or None for the tiled path alone.
    """

    def __init__(
        self, gpu: Gpu, rows: Array, metric: Metric, scratch: int, tile: Tile | None
    ) -> None:
        self.xp, rows, features = gpu.xp, upload(gpu.xp, rows), rows.shape[1]
        self.tiled = TiledSearcher(tiled_device(gpu), rows, metric, scratch)
        self.fused: FusedSearch | None = None
        if tile is None or features > MOST_FEATURES:
            return
        chosen = (
            TensorScreen(gpu, rows, metric, self.tiled.screens[0].frame, tile)
            if has_product_form(metric.primitive)
            else DirectScreen(gpu, rows, metric)
        )
        # A retry copies its queries. Half the scratch is left for padding them to whole blocks.
        self.fused = FusedSearch(
            chosen, packed_bytes(metric, features) + 8 * features, scratch // 2
        )

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """As `Searcher.search`, for queries on the host or the device."""
        if self.fused is None or k > LARGEST_K:
            return self.tiled.search(queries, k, threads=1)
        size = self.fused.block_size(k)
        if not isinstance(queries, self.xp.ndarray):
            size = min(size, HOST_BLOCK_QUERIES)
        queries, blocks = arriving(self.xp, queries, size)
        ranks, indices, _, _, unsettled = self.fused.search(queries, blocks, k)
        for span in spans(len(unsettled), self.fused.block_size(k) // 4 + 1):
            some = unsettled[span]
            ranks[some], indices[some] = self.tiled.search(queries[some], k, threads=1)
        return ranks, indices
