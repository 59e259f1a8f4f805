"""DBSCAN's clusters, with no row's whole neighbourhood held for longer than a batch.

A *core* row has `min_samples` rows within the radius, itself included. Core rows within the radius
of each other are in one cluster. They are joined first through a few nearest rows each, and then by
searches outside their components, until those find nothing. Clusters are numbered by their first
core row, and any other row goes to the lowest cluster that reaches it.
"""

import numpy as np

from ..arrays import Array
from ..core.lists import Lists
from ..core.request import Request
from ..index.index import Index
from ..index.settings import Settings
from .components import NOBODY, Components

NOISE = -1
# Up to this `min_samples`, finding so many rows is quicker than counting all within the radius.
MOST_FOUND = 128
# Each row is first joined to this many of its nearest, one of which is itself.
FIRST_LINKS = 5
# What is held for each row, with the temporaries of a round.
ROW_BYTES = 200


def _total_weights(lists: Lists, weights: Array, min_samples: int) -> Array:
    """Where rounding could decide, a total is added as scikit-learn's brute force has it added."""
    owners, terms = lists.pairs().owners, weights[lists.indices]
    totals = np.bincount(owners, terms, len(lists.lengths))
    if (terms == np.rint(terms)).all():  # such sums are exact
        return totals
    # Any order of adding n terms errs by less than n·2⁻⁵³ of the sum of their magnitudes.
    doubt = 2 * lists.lengths * 2.0**-53 * np.bincount(owners, abs(terms), len(totals))
    offsets = lists.offsets()
    for row in np.flatnonzero(abs(totals - min_samples) <= doubt):
        totals[row] = weights[np.sort(lists.indices[offsets[row] : offsets[row + 1]])].sum()
    return totals


def _cores_and_links(
    components: Components, max_rdist: Array, min_samples: int, weights: Array | None
) -> tuple[Array, Array]:
    """A mask of the core rows, and each row's first few neighbours."""
    is_core, links = (
        np.zeros(components.rows, bool),
        np.empty((components.rows, FIRST_LINKS), np.int32),
    )
    request = Request(components.index.table.rows, None, max_rdist, allow_fewer=True)
    by_finding = weights is None and min_samples <= MOST_FOUND
    k = max(FIRST_LINKS, min_samples if by_finding else 0)
    for span, lists in components.among_all(request._replace(k=k)):
        links[span] = lists.indices[:, :FIRST_LINKS]
        if by_finding:
            is_core[span] = lists.indices[:, min_samples - 1] != NOBODY
    if by_finding:
        return is_core, links
    for span, lists in components.among_all(request._replace(count_only=weights is None)):
        totals = lists.lengths
        if weights is not None:
            totals = _total_weights(lists, weights, min_samples)
        is_core[span] = totals >= min_samples
    return is_core, links


def _join_cores(components: Components, is_core: Array, links: Array, max_rdist: Array) -> None:
    starts, places = np.nonzero(is_core[:, None] & (links != NOBODY) & is_core[links])
    components.join(starts, links[starts, places])
    # A row whose list was short has been joined to all that it reaches.
    active = np.flatnonzero(is_core & (links[:, -1] != NOBODY))
    while len(active):
        is_largest = components.of_rows[active] == np.bincount(components.of_rows[active]).argmax()
        edges = [np.empty((2, 0), np.int64)]
        for rows, lists in components.among(
            active[~is_largest], 1, max_rdist, is_core, outside=True
        ):
            ends = lists.indices[:, 0]
            edges.append(np.array([rows, ends])[:, ends != NOBODY])
        starts, ends = np.concatenate(edges, axis=1)
        if not len(starts):  # then no row reaches the largest either
            return
        components.join(starts, ends)
        active = np.concatenate([starts, active[is_largest]])


def dense_clusters(
    index: Index, max_rdist: Array, min_samples: int, weights: Array | None, settings: Settings
) -> tuple[Array, Array]:
    """Each row's cluster or NOISE, and the core rows."""
    components = Components(index, settings, ROW_BYTES, "DBSCAN")
    is_core, links = _cores_and_links(components, max_rdist, min_samples, weights)
    # Under cosine a zero row is not within the radius of itself, but it still counts itself.
    is_core |= (links[:, 0] == NOBODY) & ((1 if weights is None else weights) >= min_samples)
    cores, labels = np.flatnonzero(is_core), np.full(components.rows, NOISE, np.intp)
    if not len(cores):
        return labels, cores
    _join_cores(components, is_core, links, max_rdist)
    _, firsts, numbers = np.unique(
        components.of_rows[cores], return_index=True, return_inverse=True
    )
    labels[cores] = firsts.argsort().argsort()[numbers]
    has_others = (links[:, 1] != NOBODY) | (links[:, 0] != np.arange(components.rows))
    borders = np.flatnonzero(~is_core & has_others)
    for rows, lists in components.among(borders, None, max_rdist, is_core, outside=False):
        if (is_reached := lists.lengths > 0).any():
            starts = lists.offsets()[:-1][is_reached]
            labels[rows[is_reached]] = np.minimum.reduceat(labels[lists.indices], starts)
    return labels, cores
