"""The indices that users see, once an index has renumbered its rows.

Every column has an entry for each index. So that those do not grow for ever in a model whose rows
keep being replaced, an `Index` closes the gaps from time to time, which keeps the rows in order.
Nothing below it knows of the old numbers, and users know of nothing else.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..core.devices import namespace_of

GONE = -1


class PublicIndices(NamedTuple):
    kept: Array
    """Those of the rows that were held at the last renumbering, rising."""
    shift: int
    """What a later row's is ahead by."""

    def of(self, indices: Array, resident: Callable[[Array], Array] = np.asarray) -> Array:
        """The public indices of some rows. `resident` puts an array where those are."""
        if not len(self.kept):
            return indices + self.shift
        xp, last = namespace_of(indices), len(self.kept) - 1
        early = resident(self.kept)[xp.minimum(indices, last)]
        return xp.where(indices > last, indices + self.shift, early)

    def find(self, public: Array) -> Array:
        """The inverse of `of`, or GONE for a row that was not kept."""
        indices = public - self.shift
        early = np.flatnonzero(indices < len(self.kept))
        places = np.searchsorted(self.kept, public[early])
        is_kept = places < len(self.kept)
        is_kept[is_kept] = self.kept[places[is_kept]] == public[early[is_kept]]
        indices[early] = np.where(is_kept, places, GONE)
        return indices

    def select(self, by_public_index: Array) -> Array:
        """An entry for each index, from an array that has one for each public index."""
        later = by_public_index[len(self.kept) + self.shift :]
        return np.concatenate([by_public_index[self.kept], later])
