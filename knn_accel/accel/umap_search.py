"""UMAP's neighbour search. This is imported only once the script has imported umap."""

import functools
import time
from typing import Any

import numpy as np
from pynndescent import NNDescent
from scipy import sparse

from ..arrays import Array
from ..core.request import Request
from ..index.reducing import Listing
from ..inputs.any_rows import read_rows
from ..reductions.graphs import own_index_first
from ..trees.choice import Declined
from .borrowed import Borrowed, settings_for
from .report import Route
from .searches import Answer
from .session import Session


class ExactIndex(NNDescent):
    """What UMAP keeps for `transform` and `update`. Its pickle builds pynndescent's own index."""

    _angular_trees = False

    def __init__(self, session: Session, rows: Any, **parameters: Any) -> None:
        self._session, self._parameters = session, parameters
        self._raw_data, k = rows, self._parameters["n_neighbors"]
        fitted = Borrowed.of_table(
            rows, self._parameters["metric"], self._parameters["metric_kwds"]
        )
        if fitted.metric.allows_nan or fitted.metric.on_sphere:
            raise Declined("a metric that UMAP has in another form")
        self._index = fitted.indexed()
        indices, distances = self.query(rows, k)
        if distances[:, 0].any():  # to UMAP, zero vectors under cosine are at 0 from each other
            raise Declined("a row that is not at 0 from itself")
        self._graph = own_index_first(distances, indices, True).astype(np.int32), distances

    @property
    def backend(self) -> str:
        return self._index.backend_name(self._settings())

    def _settings(self) -> Any:
        return settings_for(self._session, self._parameters["n_jobs"])

    @property
    def neighbor_graph(self) -> tuple[Array, Array]:
        return self._graph[0].copy(), self._graph[1].copy()

    def query(self, query_data: Any, k: int = 10, epsilon: float = 0.1) -> tuple[Array, Array]:
        start = time.perf_counter()
        queries = self._index.table.no_rows.as_queries(read_rows(query_data, allow_empty=True))
        distances, indices = self._index.search(Request(queries, k), Listing(), self._settings())
        if self._session.report and query_data is not self._raw_data:
            route = Route("UMAP.transform", self.backend)
            self._session.report.add(route, time.perf_counter() - start)
        return indices.astype(np.int32), distances.astype(np.float32)

    def prepare(self) -> None:
        pass

    def update(self, xs_fresh: Any) -> None:
        both = [self._raw_data, xs_fresh]
        rows = sparse.vstack(both, "csr") if sparse.issparse(xs_fresh) else np.vstack(both)
        try:
            updated = ExactIndex(self._session, rows, **self._parameters)
        except Declined:  # UMAP goes on with this object, so it becomes pynndescent's own
            updated = NNDescent(rows, **self._parameters)
        self.__class__, self.__dict__ = type(updated), updated.__dict__

    def __deepcopy__(self, memo: Any) -> "ExactIndex":
        twin = object.__new__(ExactIndex)
        twin.__dict__ = dict(self.__dict__)  # nothing in it is ever written to
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return functools.partial(NNDescent, **self._parameters), (self._raw_data,)


def nearest_neighbors(session: Session, X: Any, arguments: dict[str, Any]) -> Answer:
    if arguments.get("nearest_neighbor_backend", "auto") != "auto":
        raise Declined("a named nearest_neighbor_backend")
    parameters = {name: arguments[name] for name in ("n_neighbors", "metric", "metric_kwds")}
    index = ExactIndex(session, X.copy(), n_jobs=arguments["n_jobs"], random_state=0, **parameters)
    return index.backend, (*index.neighbor_graph, None if arguments.get("graph_only") else index)
