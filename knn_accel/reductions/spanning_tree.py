"""The exact minimum spanning tree, by Borůvka's algorithm.

A row's *core* is its rdist from its `min_samples`-th nearest row, itself included. An edge weighs
the greatest of its *length*, which is its rdist, and its ends' cores. Edges are ordered by weight,
then by length, and then by their lower and their higher end. No two tie, so there is one tree, and
each component's first edge to another belongs to it.

A row's list is ordered by length and then by the other end. So an edge that it does not hold comes
after its *floor*: an edge to the last row listed, that weighs the greater of that length and the
row's own core. A row needs a search only while the floor comes before its component's first known
edge, and then only within that edge's weight.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from ..arrays import Array, spans
from ..core.lists import Lists
from ..core.request import Request
from ..index.index import Index
from ..index.settings import Progress, Settings
from .components import NOBODY, Components

# Each row keeps a list of this many rows beyond its core, and of at most so many in all. A search
# is cheap on few features, and a longer list then costs more than it saves.
SPARE_ROWS, NARROW_SPARE_ROWS, NARROW_FEATURES, MOST_LISTED = 11, 4, 4, 24
# What is held for each row, with the temporaries of a round, and for each place of its list.
ROW_BYTES, LISTED_BYTES = 240, 12
# A search outside a component asks for this many rows, and then for this many times as many.
FIRST_WIDTH, WIDENING = 2, 6
# Its first queries are one in each of these many rows, to find an edge that limits the others.
SAMPLE_STEP = 64
# No search is made while the lists alone settle at least this share of the components.
SETTLED_SHARE = 0.2
# Lists are read this many places at a time.
CHUNK_PLACES = 2**16
LAST_PAIR = np.iinfo(np.int64).max


class Edges(NamedTuple):
    weights: Array
    lengths: Array
    pairs: Array
    """The lower end times the number of rows, plus the higher."""

    @classmethod
    def filled(cls, count: int, value: float) -> "Edges":
        return cls(np.full(count, value), np.full(count, value), np.full(count, LAST_PAIR))

    def at(self, places: Array) -> "Edges":
        return Edges(*(field[places] for field in self))

    def put(self, places: Array, edges: "Edges") -> None:
        for field, values in zip(self, edges, strict=True):
            field[places] = values

    def before(self, other: "Edges") -> Array:
        by_pair = (self.lengths == other.lengths) & (self.pairs < other.pairs)
        by_length = (self.weights == other.weights) & ((self.lengths < other.lengths) | by_pair)
        return (self.weights < other.weights) | by_length

    def where(self, mask: Array, other: "Edges") -> "Edges":
        return Edges(*(np.where(mask, *fields) for fields in zip(self, other, strict=True)))

    def first_of_each(self, owners: Array, count: int) -> "Edges":
        firsts, edges = Edges.filled(count, np.inf), self
        for field in range(len(self)):
            np.minimum.at(firsts[field], owners, edges[field])
            tied = np.flatnonzero(edges[field] == firsts[field][owners])
            edges, owners = edges.at(tied), owners[tied]
        return firsts


class _Forest:
    def __init__(self, index: Index, min_samples: int, settings: Settings) -> None:
        table = index.table
        spare = NARROW_SPARE_ROWS if table.features <= NARROW_FEATURES else SPARE_ROWS
        k = min(max(min_samples - 1, min(min_samples - 1 + spare, MOST_LISTED)), table.count - 1)
        width, count = min(k, MOST_LISTED), table.count
        self.components = Components(
            index, settings, ROW_BYTES + LISTED_BYTES * width, "spanning_tree"
        )
        self.cores = np.zeros(count)
        self.lists = Lists(np.empty((count, width)), np.empty((count, width), np.int32))
        for span, lists in self.components.among_all(
            Request(table.rows, k, self_indices=table.indices)
        ):
            self.lists.put(span, Lists(lists.rdists[:, :width], lists.indices[:, :width]))
            if min_samples > 1:
                self.cores[span] = lists.rdists[:, min_samples - 2]
        self.known = Edges.filled(count, np.inf)
        """Each row's first known edge out of its component."""
        self.floors = Edges.filled(count, -np.inf)
        """No edge from the row out of its component comes before this."""
        self._read_own_lists(np.arange(count))

    def _pairs(self, starts: Array, ends: Array) -> Array:
        return np.minimum(starts, ends) * self.components.rows + np.maximum(starts, ends)

    def _learn(self, rows: Array, lists: Lists, radii: Array | None = None) -> None:
        """Take in lists that leave out no nearer row of another component within the `radii`."""
        (lengths, ends), cores, components = lists.arrays, self.cores, self.components.of_rows
        weights = np.maximum(np.maximum(lengths, cores[ends]), cores[rows, None])
        weights[components[ends] == components[rows, None]] = np.inf
        firsts = np.arange(len(rows)), weights.argmin(axis=1)
        found = Edges(weights[firsts], lengths[firsts], self._pairs(rows, ends[firsts]))
        known = self.known.at(rows)
        known = found.where(found.before(known) & (found.weights < np.inf), known)
        self.known.put(rows, known)

        last = lengths[:, -1]
        floors = Edges(np.maximum(last, cores[rows]), last, self._pairs(rows, ends[:, -1]))
        if radii is not None:  # past a short list's radius, every edge weighs more than it
            beyond = Edges(radii, np.full(len(rows), np.inf), np.full(len(rows), LAST_PAIR))
            floors = beyond.where(ends[:, -1] == NOBODY, floors)
        floors, earlier = known.where(known.before(floors), floors), self.floors.at(rows)
        self.floors.put(rows, floors.where(earlier.before(floors), earlier))

    def _read_own_lists(self, rows: Array) -> None:
        for span in spans(len(rows), CHUNK_PLACES // self.lists.rdists.shape[1]):
            self._learn(rows[span], self.lists.part(rows[span]))

    def _first_edges(self) -> Edges:
        rows = np.flatnonzero(self.known.weights < np.inf)
        return self.known.at(rows).first_of_each(
            self.components.of_rows[rows], self.components.count
        )

    def _doubtful(self, rows: Array, firsts: Edges) -> Array:
        """Those rows that may have an edge before their component's first known one."""
        components = self.components.of_rows
        rows = rows[self.floors.weights[rows] <= firsts.weights[components[rows]]]
        return rows[self.floors.at(rows).before(firsts.at(components[rows]))]

    def _search(self, rows: Array, width: int, firsts: Edges) -> Edges:
        """Search from some rows, and return each component's first known edge."""
        components = self.components
        radii = firsts.weights[components.of_rows[rows]]
        for some, lists in components.among(
            rows, min(width, components.rows), radii, None, outside=True
        ):
            self._learn(some, lists, firsts.weights[components.of_rows[some]])
        found = self.known.at(rows).first_of_each(components.of_rows[rows], components.count)
        return found.where(found.before(firsts), firsts)

    def _settle(self, doubtful: Array, firsts: Edges) -> Edges:
        owners = self.components.of_rows[doubtful]
        if len(unlimited := doubtful[firsts.weights[owners] == np.inf]):
            one_each = unlimited[
                np.unique(self.components.of_rows[unlimited], return_index=True)[1]
            ]
            firsts = self._search(
                np.union1d(one_each, unlimited[::SAMPLE_STEP]), FIRST_WIDTH, firsts
            )
        width = FIRST_WIDTH
        while len(doubtful := self._doubtful(doubtful, firsts)):
            firsts, width = self._search(doubtful, width, firsts), width * WIDENING
        return firsts

    def grow(self) -> Edges:
        """Join a good share of the components to others, and return the edges that did it."""
        components, firsts = self.components, self._first_edges()
        doubtful = self._doubtful(np.arange(components.rows), firsts)
        is_settled = np.ones(components.count, bool)
        is_settled[components.of_rows[doubtful]] = False
        if is_settled.mean() < SETTLED_SHARE:
            largest = np.bincount(components.of_rows).argmax()  # the others find it
            firsts = self._settle(doubtful[components.of_rows[doubtful] != largest], firsts)
            is_settled = np.arange(components.count) != largest
        edges = firsts.at(np.flatnonzero(is_settled))
        edges = edges.at(np.unique(edges.pairs, return_index=True)[1])
        components.join(*np.divmod(edges.pairs, components.rows))

        rows = np.flatnonzero(self.known.weights < np.inf)
        lows, highs = np.divmod(self.known.pairs[rows], components.rows)
        spent = rows[components.of_rows[lows] == components.of_rows[highs]]
        self.known.put(spent, Edges.filled(1, np.inf))
        self._read_own_lists(spent if components.count > 1 else spent[:0])
        return edges


def spanning_tree(index: Index, min_samples: int, settings: Settings) -> tuple[Array, Array]:
    """The edges' weights as distances, and their ends' indices, in order."""
    count = index.segments("spanning_tree").count
    if not index.metric.primitive.is_distance:
        raise ValueError("metric='inner_product' is no distance, so it has no spanning tree.")
    if min_samples > max(count, 1):
        raise ValueError(f"min_samples={min_samples} is more than the {count} rows.")
    if count < 2:
        return np.empty(0), np.empty((0, 2), np.int64)
    forest, found = _Forest(index, min_samples, settings), []
    with contextlib.ExitStack() as stack:
        progress = Progress(count - 1, "edge") if settings.progress else None
        if progress:
            stack.callback(progress.close)
        while forest.components.count > 1:
            found.append(forest.grow())
            if progress:
                progress.reach(count - forest.components.count)
    edges = Edges(*map(np.concatenate, zip(*found, strict=True)))
    order = np.lexsort(edges[::-1])
    ends = np.column_stack(np.divmod(edges.pairs[order], count))
    return index.metric.distances(np, edges.weights[order]), forest.components.living[ends]
