"""What `KNN` and `KNNRegressor` share: the queries that need no y."""

import functools
from typing import Any

from ..arrays import Array
from ..estimator import Search
from ..index.index import Index
from ..index.reducing import Listing, Reduction
from ..index.settings import Settings
from ..inputs.ids import flattened_ids
from ..inputs.keywords import KNN_REMEDIES, explain_keywords
from ..inputs.parameters import as_indices, check_count
from ..reductions.spanning_tree import spanning_tree
from .lookup import Lookup, look_up, rows_named
from .model import StoredModel
from .result import SearchResult
from .scope import UNSET, Scope


class NeighbourModel(StoredModel):
    def _prediction(
        self, index: Index, shares: bool = False, outlier_label: Any = None
    ) -> Reduction:
        """The reduction of `predict`, or with `shares` that of `predict_proba`."""
        raise NotImplementedError

    def _nearest(self, index: Index, X: Any, k: Any, scope: Scope) -> Search:
        return scope.applied_to(self._search(index, X, check_count(k, "k")))

    def _named_rows(self, index: Index, indices: Any, ids: Any) -> Array:
        """The public indices that a call names, in the shape in which it gave them."""
        if (indices is None) == (ids is None):
            raise TypeError("Give either indices or ids=.")
        if ids is None:
            return as_indices(indices)
        flat, shape = flattened_ids(ids)
        return index.to_public(rows_named(index, "ids", flat)).reshape(shape)

    def get_rows(self, indices: Any = None, *, ids: Any = None) -> Array:
        """A NumPy copy of training rows, in the shape of `indices` or `ids`, then the features."""
        index = self._fitted_index()
        public = self._named_rows(index, indices, ids)
        return index.take(index.from_public(public.ravel())).for_user(public.shape)

    def lookup(self, indices: Any = None, *, ids: Any = None) -> Lookup:
        """What the model knows of some training rows, in the shape of `indices` or `ids`.

        An index of −1, as `allow_fewer` gives, is masked. By default, the indices are those of all
        the rows that have not been removed, in the order of the lines of `X=None`.

        Examples
        --------
        >>> model = KNN(2).fit([[0], [1], [8]], ["low", "low", "high"], ids=["a", "b", "c"])
        >>> found = model.lookup(model.kneighbors([[7]], return_distance=False))
        >>> found.ids.tolist(), found.labels.tolist()
        ([['c', 'b']], [['high', 'low']])
        """
        index = self._fitted_index()
        if indices is None and ids is None:
            return look_up(index, index.to_public(index.table.indices[:]), self._y_column)
        return look_up(index, self._named_rows(index, indices, ids), self._y_column)

    @explain_keywords({"n_neighbors": KNN_REMEDIES["n_neighbors"]})
    def kneighbors(
        self,
        X: Any = None,
        k: int | None = None,
        return_distance: bool = True,
        *,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> Any:
        """Find each query's nearest training rows, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        k : int, optional
            By default, the model's.
        return_distance : bool, default=True
        radius : float or array-like of shape (queries,), optional
            Find only rows within this distance, as `radius_neighbors` would.
        allow_fewer : bool, default=False
            Fill places that no row takes with index −1 and distance infinity, in place of an error.

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Only with `return_distance`.
        indices : int64 array of shape (queries, k)
        """
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(self._fitted_index(), X, self.k if k is None else k, scope)
        results = search.run(Listing(with_distances=bool(return_distance)))
        return results if return_distance else results[0]

    def search(
        self,
        X: Any = None,
        k: int | None = None,
        *,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
        radius: Any = None,
        allow_fewer: bool = False,
    ) -> SearchResult:
        """Search once, for the neighbours, their ids and labels, and the predictions.

        The arguments are those of `kneighbors`. Later updates to the model leave the result as it
        is.

        Examples
        --------
        >>> model = KNN(2).fit([[0], [1], [8]], ["low", "low", "high"], ids=["a", "b", "c"])
        >>> found = model.search([[0], [7]])
        >>> found
        SearchResult of 2 queries, with up to 2 neighbours each
          0: 'a' at 0, 'b' at 1
          1: 'c' at 1, 'b' at 6
        >>> found.predict().tolist()
        ['low', 'high']
        """
        index = self._fitted_index()
        scope = Scope(where, within, outside, between, radius, allow_fewer)
        search = self._nearest(index, X, self.k if k is None else k, scope)
        frozen = object.__new__(type(self))  # with the parameters as they are now
        frozen.__dict__ = dict(vars(self))
        if isinstance(weights := vars(self).get("class_weight"), dict):
            frozen.__dict__["class_weight"] = dict(weights)
        return SearchResult(search, self._y_column, functools.partial(frozen._prediction, index))

    def radius_neighbors(
        self,
        X: Any = None,
        *,
        radius: Any,
        count_only: bool = False,
        where: Any = UNSET,
        within: Any = UNSET,
        outside: Any = UNSET,
        between: Any = UNSET,
    ) -> Any:
        """Find all the training rows within a distance of each query, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, features), optional
            By default, each training row with its own index left out.
        radius : float or array-like of shape (queries,)
            A row is inside if the distance that `kneighbors` would report is at most this.
        count_only : bool, default=False
            Return just the number of such rows for each query, and hold no list.

        Returns
        -------
        distances, indices : flat float64 and int64 arrays
        offsets : int64 array of shape (queries + 1,)
            Query i owns the entries ``offsets[i]:offsets[i + 1]``.

        Examples
        --------
        >>> KNN().fit([[0], [1], [2], [8]]).radius_neighbors([[2], [5], [7]], radius=1)
        (array([0., 1., 1.]), array([2, 1, 3]), array([0, 2, 2, 3]))
        """
        index = self._fitted_index()
        search = self._search(index, X, k=None).by_radius(radius)
        search = Scope(where, within, outside, between).applied_to(search)
        results = search.changed(count_only=bool(count_only)).run(Listing(with_distances=True))
        return results[0] if count_only else results

    def spanning_tree(self, min_samples: int = 1) -> tuple[Array, Array]:
        """The exact minimum spanning tree of the rows, as NumPy arrays sorted by weight.

        Parameters
        ----------
        min_samples : int, default=1
            A row's *core distance* is that of its `min_samples`-th nearest row, itself included.
            An edge weighs the greatest of its length and its ends' core distances.

        Returns
        -------
        weights : float64 array of shape (rows − 1,)
        pairs : int64 array of shape (rows − 1, 2)
            The indices of each edge's ends, the lower first.

        Examples
        --------
        >>> weights, pairs = KNN().fit([[0], [5], [1], [7]]).spanning_tree()
        >>> weights.tolist(), pairs.tolist()
        ([1.0, 2.0, 4.0], [[0, 2], [1, 3], [1, 2]])
        """
        index, min_samples = self._fitted_index(), check_count(min_samples, "min_samples")
        weights, pairs = spanning_tree(index, min_samples, Settings.of(self))
        return weights, index.to_public(pairs)
