"""Lists in the forms that other libraries give them: sparse graphs, and arrays of arrays."""

import itertools
from typing import Any

import numpy as np
import sklearn
from scipy import sparse

from ..arrays import Array
from ..core.lists import Lists

MODES = ("connectivity", "distance")


def as_graph(lists: Lists, rows: int, with_distances: bool) -> Any:
    """A (queries, rows) CSR graph in neighbour order, of ones or of the distances that lists hold.

    A distance of zero is stored, as it is an edge like any other.
    """
    values = lists.rdists.ravel() if with_distances else np.ones(lists.indices.size)
    offsets = lists.offsets()
    arrays = values, lists.indices.ravel(), offsets
    shape, interface = (len(offsets) - 1, rows), sklearn.get_config().get("sparse_interface")
    if interface is None:  # such a scikit-learn builds a matrix, which narrows its indices
        return sparse.csr_matrix(arrays, shape=shape)
    graph = sparse.csr_array(arrays, shape=shape)
    return graph if interface == "sparray" else sparse.csr_matrix(graph)


def own_index_first(distances: Array, indices: Array, own_is_nearest: bool) -> Array:
    """The training rows' neighbours among themselves, with each row ahead of those that tie it.

    Only tied neighbours change places, so `distances` stays as it is. A row that its copies had
    crowded out replaces the last of them. `own_is_nearest` says that no row can be nearer to a row
    than itself. Without that promise, a row moves only where the distances show a tie.
    """
    own = np.arange(len(indices))[:, None]
    found = indices == own
    before = np.cumsum(found, axis=1)[:, :-1] == 0
    moved = np.hstack([own, np.where(before, indices[:, :-1], indices[:, 1:])])
    if own_is_nearest:
        return moved
    tied = (found & (distances == distances[:, :1])).any(axis=1) | ~distances.any(axis=1)
    return np.where(tied[:, None], moved, indices)


def in_order(lists: Lists, rows: int, order: Array | None = None) -> Lists:
    """Lists by radius, each sorted by index, or by the rows' places in an `order`."""
    indices = lists.indices
    if order is not None:
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        indices = places[indices]
    table = sparse.csr_array((lists.rdists, indices, lists.offsets()), (len(lists.lengths), rows))
    table.sort_indices()
    indices = table.indices if order is None else order[table.indices]
    return Lists(table.data, indices.astype(np.intp, copy=False), lists.counts)


def as_objects(values: Array, offsets: Array) -> Array:
    """An array of objects, each the array of one query's values."""
    pieces = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)
