"""Unchanged jobs: their time in a plain run over their time under the accelerator.

Each run is in a new process, so the accelerated one pays for loading the backend. Imports, and the
start of joblib's workers with their imports, are not counted.
"""

import numpy as np
import pytest

from tests.helpers import run_python

from . import real_data
from .measure import record
from .test_missing import with_holes

RUNNER = """
import sys, time
import numpy as np
from imblearn.combine import SMOTEENN
from imblearn.under_sampling import CondensedNearestNeighbour
from joblib import Parallel, delayed
from sklearn.cluster import DBSCAN, OPTICS
from sklearn.impute import KNNImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.semi_supervised import LabelSpreading
from knn_accel import accel

path, job, mode = sys.argv[1:]
X, y = np.load(path).values()
if mode == "accelerated":
    accel.install()
if "n_jobs" in job:
    Parallel(2)(delayed(lambda *imported: time.sleep(2))(GridSearchCV, DBSCAN) for _ in range(2))
start = time.perf_counter()
result = eval(job)
print(time.perf_counter() - start)
np.save(f"{path}.{mode}.npy", result)
"""


def flights(count):
    """The task is to tell from the other columns whether a flight's delay is above average."""
    table = real_data.flights()[:count]
    return np.delete(table, real_data.ARRIVAL_DELAY, axis=1), table[:, real_data.ARRIVAL_DELAY] > 0


def whole_flights(count):
    return real_data.flights()[:count], np.zeros(count)


def graph(count):
    labels = np.concatenate([real_data.fashion_mnist(part)[1] for part in ("train", "t10k")])
    # `components` has this order too.
    labels = np.random.default_rng(0).permutation(labels).astype(int)
    return real_data.components()[:count], labels[:count]


def one_rare_class(count):
    X, y = graph(count)
    return X, y == 0


def few_labels(count):
    X, y = graph(count)
    return X, np.where(np.arange(count) % 20 == 0, y, -1)


def flights_with_holes(count):
    return with_holes(real_data.flights()[:count]), np.zeros(count)


GRID = "GridSearchCV(KNeighborsClassifier(), {'n_neighbors': [5, 15, 45]}, cv=3, n_jobs=2)"
# Name: (the data, its rows, the job, the target).
JOBS = {
    "DBSCAN": (whole_flights, 100_000, "DBSCAN(0.4).fit(X).labels_", 5),
    "SMOTEENN": (
        one_rare_class,
        40_000,
        "SMOTEENN(random_state=0).fit_resample(X, y)[1].mean()",
        5,
    ),
    "LabelSpreading": (few_labels, 70_000, "LabelSpreading('knn').fit(X, y).transduction_", 5),
    "GridSearchCV": (flights, 120_000, f"{GRID}.fit(X, y).cv_results_['mean_test_score']", 3),
    "KNNImputer": (flights_with_holes, 12_000, "KNNImputer().fit_transform(X)", 8),
    "OPTICS": (whole_flights, 3000, "OPTICS().fit(X).labels_", 0.9),
    "CondensedNearestNeighbour": (
        one_rare_class,
        3000,
        "CondensedNearestNeighbour(random_state=0).fit_resample(X, y)[0]",
        0.9,
    ),
}
# Ties and scikit-learn's rounding decide a few results.
LEAST_AGREEMENT = 0.97


@pytest.mark.parametrize("name", JOBS)
def test_an_unchanged_job(benchmark, tmp_path, name):
    pytest.importorskip("imblearn")
    make, rows, job, target = JOBS[name]
    path = tmp_path / "data.npz"
    np.savez(path, *make(rows))

    def seconds(mode):
        return float(run_python(RUNNER, path, job, mode))

    def measurement():
        # Nearly equal times need more than one plain run to tell apart.
        plain = min(seconds("plain") for _ in range(3 if target < 1 else 1))
        accelerated = min(seconds("accelerated") for _ in range(3))
        return {"ratio": plain / accelerated, "accelerated": accelerated, "plain": plain}

    ratio = record(benchmark, measurement)["ratio"]
    results = (np.load(f"{path}.{mode}.npy") for mode in ("plain", "accelerated"))
    assert np.isclose(*results, rtol=1e-3).mean() >= LEAST_AGREEMENT
    assert ratio >= target
