"""What an index keeps beside its rows: *columns*, which have a value for each index.

A column never changes. The value of a removed row means nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

from ..arrays import Array
from ..inputs.targets import as_targets
from .room import Room

IsLiving = Callable[[Array], Array]


class StoredColumn(NamedTuple):
    """What a file or a pickle holds of a column, for the living rows alone."""

    values: Array
    """Each row's value. Or, with `codes`, the different values in order."""
    codes: Array | None = None
    declared: tuple[int, ...] = ()
    """The codes of the values that stay even with no rows."""
    is_zoned: bool = False
    """Whether the values are dates in UTC that were given with a time zone."""


class Column(Protocol):
    @property
    def nbytes(self) -> int:
        """What counts toward the memory limit."""

    def at(self, indices: Array) -> Array:
        """A copy of some rows' values."""

    def appended(self, given: Any, count: int, is_living: IsLiving) -> Self:
        """With the user's values for so many more rows, which `is_living` already knows."""

    def without(self, indices: Array) -> Self: ...

    def renumbered(self, kept: Array) -> Self:
        """Of just some rising indices, which include all the living ones, numbered from 0."""

    def stored(self, indices: Array | None) -> StoredColumn:
        """For the rows with these `indices`, or for all."""

    @classmethod
    def restored(cls, stored: StoredColumn) -> Self: ...


class TargetColumn(NamedTuple):
    """The numbers that a regressor predicts."""

    room: Room

    @classmethod
    def read(cls, y: Any, count: int) -> "TargetColumn":
        return cls(Room(as_targets(y, count)))

    @classmethod
    def restored(cls, stored: StoredColumn) -> "TargetColumn":
        return cls(Room(stored.values))

    @property
    def values(self) -> Array:
        return self.room.values

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def at(self, indices: Array) -> Array:
        return self.values[indices]

    def stored(self, indices: Array | None) -> StoredColumn:
        return StoredColumn(self.values if indices is None else self.at(indices))

    def appended(self, given: Any, count: int, is_living: IsLiving) -> "TargetColumn":
        targets, known = as_targets(given, count), self.values
        if not count:
            return self
        if not len(known):
            return TargetColumn(Room(targets))
        if targets[0].size != known[0].size:
            raise ValueError(
                f"y has {targets[0].size} targets for each row, but the model was fitted with "
                f"{known[0].size}."
            )
        return TargetColumn(self.room.extended(targets.reshape(count, *known.shape[1:])))

    def without(self, indices: Array) -> "TargetColumn":
        return self

    def renumbered(self, kept: Array) -> "TargetColumn":
        return TargetColumn(self.room.only(kept))
