"""The methods of SciPy's `KDTree` and `cKDTree`. Each takes the tree's rows first.

`eps` allows an approximate answer, and the exact one is such.
"""

import itertools
import operator
from typing import Any

import numpy as np
from scipy import sparse, spatial

from ..arrays import Array
from ..core.lists import Lists
from ..index.reducing import ABSENT
from ..inputs.radii import resolve_radius
from ..metrics import Metric, resolve_metric
from ..reductions.graphs import in_order
from .choice import Declined, TreeCall, TreeRows


def _metric(p: Any, eps: Any = 0) -> Metric:
    if not (p >= 1 and eps >= 0):
        raise Declined("a bad p or eps")
    return resolve_metric("minkowski", float(p))


def _threads(workers: Any) -> int | None:
    """SciPy's one worker by default is all of ours."""
    if workers is not None and operator.index(workers) < 1 and workers != -1:
        raise Declined("a bad number of workers")
    return workers


def _points(tree: TreeRows, x: Any) -> tuple[Array, tuple[int, ...]]:
    """The queries as a table, and the shape of the array of them."""
    points = np.asarray(x)
    if points.shape[-1] != tree.data.shape[1]:
        raise Declined("the wrong number of features")
    return points.reshape(-1, points.shape[-1]), points.shape[:-1]


def _of_other(other: Any) -> Array:
    if other.boxsize is not None:
        raise Declined("boxsize")
    return other.data


def _as_lists(lists: Lists, rows: int) -> list[list[int]]:
    indices = in_order(lists, rows).indices.tolist()
    return [indices[start:stop] for start, stop in itertools.pairwise(lists.offsets().tolist())]


def query(
    tree: TreeRows,
    x: Any,
    k: Any = 1,
    eps: float = 0,
    p: float = 2,
    distance_upper_bound: float = np.inf,
    workers: int | None = None,
) -> tuple[Any, Any]:
    (points, shape), ranks = _points(tree, x), np.asarray(k)
    if ranks.dtype.kind not in "iu" or ranks.ndim > 1 or ranks.min() < 1:
        raise Declined("a bad k")
    most = int(ranks.max())
    search, max_rdist = tree.search(_metric(p, eps), points, _threads(workers), most), None
    if distance_upper_bound != np.inf:  # a row at the very bound is left out
        max_rdist = np.asarray(np.nextafter(search.max_rdists(distance_upper_bound), -np.inf))
    distances, indices = search.nearest(most, True, max_rdist)
    indices[indices == ABSENT] = len(tree.data)
    if ranks.ndim:
        distances, indices = (each.take(ranks - 1, axis=1) for each in (distances, indices))
    if ranks.ndim or most > 1:
        shape = (*shape, -1)
    elif not shape:
        return distances.item(), indices.item()
    return distances.reshape(shape), indices.reshape(shape)


def query_ball_point(
    tree: TreeRows,
    x: Any,
    r: Any,
    p: float = 2,
    eps: float = 0,
    workers: int | None = None,
    return_sorted: bool | None = None,
    return_length: bool = False,
) -> Any:
    points, shape = _points(tree, x)
    search = tree.search(_metric(p, eps), points, _threads(workers))
    max_rdists = search.max_rdists(np.broadcast_to(r, shape).ravel() if np.ndim(r) else r)
    if return_length:
        return search.counts(max_rdists).reshape(shape)[()]
    lists = _as_lists(search.lists(max_rdists), len(tree.data))
    return np.fromiter(lists, object, len(lists)).reshape(shape)[()]


def _across(tree: TreeRows, other: Any, metric: Metric) -> TreeCall:
    """A search of this tree for another's rows."""
    return tree.search(metric, _of_other(other), None)


def _matrix(tree: TreeRows, other: Any, r: float, metric: Metric) -> Any:
    """The distances within `r`, with a line for each of this tree's rows."""
    search = _across(tree, other, metric)
    lists, shape = search.lists(search.max_rdists(float(r))), (len(tree.data), len(other.data))
    return sparse.csc_array((lists.rdists, lists.indices, lists.offsets()), shape).tocsr()


def query_ball_tree(
    tree: TreeRows, other: Any, r: float, p: float = 2, eps: float = 0
) -> list[list[int]]:
    matrix = _matrix(tree, other, r, _metric(p, eps))
    return _as_lists(Lists(matrix.data, matrix.indices, np.diff(matrix.indptr)), len(other.data))


def query_pairs(
    tree: TreeRows, r: float, p: float = 2, eps: float = 0, output_type: str = "set"
) -> Any:
    if output_type not in ("set", "ndarray"):
        raise Declined("a bad output_type")
    search = tree.search(_metric(p, eps), tree.data, None)
    pairs = search.lists(search.max_rdists(float(r))).pairs()
    lows, highs, _ = pairs.only(pairs.owners < pairs.indices)
    if output_type == "ndarray":
        return np.column_stack([lows, highs])
    return set(zip(lows.tolist(), highs.tolist(), strict=True))


def count_neighbors(
    tree: TreeRows, other: Any, r: Any, p: float = 2, weights: Any = None, cumulative: bool = True
) -> Any:
    radii, metric = np.atleast_1d(np.asarray(r, np.float64)), _metric(p)
    if weights is not None or radii.ndim > 1 or not (cumulative or (np.diff(radii) > 0).all()):
        raise Declined("weights, or bins that do not rise")
    max_rdists = resolve_radius(radii, metric, len(radii), as_sklearn=True)
    counts = _across(tree, other, metric).pair_counts(max_rdists)
    counts = counts if cumulative else np.diff(counts, prepend=0)
    return counts if np.ndim(r) else counts.item()


def sparse_distance_matrix(
    tree: TreeRows, other: Any, max_distance: float, p: float = 2, *output: str, **named: str
) -> Any:
    """Which `output_type` is the default, and which there are, depends on SciPy's release."""
    matrix = _matrix(tree, other, max_distance, _metric(p)).tocoo()
    tiny = spatial.cKDTree([[0.0]])
    sample = tiny.sparse_distance_matrix(tiny, 1, 2, *output, **named)
    if sparse.issparse(sample):
        return type(sample)(matrix)
    if isinstance(sample, dict):
        pairs = zip(matrix.row.tolist(), matrix.col.tolist(), strict=True)
        return dict(zip(pairs, matrix.data.tolist(), strict=True))
    records = np.empty(matrix.nnz, sample.dtype)
    records["i"], records["j"], records["v"] = matrix.row, matrix.col, matrix.data
    return records
