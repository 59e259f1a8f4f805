"""The two families of query methods that drop-ins have: by count and by radius."""

import sys
from typing import Any

import numpy as np

from ..arrays import Array
from ..core.devices import to_host
from ..core.lists import Lists
from ..index.reducing import Listing, Reduction, reduce_on_host
from ..inputs.any_rows import is_dask
from ..inputs.parameters import check_count
from ..reductions.graphs import MODES, as_graph, as_objects
from . import fallback
from .drop_in import DropIn, check_option, parameter_errors


def check_enough_rows(k: int, rows: int, leave_one_out: bool) -> None:
    if k > rows - leave_one_out:
        note = ", less one that is left out" if leave_one_out else ""
        raise ValueError(
            f"n_neighbors asks for {k} of the training rows, but there are only "
            f"n_samples_fit={rows}{note}."
        )


class ByCount(DropIn):
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default, each training row with its own index left out.
        n_neighbors : int, optional
            By default, the model's.
        return_distance : bool, default=True

        Returns
        -------
        distances : float64 array of shape (queries, n_neighbors)
            Only with `return_distance`.
        indices : int64 array of shape (queries, n_neighbors)
        """
        listing = Listing(bool(return_distance), unrelated_as_nan=self.metric == "nan_euclidean")
        results = self._reduce_nearest(X, self._count(n_neighbors), listing)
        return results if return_distance else results[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a CSR matrix of shape (queries, training rows).

        Its entries are ones if `mode` is "connectivity", and distances if it is "distance".
        """
        check_option(mode, "mode", MODES)
        if mode == "distance":
            lists = Lists(*self._host_neighbours(X, n_neighbors))
        else:
            indices = np.asarray(to_host(self.kneighbors(X, n_neighbors, False)))
            lists = Lists(np.broadcast_to(np.nan, indices.shape), indices)
        return as_graph(lists, self.n_samples_fit_, with_distances=mode == "distance")

    def _host_neighbours(self, X: Any, n_neighbors: int | None) -> list[Array]:
        return [np.asarray(to_host(result)) for result in self.kneighbors(X, n_neighbors)]

    def _count(self, n_neighbors: Any = None) -> int:
        with parameter_errors():
            return check_count(
                self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors"
            )

    def _reduce_nearest(self, X: Any, k: int, reduction: Reduction) -> tuple[Array, ...]:
        search = self._search(self._fitted_index(), X, k)
        check_enough_rows(k, self.n_samples_fit_, leave_one_out=X is None)
        return search.run(reduction)

    def _reduce(self, X: Any, reduction: Reduction) -> tuple[Array, ...]:
        """Answer from the neighbours that `kneighbors` gives, even if a subclass replaces it."""
        if not self._overrides("kneighbors", ByCount):
            return self._reduce_nearest(X, self._count(), reduction)
        distances, indices = (np.asarray(to_host(each)) for each in self.kneighbors(X))
        order = np.argsort(distances, axis=1, kind="stable")
        distances = np.take_along_axis(distances, order, axis=1).astype(np.float64)
        return reduce_on_host(reduction, Lists(distances, np.take_along_axis(indices, order, 1)))


class ByRadius(DropIn):
    def _lists(self, X: Any, radius: Any = None, sort: bool = True) -> Lists:
        """Lists that hold distances. Those of our own backends always are sorted."""
        search = self._search(self._fitted_index(), X, None)._replace(output_like=None)
        search = search.by_radius(self.radius if radius is None else radius, as_sklearn=True)
        found = search.run(Listing(in_any_order=not sort))
        distances, indices, offsets = (
            sys.modules["dask"].compute(*found) if is_dask(found[0]) else found
        )
        return Lists(distances, indices, np.diff(offsets))

    def _as_sklearn_lists(self, X: Any, radius: Any = None, sort: bool = True) -> Lists:
        """What `radius_neighbors` gives, even if a subclass replaces it."""
        if not self._overrides("radius_neighbors", ByRadius):
            return self._lists(X, radius, sort)
        found = self.radius_neighbors(X) if radius is None else self.radius_neighbors(X, radius)
        lists = fallback.as_lists(*found)
        return Lists.of_pairs(len(lists.lengths), [lists.pairs()]) if sort else lists

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within `radius` of each query, nearest first unless handed over.

        Returns
        -------
        distances, indices : arrays of shape (queries,), whose elements are arrays
            The first only with `return_distance`.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results needs return_distance=True.")
        lists = self._lists(X, radius, sort_results)
        indices = as_objects(lists.indices, lists.offsets())
        return (as_objects(lists.rdists, lists.offsets()), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """The result of `radius_neighbors` as a CSR matrix, of ones or of distances by `mode`."""
        check_option(mode, "mode", MODES)
        lists = self._as_sklearn_lists(X, radius, sort_results)
        return as_graph(lists, self.n_samples_fit_, with_distances=mode == "distance")
