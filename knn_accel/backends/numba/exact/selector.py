"""Which of a segment's rows a row of a table stands for, and which of those a query may find.

Methods search a *table*, which may be just the distinct rows of a segment, or just some of them.
Every sink asks its selector before it takes a row, so no ineligible row ever tightens a bound.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ...filters import Filter
from ..jit import inlined
from ..jit.arrays import Int64_1D, UInt8_1D

_NO_INTEGERS = np.empty(0, np.int64)
_NO_BYTES = np.empty(0, np.uint8)


class Selector(NamedTuple):
    """An empty array stands for one that does not apply. See `Filter` and `Numbering`."""

    starts: Int64_1D = _NO_INTEGERS
    members: Int64_1D = _NO_INTEGERS
    """Row i of the table stands for the positions `members[starts[i] : starts[i + 1]]`, rising."""
    keys: Int64_1D = _NO_INTEGERS
    is_filtered: bool = False
    """Whether the fields below apply."""
    removed: UInt8_1D = _NO_BYTES
    where: UInt8_1D = _NO_BYTES
    groups: UInt8_1D = _NO_BYTES
    """The bytes of each index's code, lowest first."""
    code_bytes: int = 0
    inside: bool = True
    first_index: int = 0
    indices: Int64_1D = _NO_INTEGERS
    """Each position's index, unless they are consecutive from `first_index`."""
    eligible_share: float = 1.0
    """The least share of the rows that any query may find, or a little more if that is none."""

    def for_queries(self, chosen: slice | Array) -> "Selector":
        return self._replace(keys=self.keys[chosen]) if len(self.keys) else self

    def filtered_by(self, row_filter: Filter) -> "Selector":
        where, groups, keys, inside, numbering, *_ = row_filter
        removed = _NO_BYTES if numbering.removed is None else numbering.removed
        mask = _NO_BYTES if where is None else np.ascontiguousarray(where).view(np.uint8)
        codes = _NO_BYTES
        if groups is not None:
            codes = np.ascontiguousarray(groups, groups.dtype.newbyteorder("<"))
        indices = numbering.indices
        return Selector(
            self.starts,
            self.members,
            _NO_INTEGERS if keys is None else keys.astype(np.int64),
            True,
            removed,
            mask,
            codes.view(np.uint8),
            codes.itemsize,
            inside,
            indices.start if isinstance(indices, range) else 0,
            _NO_INTEGERS if isinstance(indices, range) else indices,
            max(row_filter.least_count(), 1) / numbering.count,
        )


EVERY_ROW = Selector()


@inlined
def member_span(selector: Selector, row: int) -> tuple[int, int]:
    """The range that `member` takes for a row of the table."""
    if len(selector.starts):
        return selector.starts[row], selector.starts[row + 1]
    return row, row + 1


@inlined
def member(selector: Selector, place: int) -> int:
    """A position in the segment."""
    return selector.members[place] if len(selector.starts) else place


@inlined
def is_eligible(selector: Selector, i: int, position: int) -> bool:
    """Whether query i may find the row at a position in the segment."""
    if not selector.is_filtered:
        return True
    if len(selector.removed) and (selector.removed[position >> 3] >> (position & 7)) & 1:
        return False
    index = selector.indices[position] if len(selector.indices) else selector.first_index + position
    if len(selector.where) and not selector.where[index]:
        return False
    if not len(selector.keys):
        return True
    code = 0
    for byte in range(selector.code_bytes):
        code |= int(selector.groups[index * selector.code_bytes + byte]) << 8 * byte
    return (code == selector.keys[i]) == selector.inside


@inlined
def any_eligible(selector: Selector, i: int, row: int) -> bool:
    """Whether a row of the table stands for any that query i may find."""
    if not selector.is_filtered:
        return True
    place, stop = member_span(selector, row)
    while place < stop and not is_eligible(selector, i, member(selector, place)):
        place += 1
    return place < stop
