"""`KDTree` and `BallTree`."""

from typing import Any

import numpy as np
from sklearn import neighbors

from ..core.memory_maps import read_only
from ..metrics import Metric, resolve_metric
from ..trees import sklearn_queries
from ..trees.front import TreeFront, of_original
from .fallback import engine_metric


class _Tree(TreeFront):
    _namesake: Any

    def __init__(
        self,
        X: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        self._parameters = {"leaf_size": leaf_size, "metric": metric, **kwargs}
        self._weights = None if sample_weight is None else np.array(sample_weight)
        named = engine_metric(metric, 2, kwargs)
        self._hold(X, is_covered=named is not None and sample_weight is None)
        self._metric: Metric | None = resolve_metric(*named) if named else None

    def _build(self, table: Any) -> Any:
        if table is not vars(self).get("_table") and isinstance(table, np.ndarray):
            table = table.copy()  # the original would borrow it
        return self._namesake(table, sample_weight=self._weights, **self._parameters)

    def _first_arguments(self) -> tuple[Any, ...]:
        return (self._metric,)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._table,), {"sample_weight": self._weights, **self._parameters}

    @property
    def data(self) -> Any:
        """The rows, which cannot be written to."""
        return read_only(self._table)

    def query(self, *arguments: Any, **keywords: Any) -> Any:
        """`query(X, k=1, return_distance=True, dualtree=False, breadth_first=False, ...)`"""
        return self._answer(sklearn_queries.query, arguments, keywords)

    def query_radius(self, *arguments: Any, **keywords: Any) -> Any:
        """`query_radius(X, r, return_distance=False, count_only=False, sort_results=False)`"""
        return self._answer(sklearn_queries.query_radius, arguments, keywords)

    def two_point_correlation(self, *arguments: Any, **keywords: Any) -> Any:
        """`two_point_correlation(X, r, dualtree=False)`"""
        return self._answer(sklearn_queries.two_point_correlation, arguments, keywords)


for _name in (
    *("kernel_density", "get_arrays", "get_n_calls", "get_tree_stats", "reset_n_calls"),
    *("idx_array", "node_data", "node_bounds", "sample_weight", "sum_weight", "__getstate__"),
):
    setattr(_Tree, _name, of_original(_name))


class KDTree(_Tree, neighbors.KDTree):
    """scikit-learn's `KDTree`, whose queries run on our search wherever that is quicker.

    Examples
    --------
    >>> KDTree([[0], [1], [8]]).query([[7]], k=2)
    (array([[1., 6.]]), array([[2, 1]]))
    """

    _namesake = neighbors.KDTree


class BallTree(_Tree, neighbors.BallTree):
    """scikit-learn's `BallTree`, whose queries run on our search wherever that is quicker."""

    _namesake = neighbors.BallTree
