"""The one type in which training rows and queries travel between the estimators and the kernels.

Code above the backends asks a `Rows` for what it needs. So another way of holding rows is a
subclass here, and kernels that read it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..metrics import Metric
from .foreign import device_copy, device_of, take, to_host
from .magnitudes import check_suits, corners_of, finite_magnitude, refuse_overflow, row_chunks
from .ownership import is_converted, is_read_only_map, mapping_of, read_only
from .tables import StoredTable


class Rows:
    """A dense 2-D array of numbers, on the host or on a GPU. It is referred to, never changed."""

    is_lazy = False
    """Whether only a Dask graph can read them."""
    is_sparse = False
    read_bytes = 0
    """What `part` allocates for each row."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.count, self.features = values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def stored(self) -> Array:
        """The values that are held, as a table. For sparse rows it has one column."""
        return self.values

    def with_values(self, convert: Callable[[Array], Array]) -> "Rows":
        """The same rows, with `stored` converted by a function that leaves zeros as they are."""
        return Rows(convert(self.to_array()))

    @property
    def row_bytes(self) -> int:
        return self.features * self.dtype.itemsize

    @property
    def max_stored(self) -> int:
        """The most values that any row holds."""
        return self.features

    @property
    def outline(self) -> Any:
        """An array whose shape and device say what a search of these rows costs, and where."""
        return self.values

    def rows_within(self, values: int) -> int:
        """How many consecutive rows, and at least one, are sure to hold at most so many values."""
        return max(1, values // self.max_stored)

    @property
    def device(self) -> int | None:
        """The GPU that holds them, if any."""
        return device_of(self.values)

    @property
    def is_mapped(self) -> bool:
        return mapping_of(self.stored) is not None

    def is_shared_with(self, X: Any) -> bool:
        """Whether whoever holds X, from which these were read, could change them."""
        return not (self.is_lazy or is_read_only_map(self.values) or is_converted(self.values, X))

    def part(self, span: slice) -> "Rows":
        """Some consecutive rows, in memory."""
        return Rows(self.values[span])

    def take(self, positions: Array) -> "Rows":
        """A copy of some rows, on the same device."""
        return Rows(take(self.values, positions))

    def readable_from(self, device: int | None) -> "Rows":
        """These rows, or a host copy if they are on a GPU other than `device`."""
        return self if self.device in (None, device) else Rows(to_host(self.values))

    def to_array(self) -> Array:
        """The rows as a NumPy array, which is a copy only if they are not one."""
        return to_host(self.values)

    def host_copy(self) -> "Rows":
        return Rows(np.array(to_host(self.values[:])))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        """A host copy of several sets of rows, end to end."""
        return Rows(np.concatenate([part.to_array() for part in parts]))

    def equals(self, other: "Rows") -> bool:
        """Whether both are known to hold the same values, as in `fit(X).kneighbors(X)`."""
        mine, theirs = self.values, other.values
        if mine is theirs:
            return True
        if mine.shape != theirs.shape:
            return False
        if not (isinstance(mine, np.ndarray) and isinstance(theirs, np.ndarray)):
            return False
        return all(np.array_equal(mine[span], theirs[span]) for span in row_chunks(mine))

    def check(self, metric: Metric, threads: int = 1) -> float:
        """Refuse values that have no distance, and return a bound on their absolute values."""
        magnitude = finite_magnitude(self.values, allow_nan=metric.allows_nan, threads=threads)
        check_suits(metric, self.values)
        return magnitude

    def checked_copy(self, metric: Metric, threads: int) -> tuple["Rows", float]:
        """A copy on the same device, and the result of `check`. The rows are read only once."""
        if self.device is not None:
            rows = Rows(device_copy(self.values))
            return rows, rows.check(metric)
        copy = np.empty(self.values.shape, self.dtype)
        magnitude = finite_magnitude(self.values, None, metric.allows_nan, threads, copy_to=copy)
        check_suits(metric, copy)
        return Rows(read_only(copy)), magnitude

    def corners(self) -> Array:
        """The least and the greatest value of each feature, as two float64 host rows."""
        return corners_of(self.values)

    def refuse_overflow(self, metric: Metric, corners: Array) -> None:
        """Raise if a rank to anywhere between some `corners` could overflow."""
        refuse_overflow(metric, self.values, corners)


class StoredRows(Rows):
    """Queries that are read only as they are sliced: from HDF5 or Zarr, or worked out."""

    def __init__(self, table: StoredTable) -> None:
        super().__init__(table)
        self.read_bytes = self.row_bytes

    def take(self, positions: Array) -> Rows:
        return Rows(np.vstack([self.values[at : at + 1] for at in positions.tolist()]))

    def to_array(self) -> Array:
        return self.values[:]


def as_rows(table: Any) -> Rows:
    """The rows of what `as_table` returned."""
    return StoredRows(table) if isinstance(table, StoredTable) else Rows(table)
