"""A block's points by column, and the exact rdists from one query to all of them."""

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.compressed import owners_of
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import PARTIAL_SUMS, Metric

from . import distance

# A key is a column's number, with its lowest bits, which name its partial sum, moved to the top.
LANE_SHIFT = 60


def keys_of(columns: Array) -> Array:
    """Numbers that order columns as the contract adds them: by partial sum, and then rising."""
    wide = columns.astype(np.int64)
    return (wide % PARTIAL_SUMS << LANE_SHIFT) + wide // PARTIAL_SUMS


class Inverted:
    """Row c of `postings` has the values of the column whose key is `keys[c]`, by position."""

    def __init__(self, points: SparseRows, metric: Metric) -> None:
        self.metric = metric
        self.lengths = points.lengths
        keys = keys_of(points.columns)
        order = np.argsort(keys)
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        self.keys = keys[starts]
        positions = owners_of(points.offsets)[order]
        offsets = np.append(starts, len(keys))
        self.postings = SparseRows(points.data[order], positions, offsets, points.count)
        self._terms: tuple[Array, Array] | None = None

    @property
    def nbytes(self) -> int:
        """With what `rdists_from` may add."""
        postings = self.postings
        by_row = (1 + PARTIAL_SUMS) * self.lengths.nbytes
        return 3 * postings.data.nbytes + 2 * postings.offsets.nbytes + by_row

    def find(self, columns: Array) -> tuple[Array, Array]:
        """Each column's row of `postings`, and whether it has one."""
        keys = keys_of(columns)
        if not len(self.keys):
            return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
        places = np.searchsorted(self.keys, keys)
        return places, self.keys.take(places, mode="clip") == keys

    def find_strangers(self, queries: SparseRows) -> Array:
        """A mask of the (query, row) that store no column in common."""
        places, is_found = self.find(queries.columns)
        found = np.flatnonzero(is_found)
        if not len(found):
            return np.ones((queries.count, len(self.lengths)), bool)
        asked, columns = np.unique(places[found], return_inverse=True)
        offsets = np.searchsorted(found, queries.offsets)
        asks = SparseRows(np.ones(len(found), bool), columns, offsets, len(asked))
        postings = self.postings.take(asked)
        has = postings.with_data(np.ones(len(postings.data), bool))
        return ~(asks.values @ has.values).toarray()

    def _lane_ends(self) -> Array:
        firsts = np.searchsorted(self.keys, keys_of(np.arange(PARTIAL_SUMS)))
        return self.postings.offsets[np.append(firsts, len(self.keys))]

    def _terms_from_zero(self) -> tuple[Array, Array]:
        """Each posting's term, and each row's partial sums, for a query that is all zeros."""
        if self._terms is None:
            postings, ends = self.postings, self._lane_ends()
            terms = distance.terms_of(self.metric, np.zeros(1), postings.data)
            partial = np.zeros((PARTIAL_SUMS, postings.features))
            for lane, sums in enumerate(partial):
                span = slice(ends[lane], ends[lane + 1])
                distance.combiner(self.metric).at(sums, postings.columns[span], terms[span])
            self._terms = terms, partial
        return self._terms

    def rdists_from(self, query: SparseRows) -> Array:
        """Only the partial sums in which the query has a column are added again."""
        metric, postings = self.metric, self.postings
        combine = distance.combiner(metric)
        terms, untouched = self._terms_from_zero()
        partial, ends = list(untouched), self._lane_ends()
        places, is_found = self.find(query.columns)
        starts, stops = postings.offsets[places], postings.offsets[places + is_found]
        alone = distance.terms_of(metric, query.data, np.zeros(1))
        lanes = query.columns % PARTIAL_SUMS
        for lane in set(lanes.tolist()):
            sums, done = np.zeros(postings.features), ends[lane]
            for j in np.flatnonzero(lanes == lane):
                combine.at(sums, postings.columns[done : starts[j]], terms[done : starts[j]])
                shared = slice(starts[j], stops[j])
                sharing = postings.columns[shared]
                before = sums[sharing]
                combine(sums, alone[j], out=sums)
                if len(sharing):
                    both = distance.terms_of(metric, query.data[j : j + 1], postings.data[shared])
                    sums[sharing] = combine(before, both)
                done = stops[j]
            rest = slice(done, ends[lane + 1])
            combine.at(sums, postings.columns[rest], terms[rest])
            partial[lane] = sums
        totals = distance.fold(combine, partial)
        sharing = np.arange(0)
        if metric.unit_rows:  # normalising may have turned a value into zero
            met = postings.take(places[is_found & (query.data != 0)])
            sharing = met.columns[met.data != 0]
        return distance.finish(metric, totals, len(query.data), self.lengths, sharing)
