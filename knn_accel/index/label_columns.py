"""The columns that hold a label for each row, as a code: classes and groups."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, spans
from ..core.filters import Term
from ..inputs.arrow import for_numpy
from ..inputs.labels import CHUNK_LABELS, Labels, as_sequence, encode_labels, shared_if_single
from ..inputs.matching import UNSEEN, positions_in, with_classes
from .columns import IsLiving, StoredColumn
from .room import GROWTH, Room


def _code_type(count: int) -> np.dtype:
    return np.min_scalar_type(max(count - 1, 0))


def _labels_of(stored: StoredColumn) -> Labels:
    assert stored.codes is not None
    return Labels(stored.values, stored.codes)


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


class ClassColumn(NamedTuple):
    """Classes, each coded by its position in sorted order, as a vote needs.

    So the rows are coded again when a class goes, or comes in before another.
    """

    classes: Array
    """The labels that some row has, or that were declared, in order."""
    room: Room
    counts: Array
    """How many rows that have not been removed have each class."""
    declared: Array
    """A mask of the classes that stay even with no rows."""

    @classmethod
    def read(cls, y: Any, count: int) -> "ClassColumn":
        return cls.restored(StoredColumn(*encode_labels(y, count)))

    @classmethod
    def restored(cls, stored: StoredColumn) -> "ClassColumn":
        labels = _labels_of(stored)
        declared = np.zeros(len(labels.classes), bool)
        declared[list(stored.declared)] = True
        return cls(labels.classes, Room(labels.codes), _counted(labels), declared)

    @property
    def labels(self) -> Labels:
        return Labels(self.classes, self.room.values)

    @property
    def nbytes(self) -> int:
        return self.room.values.nbytes

    def at(self, indices: Array) -> Array:
        return self.classes[self.room.values[indices]]

    def stored(self, indices: Array | None) -> StoredColumn:
        codes = self.room.values if indices is None else self.room.values[indices]
        return StoredColumn(self.classes, codes, tuple(np.flatnonzero(self.declared).tolist()))

    def _recoded(self, new_codes: Array, class_count: int) -> Room:
        """With each code replaced by its entry of `new_codes`."""
        old, new_codes = self.room.values, new_codes.astype(_code_type(class_count))
        codes = np.zeros(int(GROWTH * len(old)), new_codes.dtype)  # untouched pages cost nothing
        for span in spans(len(old), CHUNK_LABELS):
            codes[span] = new_codes.take(old[span], mode="clip")
        return Room(codes, len(old))

    def _including(self, labels: Array, name: str) -> tuple["ClassColumn", Array]:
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

    def declaring(self, given: Any) -> "ClassColumn":
        listed = list(given) if isinstance(given, set | frozenset) else given
        classes = encode_labels(listed, len(listed), "classes").classes
        column, codes = self._including(classes, "classes")
        declared = column.declared.copy()
        declared[codes] = True
        return column._replace(declared=declared)

    def appended(self, given: Any, count: int, is_living: IsLiving) -> "ClassColumn":
        labels = encode_labels(given, count)
        column, codes = self._including(labels.classes, "y")
        added = codes[labels.codes]
        room = column.room.extended(added.astype(_code_type(len(column.classes))))
        return column._replace(room=room, counts=_recounted(column.counts, added, 1))

    def without(self, indices: Array) -> "ClassColumn":
        """A class goes with its last row, as it would in a new fit."""
        counts = _recounted(self.counts, self.room.values[indices], -1)
        column = self._replace(counts=counts)
        stays = (counts > 0) | self.declared
        if stays.all():
            return column
        classes = self.classes[stays]
        room = column._recoded((np.cumsum(stays) - 1).clip(0), len(classes))
        return column._replace(
            classes=classes, room=room, counts=counts[stays], declared=self.declared[stays]
        )

    def renumbered(self, kept: Array) -> "ClassColumn":
        return self._replace(room=self.room.only(kept))


class GroupColumn(NamedTuple):
    """Groups, which are only tested for equality. Each keeps its code for as long as it has rows.

    So an update passes over no other rows. The code of a group that has gone is used again.
    """

    classes: Array
    """The groups that some row has, in order."""
    class_codes: Array
    """The code of each."""
    room: Room
    counts: Array
    """How many rows that have not been removed have each code."""

    @classmethod
    def read(cls, groups: Any, count: int) -> "GroupColumn":
        return cls.restored(StoredColumn(*encode_labels(groups, count, "groups")))

    @classmethod
    def restored(cls, stored: StoredColumn) -> "GroupColumn":
        labels = _labels_of(stored)
        room = Room(labels.codes)
        return cls(labels.classes, np.arange(len(labels.classes)), room, _counted(labels))._pruned()

    @property
    def codes(self) -> Array:
        """Each index's code, which is not a position in `classes`."""
        return self.room.values

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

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

    def term(self, codes: Array, inside: bool) -> Term:
        """The rows that are in, or are not in, each query's group: a range of one code."""
        return Term("groups", self.codes, codes, codes, inside)

    def find(self, given: Any, is_living: IsLiving) -> Array:
        """The indices of the living rows of one group, or of several."""
        is_single = shared_if_single(given, self.classes) is not given
        listed = [given] if is_single else as_sequence(given)
        keys = self.codes_of(listed, len(listed), "groups")
        if len(unknown := np.flatnonzero(keys == UNSEEN)):
            raise KeyError(f"No row is in the group {for_numpy(list(listed)[unknown[0]])!r}.")
        wanted = np.zeros(len(self.counts), bool)
        wanted[keys] = True
        chunks = spans(len(self.codes), CHUNK_LABELS)
        indices = np.concatenate([np.flatnonzero(wanted[self.codes[s]]) + s.start for s in chunks])
        return indices[is_living(indices)]

    def at(self, indices: Array) -> Array:
        return self.classes[self.stored(indices).codes]

    def stored(self, indices: Array | None) -> StoredColumn:
        positions = np.zeros(len(self.counts), _code_type(len(self.classes)))
        positions[self.class_codes] = np.arange(len(self.classes))
        codes = self.codes if indices is None else self.codes[indices]
        return StoredColumn(self.classes, positions[codes])

    def appended(self, given: Any, count: int, is_living: IsLiving) -> "GroupColumn":
        labels = encode_labels(shared_if_single(given, self.classes), count, "groups")
        classes, positions, inserted = _joined(self.classes, labels.classes, "groups")
        class_codes, counts = self.class_codes, self.counts
        if len(inserted):
            shortfall = max(0, len(classes) - len(counts))
            counts = np.append(counts, np.zeros(shortfall, np.int64))
            unused = np.flatnonzero(counts == 0)[: len(inserted)]
            class_codes = np.insert(class_codes, inserted, unused)
        added = class_codes[positions][labels.codes]
        room = self.room.extended(added.astype(_code_type(len(counts))))
        return GroupColumn(classes, class_codes, room, _recounted(counts, added, 1))

    def without(self, indices: Array) -> "GroupColumn":
        """A group goes with its last row."""
        codes = self.codes[indices]
        column = self._replace(counts=_recounted(self.counts, codes, -1))
        return column if column.counts[codes].all() else column._pruned()

    def renumbered(self, kept: Array) -> "GroupColumn":
        return self._replace(room=self.room.only(kept))

    def _pruned(self) -> "GroupColumn":
        stays = self.counts[self.class_codes] > 0
        return self._replace(classes=self.classes[stays], class_codes=self.class_codes[stays])
