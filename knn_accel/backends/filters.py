"""Which training rows each query may find."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array, spans
from .numbering import Numbering

# Rows are examined this many at a time, so that a filter allocates nothing of the table's length.
CHUNK_ROWS = 2**14
# A mask alone is counted in larger steps, as that takes only a byte or two for each row.
MASK_CHUNK_ROWS = 2**17


class Filter(NamedTuple):
    """A row is *eligible* if it is living, is in `where`, and is in (or not in) the query's group.

    The user gives the first four fields, in terms of indices. `for_segment` adds the others, and
    the methods below it then speak of that segment's positions.
    """

    where: Array | None = None
    """A mask, with an entry for each index."""
    groups: Array | None = None
    """The group of each index, as a code."""
    keys: Array | None = None
    """Each query's group, or −1 for one that no row has."""
    inside: bool = True

    numbering: Numbering = Numbering(range(0), 0)
    size: int = 0
    """The rows that are living and in `where`."""
    group_sizes: Array | None = None
    """How many of those each group has. Its last entry, which −1 finds, is 0."""

    @property
    def is_open(self) -> bool:
        """Whether every row is eligible."""
        return self.where is None and self.keys is None and self.numbering.removed is None

    def for_queries(self, chosen: slice | Array) -> "Filter":
        return self if self.keys is None else self._replace(keys=self.keys[chosen])

    def admits_indices(self, owners: Array, indices: Array) -> Array:
        """Whether each living row is eligible for its query (*owner*). The two broadcast."""
        admitted = np.ones(indices.shape, bool) if self.where is None else self.where[indices]
        if self.groups is not None and self.keys is not None:
            admitted &= (self.groups[indices] == self.keys[owners]) == self.inside
        return admitted

    def for_segment(self, numbering: Numbering) -> "Filter":
        bound = Filter(self.where, self.groups, self.keys, self.inside, numbering, numbering.living)
        if self.keys is not None:
            group_sizes = bound._count_groups()
            return bound._replace(size=int(group_sizes.sum()), group_sizes=group_sizes)
        if self.where is not None:
            masks = map(bound._mask, spans(numbering.count, MASK_CHUNK_ROWS))
            return bound._replace(size=sum(map(np.count_nonzero, masks)))
        return bound

    def _mask(self, span: slice) -> Array:
        """Which of a span of positions are living and in `where`."""
        living = self.numbering.living_mask(span)
        return living if self.where is None else living & self.numbering.select(self.where, span)

    def _count_groups(self) -> Array:
        assert self.groups is not None
        assert self.keys is not None
        greatest = max(int(self.groups.max(initial=0)), int(self.keys.max(initial=0)))
        sizes = np.zeros(greatest + 2, np.int64)
        for span in spans(self.numbering.count, CHUNK_ROWS):
            codes = self.numbering.select(self.groups, span)
            if self.where is not None or self.numbering.removed is not None:
                codes = codes[self._mask(span)]
            np.add.at(sizes, codes, 1)
        return sizes

    def counts(self, queries: int) -> Array:
        """How many rows are eligible for each query."""
        if self.keys is None or self.group_sizes is None:
            return np.full(queries, self.size)
        in_group = self.group_sizes[self.keys]
        return in_group if self.inside else self.size - in_group

    def least_count(self) -> int:
        """The fewest rows that are eligible for any query."""
        return self.size if self.keys is None else int(self.counts(len(self.keys)).min())

    def admits(self, owners: Array, positions: Array) -> Array:
        """Whether each row is eligible for its query. The two broadcast."""
        indices = self.numbering.indices_at(positions)
        return self.admits_indices(owners, indices) & self.numbering.is_living(positions)

    def groups_at(self, positions: Array) -> Array:
        assert self.groups is not None
        return self.groups[self.numbering.indices_at(positions)]

    def eligible_positions(self, keys: Array, max_rows: int) -> Iterator[Array]:
        """The rows that are eligible for any of these keys, rising, at most `max_rows` at a time.

        Outside groups, there must be just one key. Without groups, `keys` is ignored.
        """
        wanted = None
        if self.group_sizes is not None:
            wanted = np.full(len(self.group_sizes), not self.inside)
            wanted[keys] = self.inside
        pieces: list[Array] = []
        for span in spans(self.numbering.count, CHUNK_ROWS):
            mask = self._mask(span)
            if wanted is not None and self.groups is not None:
                mask &= wanted[self.numbering.select(self.groups, span)]
            pieces.append(np.flatnonzero(mask) + span.start)
            while sum(map(len, pieces)) >= max_rows:
                positions = np.concatenate(pieces)
                yield positions[:max_rows]
                pieces = [positions[max_rows:]]
        if len(positions := np.concatenate(pieces)):
            yield positions


NO_FILTER = Filter()
