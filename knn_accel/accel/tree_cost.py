"""How much of one of scikit-learn's trees a query must visit."""

from typing import Any

import numpy as np
from sklearn.neighbors import KDTree

from ..arrays import Array

# A level whose nodes have up to so many values is taken whole, sooner than it is walked down to.
LEVEL_VALUES = 2**10


def metric_of(tree: Any) -> Any:
    """Its `DistanceMetric`."""
    (metric,) = (each for each in tree.__getstate__() if hasattr(each, "pairwise"))
    return metric


def _first_level(nodes: int, features: int) -> Array:
    """The nodes at which a walk starts. Those of level d are numbered from 2ᵈ − 1."""
    depth = min(nodes, max(1, LEVEL_VALUES // features)).bit_length() - 1
    return np.arange(2**depth - 1, 2 ** (depth + 1) - 1)


def distances_needed(tree: Any, queries: Array, reach: Array | float) -> float:
    """The mean number of rows in the leaves that are within each query's `reach`."""
    _, _, nodes, bounds = tree.get_arrays()
    metric, reach = metric_of(tree), np.broadcast_to(reach, len(queries))
    first = _first_level(len(nodes), queries.shape[1])
    owners, visited = np.repeat(np.arange(len(queries)), len(first)), np.tile(first, len(queries))
    rows = 0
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
