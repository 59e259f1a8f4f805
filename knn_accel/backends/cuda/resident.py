"""Training rows that are all on the card, and the choice of path for each query."""

import functools

from knn_accel.arrays import Array, spans
from knn_accel.metrics import Metric

from ..neighbours import Neighbours, Request
from ..portable import screen
from ..portable.search import Device, PortableSearcher
from .fused import LARGEST_K, FusedSearch
from .gpu import Gpu
from .programs import Tile
from .screens import MOST_FEATURES, DirectScreen, TensorScreen, packed_bytes
from .transfer import arriving, upload, upload_widened

# Host queries travel in blocks of this many: enough to fill the card, and few enough that a batch
# has several, of which only the first is not hidden behind a search.
HOST_BLOCK_QUERIES = 8192


def portable_device(gpu: Gpu) -> Device:
    # The user's settings may turn TF32 on at any time, so its bound is always the one in force.
    # Tiles are as large as memory allows, up to where a launch's overhead is long forgotten.
    return Device(
        xp=gpu.xp,
        upload=functools.partial(upload_widened, gpu.xp),
        download=gpu.xp.asnumpy,
        precisions=(screen.TF32, screen.FLOAT64),
        slab_pairs=2**26,
        chunk_values=2**25,
    )


class ResidentRows:
    """Uploads and packs `rows`, and searches them with `scratch` more bytes.

    `tile` is the tensor-core tile of the fused path, or None for the portable path alone.
    """

    def __init__(
        self, gpu: Gpu, rows: Array, metric: Metric, scratch: int, tile: Tile | None
    ) -> None:
        self.xp, rows, features = gpu.xp, upload(gpu.xp, rows), rows.shape[1]
        self.portable = PortableSearcher(portable_device(gpu), rows, metric, scratch)
        self.fused: FusedSearch | None = None
        if tile is None or features > MOST_FEATURES:
            return
        chosen = (
            TensorScreen(gpu, rows, metric, self.portable.screens[0].frame, tile)
            if metric.primitive.has_product_form
            else DirectScreen(gpu, rows, metric)
        )
        # A retry copies its queries. Half the scratch is left for padding them to whole blocks.
        self.fused = FusedSearch(
            chosen, packed_bytes(metric, features) + 8 * features, scratch // 2
        )

    def search(self, request: Request) -> Neighbours:
        """As `Searcher.search`, for queries on the host or the device."""
        queries, k = request.queries, request.k
        if self.fused is None or k > LARGEST_K:
            return self.portable.search(request, threads=1)
        size = self.fused.block_size(k)
        if not isinstance(queries, self.xp.ndarray):
            size = min(size, HOST_BLOCK_QUERIES)
        queries, blocks = arriving(self.xp, queries, size)
        ranks, indices, _, _, unsettled = self.fused.search(queries, blocks, k)
        for span in spans(len(unsettled), self.fused.block_size(k) // 4 + 1):
            some = unsettled[span]
            ranks[some], indices[some] = self.portable.search(Request(queries[some], k), threads=1)
        return Neighbours(ranks, indices)
