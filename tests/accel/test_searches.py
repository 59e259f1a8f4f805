"""Under the accelerator, scikit-learn's objects give what they gave without it."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import cluster, manifold, neighbors
from sklearn.impute import KNNImputer
from sklearn.semi_supervised import LabelSpreading

from knn_accel.accel import borrowed

from ..holes import holey, with_holes
from .jobs import QUERIES, ROWS, assert_alike, nearest, outcome

pytestmark = pytest.mark.cpu_only

LABELS = (ROWS[:, 0] > 0.6).astype(int) + (ROWS[:, 0] > 1.2)
HOLEY = holey(120, 14)


def frame(table, prefix="x"):
    return pd.DataFrame(table).add_prefix(prefix)


def sampler(module, name):
    """imbalanced-learn may not yet run on the newest scikit-learn."""
    return getattr(pytest.importorskip(f"imblearn.{module}", exc_type=ImportError), name)(
        random_state=0
    )


CONSUMERS = {
    "DBSCAN": lambda: cluster.DBSCAN(1.3, min_samples=3).fit(ROWS).labels_,
    "OPTICS": lambda: cluster.OPTICS(max_eps=9).fit(ROWS[:30]).reachability_,
    "SMOTEENN": lambda: sampler("combine", "SMOTEENN").fit_resample(ROWS, LABELS),
    "CondensedNearestNeighbour": lambda: sampler(
        "under_sampling", "CondensedNearestNeighbour"
    ).fit_resample(ROWS[:30], LABELS[:30] > 0),
    "LabelSpreading": lambda: LabelSpreading("knn").fit(ROWS, LABELS - 1).predict_proba(QUERIES),
    "Isomap": lambda: manifold.Isomap(eigen_solver="dense").fit(ROWS).dist_matrix_,
    "TSNE": lambda: manifold.TSNE(perplexity=4, max_iter=250, random_state=0).fit_transform(
        QUERIES
    ),
    "LocalOutlierFactor": lambda: neighbors.LocalOutlierFactor().fit(ROWS).negative_outlier_factor_,
    "KNNImputer": lambda: KNNImputer(add_indicator=True).fit_transform(HOLEY),
    "KNNImputer of frames": lambda: (
        KNNImputer(weights="distance").set_output(transform="pandas").fit_transform(frame(HOLEY))
    ),
    "RadiusNeighborsRegressor": lambda: (
        neighbors.RadiusNeighborsRegressor(1.5).fit(ROWS, ROWS[:, :2]).predict(QUERIES)
    ),
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_consumers_give_the_same_results(compare, name):
    assert compare(CONSUMERS[name]) == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("algorithm", "metric", "radius"),
    [
        ("kd_tree", "minkowski", 2),
        ("ball_tree", "manhattan", 4),
        ("brute", "euclidean", 2),
        ("brute", "cosine", 0.3),
        ("brute", "nan_euclidean", 2),
    ],
)
def test_each_form_of_result_keeps_its_dtype_and_order(compare, algorithm, metric, radius, dtype):
    rows = with_holes(ROWS, 0.03) if metric == "nan_euclidean" else ROWS
    model = nearest(rows.astype(dtype), algorithm=algorithm, metric=metric, p=3, radius=radius)
    queries = QUERIES.astype(dtype)

    def job():
        return (
            model.kneighbors(),
            model.kneighbors(queries, 3, False),
            model.kneighbors_graph(queries.tolist(), mode="distance"),
            model.radius_neighbors(queries, return_distance=False),
            model.radius_neighbors(queries, sort_results=True),
            model.radius_neighbors_graph(mode="distance"),
        )

    assert compare(job) == []


@pytest.mark.parametrize(
    "model",
    [
        neighbors.KNeighborsClassifier(algorithm="brute", p=1),
        neighbors.RadiusNeighborsClassifier(3, algorithm="brute", p=1, outlier_label=1),
        neighbors.RadiusNeighborsClassifier(3, algorithm="brute", p=1, outlier_label=9),
    ],
    ids=["nearest", "radius", "unknown outlier label"],
)
def test_classifiers_that_vote_as_they_search_are_served(compare, accelerated, model):
    model.fit(ROWS, LABELS)
    assert compare(lambda: (model.predict_proba(QUERIES), model.predict(QUERIES))) == []
    (route,) = accelerated(lambda: outcome(lambda: model.predict_proba(QUERIES)))[1]
    assert route.call == f"{type(model).__name__}.predict_proba"


@pytest.mark.parametrize(
    "job",
    [
        lambda: nearest(frame(ROWS)).kneighbors(QUERIES),
        lambda: nearest().radius_neighbors(frame(QUERIES)),
        lambda: KNNImputer().fit(frame(HOLEY)).transform(HOLEY),
    ],
)
def test_a_warning_is_given_once(compare, job):
    assert len(outcome(job)[1]) == 1
    assert compare(job) == []


@pytest.mark.parametrize(
    "job",
    [
        lambda: neighbors.NearestNeighbors().kneighbors(QUERIES),
        lambda: nearest().kneighbors(QUERIES, 161),
        lambda: nearest().kneighbors(n_neighbors=160),
        lambda: nearest().kneighbors(QUERIES, 2.0),
        lambda: nearest().kneighbors(QUERIES, k=2),
        lambda: nearest().kneighbors(QUERIES[:, :3]),
        lambda: nearest().kneighbors(np.vstack([QUERIES, np.full(6, np.nan)])),
        lambda: nearest().kneighbors(sparse.csr_matrix(QUERIES)),
        lambda: nearest(frame(ROWS)).kneighbors(frame(QUERIES, "other")),
        lambda: nearest().radius_neighbors(QUERIES, return_distance=False, sort_results=True),
        lambda: KNNImputer().fit(HOLEY).transform(np.full((9, 14), np.inf)),
        lambda: (
            neighbors.RadiusNeighborsClassifier(3, algorithm="brute", p=1)
            .fit(ROWS, LABELS)
            .predict(QUERIES)
        ),
    ],
)
def test_errors_are_scikit_learn_s(compare, job):
    assert "Error" in outcome(job)[0]
    assert compare(job)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (lambda: nearest(metric="canberra").kneighbors(), "metric='canberra'"),
        (lambda: nearest(metric_params={"w": np.arange(6.0)}).kneighbors(), "metric_params"),
        (
            lambda: nearest(ROWS[:9], metric=lambda u, v: abs(u - v).sum()).kneighbors(),
            "not a name",
        ),
        (lambda: nearest(ROWS, metric="jaccard", algorithm="brute").kneighbors(), "not booleans"),
        (lambda: nearest(ROWS[:, :2] * 40, metric="haversine").kneighbors(), "latitude"),
        (lambda: nearest(ROWS * 1e-200).kneighbors()[0], "underflow"),
        (lambda: KNNImputer().fit_transform(HOLEY * 1e-200), "underflow"),
        (lambda: nearest(LABELS[:, None] + 2**60, metric="hamming").kneighbors(), "beyond"),
        (
            lambda: nearest(neighbors.KDTree(ROWS, metric="l1")).kneighbors(QUERIES),
            "another metric",
        ),
        (lambda: nearest(nearest(p=3), p=4).kneighbors(QUERIES), "another metric"),
        (lambda: nearest(ROWS * 1e160).kneighbors(), "overflow"),
        (lambda: nearest().radius_neighbors(QUERIES, np.inf), "holds every row"),
        (lambda: KNNImputer(weights=np.exp).fit_transform(HOLEY), "callable"),
    ],
)
def test_what_the_engine_lacks_is_left_to_scikit_learn(compare, job, reason):
    (given,) = compare(job)
    assert reason in given


@pytest.mark.parametrize(
    "job",
    [
        lambda: nearest(ROWS > 0, metric="jaccard").kneighbors()[0],
        lambda: nearest(ROWS > 0, metric="jaccard", algorithm="brute").kneighbors()[0],
        lambda: nearest(ROWS.round(), metric="hamming").kneighbors()[0],
        lambda: nearest(ROWS[:, :2] / 4, metric="haversine").kneighbors(),
        lambda: nearest((ROWS * 999).astype(int), algorithm="brute").kneighbors(),
        lambda: nearest(sparse.csr_matrix(ROWS)).kneighbors(),
    ],
)
def test_other_metrics_and_values_are_served_with_no_new_warning(compare, job):
    assert compare(job) == []


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_sparse_rows_are_served(compare, metric):
    rows, queries = map(sparse.csr_matrix, (np.nan_to_num(with_holes(ROWS, 0.2)), QUERIES))
    model = neighbors.KNeighborsClassifier(metric=metric).fit(rows, LABELS)
    assert compare(lambda: (*model.kneighbors(queries), model.predict_proba(queries))) == []


def test_it_is_right_where_scikit_learn_rounds_wrongly(eager, accelerated):
    model = nearest([[1e9 + 3], [1e9 + 1]], algorithm="brute")
    (distances, indices), _ = accelerated(lambda: model.kneighbors([[1e9]], 2))
    assert (distances.tolist(), indices.tolist()) == ([[1, 3]], [[1, 0]])


def test_brute_force_follows_an_edit_and_a_tree_does_not(compare):
    def job():
        rows = ROWS.astype(np.float32)
        models = [nearest(rows, algorithm=algorithm) for algorithm in ("brute", "kd_tree")]
        before = tuple(model.kneighbors(QUERIES[:9]) for model in models)
        rows[77] = QUERIES[0] + 0.125
        return before, *(model.kneighbors(QUERIES[:9]) for model in models)

    assert compare(job) == []


def test_a_subclass_keeps_its_overrides(compare):
    class Reversed(neighbors.KNeighborsRegressor):
        def kneighbors(self, X=None, n_neighbors=None, return_distance=True):
            return super().kneighbors(-X, n_neighbors, return_distance)

    assert compare(lambda: Reversed().fit(ROWS, LABELS).predict(QUERIES)) == []


def test_models_hold_nothing_of_ours_and_are_freed(eager, accelerated):
    models = [nearest(), KNNImputer().fit(HOLEY)]
    attributes = [set(vars(model)) for model in models]
    accelerated(lambda: (models[0].kneighbors(), models[1].transform(HOLEY)))
    assert [set(vars(model)) for model in models] == attributes
    assert b"knn_accel" not in accelerated(lambda: pickle.dumps(models))[0]
    index = weakref.ref(borrowed._indexes[models[0]._tree][1])
    del models[0]
    gc.collect()
    assert index() is None


@pytest.mark.parametrize("backend", ["numpy", "numba", "cuda-portable"], indirect=True)
def test_the_chosen_backend_searches(eager, accelerated, backend):
    def job():
        model = nearest(radius=2)
        return model.kneighbors(), model.radius_neighbors(), KNNImputer().fit_transform(HOLEY)

    result, routes = accelerated(job, backend)
    assert [route.ran_on for route in routes] == [backend] * 3
    assert_alike(result, job())


@pytest.mark.parametrize(("p", "radius"), [(2, 3**0.5), (2, 6**0.5), (3, 2 ** (1 / 3)), (1, 2)])
def test_the_edge_of_a_radius_is_scikit_learn_s(compare, p, radius):
    grid = np.argwhere(np.ones((7, 7, 7))).astype(float)
    model = nearest(grid, p=p, algorithm="brute")
    assert compare(lambda: model.radius_neighbors_graph(grid, radius).sorted_indices()) == []


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_an_edit_to_one_value_of_the_script_s_array_is_followed(compare, algorithm):
    rows = ROWS.copy()
    model = nearest(rows, algorithm=algorithm, leaf_size=len(rows))  # no box can go stale
    assert compare(lambda: model.kneighbors(QUERIES)) == []
    rows[77] = QUERIES[3]
    assert compare(lambda: model.kneighbors(QUERIES)) == []
    assert model.kneighbors(QUERIES)[1][3, 0] == 77
