"""The plain search and the graph transformer."""

from typing import Any, Self

from sklearn import neighbors

from ..core.lists import Lists
from ..estimator import all_or_nothing
from ..inputs.keywords import DROP_IN_REMEDIES, explain_keywords
from ..reductions.graphs import MODES, as_graph, own_index_first
from .drop_in import check_option
from .queries import ByCount, ByRadius, check_enough_rows


class NearestNeighbors(ByCount, ByRadius, neighbors.NearestNeighbors):
    """Exact nearest-neighbour search, in place of scikit-learn's class.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours.
    radius : float, default=1.0
        The default of the radius queries.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        These two matter only to searches that are handed over to scikit-learn.
    metric : str or callable, default="minkowski"
        Any that scikit-learn takes. The engine runs "euclidean", "manhattan", "chebyshev",
        "minkowski", "cosine", their aliases, "hamming", "jaccard" and "haversine" on dense rows,
        and hands over the rest.
    p : float, default=2
        The power of "minkowski".
    metric_params : dict, optional
        Further arguments of the metric.
    n_jobs, backend, memory_limit, progress, copy
        As in `knn_accel.KNN`. With a named backend, nothing is handed over: it is refused.

    Attributes
    ----------
    backend_ : str
        The backend in use, or "sklearn" if the fit was handed over.
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in scikit-learn.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [1], [8], [9]]).kneighbors([[7]])
    (array([[1., 2.]]), array([[2, 3]]))
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
        copy: bool = True,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            radius=radius,
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows X. y is ignored."""
        with all_or_nothing(self):
            self._fit_rows(X, self._training_rows(X))
        return self


class KNeighborsTransformer(ByCount, neighbors.KNeighborsTransformer):
    """Turns rows into their exact neighbour graph, in place of scikit-learn's class.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        The number of neighbours. "distance" mode stores one more, to allow for the row itself.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        These two matter only to searches that are handed over to scikit-learn.
    metric : str or callable, default="minkowski"
        Any that scikit-learn takes. The engine runs "euclidean", "manhattan", "chebyshev",
        "minkowski", "cosine", their aliases, "hamming", "jaccard" and "haversine" on dense rows,
        and hands over the rest.
    p : float, default=2
        The power of "minkowski".
    metric_params : dict, optional
        Further arguments of the metric.
    n_jobs, backend, memory_limit, progress, copy
        As in `knn_accel.KNN`. With a named backend, nothing is handed over: it is refused.

    Attributes
    ----------
    backend_ : str
        The backend in use, or "sklearn" if the fit was handed over.
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in scikit-learn.

    Examples
    --------
    >>> graph = KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [0], [3]])
    >>> graph.indices.reshape(3, 2).tolist()
    [[0, 1], [1, 0], [2, 0]]
    """

    @explain_keywords(DROP_IN_REMEDIES)
    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        progress: bool = False,
        copy: bool = True,
    ) -> None:
        super().__init__(
            mode=mode,
            n_neighbors=n_neighbors,
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self._keep_own(backend, memory_limit, progress, copy)

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows X. y is ignored."""
        with all_or_nothing(self):
            self._fit_rows(X, self._training_rows(X))
        return self

    def transform(self, X: Any) -> Any:
        """The CSR graph from X to the training rows, in the order of `kneighbors`."""
        return self.kneighbors_graph(X, self._width(), self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The CSR graph of X, with each row's own index first even among its duplicates.

        Users of a graph drop a row's first entry as being the row itself.
        """
        rows = self._training_rows(X)
        check_enough_rows(self._width(), rows.count, leave_one_out=False)
        with all_or_nothing(self):
            self._fit_rows(X, rows)
        distances, indices = self._host_neighbours(X, self._width())
        own_is_nearest = isinstance(self.metric, str) and self.metric != "precomputed"
        indices = own_index_first(distances, indices, own_is_nearest)
        return as_graph(Lists(distances, indices), rows.count, self.mode == "distance")

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.mode, "mode", MODES)

    def _width(self) -> int:
        return self._count() + (self.mode == "distance")
