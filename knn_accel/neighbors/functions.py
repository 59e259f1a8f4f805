"""The graphs of a table's rows among themselves, as functions."""

from typing import Any

import numpy as np

from ..reductions.graphs import MODES
from .drop_in import check_option, parameter_errors
from .unsupervised import NearestNeighbors


def _fitted(X: Any, method: str, parameters: dict[str, Any], **others: Any) -> Any:
    if not hasattr(type(X), method):
        return NearestNeighbors(**parameters, **others).fit(X)
    for name, value in parameters.items():
        if value != getattr(X, name):
            raise ValueError(f"Got {value} for {name}, but the estimator has {getattr(X, name)}.")
    return X


def _queries(model: Any, mode: str, include_self: Any) -> Any:
    with parameter_errors():
        check_option(mode, "mode", MODES)
        if not isinstance(include_self, bool | np.bool_):
            check_option(include_self, "include_self", ("auto",))
            include_self = mode == "connectivity"
    return model._fit_X if include_self else None


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The CSR graph from each row of X to its nearest others, as in scikit-learn.

    X may also be a fitted estimator with the same `metric`, `p` and `metric_params`.
    """
    parameters = {"metric": metric, "p": p, "metric_params": metric_params}
    model = _fitted(X, "kneighbors_graph", parameters, n_neighbors=n_neighbors, n_jobs=n_jobs)
    return model.kneighbors_graph(_queries(model, mode, include_self), n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The CSR graph from each row of X to the others within `radius`, as in scikit-learn.

    X may also be a fitted estimator with the same `metric`, `p` and `metric_params`.
    """
    parameters = {"metric": metric, "p": p, "metric_params": metric_params}
    model = _fitted(X, "radius_neighbors_graph", parameters, radius=radius, n_jobs=n_jobs)
    return model.radius_neighbors_graph(_queries(model, mode, include_self), radius, mode)
