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
from sklearn.utils import _set_output, check_array
from sklearn.utils._mask import _get_mask
from sklearn.utils.validation import FLOAT_DTYPES, validate_data

from ..arrays import Array
from ..core.lists import Lists
from ..core.magnitudes import HALF_TURN
from ..core.request import Request
from ..impute import imputer as imputing
from ..index.reducing import Listing, Reduction
from ..index.settings import Settings
from ..inputs.labels import Labels
from ..inputs.radii import resolve_radius
from ..reductions.graphs import as_objects, in_order
from ..reductions.imputation import METRIC as IMPUTER_METRIC
from ..reductions.votes import Vote
from ..reductions.weights import Weighting
from ..trees.choice import Declined
from . import gain
from .borrowed import Borrowed, Probed, require_large, settings_for
from .session import NotOurs, Session

Callee: TypeAlias = Callable[..., Any]
Answer: TypeAlias = tuple[str, Any]


def _for_probes(estimator: Any) -> Any:
    """A shallow copy that starts no pool, and takes arrays without a warning."""
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator), n_jobs=1)
    vars(twin).pop("feature_names_in_", None)
    return twin


def _request(fitted: Borrowed, X: Any, k: int | None) -> Request:
    queries = fitted.rows if X is None else fitted.queries(X)
    fitted.require_silence(queries)
    return Request(queries, k, self_indices=np.arange(queries.count) if X is None else None)


def _by_radius(fitted: Borrowed, request: Request, radius: Any) -> Request:
    if np.ndim(radius):
        raise Declined("a radius for each query")
    if not radius < (HALF_TURN if fitted.metric.on_sphere else np.inf):
        raise Declined("a radius that holds every row")
    max_rdists = resolve_radius(radius, fitted.metric, request.queries.count, as_sklearn=True)
    return request._replace(max_rdists=max_rdists)


def _run(session: Session, fitted: Borrowed, request: Request, reduction: Reduction) -> Answer:
    index, settings = fitted.indexed(), settings_for(session, fitted.n_jobs)
    results = index.search(request, reduction, settings)
    return index.backend_name(settings), results


def _check_names(estimator: Any, X: Any) -> None:
    if X is not None:
        validate_data(estimator, X, reset=False, skip_check_array=True)


def kneighbors(
    session: Session,
    original: Callee,
    self: Any,
    X: Any = None,
    n_neighbors: Any = None,
    return_distance: bool = True,
) -> Answer:
    require_large(self._fit_X if X is None else X, self._fit_X, self._tree)
    k = self.n_neighbors if n_neighbors is None else n_neighbors
    if not isinstance(k, Integral) or not 0 < int(k) <= self.n_samples_fit_:
        raise Declined("a bad n_neighbors")
    fitted = Borrowed.of(self)
    request = _request(fitted, X, int(k))
    dtypes: list[np.dtype] = []

    def probe(positions: Array) -> Probed:
        sample = original(_for_probes(self), request.queries.take(positions).values, k)
        dtypes.extend(array.dtype for array in sample)
        return Probed(reach=sample[0][:, -1])

    fitted.require_gain(request, probe)
    listing = Listing(bool(return_distance), unrelated_as_nan=fitted.metric.allows_nan)
    backend, results = _run(session, fitted, request, listing)
    _check_names(self, X)
    indices = results[-1].astype(dtypes[1], copy=False)
    if not return_distance:
        return backend, indices
    return backend, (results[0].astype(dtypes[0], copy=False), indices)


def radius_neighbors(
    session: Session,
    original: Callee,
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
    fitted = Borrowed.of(self)
    request = _by_radius(fitted, _request(fitted, X, None), radius)
    dtypes: list[np.dtype] = []

    def probe(positions: Array) -> Probed:
        sample = original(_for_probes(self), request.queries.take(positions).values, radius)
        dtypes.extend(lists[0].dtype for lists in sample)
        return Probed(float(np.mean([len(each) for each in sample[1]])), radius)

    fitted.require_gain(request, probe)
    backend, (distances, indices, offsets) = _run(session, fitted, request, Listing(True))
    if not sort_results:
        lists = Lists(distances, indices, np.diff(offsets))
        distances, indices, _ = in_order(lists, fitted.rows.count, fitted.own_order())
    _check_names(self, X)
    index_lists = as_objects(indices.astype(dtypes[1], copy=False), offsets)
    if not return_distance:
        return backend, index_lists
    return backend, (as_objects(distances.astype(dtypes[0], copy=False), offsets), index_lists)


def _shares(options: dict[str, Any]) -> Vote:
    labels = Labels(options["unique_Y_labels"], options["Y_labels"])
    return Vote(labels, Weighting("uniform", temperature=1.0), shares=True)


def _voting_fit(X: Any, Y: Any, options: dict[str, Any]) -> Borrowed:
    require_large(X, Y)
    if options["weights"] != "uniform":
        raise Declined("weights that are not uniform")
    return Borrowed.of_table(Y, options["metric"], options["metric_kwargs"])


def nearest_shares(
    session: Session, original: Callee, cls: Any, X: Any, Y: Any, **options: Any
) -> Answer:
    """`KNeighborsClassifier.predict_proba`, where brute force votes as it searches the rows Y."""
    fitted, k = _voting_fit(X, Y, options), options["k"]
    request = _request(fitted, X, k)
    fitted.require_gain(request, lambda positions: Probed())
    backend, (shares,) = _run(session, fitted, request, _shares(options))
    return backend, shares


def radius_shares(
    session: Session, original: Callee, cls: Any, X: Any, Y: Any, **options: Any
) -> Answer:
    """The same for `RadiusNeighborsClassifier`."""
    fitted = _voting_fit(X, Y, options)
    request = _by_radius(fitted, _request(fitted, X, None), options["radius"])

    def probe(positions: Array) -> Probed:
        sample = request.take(positions)._replace(count_only=True)
        (counts,) = fitted.indexed().search(sample, Listing(False), Settings("numpy"))
        return Probed(float(counts.mean()))

    fitted.require_gain(request, probe)
    backend, (shares,) = _run(session, fitted, request, _shares(options))
    is_lonely = ~shares.any(axis=1)
    if is_lonely.any():  # what such a query gets, or raises, is scikit-learn's affair
        first = is_lonely.argmax()
        shares[is_lonely] = original(cls, X[first : first + 1], Y, **options)
    return backend, shares


def impute(session: Session, original: Callee, self: Any, X: Any) -> Answer:
    require_large(X, self._fit_X, pair_cost=gain.THEIR_IMPUTED_PAIR)
    if not imputing.has_engine_metric(self) or callable(self.weights):
        raise Declined("a callable metric or weights")
    rows, features = self._fit_X.shape
    is_missing = _get_mask(
        check_array(X, dtype=FLOAT_DTYPES, ensure_all_finite=False), self.missing_values
    )
    receivers = int(np.count_nonzero(is_missing[:, self._valid_mask].any(axis=1)))
    job = gain.Workload(
        IMPUTER_METRIC, rows, features, receivers, Settings().threads, self.n_neighbors
    )
    theirs, mine = gain.imputations(job)
    gain.require_gain(theirs, mine)
    gain.WARMTH.require_repaid((IMPUTER_METRIC.over(features), self._fit_X.dtype), theirs, mine)
    donors, settings = imputing.donors_of(self), settings_for(session)
    result = imputing.completed(self, imputing.checked_table(self, X), donors, settings)
    contained = _set_output._wrap_data_with_container("transform", result, X, self)
    return donors.index.backend_name(settings), contained


def _nearest_row(
    session: Session, X: Any, Y: Any, metric: Any, options: Any, with_distances: bool
) -> Answer:
    require_large(X, Y)
    fitted = Borrowed.of_table(Y, metric, options or {})
    request = _request(fitted, X, 1)
    fitted.require_gain(request, lambda positions: Probed())
    return _run(session, fitted, request, Listing(with_distances))


def argmin(
    session: Session, original: Callee, cls: Any, X: Any, Y: Any, k: int, **options: Any
) -> Answer:
    """`pairwise_distances_argmin` and its `_min`, under a metric that has a compiled loop."""
    if k != 1:
        raise NotOurs
    with_distances = options.get("return_distance", False)
    metric = options.get("metric", "euclidean"), options.get("metric_kwargs")
    backend, results = _nearest_row(session, X, Y, *metric, with_distances)
    return backend, results if with_distances else results[0]


def chunked_argmin(
    session: Session, original: Callee, X: Any, Y: Any = None, **options: Any
) -> Answer:
    """The same under any other metric, such as cosine."""
    reducer = getattr(options.pop("reduce_func", None), "__name__", "")
    if reducer not in ("_argmin_reduce", "_argmin_min_reduce"):
        raise NotOurs
    metric = options.pop("metric", "euclidean")
    if metric == "nan_euclidean":  # under which the least distance may be NaN
        raise Declined("missing values")
    backend, (distances, indices) = _nearest_row(session, X, Y, metric, options, True)
    if reducer == "_argmin_reduce":
        return backend, iter([indices[:, 0]])
    dtype = next(original(X[:1], Y[:1], metric=metric, **options)).dtype
    return backend, iter([(indices[:, 0], distances[:, 0].astype(dtype))])
