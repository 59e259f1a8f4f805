"""A request's filter and radii, as the kernels take them."""

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.request import Request

from ..narrowing import Narrowed
from .gpu import Gpu
from .programs import Program
from .records import DeviceTable, Filter


class Restriction:
    """What is the same for all the queries goes to the card once, and the rest with each block."""

    def __init__(self, gpu: Gpu, request: Request, narrowed: Narrowed | None = None) -> None:
        self.gpu = gpu
        self.eligible = eligible = request.eligible
        self.narrowed = narrowed
        self.max_rdists = None if request.max_rdists is None else request.each_max_rdist()
        self._of_rows = Filter(segment_rows=eligible.rows)
        if eligible.barred is not None:
            self._of_rows = self._of_rows._replace(barred=gpu.resident(eligible.barred))
        if eligible.places is not None:
            terms, stride = eligible.places.shape
            places = gpu.resident(eligible.places)
            self._of_rows = self._of_rows._replace(places=places, terms=terms, stride=stride)
        self._shuffled: Array | None = None

    def for_block(self, chosen: slice | Array) -> Filter:
        spans, max_rdists = (
            None if each is None else self.gpu.xp.asarray(np.ascontiguousarray(each[chosen]))
            for each in (self.eligible.spans, self.max_rdists)
        )
        return self._of_rows._replace(spans=spans, max_rdists=max_rdists)

    def listed(self, chosen: slice | Array) -> tuple[Array, Array]:
        """The rows that a narrow filter leaves, and a block's ranges of them."""
        assert self.narrowed
        positions, starts, stops, _ = self.narrowed
        ranges = np.column_stack([starts[chosen], stops[chosen]])
        return self.gpu.resident(positions), self.gpu.xp.asarray(ranges)

    def shuffled(self, block: Filter, program: Program, rows: DeviceTable, padded: int) -> Filter:
        """A block's filter in the order of the tensor-core screen, which has `padded` positions."""
        if self._shuffled is None:
            self._shuffled = self.gpu.xp.empty((max(1, block.terms), padded), np.int32)
            arguments = (rows, self._of_rows, self._shuffled, padded)
            self.gpu.launch_threads(program, "shuffle_filter", padded, *arguments)
        return block._replace(barred=None, places=self._shuffled, stride=padded)
