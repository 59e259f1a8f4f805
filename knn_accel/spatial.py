"""SciPy's `KDTree` and `cKDTree`, whose queries run on our search wherever that is quicker."""

from typing import Any

import numpy as np
from scipy import spatial

from .arrays import Array
from .core.memory_maps import read_only
from .trees import scipy_queries
from .trees.front import TreeFront, of_original

__all__ = ["KDTree", "cKDTree"]


class cKDTree(TreeFront):
    """`scipy.spatial.cKDTree`, with its arguments and its results.

    It always copies `data`. Without `workers`, a large query uses all cores.

    Examples
    --------
    >>> cKDTree([[0], [1], [8]]).query([7], k=2)
    (array([1., 6.]), array([2, 1]))
    """

    _namesake: Any = spatial.cKDTree

    def __init__(
        self,
        data: Any,
        leafsize: int = 16,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> None:
        self.leafsize = leafsize
        self._options = compact_nodes, balanced_tree, boxsize
        self._hold(data, is_covered=boxsize is None)
        self.n, self.m = self._table.shape

    def _build(self, table: Any) -> Any:
        compact_nodes, balanced_tree, boxsize = self._options
        is_callers = table is not self.__dict__.get("_table")
        return self._namesake(
            table, self.leafsize, compact_nodes, is_callers, balanced_tree, boxsize
        )

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        compact_nodes, balanced_tree, boxsize = self._options
        return (self._table, self.leafsize, compact_nodes, False, balanced_tree, boxsize), {}

    @property
    def data(self) -> Array:
        """The rows, which cannot be written to."""
        return read_only(self._table)

    @property
    def boxsize(self) -> Array | None:
        return None if self._options[-1] is None else self._original.boxsize

    @property
    def mins(self) -> Array:
        return self._table.min(axis=0) if self.n else np.zeros(self.m)

    @property
    def maxes(self) -> Array:
        return self._table.max(axis=0) if self.n else np.zeros(self.m)

    tree, size, indices = map(of_original, ("tree", "size", "indices"))

    def _ask_original(self, name: str, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if arguments and isinstance(arguments[0], cKDTree):
            arguments = (arguments[0]._original, *arguments[1:])
        elif isinstance(keywords.get("other"), cKDTree):
            keywords["other"] = keywords["other"]._original
        return getattr(self._original, name)(*arguments, **keywords)

    def query(self, *arguments: Any, **keywords: Any) -> Any:
        """`query(x, k=1, eps=0, p=2, distance_upper_bound=inf, workers)`"""
        rows = self._rows
        if rows is None or rows.is_too_few(arguments):  # in a loop, each further call would show
            return self._original.query(*arguments, **keywords)
        return self._answer(scipy_queries.query, arguments, keywords)

    def query_ball_point(self, *arguments: Any, **keywords: Any) -> Any:
        """`query_ball_point(x, r, p=2, eps=0, workers, return_sorted=None, return_length=False)`"""
        return self._answer(scipy_queries.query_ball_point, arguments, keywords)

    def query_ball_tree(self, *arguments: Any, **keywords: Any) -> Any:
        """`query_ball_tree(other, r, p=2, eps=0)`"""
        return self._answer(scipy_queries.query_ball_tree, arguments, keywords)

    def query_pairs(self, *arguments: Any, **keywords: Any) -> Any:
        """`query_pairs(r, p=2, eps=0, output_type="set")`"""
        return self._answer(scipy_queries.query_pairs, arguments, keywords)

    def count_neighbors(self, *arguments: Any, **keywords: Any) -> Any:
        """`count_neighbors(other, r, p=2, weights=None, cumulative=True)`"""
        return self._answer(scipy_queries.count_neighbors, arguments, keywords)

    def sparse_distance_matrix(self, *arguments: Any, **keywords: Any) -> Any:
        """`sparse_distance_matrix(other, max_distance, p=2, output_type)`"""
        return self._answer(scipy_queries.sparse_distance_matrix, arguments, keywords)


class KDTree(cKDTree):
    """`scipy.spatial.KDTree`, which differs in its nodes and in its default `leafsize`."""

    _namesake = spatial.KDTree

    def __init__(self, data: Any, leafsize: int = 10, *options: Any, **named: Any) -> None:
        super().__init__(data, leafsize, *options, **named)

    def query(self, *arguments: Any, **keywords: Any) -> Any:
        """As in `cKDTree`, but one index is NumPy's integer."""
        distances, indices = super().query(*arguments, **keywords)
        return distances, np.intp(indices) if isinstance(indices, int) else indices
