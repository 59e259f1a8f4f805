"""A Dask array as rows."""

import itertools
import math
from typing import Any, NamedTuple

from .rows import Rows


class Chunk(NamedTuple):
    block: Any
    number: int
    start: Any
    size: Any
    """Like `start`, NaN if Dask does not know it."""

    @property
    def span(self) -> slice:
        """Its queries among all. That matters, and is known, only if each has a key or radius."""
        stop = self.start + self.size
        return slice(None) if math.isnan(stop) else slice(self.start, stop)


class LazyRows(Rows):
    """A 2-D Dask array whose chunks are whole rows. Its count is NaN if Dask does not know it."""

    is_lazy = True

    def __init__(self, values: Any, chunks: list[Chunk] | None = None) -> None:
        super().__init__(values)
        self._chunks = chunks

    def chunks(self) -> list[Chunk]:
        if self._chunks is not None:
            return self._chunks
        sizes = self.values.chunks[0]
        starts = itertools.accumulate(sizes, initial=0)
        return list(map(Chunk, self.values.to_delayed().ravel(), itertools.count(), starts, sizes))
