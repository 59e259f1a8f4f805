"""The imputer as a replacement for scikit-learn's."""

import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import impute
from sklearn.utils.estimator_checks import check_estimator

from knn_accel.impute import KNNImputer

from ..holes import holey

pytestmark = pytest.mark.cpu_only

FIXTURE = Path(__file__).parent.parent / "fixtures" / "missing" / "imputer.pickle"
# With so many columns, no two rows tie by sharing just one.
ROWS, QUERIES = holey(150, 12), holey(40, 12, seed=7)
ROWS[:, 4] = np.nan
QUERIES[3] = np.nan


def largest_gap(u, v, missing_values):
    return np.nanmax(abs(u - v), initial=0)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_neighbors": 1, "add_indicator": True},
        {"n_neighbors": 500, "weights": "distance", "keep_empty_features": True},
        {"weights": lambda distances: np.exp(-distances)},
        {"weights": lambda distances: None},
        {"weights": None, "missing_values": -9, "add_indicator": True},
        {"metric": largest_gap},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_results_are_scikit_learn_s(parameters):
    mark = parameters.get("missing_values", np.nan)
    rows, queries = (np.where(np.isnan(table), mark, table) for table in (ROWS, QUERIES))
    mine, other = KNNImputer(**parameters).fit(rows), impute.KNNImputer(**parameters).fit(rows)
    np.testing.assert_allclose(mine.transform(queries), other.transform(queries), strict=True)
    assert mine.get_feature_names_out().tolist() == other.get_feature_names_out().tolist()
    assert (mine.backend_ == "sklearn") == ("metric" in parameters)


def test_frames_keep_their_names_index_and_dtype():
    frame = pd.DataFrame(ROWS, np.arange(150)[::-1], list("abcdefghijkl"), np.float32)
    mine, other = (
        kind(add_indicator=True).set_output(transform="pandas").fit_transform(frame)
        for kind in (KNNImputer, impute.KNNImputer)
    )
    pd.testing.assert_frame_equal(mine, other, atol=1e-6)


def test_without_copying_it_fills_in_place_as_scikit_learn_does():
    results = []
    for kind in (KNNImputer, impute.KNNImputer):
        table, imputer = ROWS.copy(), kind(copy=False, keep_empty_features=True)
        assert np.shares_memory(imputer.fit_transform(table), table)
        results.append(np.vstack([table, imputer.transform(QUERIES[4:].copy())]))
    np.testing.assert_allclose(*results)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_s_estimator_checks_pass():
    check_estimator(KNNImputer())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"weights": "softmax"}, "weights"),
        ({"backend": "gpu"}, "Unknown backend 'gpu'"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"memory_limit": "1kB"}, "needs a minimum of"),
        ({"metric": largest_gap, "backend": "numpy"}, "does not cover a callable metric"),
    ],
)
def test_bad_parameters_are_refused_and_leave_it_unfitted(parameters, message):
    imputer = KNNImputer(**parameters)
    with pytest.raises(ValueError, match=message):
        imputer.fit(ROWS)
    assert not hasattr(imputer, "n_features_in_")


def test_a_memory_limit_is_kept_and_changes_no_value(backend):
    table = holey(1000, 30, 0.3)
    expected = KNNImputer(backend="numba").fit_transform(table)
    imputer = KNNImputer(backend=backend, memory_limit="4MB").fit(table)
    tracemalloc.start()
    try:
        filled = imputer.transform(table)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(filled, expected)
    assert peak < 4e6 + 4 * table.nbytes


def test_progress_counts_the_holes(capsys):
    KNNImputer(progress=True).fit(ROWS).transform(QUERIES)
    holes = np.isnan(np.delete(QUERIES, 4, axis=1)).sum()
    assert f"{holes:#.3g}".rstrip(".") + "/" in capsys.readouterr().err.rpartition("100%")[2]


def stored_imputer():
    """The fixture is `pickle.dumps(stored_imputer(), 4)`. Add files; never replace it."""
    rows = np.sqrt(np.arange(36.0) * 7 % 23).reshape(12, 3)
    rows[np.arange(0, 12, 2), np.arange(6) % 3] = np.nan
    return KNNImputer(n_neighbors=3, weights="distance").fit(rows)


def test_a_stored_pickle_fills_like_a_fresh_fit():
    queries = holey(9, 3, 0.4)
    stored = pickle.loads(FIXTURE.read_bytes())
    np.testing.assert_array_equal(stored.transform(queries), stored_imputer().transform(queries))


def test_a_pickle_names_only_numpy_and_the_public_class():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, attribute):
            named.add((module, attribute))
            return super().find_class(module, attribute)

    Recorder(io.BytesIO(pickle.dumps(stored_imputer()))).load()
    others = {entry for entry in named if not entry[0].startswith("numpy")}
    assert others == {("knn_accel.impute", "KNNImputer")}
