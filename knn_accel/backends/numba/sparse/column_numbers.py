"""Giving some of a table's columns consecutive numbers, so that no array is as long as them all.

Where it can be afforded, there is a bit for each column, and a column's number is how many of the
bits before it are set. That takes one read and no branch. Otherwise there is a hash table.
"""

from typing import NamedTuple

import numpy as np

from knn_accel.arrays import Array

from ..jit import inlined, kernel
from ..jit.array_types import Int32_1D, Int64_1D
from ..jit.signatures import Out

NO_NUMBER = -1
# The low half of a word has the bits of so many columns. Its high half counts those before them.
WORD_SHIFT, WORD_COLUMNS = 5, 32
# Bits are used for up to this many columns, and this many more for each value that is looked up.
FREE_COLUMNS, VALUE_COLUMNS = 2**15, 64
# A hash table with more slots than this for each column is made again, at the right size.
SPARSEST_SLOTS = 4
# Slots are read this many at a time before they are needed, so that the waits for memory overlap.
WARMED_SLOTS = 32
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
HASH_SHIFT = np.uint64(32)


class ColumnNumbers(NamedTuple):
    """It has either `words`, or `slots` and `columns`."""

    total: int
    words: Out[Int64_1D] = np.empty(0, np.int64)
    slots: Out[Int32_1D] = np.empty(0, np.int32)
    columns: Out[Int64_1D] = np.empty(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + self.slots.nbytes + self.columns.nbytes


@inlined
def _count_bits(half: int) -> int:
    """Of a number below 2³²."""
    pairs = half - ((half >> 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333)
    return ((((nibbles + (nibbles >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@inlined
def _first_slot(slots: Array, column: int) -> int:
    return int(np.int64((np.uint64(column) * HASH_FACTOR) >> HASH_SHIFT)) & (len(slots) - 1)


@inlined
def _slot_of(table: ColumnNumbers, column: int) -> int:
    """Where a column's number is, or else the place for it, which is NO_NUMBER."""
    slots, slot = table.slots, _first_slot(table.slots, column)
    while slots[slot] != NO_NUMBER and table.columns[slots[slot]] != column:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inlined
def _warm_slots(slots: Array, columns: Array, scratch: Array) -> None:
    for j in range(min(WARMED_SLOTS, len(columns))):
        scratch[j] = slots[_first_slot(slots, columns[j])]


@inlined
def look_up_numbers(table: ColumnNumbers, columns: Array, numbers: Array) -> None:
    """Write each column's number, or NO_NUMBER."""
    if len(table.words):
        for j in range(len(columns)):
            word = table.words[np.uint64(columns[j] >> WORD_SHIFT)]
            bit = 1 << (columns[j] & (WORD_COLUMNS - 1))
            number = (word >> WORD_COLUMNS) + _count_bits(word & (bit - 1))
            numbers[j] = number | -int((word & bit) == 0)
        return
    for j, column in enumerate(columns):
        if j % WARMED_SLOTS == 0:
            _warm_slots(table.slots, columns[j:], numbers[j:])
        numbers[j] = table.slots[_slot_of(table, column)]


@kernel
def _set_bits(given: Int64_1D, words: Out[Int64_1D]) -> int:
    for column in given:
        words[np.uint64(column >> WORD_SHIFT)] |= 1 << (column & (WORD_COLUMNS - 1))
    total = 0
    for place, bits in enumerate(words):
        words[place] = bits | total << WORD_COLUMNS
        total += _count_bits(bits)
    return total


@kernel
def _fill_slots(given: Int64_1D, table: ColumnNumbers, scratch: Out[Int32_1D]) -> int:
    total = 0
    for j, column in enumerate(given):
        if j % WARMED_SLOTS == 0:
            _warm_slots(table.slots, given[j:], scratch)
        slot = _slot_of(table, column)
        if table.slots[slot] == NO_NUMBER:
            table.slots[slot], table.columns[total] = total, column
            total += 1
    return total


def _hashed(given: Array) -> ColumnNumbers:
    slots = np.full(1 << (2 * len(given)).bit_length(), NO_NUMBER, np.int32)
    table = ColumnNumbers(0, slots=slots, columns=np.empty(len(given), np.int64))
    total = _fill_slots(given, table, np.empty(WARMED_SLOTS, np.int32))
    return table._replace(total=total, columns=table.columns[:total].copy())


def number_columns(given: Array, features: int, look_ups: int) -> ColumnNumbers:
    """Number the different columns among those `given`, for about so many look-ups."""
    if features <= FREE_COLUMNS + VALUE_COLUMNS * look_ups:
        words = np.zeros((features >> WORD_SHIFT) + 1, np.int64)
        return ColumnNumbers(_set_bits(given, words), words)
    table = _hashed(given)
    return _hashed(table.columns) if len(table.slots) > SPARSEST_SLOTS * table.total else table
