"""The column of an attribute: a number, date or duration for each row, for ranges to test."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.filters import Term
from ..inputs.attributes import Quantities, read_quantities
from ..inputs.matching import like
from .columns import IsLiving, StoredColumn
from .range_ends import closed_range, comparable
from .room import Room

# An attribute's column is called by this, and then by the user's name for it.
ATTRIBUTE_PREFIX = "attributes/"


def _read(given: Any, count: int, name: str) -> Quantities:
    values, is_zoned = read_quantities(given, count, f"The attribute {name!r}")
    if values.dtype == object:
        raise ValueError(_inexact(name))
    return Quantities(np.broadcast_to(values, count).copy(), is_zoned)


def _inexact(name: str) -> str:
    return f"No one dtype holds all of the attribute {name!r} exactly. Convert it to float or int."


class AttributeColumn(NamedTuple):
    room: Room
    is_zoned: bool

    @classmethod
    def read(cls, given: Any, count: int, name: str) -> "AttributeColumn":
        values, is_zoned = _read(given, count, name)
        return cls(Room(values), is_zoned)

    @classmethod
    def restored(cls, stored: StoredColumn) -> "AttributeColumn":
        return cls(Room(stored.values), stored.is_zoned)

    @property
    def nbytes(self) -> int:
        return self.room.values.nbytes

    def at(self, indices: Array) -> Array:
        return self.room.values[indices]

    def stored(self, indices: Array | None) -> StoredColumn:
        values = self.room.values if indices is None else self.at(indices)
        return StoredColumn(values, is_zoned=self.is_zoned)

    def without(self, indices: Array) -> "AttributeColumn":
        return self

    def renumbered(self, kept: Array) -> "AttributeColumn":
        return self._replace(room=self.room.only(kept))

    def _check_kind(self, given: Quantities, what: str, name: str) -> None:
        known = Quantities(self.room.values, self.is_zoned)
        if given.kind != known.kind and given.values.size:
            hint = " `lookup` gives them in UTC: use pd.to_datetime(..., utc=True)." * self.is_zoned
            raise ValueError(
                f"The attribute {name!r} holds {known.kind}, but {what} {given.kind}.{hint}"
            )

    def appended(self, given: Any, count: int, is_living: IsLiving) -> "AttributeColumn":
        """`given` is the attribute's name, and the user's values."""
        name, known = given[0], self.room.values
        added = _read(given[1], count, name)
        if not len(known):
            return AttributeColumn(Room(added.values), added.is_zoned)
        self._check_kind(added, "the new rows have", name)
        values = like(known, added.values, f"The attribute {name!r}") if count else known[:0]
        if values.dtype == object:
            raise ValueError(_inexact(name))
        room = self.room
        if known.dtype.kind in "mM" and values.dtype != known.dtype:
            room = Room(known.astype(values.dtype))  # which may be the coarser unit
        return self._replace(room=room.extended(values))

    def term(self, name: str, low: Any, high: Any, queries: int) -> Term:
        """The rows with `low <= value < high`, for the user's bounds."""
        values, bounds = self.room.values, []
        for bound in (low, high):
            if bound is not None:
                bound = read_quantities(bound, queries, f"A bound on {name!r}")
                if len(values):
                    self._check_kind(bound, "its range has", name)
            bounds.append(bound.values if bound and bound.values.size and len(values) else None)
        first, last = closed_range(bounds[0], bounds[1], values.dtype)
        return Term(
            ATTRIBUTE_PREFIX + name, comparable(values), first, last, version=values.dtype.str
        )
