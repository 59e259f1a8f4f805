"""`KNN` as a scikit-learn classifier, and the choice of backend."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knn_accel import KNN, KNNRegressor, available_backends
from knn_accel.inputs.parameters import thread_count

from .helpers import assert_same, normal, run_python


@parametrize_with_checks([KNN(), KNN(9, backend="numba", weights="distance"), KNNRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_scores_as_scikit_learn_does():
    def scores(model, parameter):
        search = GridSearchCV(make_pipeline(StandardScaler(), model), {parameter: [1, 4, 15]})
        return search.fit(*load_wine(return_X_y=True)).cv_results_["mean_test_score"]

    theirs = scores(KNeighborsClassifier(), "kneighborsclassifier__n_neighbors")
    assert_same([scores(KNN(), "knn__k")], [theirs])


def test_k_weights_and_backend_change_without_a_refit(knn, backend):
    rows, labels, queries = normal(500, 9), np.arange(500) % 3, normal(30, 9, seed=1)
    model = KNN().fit(rows, labels).set_params(k=4, weights="distance", backend=backend)
    fresh = knn(4, weights="distance").fit(rows, labels)
    assert_same([model.predict_proba(queries)], [fresh.predict_proba(queries)])
    assert model.backend_ == backend


@pytest.mark.parametrize("change", [{"metric": "cosine"}, {"p": 4}])
def test_a_changed_metric_needs_a_refit(change):
    model = KNN(metric="minkowski", p=3).fit(normal(20, 3)).set_params(**change)
    for stale in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="Call fit again"):
            stale.kneighbors()


def test_a_model_without_labels_only_searches():
    model = KNN(2).fit(normal(9, 2), np.arange(9)).fit(normal(9, 2))
    assert model.kneighbors(return_distance=False).shape == (9, 2)
    for method in (model.predict, model.predict_proba, model.score):
        with pytest.raises(ValueError, match="without labels"):
            method()


def test_an_unfitted_model_says_so():
    for use in (KNN().kneighbors, KNN().predict, lambda: KNN().backend_):
        with pytest.raises(NotFittedError):
            use()


def test_a_pickle_holds_the_rows_and_nothing_packed(knn):
    rows = normal(3000, 32)
    model = knn().fit(rows, np.arange(3000) % 5)
    stored = pickle.dumps(model)
    assert len(stored) < 1.02 * rows.nbytes
    assert_same([pickle.loads(stored).predict_proba(rows[:9])], [model.predict_proba(rows[:9])])


def test_small_data_loads_no_compiler():
    script = """
        import sys
        from sklearn.datasets import load_iris
        from knn_accel import KNN
        model = KNN().fit(*load_iris(return_X_y=True))
        print(model.backend_, model.score() > 0.9, {"llvmlite", "cupy"} & set(sys.modules))
    """
    assert run_python(script).strip() == "numpy True set()"


@pytest.mark.slow
def test_auto_leaves_numpy_once_the_work_on_a_small_table_adds_up():
    script = """
        import numpy as np
        from knn_accel import KNN
        rows = np.random.default_rng(0).random((600, 2))
        model, seen = KNN().fit(rows), []
        for count in (10, 2000, 250_000, 10):
            model.kneighbors(np.zeros((count, 2)))
            seen.append(model.backend_)
        print(*seen)
    """
    assert run_python(script).split() == ["numpy", "numpy", "numba", "numba"]


@pytest.mark.parametrize(("rows", "expected"), [(150, "numpy"), (5000, "numba")])
def test_with_numba_loaded_auto_leaves_only_trivial_searches_to_numpy(rows, expected):
    assert "numba" in available_backends()
    model = KNN().fit(normal(rows, 4))
    model.kneighbors(normal(1, 4))
    assert model.backend_ == expected


def test_auto_takes_a_compiled_backend_for_large_data():
    assert KNN().fit(normal(10_000, 4)).backend_ != "numpy"
    assert available_backends()[:2] == ["numpy", "numba"]


@pytest.mark.slow
def test_a_named_backend_never_falls_back():
    script = """
        import sys, numpy, pytest
        sys.modules["llvmlite"] = None
        from knn_accel import KNN, KNNRegressor, available_backends
        rows = numpy.zeros((50_000, 2))
        with pytest.raises(RuntimeError, match="numba backend cannot run.*pip install"):
            KNN(backend="numba").fit(rows)
        print("numba" in available_backends(), KNN().fit(rows).backend_)
    """
    assert run_python(script).strip() == "False numpy"


def test_threads_come_from_n_jobs_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert (thread_count(3), thread_count(None), thread_count(-(10**6))) == (3, 5, 1)
    monkeypatch.delenv("NUMBA_NUM_THREADS")
    assert thread_count(None) == 7
