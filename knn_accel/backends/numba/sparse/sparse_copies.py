"""Folding the copies among sparse rows, as `copies` does for dense ones."""

import numpy as np

from knn_accel.arrays import Array, spans
from knn_accel.core.compressed import offsets_of
from knn_accel.core.sparse_rows import SparseRows

from ...ties import sample_for_copies, suggests_copies
from ..copies import LEAST_FOLDED, PEAK_BYTES, Copies
from ..jit import kernel
from ..jit.array_types import Int64_1D, UInt8_1D
from ..jit.signatures import Out

# A kernel call takes about this many values, so that Ctrl-C is prompt.
CALL_VALUES = 2**24
# A hash takes in this many bytes from each end of a row's values, and of its columns.
HASHED_BYTES = 32
HASH_FACTOR = 0x100000001B3  # a prime


@kernel
def _add_to_hashes(
    stored: UInt8_1D, size: int, offsets: Int64_1D, rows: Int64_1D, hashes: Out[Int64_1D]
) -> None:
    for i, row in enumerate(rows):
        line = stored[size * offsets[row] : size * offsets[row + 1]]
        code = hashes[i] + len(line)
        for place in range(min(HASHED_BYTES, len(line))):
            code = code * HASH_FACTOR + (np.int64(line[place]) << 8 | line[len(line) - 1 - place])
        hashes[i] = code


@kernel
def _part_unequal(
    stored: UInt8_1D, size: int, offsets: Int64_1D, start: int, stop: int, firsts: Out[Int64_1D]
) -> None:
    """Make a row its own first copy if it differs from the one that its hash gave it."""
    for row in range(start, stop):
        line = stored[size * offsets[row] : size * offsets[row + 1]]
        other = stored[size * offsets[firsts[row]] : size * offsets[firsts[row] + 1]]
        differences = np.uint8(len(line) != len(other))
        for place in range(0 if firsts[row] == row else min(len(line), len(other))):
            differences = np.uint8(differences | (line[place] ^ other[place]))
        if differences:
            firsts[row] = row


def _hashes(rows: SparseRows, chosen: Array) -> Array:
    hashes = np.zeros(len(chosen), np.int64)
    for array in (rows.data, rows.columns):
        _add_to_hashes(array.view(np.uint8), array.itemsize, rows.offsets, chosen, hashes)
    return hashes


def fold_sparse(rows: SparseRows, memory: int) -> tuple[SparseRows, Copies] | None:
    """The distinct rows and their copies, if those are many, and both fit in `memory`."""
    if not LEAST_FOLDED <= rows.count <= memory // PEAK_BYTES:
        return None
    if not suggests_copies(_hashes(rows, sample_for_copies(rows.count)), rows.count):
        return None
    everyone = np.arange(rows.count)
    _, firsts, kinds = np.unique(_hashes(rows, everyone), return_index=True, return_inverse=True)
    firsts = firsts[kinds]
    for array in (rows.data, rows.columns):
        for span in spans(rows.count, max(1, CALL_VALUES // rows.mean_stored)):
            stored = array.view(np.uint8), array.itemsize, rows.offsets
            _part_unequal(*stored, span.start, span.stop, firsts)
    is_first, lengths = firsts == everyone, rows.lengths
    offsets = offsets_of(lengths[is_first])
    size = offsets[-1] * (rows.data.itemsize + rows.columns.itemsize) + len(rows.data)
    if size + PEAK_BYTES * rows.count > memory:
        return None
    is_kept = np.repeat(is_first, lengths)
    distinct = SparseRows(rows.data[is_kept], rows.columns[is_kept], offsets, rows.features)
    return distinct, Copies.of(firsts)
