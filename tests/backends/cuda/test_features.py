"""Every kind of query, with device arrays in and out, answers as the numpy backend does."""

import numpy as np
import pytest

from knn_accel import KNN, neighbors
from knn_accel.impute import KNNImputer
from knn_accel.neighbors import KNeighborsClassifier, KNeighborsRegressor
from tests.contract.test_metrics import COUNTING, table_for
from tests.helpers import assert_same, normal

ROWS, QUERIES, LABELS = normal(300, 6), normal(14, 6, seed=1), np.arange(300) % 3
GROUPS = np.arange(300) % 7


def compare(cuda, work, on_card=True):
    """`work(backend, place)` returns arrays, and moves its own with `place`."""
    expected, actual = work("numpy", np.asarray), work("cuda", cuda.xp.asarray)
    assert {type(each) for each in actual} == {cuda.xp.ndarray if on_card else np.ndarray}
    assert_same([cuda.to_host(each) for each in actual], expected)


def test_radius_search(cuda, backend):
    def work(name, place):
        model, radii = KNN(backend=name).fit(place(ROWS)), place(np.linspace(0, 3, 14))
        counts = model.radius_neighbors(place(QUERIES), radius=2, count_only=True)
        return *model.radius_neighbors(place(QUERIES), radius=radii), counts

    compare(cuda, work)


@pytest.mark.parametrize("keyword", ["within", "outside"])
def test_filters(cuda, backend, keyword):
    def work(name, place):
        model = KNN(3, backend=name).fit(place(ROWS), place(LABELS), place(GROUPS))
        queries, only = place(QUERIES), {"where": place(LABELS > 0), keyword: place(GROUPS[:14])}
        within = model.radius_neighbors(queries, radius=2, **only)
        return *model.kneighbors(queries, **only), model.predict_proba(queries, **only), *within

    compare(cuda, work)


def test_updates(cuda, backend):
    def work(name, place):
        model = KNN(3, backend=name).fit(place(ROWS[:200]), place(LABELS[:200]))
        for start in (200, 210):
            model.partial_fit(place(ROWS[start : start + 10]), place(LABELS[start : start + 10]))
        model.partial_fit(ROWS[220:], LABELS[220:]).remove(place(np.arange(0, 300, 9)))
        assert_same([cuda.to_host(model.get_rows(place(np.array([205, 1]))))], [ROWS[[205, 1]]])
        return *model.kneighbors(place(QUERIES)), model.predict(place(QUERIES))

    compare(cuda, work)


@pytest.mark.parametrize("metric", [*COUNTING, "haversine"])
def test_bits_and_places(cuda, backend, metric):
    def work(name, place):
        table = table_for(metric, 700)
        model, queries = KNN(4, metric=metric, backend=name).fit(place(table)), place(table[:9])
        return *model.kneighbors(queries), *model.radius_neighbors(queries, radius=0.3)

    compare(cuda, work)


def test_a_sweep_gives_the_cpus_scores(backend):
    ours, theirs = (
        KNN(backend=name).fit(ROWS, LABELS).sweep(weights=["uniform", "distance"]).scores
        for name in (backend, "numpy")
    )
    assert ours == theirs


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("targets", [LABELS, np.c_[LABELS, GROUPS]], ids=["one", "two"])
def test_the_drop_ins_predict(cuda, backend, kind, targets):
    # scikit-learn has no accuracy for several outputs of many classes.
    scores, rated = set(), targets.ndim == 1 or kind is KNeighborsRegressor

    def work(name, place):
        model = kind(weights="distance", backend=name).fit(place(ROWS), place(targets))
        scores.add(model.score(place(QUERIES), place(targets[:14])) if rated else None)
        return model.predict(place(QUERIES)), *model.kneighbors(place(QUERIES))

    compare(cuda, work)
    assert len(scores) == 1


def test_the_drop_ins_that_answer_on_the_host(cuda, backend):
    def work(name, place):
        rows, queries, results = place(ROWS), place(QUERIES), []
        for kind in (neighbors.RadiusNeighborsClassifier, neighbors.RadiusNeighborsRegressor):
            model = kind(3, backend=name).fit(rows, place(LABELS))
            results += [model.predict(queries), np.array(model.score(queries, place(LABELS[:14])))]
        for kind in (neighbors.KNeighborsTransformer, neighbors.RadiusNeighborsTransformer):
            results.append(kind(backend=name).fit_transform(rows).toarray())
        outliers = neighbors.LocalOutlierFactor(novelty=True, backend=name).fit(rows)
        lists = neighbors.NearestNeighbors(backend=name).fit(rows).radius_neighbors(queries, 2)
        return *results, outliers.score_samples(queries), *map(np.concatenate, lists)

    compare(cuda, work, on_card=False)


@pytest.fixture
def lazy():
    """Makes a Dask array whose chunks are of the same kind as the table.

    It comes before `cuda`, as Dask must not meet the stand-in while it is being imported.
    """
    dask, array = map(pytest.importorskip, ["dask", "dask.array"])

    def lazy(table, size):
        parts = [table[start : start + size] for start in range(0, len(table), size)]
        return array.concatenate(
            [
                array.from_delayed(dask.delayed(part, traverse=False), part.shape, meta=table[:0])
                for part in parts
            ]
        )

    return lazy


def blocks_of(results):
    """Each chunk's value, which must be of the kind that its Dask array declares."""
    for result in results:
        for block in result.to_delayed().ravel():
            yield (value := block.compute())
            assert type(value) is type(result._meta)


def test_dask_queries_with_device_chunks(lazy, cuda):
    def work(name, place):
        model = KNN(3, backend=name).fit(place(ROWS), LABELS)
        queries = lazy(place(QUERIES), 9)
        return [*blocks_of([*model.kneighbors(queries), model.predict(queries)])]

    compare(cuda, work)


def test_dask_rows_with_device_chunks(lazy, cuda):
    def fitted(name, place):
        return KNN(3, backend=name).fit(lazy(place(ROWS), 170), LABELS)

    def eager(name, place):
        model, queries = fitted(name, place), place(QUERIES)
        return *model.kneighbors(queries), *model.radius_neighbors(queries, radius=2)

    def deferred(name, place):
        model, queries = fitted(name, place), lazy(place(QUERIES), 9)
        within = model.radius_neighbors(queries, radius=2)
        return [*blocks_of([model.predict(queries), model.kneighbors()[1], *within])]

    compare(cuda, eager)
    compare(cuda, deferred, on_card=False)


@pytest.mark.parametrize("class_weight", [None, {0: 0, 3: 0, 4: 2}])
def test_a_sweep_places_the_true_class_as_the_cpu_does(cuda, backend, class_weight):
    truth = np.arange(300) % 9 - 1  # with classes that no row has
    options = {"weights": ["uniform", "distance"], "top": [1, 2, 5, 9], "ks": [1, 2, 5, 30]}
    ours, theirs = (
        KNN(backend=name, class_weight=class_weight)
        .fit(ROWS, GROUPS)
        .sweep(place(ROWS + 0.5), truth, radius=1.5, allow_fewer=True, **options)
        for name, place in ((backend, cuda.xp.asarray), ("numpy", np.asarray))
    )
    assert ours.top_scores == theirs.top_scores


def test_the_imputer_returns_the_kind_of_array_that_it_was_given(cuda, backend):
    def work(name, place):
        table = place(np.where(abs(ROWS) < 0.2, np.nan, ROWS)[:80])
        return [KNNImputer(backend=name).fit_transform(table)]

    compare(cuda, work)


def test_a_search_result_stays_on_the_card(cuda, backend):
    def work(name, place):
        model = KNN(3, backend=name).fit(place(ROWS), LABELS, ids=np.arange(300) * 2)
        found = model.remove(np.arange(200)).search(place(QUERIES))
        return found.distances, found.indices, found.ids, found.predict(), found.predict_proba()

    compare(cuda, work)
