"""A label for each row of a changing table: its classes or its groups.

A column never changes. An append writes only past the end of its codes, in the room after them.
It has a code for every index that was issued, and that of a removed row means nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, spans
from .labels import CHUNK_LABELS, Labels, encode_labels, shared_if_single
from .matching import UNSEEN, positions_in, with_classes
from .room import extended, filled, spread


def _code_type(count: int) -> np.dtype:
    return np.min_scalar_type(max(count - 1, 0))


def _counted(labels: Labels) -> Array:
    """How many rows have each class."""
    classes, codes = labels
    counts = np.zeros(len(classes), np.int64)
    for span in spans(len(codes), max(CHUNK_LABELS, len(classes))):
        counts += np.bincount(codes[span].astype(np.int64), minlength=len(classes))
    return counts


def _recounted(counts: Array, codes: Array, change: int) -> Array:
    counts = counts.copy()
    np.add.at(counts, codes, change)
    return counts


def _extended(room: Array, length: int, added: Array, code_count: int) -> Array:
    """Room that has `added` after its first `length` codes. Each is below `code_count`."""
    return extended(room, length, added.astype(_code_type(code_count)))


def _joined(classes: Array, labels: Array, name: str) -> tuple[Array, Array, Array]:
    """`classes` with some sorted labels, those labels' positions, and where new ones went in.

    The last is what `np.insert` takes, to keep other arrays in step with the classes.
    """
    positions = positions_in(classes, labels, name)
    is_new = positions == UNSEEN
    if not is_new.any():
        return classes, positions, np.arange(0)
    classes, inserted = with_classes(classes, labels[is_new], name)
    positions += np.searchsorted(inserted, positions, side="right")
    positions[is_new] = inserted + np.arange(len(inserted))
    return classes, positions, inserted


class Column(NamedTuple):
    """Classes, each coded by its position in sorted order, as a vote needs.

    So the rows are coded again when a class goes, or comes in before another.
    """

    classes: Array
    """The labels that some row has, or that were declared, in order."""
    room: Array
    length: int
    counts: Array
    """How many rows that have not been removed have each class."""
    declared: Array
    """A mask of the classes that stay even with no rows."""
    removed_prefix: int = 0
    """Every row below this index has been removed, and needs no new code."""
    intact_from: int = 0
    """No row from this index on has been removed."""

    @classmethod
    def of(
        cls,
        labels: Labels,
        indices: Array | None = None,
        issued: int = 0,
        declared: Array | None = None,
    ) -> "Column":
        """A column of these labels. With `indices`, they belong to those of `issued` indices."""
        room = spread(labels.codes, indices, issued)
        kept = np.zeros(len(labels.classes), bool) if declared is None else declared
        column = cls(labels.classes, room, len(room), _counted(labels), kept)
        if indices is None:
            return column
        intact = int(np.count_nonzero(indices == np.arange(issued - len(indices), issued)))
        first = int(indices[0]) if len(indices) else issued
        return column._replace(removed_prefix=first, intact_from=issued - intact)

    @property
    def labels(self) -> Labels:
        return Labels(self.classes, filled(self.room, self.length))

    def labels_at(self, indices: Array | None) -> Labels:
        """The labels of the rows `indices`, or of all."""
        return self.labels if indices is None else Labels(self.classes, self.room[indices])

    def _recoded(self, new_codes: Array, class_count: int) -> Array:
        """Room in which each code is replaced by its entry of `new_codes`."""
        new_codes = new_codes.astype(_code_type(class_count))
        room = np.zeros(len(self.room), new_codes.dtype)  # whose untouched pages cost nothing
        for span in spans(self.length, CHUNK_LABELS, self.removed_prefix):
            room[span] = new_codes[self.room[span]]
        return room

    def including(self, labels: Array, name: str) -> tuple["Column", Array]:
        """A column that has some sorted labels among its classes, and their codes."""
        classes, codes, inserted = _joined(self.classes, labels, name)
        if not len(inserted):
            return self, codes
        room = self.room
        if inserted[0] < len(self.classes):
            old_codes = np.arange(len(self.classes))
            shifts = np.searchsorted(inserted, old_codes, side="right")
            room = self._recoded(old_codes + shifts, len(classes))
        counts = np.insert(self.counts, inserted, 0)
        declared = np.insert(self.declared, inserted, False)
        return self._replace(classes=classes, room=room, counts=counts, declared=declared), codes

    def declaring(self, classes: Array) -> "Column":
        column, codes = self.including(classes, "classes")
        declared = column.declared.copy()
        declared[codes] = True
        return column._replace(declared=declared)

    def appended(self, labels: Labels, name: str) -> "Column":
        column, codes = self.including(labels.classes, name)
        added = codes[labels.codes]
        return column._replace(
            room=_extended(column.room, self.length, added, len(column.classes)),
            length=self.length + len(added),
            counts=_recounted(column.counts, added, 1),
        )

    def without(self, indices: Array) -> "Column":
        """A class goes with its last row, as it would in a new fit."""
        counts = _recounted(self.counts, self.room[indices], -1)
        intact_from = max(self.intact_from, int(indices.max(initial=-1)) + 1)
        column = self._replace(counts=counts, intact_from=intact_from)
        if self.length - counts.sum() == intact_from:  # as in a sliding window
            column = column._replace(removed_prefix=intact_from)
        stays = (counts > 0) | self.declared
        if stays.all():
            return column
        classes = self.classes[stays]
        room = column._recoded((np.cumsum(stays) - 1).clip(0), len(classes))
        return column._replace(
            classes=classes, room=room, counts=counts[stays], declared=self.declared[stays]
        )


class GroupColumn(NamedTuple):
    """Groups, which are only tested for equality. Each keeps its code for as long as it has rows.

    So an update passes over no other rows. The code of a group that has gone is used again.
    """

    classes: Array
    """The groups that some row has, in order."""
    class_codes: Array
    """The code of each."""
    room: Array
    length: int
    counts: Array
    """How many rows that have not been removed have each code."""

    @classmethod
    def of(cls, labels: Labels, indices: Array | None = None, issued: int = 0) -> "GroupColumn":
        """A column of these labels. With `indices`, they belong to those of `issued` indices."""
        room = spread(labels.codes, indices, issued)
        class_codes = np.arange(len(labels.classes))
        return cls(labels.classes, class_codes, room, len(room), _counted(labels))._pruned()

    @property
    def codes(self) -> Array:
        """Each index's code, which is not a position in `classes`."""
        return filled(self.room, self.length)

    def codes_of(self, groups: Any, count: int, name: str) -> Array:
        """The codes, or UNSEEN, of a group for each of `count` queries, or of one for all."""
        given = encode_labels(shared_if_single(groups, self.classes), count, name)
        if given.classes.dtype == bool and self.classes.dtype != bool:  # True equals 1
            raise TypeError(
                f"{name} takes groups, but was given booleans. For a mask of the rows, use where= "
                "in a query, or remove(np.flatnonzero(mask))."
            )
        codes = positions_in(self.classes, given.classes, name).astype(np.int64)
        known = codes != UNSEEN
        codes[known] = self.class_codes[codes[known]]
        return codes[given.codes]

    def labels_at(self, indices: Array | None) -> Labels:
        """The labels of some rows, or of all, coded by position as they are stored."""
        positions = np.zeros(len(self.counts), _code_type(len(self.classes)))
        positions[self.class_codes] = np.arange(len(self.classes))
        return Labels(
            self.classes, positions[self.codes if indices is None else self.room[indices]]
        )

    def appended(self, labels: Labels, name: str) -> "GroupColumn":
        classes, positions, inserted = _joined(self.classes, labels.classes, name)
        class_codes, counts = self.class_codes, self.counts
        if len(inserted):
            shortfall = max(0, len(classes) - len(counts))
            counts = np.append(counts, np.zeros(shortfall, np.int64))
            unused = np.flatnonzero(counts == 0)[: len(inserted)]
            class_codes = np.insert(class_codes, inserted, unused)
        added = class_codes[positions][labels.codes]
        room = _extended(self.room, self.length, added, len(counts))
        length = self.length + len(added)
        return GroupColumn(classes, class_codes, room, length, _recounted(counts, added, 1))

    def without(self, indices: Array) -> "GroupColumn":
        """A group goes with its last row."""
        codes = self.room[indices]
        column = self._replace(counts=_recounted(self.counts, codes, -1))
        return column if column.counts[codes].all() else column._pruned()

    def _pruned(self) -> "GroupColumn":
        stays = self.counts[self.class_codes] > 0
        return self._replace(classes=self.classes[stays], class_codes=self.class_codes[stays])
