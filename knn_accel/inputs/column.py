"""A label for each row of a changing table: its classes or its groups."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, spans
from .labels import CHUNK_LABELS, UNSEEN, Labels, like, positions_in


def _code_type(classes: Array) -> np.dtype:
    return np.min_scalar_type(max(len(classes) - 1, 0))


class Column(NamedTuple):
    """It never changes. An append writes only past the end of `codes`, in the room after them."""

    classes: Array
    """The labels that some row has, or that were declared, in order."""
    room: Array
    length: int
    counts: Array
    """How many rows that have not been removed have each class."""
    declared: Array
    """A mask of the classes that stay even with no rows."""

    @classmethod
    def of(
        cls,
        labels: Labels,
        ids: Array | None = None,
        issued: int = 0,
        declared: Array | None = None,
    ) -> "Column":
        """A column of these labels. With `ids`, they belong to those of `issued` indices."""
        classes, codes = labels
        counts = np.zeros(len(classes), np.int64)
        for span in spans(len(codes), max(CHUNK_LABELS, len(classes))):
            counts += np.bincount(codes[span].astype(np.int64), minlength=len(classes))
        if ids is not None:
            codes = np.zeros(issued, codes.dtype)
            codes[ids] = labels.codes
        kept = np.zeros(len(classes), bool) if declared is None else declared
        return cls(classes, codes, len(codes), counts, kept)

    @property
    def labels(self) -> Labels:
        """A removed row's code means nothing."""
        full = self.length == len(self.room)  # a GPU keeps its copy for as long as the array lives
        return Labels(self.classes, self.room if full else self.room[: self.length])

    def _recoded(self, classes: Array, places: Array) -> "Column":
        """With other classes, among which each old one has a place, or else UNSEEN."""
        counts, declared = np.zeros(len(classes), np.int64), np.zeros(len(classes), bool)
        stays = places != UNSEEN
        counts[places[stays]], declared[places[stays]] = self.counts[stays], self.declared[stays]
        room = self.room
        if room.dtype != _code_type(classes) or (places != np.arange(len(places))).any():
            room = np.append(places.clip(0), 0).astype(_code_type(classes))[self.labels.codes]
        return Column(classes, room, self.length, counts, declared)

    def including(self, labels: Array, name: str) -> tuple["Column", Array]:
        """A column that has some different labels among its classes, and their codes."""
        found = positions_in(self.classes, labels, name)
        new, old = labels[found == UNSEEN], self.classes
        if not len(new):
            return self, found
        joined = np.concatenate([old, like(old, new, name)]) if len(old) else new
        try:
            classes, places = np.unique(joined, return_inverse=True)
        except TypeError as error:
            raise TypeError(
                f"The labels of {name} cannot be sorted among the model's: {error}."
            ) from None
        return self._recoded(classes, places[: len(old)]), positions_in(classes, labels, name)

    def declaring(self, classes: Array) -> "Column":
        column, codes = self.including(classes, "classes")
        declared = column.declared.copy()
        declared[codes] = True
        return column._replace(declared=declared)

    def appended(self, labels: Labels, name: str) -> "Column":
        column, codes = self.including(labels.classes, name)
        room, start, stop = column.room, self.length, self.length + len(labels.codes)
        if stop > len(room):
            room = np.empty(stop + stop // 2, room.dtype)
            room[:start] = column.labels.codes
        room[start:stop] = added = codes[labels.codes]
        counts = column.counts + np.bincount(added, minlength=len(column.classes))
        return column._replace(room=room, length=stop, counts=counts)

    def without(self, ids: Array) -> "Column":
        """A class goes with its last row, as it would in a new fit."""
        gone = np.bincount(self.room[ids].astype(np.int64), minlength=len(self.classes))
        column = self._replace(counts=self.counts - gone)
        if (stays := (column.counts > 0) | self.declared).all():
            return column
        return column._recoded(self.classes[stays], np.where(stays, np.cumsum(stays) - 1, UNSEEN))
