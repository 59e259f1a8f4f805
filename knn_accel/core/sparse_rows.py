"""Rows of which only the values other than zero are held."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from scipy import sparse

from ..arrays import Array, ceil_div, spans
from ..forking import cached_property
from ..metrics import MOST_BITS, Metric, Primitive, resolve_metric
from ..threads import for_each_span
from . import compressed
from .compressed import Compressed, offsets_of, owners_of
from .magnitudes import CHUNK_VALUES, TASK_VALUES, host_magnitude
from .memory_maps import read_only
from .rows import Rows, StoredRows, StoredTable

SPARSE_METRICS = (
    *("euclidean", "manhattan", "chebyshev", "minkowski"),
    *("cosine", "inner_product", "hamming", "jaccard"),
)
DENSE_METRICS = ("haversine", "nan_euclidean", "bit_hamming", "bit_jaccard")
LARGEST_INT32 = np.iinfo(np.int32).max


def takes_sparse_rows(metric: Metric) -> bool:
    return any(metric == resolve_metric(name, metric.p) for name in SPARSE_METRICS)


class SparseRows(Rows):
    """Canonical rows (see `compressed`) on the host. `offsets` is int64, and is never shared."""

    form = "sparse"

    def __init__(self, data: Array, columns: Array, offsets: Array, features: int) -> None:
        self.data = data
        self.columns = columns
        self.offsets = offsets
        self.count = len(offsets) - 1
        self.features = features

    @classmethod
    def of(cls, rows: Rows) -> "SparseRows":
        """Any rows in this form."""
        if rows.form == cls.form:
            return cast(SparseRows, rows if isinstance(rows, cls) else rows.part(slice(None)))
        size = max(1, CHUNK_VALUES // rows.features)
        chunks = list(spans(rows.count, size)) or [slice(0, 0)]
        pieces = [cls._of_array(rows.part(span).to_array()) for span in chunks]
        return pieces[0] if len(pieces) == 1 else cls.join(pieces)

    @classmethod
    def _of_array(cls, table: Array) -> "SparseRows":
        count, features = table.shape
        values = compressed.readable(table).ravel()
        places = np.flatnonzero(values != 0)
        offsets = np.searchsorted(places, np.arange(count + 1) * features)
        columns = (places % features).astype(np.int32 if features <= LARGEST_INT32 else np.int64)
        return cls(values[places], columns, offsets, features)

    @classmethod
    def restored(cls, data: Array, columns: Array, offsets: Array, features: int) -> "SparseRows":
        """From arrays that were stored, and may have been damaged since."""
        is_readable = data.ndim == 1 and data.dtype.kind in "biuf" and columns.dtype.kind == "i"
        if not is_readable or offsets.ndim != 1 or not len(offsets) or features < 1:
            raise ValueError("its rows are not a sparse table of numbers")
        rows = compressed.checked(data, columns, offsets, (len(offsets) - 1, features))
        columns = np.ascontiguousarray(rows.columns, columns.dtype.newbyteorder("="))
        rows = Compressed(compressed.readable(rows.data), columns, rows.offsets)
        if len(rows.data) != len(data) or not compressed.is_canonical(rows):
            raise ValueError("its sparse rows have columns out of order, or stray values")
        return cls(*rows, features)

    @property
    def values(self) -> Any:
        """SciPy's view of the rows."""
        fits = self.columns.dtype == np.int32 and len(self.data) <= LARGEST_INT32
        offsets = self.offsets.astype(np.int32 if fits else np.int64)
        return sparse.csr_array((self.data, self.columns, offsets), (self.count, self.features))

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def max_stored(self) -> int:
        return int(self.lengths.max(initial=1))

    @property
    def mean_stored(self) -> int:
        return max(1, ceil_div(len(self.data), max(1, self.count)))

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.columns.nbytes + self.offsets.nbytes

    @property
    def row_bytes(self) -> int:
        value_bytes = self.data.itemsize + self.columns.itemsize
        return self.mean_stored * value_bytes + self.offsets.itemsize

    @property
    def device(self) -> None:
        return None

    @property
    def stored(self) -> Array:
        return self.data[:, None]

    def borrowed(self) -> tuple[Array, ...]:
        return self.data, self.columns

    def with_values(self, convert: Callable[[Array], Array]) -> "SparseRows":
        return self.with_data(convert(self.stored).ravel())

    def with_data(self, data: Array) -> "SparseRows":
        return SparseRows(data, self.columns, self.offsets, self.features)

    def part(self, span: slice) -> "SparseRows":
        start, stop, _ = span.indices(self.count)
        offsets = self.offsets[start : stop + 1]
        stored = slice(offsets[0], offsets[-1])
        return SparseRows(
            self.data[stored], self.columns[stored], offsets - offsets[0], self.features
        )

    def take(self, positions: Array) -> "SparseRows":
        starts = self.offsets[positions]
        lengths = self.offsets[positions + 1] - starts
        offsets = offsets_of(lengths)
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return SparseRows(self.data[places], self.columns[places], offsets, self.features)

    def blocks(self, max_rows: int, max_values: int, span: slice = slice(None)) -> Iterator[slice]:
        """Consecutive spans within both limits, unless one row alone has more values."""
        start, end, _ = span.indices(self.count)
        while start < end:
            fitting = np.searchsorted(self.offsets, self.offsets[start] + max_values, "right") - 1
            stop = max(start + 1, min(int(fitting), start + max_rows, end))
            yield slice(start, stop)
            start = stop

    def rows_within(self, values: int) -> int:
        count = max(1, self.count)
        while count > 1 and (self.offsets[count:] - self.offsets[:-count]).max() > values:
            count //= 2
        return count

    def to_array(self) -> Array:
        """A dense copy, which is for rows that are known to be few or narrow."""
        table = np.zeros((self.count, self.features), self.dtype)
        table[owners_of(self.offsets), self.columns] = self.data
        return table

    def host_copy(self) -> "SparseRows":
        return SparseRows(self.data.copy(), self.columns.copy(), self.offsets, self.features)

    @staticmethod
    def join(parts: Sequence[Rows]) -> "SparseRows":
        pieces = [SparseRows.of(part) for part in parts]
        return SparseRows(
            np.concatenate([piece.data for piece in pieces]),
            np.concatenate([piece.columns for piece in pieces]),
            offsets_of(np.concatenate([piece.lengths for piece in pieces])),
            pieces[0].features,
        )

    def equals(self, other: Rows) -> bool:
        return self is other

    def checked_copy(self, metric: Metric, threads: int) -> tuple[Rows, float]:
        data, columns = np.empty_like(self.data), np.empty_like(self.columns)

        def copy(span: slice) -> None:
            data[span], columns[span] = self.data[span], self.columns[span]

        for_each_span(copy, len(data), TASK_VALUES, threads)
        rows = SparseRows(read_only(data), read_only(columns), self.offsets, self.features)
        return rows, rows.check(metric, threads)

    def check(self, metric: Metric, threads: int = 1) -> float:
        if not takes_sparse_rows(metric):
            raise ValueError(
                f"Sparse rows take only these metrics: {', '.join(SPARSE_METRICS)}. For another, "
                "convert them with X.toarray()."
            )
        if metric.primitive is Primitive.SETS and 2 * self.max_stored >= MOST_BITS:
            raise ValueError(
                f"Jaccard distance takes sparse rows of fewer than {MOST_BITS // 2:,} values."
            )
        magnitude = host_magnitude(self.stored, False, threads) if len(self.data) else 0.0
        if not math.isfinite(magnitude):
            place = int(np.argmin(np.isfinite(self.data)))
            row = np.searchsorted(self.offsets, place, "right") - 1
            raise ValueError(
                f"X contains {'NaN' if np.isnan(self.data[place]) else 'infinity'}, first in row "
                f"{row}, column {self.columns[place]}. Fill or drop such values."
            )
        return magnitude

    def corners(self) -> Array:
        matrix = self.values
        return np.vstack([matrix.min(axis=0).toarray(), matrix.max(axis=0).toarray()], dtype=float)

    def differs_from(self, other: Rows) -> bool:
        gaps = self.values.astype(np.float64) - SparseRows.of(other).values.astype(np.float64)
        return bool(gaps.count_nonzero())

    def dense(self) -> Rows:
        return StoredRows(StoredTable(_DenseSlices(self)))

    def in_own_form(self, other: Rows) -> Rows:
        return SparseRows.of(other)

    def as_queries(self, other: Rows) -> Rows:
        return other

    def without_empty_columns(self, tables: Sequence[Rows]) -> Sequence[Rows]:
        whole = SparseRows.join(tables)
        used, columns = np.unique(whole.columns, return_inverse=True)
        narrow = SparseRows(whole.data, columns, whole.offsets, max(1, len(used)))
        bounds = itertools.accumulate((table.count for table in tables), initial=0)
        return [narrow.part(slice(*ends)) for ends in itertools.pairwise(bounds)]

    def for_user(self, shape: tuple[int, ...]) -> Any:
        return self.values

    def arrays(self) -> dict[str, Array]:
        return {"rows": self.data, "columns": self.columns, "offsets": self.offsets}

    def none(self) -> "SparseRows":
        return self.part(slice(0, 0)).host_copy()


class _DenseSlices:
    def __init__(self, rows: SparseRows) -> None:
        self.rows = rows
        self.shape = (rows.count, rows.features)
        self.dtype = rows.dtype

    def __getitem__(self, span: slice) -> Array:
        return self.rows.part(span).to_array()
