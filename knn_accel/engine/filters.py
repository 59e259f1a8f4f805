"""Which training rows each query may find."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, spans

CHUNK_ROWS = 2**16


class Filter(NamedTuple):
    """A row is *eligible* if it is in `where`, and in (or not in) the query's group."""

    where: Array | None = None
    """A mask of the rows."""
    groups: Array | None = None
    """Each row's group, as a code."""
    keys: Array | None = None
    """Each query's group, or −1 for one that no row has."""
    inside: bool = True

    @property
    def is_open(self) -> bool:
        return self.where is None and self.keys is None

    def for_queries(self, chosen: slice | Array) -> "Filter":
        return self if self.keys is None else self._replace(keys=self.keys[chosen])

    def for_rows(self, chosen: slice | Array, alive: Array | None = None) -> "Filter":
        """The same for some of the rows, of which perhaps only some are `alive`."""
        where = alive if self.where is None else self.where[chosen]
        if self.where is not None and alive is not None:
            where = where & alive
        groups = None if self.groups is None else self.groups[chosen]
        return self._replace(where=where, groups=groups)

    def admits(self, owners: Array, indices: Array) -> Array:
        """Whether each row is eligible for its query. The two arrays broadcast."""
        admitted = np.ones(indices.shape, bool) if self.where is None else self.where[indices]
        if self.groups is not None and self.keys is not None:
            admitted &= (self.groups[indices] == self.keys[owners]) == self.inside
        return admitted

    def counts(self, queries: int, rows: int) -> Array:
        """How many rows are eligible for each query."""
        total = rows if self.where is None else int(np.count_nonzero(self.where))
        if self.groups is None or self.keys is None:
            return np.full(queries, total)
        sizes = np.zeros(int(self.keys.max(initial=0)) + 2, np.int64)  # −1 finds the last, a zero
        for span in spans(rows, CHUNK_ROWS):
            codes = self.groups[span] if self.where is None else self.groups[span][self.where[span]]
            sizes[:-1] += np.bincount(codes, minlength=len(sizes))[: len(sizes) - 1]
        return sizes[self.keys] if self.inside else total - sizes[self.keys]

    def check(self, k: int, counts: Array, own_rows: Array | None) -> None:
        """Refuse a k that some query's `counts` fall short of, once its own row is left out."""
        if own_rows is not None:
            counts = counts - self.admits(np.arange(len(counts)), own_rows)
        if (short := counts < k).any():
            raise ValueError(
                f"Query {short.argmax()} has only {counts[short.argmax()]} eligible rows, which is "
                f"fewer than k={k}. Widen the filter, or lower k."
            )


OPEN = Filter()
