"""A call of each kind that should stay on the card, for the budget and for bench/gpu.

Each takes a setting, a backend's name and what moves an array to it, and returns the call.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from knn_accel import KNN, KNNRegressor
from tests.helpers import normal


class Setting(NamedTuple):
    rows: int
    features: int
    queries: int
    k: int
    groups: int

    def tables(self):
        return normal(self.rows, self.features), normal(self.queries, self.features, seed=1)

    def labels(self, count):
        return np.random.default_rng(count).integers(self.groups, size=count)

    def radii(self, queries, found):
        """Those that hold about so many of the rows, which are standard normal."""
        offsets = np.square(queries, dtype=float).sum(axis=1)
        return np.sqrt(stats.ncx2.ppf(found / self.rows, self.features, offsets))


def nearest(keywords=lambda setting: {}, change=lambda model, setting, place: None):
    def prepare(setting, backend, place):
        rows, queries = map(place, setting.tables())
        model = KNN(setting.k, backend=backend).fit(
            rows, groups=setting.labels(setting.rows), attributes={"time": np.arange(setting.rows)}
        )
        change(model, setting, place)
        only = keywords(setting)
        return lambda: model.kneighbors(queries, **only)

    return prepare


def remove_a_tenth(model, setting, place):
    model.remove(np.arange(0, setting.rows, 10))


def append_and_remove(model, setting, place):
    added = normal(setting.rows // 20, setting.features, seed=2)
    model.partial_fit(place(added), groups=setting.labels(len(added)), attributes={"time": 0})
    remove_a_tenth(model, setting, place)


def by_radius(found, count_only):
    def prepare(setting, backend, place):
        rows, queries = setting.tables()
        radii, queries = setting.radii(queries, found(setting)), place(queries)
        model = KNN(backend=backend).fit(place(rows))
        if count_only:
            return lambda: [model.radius_neighbors(queries, radius=radii, count_only=True)]
        return lambda: model.radius_neighbors(queries, radius=radii)

    return prepare


def predicting(kind, method="predict", **keywords):
    def prepare(setting, backend, place):
        rows, queries = map(place, setting.tables())
        model = kind(setting.k, weights="distance", backend=backend)
        predict = getattr(model.fit(rows, setting.labels(setting.rows)), method)
        return lambda: [predict(queries, **keywords)]

    return prepare


def sweep(setting, backend, place):
    rows, queries = map(place, setting.tables())
    model = KNN(setting.k, backend=backend).fit(rows, setting.labels(setting.rows))
    truth, weights = setting.labels(setting.queries), ["uniform", "distance"]
    return lambda: [np.array([*model.sweep(queries, truth, weights=weights).scores.values()])]


def with_holes(setting, backend, place):
    rows, queries = (place(np.where(abs(each) < 0.2, np.nan, each)) for each in setting.tables())
    model = KNN(setting.k, metric="nan_euclidean", backend=backend).fit(rows)
    return lambda: model.kneighbors(queries)


def in_float64(setting, backend, place):
    rows, queries = (place(each.astype(float)) for each in setting.tables())
    model = KNN(setting.k, backend=backend).fit(rows)
    return lambda: model.kneighbors(queries)


CALLS = {
    "plain": nearest(),
    "removed": nearest(change=remove_a_tenth),
    "updated": nearest(change=append_and_remove),
    "where": nearest(lambda setting: {"where": normal(setting.rows, seed=3) < 0}),
    "within": nearest(
        lambda setting: {"within": setting.labels(setting.queries), "allow_fewer": True}
    ),
    "outside": nearest(lambda setting: {"outside": setting.labels(setting.queries)}),
    "between": nearest(
        lambda setting: {
            "between": {"time": (None, np.linspace(0, setting.rows, setting.queries))},
            "allow_fewer": True,
        }
    ),
    "radius": by_radius(lambda setting: setting.k, count_only=False),
    "wide count": by_radius(lambda setting: setting.rows / 2, count_only=True),
    "vote": predicting(KNN),
    "shares": predicting(KNN, "predict_proba"),
    "mean": predicting(KNNRegressor),
    "short mean": predicting(KNNRegressor, radius=1.5, allow_fewer=True),
    "sweep": sweep,
    "nan_euclidean": with_holes,
    "float64": in_float64,
}
