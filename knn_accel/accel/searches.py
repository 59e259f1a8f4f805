"""The engine's answers to scikit-learn's methods, in the forms that those return.

Each function takes the session, the original method and then its arguments. It returns the name of
the backend and the result. If it raises anything at all, the original is called in its place, so
bad input meets scikit-learn's own errors. So that no warning is given twice, each checks the names
of features only once it will no longer decline.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import _set_output, check_array
from sklearn.utils._mask import _get_mask
from sklearn.utils.validation import FLOAT_DTYPES, validate_data

from ..answers.questions import Listing
from ..arrays import Array
from ..backends.request import Request
from ..engine.batch import Question
from ..engine.radius import resolve_radius
from ..engine.settings import Settings
from ..impute import imputer as imputing
from ..impute.donors import METRIC as IMPUTER_METRIC
from ..inputs.places import HALF_TURN
from ..neighbors.missing import NanListing
from ..neighbors.queries import as_objects
from . import costs
from .fitted import Fitted, require_large, settings_for
from .session import Declined, Session

Method: TypeAlias = Callable[..., Any]
Answer: TypeAlias = tuple[str, Any]


def _for_probes(estimator: Any) -> Any:
    """A shallow copy that starts no pool, and takes arrays without a warning."""
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator), n_jobs=1)
    vars(twin).pop("feature_names_in_", None)
    return twin


def _request(fitted: Fitted, X: Any, k: int | None) -> Request:
    queries = fitted.rows if X is None else fitted.queries(X)
    fitted.require_silence(queries)
    return Request(queries, k, self_indices=np.arange(queries.count) if X is None else None)


def _within(fitted: Fitted, request: Request, radius: Any) -> Request:
    if np.ndim(radius):
        raise Declined("a radius for each query")
    if not radius < (HALF_TURN if fitted.metric.on_sphere else np.inf):
        raise Declined("a radius that holds every row")
    max_ranks = resolve_radius(radius, fitted.metric, request.queries.count, as_sklearn=True)
    return request._replace(max_ranks=max_ranks)


def _ask(session: Session, fitted: Fitted, request: Request, question: Question) -> Answer:
    index, settings = fitted.local_index(), settings_for(session, fitted.n_jobs)
    results = index.ask(request, question, settings)
    return index.backend_name(settings), results


def _check_names(estimator: Any, X: Any) -> None:
    if X is not None:
        validate_data(estimator, X, reset=False, skip_check_array=True)


def kneighbors(
    session: Session,
    original: Method,
    self: Any,
    X: Any = None,
    n_neighbors: Any = None,
    return_distance: bool = True,
) -> Answer:
    require_large(self._fit_X if X is None else X, self._fit_X, self._tree)
    k = self.n_neighbors if n_neighbors is None else n_neighbors
    if not isinstance(k, Integral) or not 0 < int(k) <= self.n_samples_fit_:
        raise Declined("a bad n_neighbors")
    fitted = Fitted.of(self)
    request = _request(fitted, X, int(k))
    dtypes: list[np.dtype] = []

    def probe(positions: Array) -> float:
        sample = original(_for_probes(self), request.queries.take(positions).values, k)
        dtypes.extend(array.dtype for array in sample)
        return 0

    fitted.require_gain(request, probe)
    kind = NanListing if fitted.metric.allows_nan and return_distance else Listing
    backend, results = _ask(session, fitted, request, kind(bool(return_distance)))
    _check_names(self, X)
    indices = results[-1].astype(dtypes[1], copy=False)
    if not return_distance:
        return backend, indices
    return backend, (results[0].astype(dtypes[0], copy=False), indices)


def _in_own_order(
    fitted: Fitted, distances: Array, indices: Array, offsets: Array
) -> tuple[Array, Array]:
    """Lists by radius in the order that scikit-learn gives when it is not asked to sort them."""
    order = fitted.own_order()
    if order is not None:
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        indices = places[indices]
    lists = sparse.csr_array((distances, indices, offsets), (len(offsets) - 1, fitted.rows.count))
    lists.sort_indices()
    return lists.data, lists.indices if order is None else order[lists.indices]


def radius_neighbors(
    session: Session,
    original: Method,
    self: Any,
    X: Any = None,
    radius: Any = None,
    return_distance: bool = True,
    sort_results: bool = False,
) -> Answer:
    require_large(self._fit_X if X is None else X, self._fit_X, self._tree)
    if sort_results and not return_distance:
        raise Declined("sort_results without distances")
    radius = self.radius if radius is None else radius
    fitted = Fitted.of(self)
    request = _within(fitted, _request(fitted, X, None), radius)
    dtypes: list[np.dtype] = []

    def probe(positions: Array) -> float:
        sample = original(_for_probes(self), request.queries.take(positions).values, radius)
        dtypes.extend(lists[0].dtype for lists in sample)
        return float(np.mean([len(each) for each in sample[1]]))

    fitted.require_gain(request, probe)
    backend, (distances, indices, offsets) = _ask(session, fitted, request, Listing(True))
    if not sort_results:
        distances, indices = _in_own_order(fitted, distances, indices, offsets)
    _check_names(self, X)
    index_lists = as_objects(indices.astype(dtypes[1], copy=False), offsets)
    if not return_distance:
        return backend, index_lists
    return backend, (as_objects(distances.astype(dtypes[0], copy=False), offsets), index_lists)


def _shares(labels: Array, indices: Array, counts: Array, classes: int) -> Array:
    """Each class's share of lists that lie end to end. An empty list has none."""
    cells = np.repeat(np.arange(len(counts)) * classes, counts) + labels[indices]
    votes = np.bincount(cells, minlength=len(counts) * classes).reshape(-1, classes)
    return votes / np.maximum(counts, 1)[:, None]


def _voting_fit(X: Any, Y: Any, options: dict[str, Any]) -> Fitted:
    require_large(X, Y)
    if options["weights"] != "uniform":
        raise Declined("weights that are not uniform")
    return Fitted.of_table(Y, options["metric"], options["metric_kwargs"])


def nearest_shares(
    session: Session, original: Method, cls: Any, X: Any, Y: Any, **options: Any
) -> Answer:
    """`KNeighborsClassifier.predict_proba`, where brute force votes as it searches the rows Y."""
    fitted, k = _voting_fit(X, Y, options), options["k"]
    request = _request(fitted, X, k)
    fitted.require_gain(request, lambda positions: 0)
    backend, (indices,) = _ask(session, fitted, request, Listing(with_distances=False))
    counts, classes = np.full(len(indices), k), len(options["unique_Y_labels"])
    return backend, _shares(options["Y_labels"], indices.ravel(), counts, classes)


def radius_shares(
    session: Session, original: Method, cls: Any, X: Any, Y: Any, **options: Any
) -> Answer:
    """The same for `RadiusNeighborsClassifier`."""
    fitted = _voting_fit(X, Y, options)
    request = _within(fitted, _request(fitted, X, None), options["radius"])

    def probe(positions: Array) -> float:
        sample = request.take(positions)._replace(count_only=True)
        (counts,) = fitted.local_index().ask(sample, Listing(False), Settings("numpy"))
        return float(counts.mean())

    fitted.require_gain(request, probe)
    backend, (_, indices, offsets) = _ask(session, fitted, request, Listing(True))
    counts, classes = np.diff(offsets), len(options["unique_Y_labels"])
    shares = _shares(options["Y_labels"], indices, counts, classes)
    if not counts.all():  # what such a query gets, or raises, is scikit-learn's affair
        first = counts.argmin()
        shares[counts == 0] = original(cls, X[first : first + 1], Y, **options)
    return backend, shares


def impute(session: Session, original: Method, self: Any, X: Any) -> Answer:
    require_large(X, self._fit_X, pair_cost=costs.THEIR_IMPUTED_PAIR)
    if not imputing.has_engine_metric(self) or callable(self.weights):
        raise Declined("a callable metric or weights")
    rows, features = self._fit_X.shape
    is_missing = _get_mask(
        check_array(X, dtype=FLOAT_DTYPES, ensure_all_finite=False), self.missing_values
    )
    receivers = int(np.count_nonzero(is_missing[:, self._valid_mask].any(axis=1)))
    job = costs.Job(IMPUTER_METRIC, rows, features, receivers, Settings().threads, self.n_neighbors)
    theirs, mine = costs.imputations(job)
    costs.require_gain(theirs, mine)
    costs.WARMTH.require_repaid((IMPUTER_METRIC.over(features), self._fit_X.dtype), theirs, mine)
    donors, settings = imputing.donors_of(self), settings_for(session)
    result = imputing.completed(self, imputing.checked_table(self, X), donors, settings)
    contained = _set_output._wrap_data_with_container("transform", result, X, self)
    return donors.index.backend_name(settings), contained
