"""The methods of scikit-learn's `KDTree` and `BallTree`, after the tree's rows and metric."""

import operator
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..arrays import Array
from ..inputs.radii import resolve_radius
from ..metrics import Metric
from ..reductions.graphs import as_objects, in_order
from .choice import Declined, TreeCall, TreeRows


def _search(tree: TreeRows, metric: Metric, X: Any, k: int = 0) -> TreeCall:
    return tree.search(metric, check_array(X, ensure_all_finite=False), None, k)


def query(
    tree: TreeRows,
    metric: Metric,
    X: Any,
    k: int = 1,
    return_distance: bool = True,
    dualtree: bool = False,
    breadth_first: bool = False,
    sort_results: bool = True,
) -> Any:
    if not 0 < operator.index(k) <= len(tree.data):
        raise Declined("a bad k")
    results = _search(tree, metric, X, k).nearest(int(k), bool(return_distance))
    return results if return_distance else results[0]


def query_radius(
    tree: TreeRows,
    metric: Metric,
    X: Any,
    r: Any,
    return_distance: bool = False,
    count_only: bool = False,
    sort_results: bool = False,
    *,
    order: Array | None = None,
) -> Any:
    """Unless they are to be sorted, lists are in any `order` of the rows that is given."""
    if (count_only and return_distance) or (sort_results and not return_distance):
        raise Declined("options that do not go together")
    search = _search(tree, metric, X)
    max_rdists = search.max_rdists(np.reshape(r, ()) if np.shape(r) == (1,) else r)
    if count_only:
        return search.counts(max_rdists)
    lists = search.lists(max_rdists)
    if order is not None and not sort_results:
        lists = in_order(lists, len(order), order)
    indices = as_objects(lists.indices, lists.offsets())
    return (indices, as_objects(lists.rdists, lists.offsets())) if return_distance else indices


def two_point_correlation(
    tree: TreeRows, metric: Metric, X: Any, r: Any, dualtree: bool = False
) -> Array:
    """The counts come in the order of the sorted radii, as the original's do."""
    search, radii = _search(tree, metric, X), np.sort(np.atleast_1d(np.asarray(r, np.float64)))
    (count,) = radii.shape
    return search.pair_counts(resolve_radius(radii, metric, count))
