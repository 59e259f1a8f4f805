"""How much of one of scikit-learn's trees a query must visit."""

from typing import Any

import numpy as np
from sklearn.neighbors import KDTree

from ..arrays import Array


def metric_of(tree: Any) -> Any:
    """Its `DistanceMetric`."""
    (metric,) = (each for each in tree.__getstate__() if hasattr(each, "pairwise"))
    return metric


def distances_needed(tree: Any, queries: Array, reach: Array | float) -> float:
    """The mean number of rows in the leaves that are within each query's `reach`."""
    _, _, nodes, bounds = tree.get_arrays()
    metric, reach = metric_of(tree), np.broadcast_to(reach, len(queries))
    owners, visited, rows = np.arange(len(queries)), np.zeros(len(queries), np.int64), 0
    while len(visited):
        if isinstance(tree, KDTree):
            points = queries[owners]
            gaps = points - points.clip(bounds[0, visited], bounds[1, visited])
            least = metric.pairwise(gaps, np.zeros_like(gaps[:1]))[:, 0]
        else:
            to_centres = metric.pairwise(bounds[0, visited], queries)
            least = to_centres[np.arange(len(owners)), owners] - nodes["radius"][visited]
        is_near, is_leaf = least <= reach[owners], nodes["is_leaf"][visited] > 0
        leaves = nodes[visited[is_near & is_leaf]]
        rows += int((leaves["idx_end"] - leaves["idx_start"]).sum())
        owners, parents = (np.repeat(each[is_near & ~is_leaf], 2) for each in (owners, visited))
        visited = 2 * parents + 1 + np.arange(len(parents)) % 2
    return rows / len(queries)
