"""The two families of query methods that drop-ins have: by count and by radius."""

import itertools
import sys
from typing import Any

import numpy as np

from ..answers.questions import Listing
from ..arrays import Array
from ..backends.neighbours import Ragged, as_ragged
from ..engine.batch import Question, answer_on_host
from ..estimator import is_dask
from ..inputs.foreign import to_host
from ..inputs.parameters import check_count
from . import handover
from .base import DropIn, check_option, parameter_errors
from .missing import NanListing
from .sparse_graph import MODES, as_graph, ragged_graph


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
        kind = NanListing if self.metric == "nan_euclidean" and return_distance else Listing
        results = self._ask(X, self._count(n_neighbors), kind(bool(return_distance)))
        return results if return_distance else results[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a CSR matrix of shape (queries, training rows).

        Its entries are ones if `mode` is "connectivity", and distances if it is "distance".
        """
        check_option(mode, "mode", MODES)
        if mode == "distance":
            distances, indices = self._host_neighbours(X, n_neighbors)
        else:
            distances, indices = None, np.asarray(to_host(self.kneighbors(X, n_neighbors, False)))
        return as_graph(distances, indices, self.n_samples_fit_)

    def _host_neighbours(self, X: Any, n_neighbors: int | None) -> list[Array]:
        return [np.asarray(to_host(result)) for result in self.kneighbors(X, n_neighbors)]

    def _count(self, n_neighbors: Any = None) -> int:
        with parameter_errors():
            return check_count(
                self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors"
            )

    def _ask(self, X: Any, k: int, question: Question) -> tuple[Array, ...]:
        search = self._search(X, k)
        check_enough_rows(k, self.n_samples_fit_, leave_one_out=X is None)
        return search.ask(question)

    def _answer(self, X: Any, question: Question) -> tuple[Array, ...]:
        """Answer from the neighbours that `kneighbors` gives, even if a subclass replaces it."""
        if not self._overrides("kneighbors", ByCount):
            return self._ask(X, self._count(), question)
        distances, indices = (np.asarray(to_host(each)) for each in self.kneighbors(X))
        order = np.argsort(distances, axis=1, kind="stable")
        distances = np.take_along_axis(distances, order, axis=1).astype(np.float64)
        return answer_on_host(question, distances, np.take_along_axis(indices, order, axis=1))


def as_objects(values: Array, offsets: Array) -> Array:
    """An array of objects, each the array of one query's values."""
    pieces = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


class ByRadius(DropIn):
    def _lists(self, X: Any, radius: Any = None, sort: bool = True) -> tuple[Array, Array, Array]:
        """Flat distances and indices, and the queries' offsets. The engine's always are sorted."""
        radius = self.radius if radius is None else radius
        search = self._search(X, None)
        if isinstance(search.searched, handover.PeerIndex):
            return search.searched.lists_within(search.request, radius, sort)
        search = search.within(radius, as_sklearn=True)._replace(output_like=None)
        found = search.ask(Listing(with_distances=True))
        distances, indices, offsets = (
            sys.modules["dask"].compute(*found) if is_dask(found[0]) else found
        )
        return distances, indices, offsets

    def _public_lists(self, X: Any, radius: Any = None, sort: bool = True) -> Ragged:
        """What `radius_neighbors` gives, even if a subclass replaces it. Ranks are distances."""
        if not self._overrides("radius_neighbors", ByRadius):
            distances, indices, offsets = self._lists(X, radius, sort)
            return Ragged(np.diff(offsets), distances, indices)
        found = self.radius_neighbors(X) if radius is None else self.radius_neighbors(X, radius)
        distances, indices, offsets = handover.as_flat_lists(*found)
        lists = Ragged(np.diff(offsets), distances, indices)
        return as_ragged(len(lists.counts), [lists.pairs()]) if sort else lists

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
        distances, indices, offsets = self._lists(X, radius, sort_results)
        lists = as_objects(indices, offsets)
        return (as_objects(distances, offsets), lists) if return_distance else lists

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """The result of `radius_neighbors` as a CSR matrix, of ones or of distances by `mode`."""
        check_option(mode, "mode", MODES)
        lists = self._public_lists(X, radius, sort_results)
        distances = lists.ranks if mode == "distance" else None
        return ragged_graph(distances, lists.indices, lists.offsets(), self.n_samples_fit_)
