"""Which index each row of a segment has, and which of its rows have been removed.

A row's *position* is its place in the segment's table, which is all that a kernel knows. Its
*index* is the number that the user sees. A row that has not been removed is *living*.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, ceil_div, spans
from ..forking import cached_property

# Living rows are counted in blocks of this many positions, so that the n-th is found quickly.
BLOCK_ROWS = 2**12
BLOCK_BYTES = BLOCK_ROWS // 8
# A mask is read this many entries at a time.
MASK_ROWS = 2**17


@dataclass(frozen=True, eq=False)
class Numbering:
    """It never changes. A removal costs a bit for each row."""

    indices: Array | range
    """Each position's index, rising."""
    living: int
    removed: Array | None = None
    """A bit for each position, lowest first, unless no row has been removed."""

    @classmethod
    def of(cls, indices: Array | range) -> "Numbering":
        count = len(indices)
        if count and indices[-1] - indices[0] == count - 1:
            indices = range(int(indices[0]), int(indices[-1]) + 1)
        return cls(indices, count)

    @property
    def count(self) -> int:
        """The positions, removed or not."""
        return len(self.indices)

    @property
    def is_identity(self) -> bool:
        return isinstance(self.indices, range) and self.indices.start == 0

    def indices_at(self, positions: Array) -> Array:
        if isinstance(self.indices, range):
            return positions + self.indices.start
        return self.indices.take(positions, mode="clip")

    def renumber(self, positions: Array, where: Array) -> None:
        """Turn some positions into indices, in place."""
        if isinstance(self.indices, range):
            np.add(positions, self.indices.start, out=positions, where=where)
        else:
            positions[where] = self.indices[positions[where]]

    def select(self, by_index: Array, span: slice) -> Array:
        """The entries for a span of positions, from an array that has one for each index."""
        if isinstance(self.indices, range):
            return by_index[self.indices.start :][span]
        return by_index[self.indices[span]]

    def barred_by(self, mask: Array) -> tuple[Array, int]:
        """`removed`, with the rows that a mask of the indices leaves out, and how many are left."""
        barred = np.empty(ceil_div(self.count, 8), np.uint8)
        for span in spans(self.count, MASK_ROWS):
            bits = np.packbits(~self.select(mask, span), bitorder="little")
            barred[span.start // 8 :][: len(bits)] = bits
        if self.removed is not None:
            barred |= self.removed
        return barred, self.count - int(np.bitwise_count(barred).sum(dtype=np.int64))

    def is_living(self, positions: Array) -> Array:
        if self.removed is None:
            return np.ones(positions.shape, bool)
        return (self.removed[positions >> 3] >> (positions & 7)) & 1 == 0

    def living_mask(self, span: slice) -> Array:
        """For a span of positions that starts at a multiple of eight."""
        length = span.stop - span.start
        if self.removed is None:
            return np.ones(length, bool)
        return np.unpackbits(self.removed[span.start // 8 :], count=length, bitorder="little") == 0

    def find(self, indices: Array) -> tuple[Array, Array]:
        """A mask of the `indices` that are its living rows, and the positions of those."""
        if isinstance(self.indices, range):
            positions = indices - self.indices.start
        else:
            positions = np.searchsorted(self.indices, indices)
        positions = positions.clip(0, self.count - 1)
        found = (self.indices_at(positions) == indices) & self.is_living(positions)
        return found, positions[found]

    def without(self, positions: Array) -> "Numbering":
        """With some different living rows removed."""
        if self.removed is None:
            removed = np.zeros(ceil_div(self.count, 8), np.uint8)
        else:
            removed = self.removed.copy()
        np.bitwise_or.at(removed, positions >> 3, (1 << (positions & 7)).astype(np.uint8))
        return Numbering(self.indices, self.living - len(positions), removed)

    @cached_property
    def _living_before(self) -> Array:
        """How many living rows come before each block."""
        assert self.removed is not None
        blocks = spans(len(self.removed), BLOCK_BYTES)
        gone = [int(np.bitwise_count(self.removed[block]).sum()) for block in blocks]
        return np.cumsum([0, *(BLOCK_ROWS - each for each in gone[:-1])])

    def living_positions(self, span: slice = slice(None)) -> Array:
        """The positions of a span of the living rows."""
        start, stop, _ = span.indices(self.living)
        if self.removed is None or start >= stop:
            return np.arange(start, stop)
        first_block, last_block = (
            np.searchsorted(self._living_before, [start, stop - 1], "right") - 1
        )
        covered = slice(first_block * BLOCK_ROWS, min((last_block + 1) * BLOCK_ROWS, self.count))
        positions = np.flatnonzero(self.living_mask(covered)) + covered.start
        skipped = self._living_before[first_block]
        return positions[start - skipped : stop - skipped]
