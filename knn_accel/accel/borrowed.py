"""A fitted estimator of scikit-learn's, as the engine would search it."""

import weakref
import zlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric
from sklearn.utils import check_array

from ..arrays import Array
from ..core.request import Request
from ..core.rows import Rows
from ..index.dispatch import load_backend
from ..index.index import Index
from ..index.large_codes import LARGE
from ..index.settings import Settings
from ..inputs.any_rows import read_rows
from ..metrics import Metric, Primitive, resolve_metric
from ..neighbors import NearestNeighbors, fallback
from ..trees.choice import TOO_SMALL, Declined
from . import gain
from .session import Session
from .tree_cost import distances_needed, metric_of

# scikit-learn answers this many of a call's queries, to show what the rest would cost it.
PROBE_QUERIES = 8
# A walk finds its reach only as it goes, and so visits more of a tree than it had to.
DETOUR = 1.1

# scikit-learn reads the script's array as it is at each call, so brute force gets a new index each
# time. A tree's index is kept, with a checksum of all its rows, for as long as they stay as they
# are. Nothing is kept on an estimator, which would go into its pickle.
_indexes: weakref.WeakKeyDictionary[Any, tuple[int, Index]] = weakref.WeakKeyDictionary()
# The distances that each tree computed for a query, when it was last probed.
_distances: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


def _width(table: Any) -> int:
    """The values that a row holds, on average."""
    rows, features = table.shape
    return max(1, table.nnz // rows) if issparse(table) else int(features)


def require_large(X: Any, table: Any, tree: Any = None, pair_cost: float = gain.THEIR_PAIR) -> None:
    """The test by shapes alone, which spares a small call the time that the others take."""
    queries = X.shape[0] if hasattr(X, "shape") else len(X)
    if queries < gain.MIN_QUERIES:
        raise Declined(TOO_SMALL)
    rows = table.shape[0]
    features = _width(table)
    if tree is None:
        query_cost = rows * (pair_cost + gain.THEIR_PRODUCT_FEATURE * features)
    else:
        distances = _distances.get(tree) or gain.most_distances(rows, features)
        query_cost = gain.walk(features, distances)
    if queries * query_cost < gain.MIN_JOB:
        raise Declined(TOO_SMALL)


def settings_for(session: Session, n_jobs: int | None = None) -> Settings:
    if session.backend == "auto":
        load_backend("numba")  # after which "auto" no longer weighs the time that this takes
    return Settings(session.backend, n_jobs)


def _covered_rows(X: Any, name: Any, options: Any) -> Rows:
    """X as the drop-ins would index it, unless they would hand it over to scikit-learn."""
    if reason := NearestNeighbors(metric=name, metric_params=options)._uncovered(X):
        raise Declined(reason if isinstance(name, str) else "a metric that is not a name")
    return read_rows(X, allow_empty=False)


def _spread(count: int) -> Array:
    return np.arange(PROBE_QUERIES) * count // PROBE_QUERIES


def _require_own_tree(tree: Any, name: Any, options: Any) -> None:
    """An estimator can be fitted on another's tree, which then keeps its own metric."""
    actual, expected = metric_of(tree), DistanceMetric.get_metric(name, **options)
    sample = np.asarray(tree.data)[_spread(len(tree.data))]
    is_alike = np.array_equal(actual.pairwise(sample), expected.pairwise(sample))
    if type(actual) is not type(expected) or not is_alike:
        raise Declined("a tree that has another metric")


class Probed(NamedTuple):
    """What scikit-learn found for a few queries."""

    entries: float = 0.0
    """Within a radius, on average."""
    reach: Array | float = 0.0
    """The radius, or each one's k-th distance."""


class Borrowed(NamedTuple):
    """Training rows, and scikit-learn's tree over them if it has one."""

    rows: Rows
    metric: Metric
    metric_parameters: tuple[Any, Any]
    tree: Any = None
    n_jobs: int | None = None
    """What limits scikit-learn's threads, and so ours."""

    @classmethod
    def of_table(cls, table: Any, name: Any, options: Any) -> "Borrowed":
        rows = _covered_rows(table, name, options)
        engine_metric = fallback.engine_metric(name, 2, options)
        assert engine_metric
        return cls(rows, resolve_metric(*engine_metric), (name, options))

    @classmethod
    def of(cls, estimator: Any) -> "Borrowed":
        parameters = estimator.effective_metric_, estimator.effective_metric_params_
        if estimator._fit_method == "brute":
            return cls.of_table(estimator._fit_X, *parameters)
        tree = estimator._tree
        fitted = cls.of_table(np.asarray(tree.data), *parameters)
        _require_own_tree(tree, *parameters)
        return fitted._replace(tree=tree, n_jobs=estimator.n_jobs)

    def require_silence(self, queries: Rows) -> None:
        """Decline values that scikit-learn would warn of, or would round."""
        for rows in (self.rows, queries):
            if self.metric.primitive is Primitive.SETS and not self.tree and rows.dtype != bool:
                raise Declined("jaccard on values that are not booleans")
            if self.metric.primitive is Primitive.UNEQUAL and rows.check(self.metric) >= LARGE:
                raise Declined("hamming on values beyond 2⁵³")

    def queries(self, X: Any) -> Rows:
        table = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        queries = _covered_rows(table, *self.metric_parameters)
        if queries.features != self.rows.features:
            raise Declined("the wrong number of features")
        if issparse(table) != issparse(self.rows.values):
            raise Declined("a mix of sparse and dense rows")
        return queries

    def job(self, request: Request) -> gain.Workload:
        return gain.Workload(
            self.metric,
            rows=self.rows.count,
            features=_width(self.rows.values),
            queries=request.queries.count,
            threads=Settings(n_jobs=self.n_jobs).threads,
            k=request.k or 0,
            is_sparse=issparse(self.rows.values),
            is_single=self.rows.dtype == request.queries.dtype == np.float32,
        )

    def require_gain(self, request: Request, probe: Callable[[Array], Probed]) -> None:
        """Decline, unless the engine would be quicker.

        `probe` has scikit-learn answer the queries at some positions.
        """
        job, tree = self.job(request), self.tree
        positions = _spread(job.queries)
        if tree is None:
            theirs = gain.brute_force(job)
            gain.require_no_loss(job, theirs)
            self._weigh(request, theirs, gain.ours(job), is_final=False)
            mine = gain.ours(job._replace(entries=probe(positions).entries))
        else:
            # A probe takes milliseconds, which are lost if even the longest walks repay no loading.
            gain.WARMTH.require_promise(self._kind(request), job, effective_n_jobs(self.n_jobs))
            entries, reach = probe(positions)
            job = job._replace(entries=entries)
            sample = request.queries.take(positions).values.astype(np.float64)
            distances = min(DETOUR * distances_needed(tree, sample, reach), job.rows)
            _distances[tree] = distances
            theirs = gain.tree_walks(job, distances, effective_n_jobs(self.n_jobs))
            mine = gain.ours(job, gain.tree_walks(job, distances, 1), tree in _indexes)
        self._weigh(request, theirs, mine, is_final=True)

    def _weigh(self, request: Request, theirs: float, mine: float, is_final: bool) -> None:
        gain.require_gain(theirs, mine)
        gain.WARMTH.require_repaid(self._kind(request), theirs, mine, pay=is_final)

    def _kind(self, request: Request) -> Hashable:
        """What needs routines of its own."""
        return self.metric, self.rows.dtype, request.queries.dtype

    def indexed(self) -> Index:
        if self.tree is None:
            return Index.build(self.rows, self.metric)
        checksum, kept = zlib.crc32(self.rows.values), _indexes.get(self.tree)
        if kept is None or kept[0] != checksum:
            kept = _indexes[self.tree] = checksum, Index.build(self.rows, self.metric)
        return kept[1]

    def own_order(self) -> Array | None:
        """The order in which scikit-learn lists rows within a radius, unless it is by index."""
        return None if self.tree is None else np.asarray(self.tree.idx_array)
