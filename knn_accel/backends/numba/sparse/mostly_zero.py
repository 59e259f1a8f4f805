"""Dense rows that are nearly all zero, which are searched sooner through a sparse copy."""

import numpy as np

from knn_accel.arrays import spans
from knn_accel.core.magnitudes import CHUNK_VALUES
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows, takes_sparse_rows
from knn_accel.metrics import Metric

# With more values than this share, or fewer features than this, the dense methods do as well.
MAX_STORED_SHARE, MIN_FEATURES = 1 / 64, 256
SAMPLE_ROWS = 16
# The copy may take one part in this many of the memory, and as much again while it is joined.
MEMORY_SHARE = 4


def sparse_copy(rows: Rows, metric: Metric, memory: int) -> SparseRows | None:
    """The rows, if they are sparse enough, and fit."""
    if rows.features < MIN_FEATURES or not takes_sparse_rows(metric):
        return None
    sample = range(0, rows.count, 1 + rows.count // SAMPLE_ROWS)
    stored = [np.count_nonzero(rows.part(slice(at, at + 1)).to_array()) for at in sample]
    if np.mean(stored) > MAX_STORED_SHARE * rows.features:
        return None
    pieces = []
    values_left, bytes_left = MAX_STORED_SHARE * rows.count * rows.features, memory // MEMORY_SHARE
    for span in spans(rows.count, max(1, CHUNK_VALUES // rows.features)):
        pieces.append(SparseRows.of(rows.part(span)))
        values_left -= len(pieces[-1].data)
        bytes_left -= pieces[-1].nbytes
        if values_left < 0 or bytes_left < 0:
            return None
    return SparseRows.join(pieces)
