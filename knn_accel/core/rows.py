"""The one type in which training rows and queries travel between the estimators and the kernels.

Code above the backends asks a `Rows` for what it needs. So another way of holding rows is a
subclass here, and kernels that read it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..metrics import Metric
from .devices import device_copy, device_of, take, to_host
from .magnitudes import check_suits, corners_of, finite_magnitude, row_chunks
from .memory_maps import mapping_of, read_only


class Rows:
    """A dense 2-D array of numbers, on the host or on a GPU. It is referred to, never changed."""

    form = "dense"
    """The key under which a backend keeps its methods for such rows."""
    is_lazy = False
    """Whether only a Dask graph can read them."""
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

    def borrowed(self) -> tuple[Array, ...]:
        """The arrays that may be the caller's own."""
        return (self.values,)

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
    def mean_stored(self) -> int:
        return self.features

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

    def differs_from(self, other: "Rows") -> bool:
        """Whether any value is not the other's, as the formula sees them. NaN differs from none."""
        gaps = self.to_array().astype(np.float64) - other.to_array().astype(np.float64)
        return bool((abs(gaps) > 0).any())

    def dense(self) -> "Rows":
        """These rows with their zeros. Sparse ones get those only as they are sliced."""
        return self

    def in_own_form(self, other: "Rows") -> "Rows":
        """Other rows, in the form of these."""
        return other.dense()

    def as_queries(self, other: "Rows") -> "Rows":
        """Other rows, in a form in which they can be searched for among these."""
        return other.dense()

    def without_empty_columns(self, tables: Sequence["Rows"]) -> Sequence["Rows"]:
        """Tables that meet these rows, perhaps without the columns that are zero in them all.

        That keeps each distance but for the order of its sum, so it serves checks and not searches.
        """
        return tables

    def for_user(self, shape: tuple[int, ...]) -> Any:
        """The array that `get_rows` gives for indices of this shape."""
        return self.to_array().reshape(*shape, self.features)

    def arrays(self) -> dict[str, Array]:
        """The host arrays that a file or a pickle holds."""
        return {"rows": self.to_array()}

    def none(self) -> "Rows":
        """No rows, of this form, width and dtype."""
        return Rows(np.empty((0, self.features), self.dtype))


class StoredTable:
    """A table, such as an HDF5 or Zarr array, whose rows are read only when they are sliced."""

    ndim = 2

    def __init__(self, source: Any) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Array:
        return np.asarray(self.source[rows])


class StoredRows(Rows):
    """Queries that are read only as they are sliced: from HDF5 or Zarr, or worked out."""

    def __init__(self, table: StoredTable) -> None:
        super().__init__(table)
        self.read_bytes = self.row_bytes

    def take(self, positions: Array) -> Rows:
        return Rows(np.vstack([self.values[at : at + 1] for at in positions.tolist()]))

    def to_array(self) -> Array:
        return self.values[:]
