"""A model owns what it was fitted on, and copies it once at most."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from knn_accel import KNN, KNNRegressor, neighbors
from knn_accel.impute import KNNImputer

from .. import oracle
from ..helpers import assert_same, normal, segments_of

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

QUERIES = normal(20, 8, seed=1)


def as_vectors(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


class Wrapper:
    def __init__(self, rows):
        self.rows = rows

    def __array__(self, dtype=None, copy=None):
        return self.rows


# Each shares the memory of the array that it is given.
LENDERS = {
    "array": lambda rows: rows,
    "read-only view": lambda rows: np.broadcast_to(rows, rows.shape),
    "masked": np.ma.array,
    "buffer": lambda rows: memoryview(rows).toreadonly(),
    "wrapper": Wrapper,
    "pandas": lambda rows: pd.DataFrame(rows, copy=False),
    "arrow": as_vectors,
    "polars": lambda rows: pl.from_arrow(as_vectors(rows)),
}


@pytest.mark.parametrize("form", LENDERS)
def test_later_edits_change_no_answer_and_no_saved_file(knn, tmp_path, form):
    rows = normal(500, 8)
    expected = oracle.kneighbors(rows, QUERIES, 10)
    model = knn().fit(LENDERS[form](rows))
    rows.fill(np.nan)
    model.save(tmp_path / "model.knn")
    for each in (model, KNN.load(tmp_path / "model.knn"), pickle.loads(pickle.dumps(model))):
        assert_same(each.kneighbors(QUERIES), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i8", "?"])
@pytest.mark.parametrize("metric", ["euclidean", "nan_euclidean"])
def test_a_copy_made_on_several_threads_is_whole(dtype, metric):
    rows = np.asfortranarray(abs(normal(200_003, 8) * 9).astype(int).astype(dtype))
    copy = segments_of(KNN(metric=metric, n_jobs=3, backend="numpy").fit(rows)).rows.values
    assert not np.shares_memory(copy, rows)
    assert_same([copy], [rows])


MODELS = {
    "KNN": (KNN, "predict"),
    "KNNRegressor": (KNNRegressor, "predict"),
    "classifier": (neighbors.KNeighborsClassifier, "predict"),
    "regressor": (neighbors.KNeighborsRegressor, "predict"),
    "radius": (lambda: neighbors.RadiusNeighborsRegressor(4), "predict"),
    "outliers": (lambda: neighbors.LocalOutlierFactor(novelty=True), "score_samples"),
    "handed over": (lambda: neighbors.KNeighborsRegressor(metric="sqeuclidean"), "predict"),
    "imputer": (KNNImputer, "transform"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("form", ["array", "pandas"])
def test_every_estimator_owns_its_rows_and_targets(name, form):
    make, method = MODELS[name]
    rows, y = normal(300, 8).astype(float), np.arange(300.0) % 3
    queries = np.where((name == "imputer") & (QUERIES > 1), np.nan, QUERIES)
    given_y = pd.Series(y, copy=False) if form == "pandas" else y
    answer = getattr(make().fit(LENDERS[form](rows), given_y), method)
    before = answer(queries)
    rows[:], y[:] = rows[::-1] * 2, 7
    assert_same([answer(queries)], [before])


def test_a_wide_table_that_lies_by_columns_is_copied_and_checked_whole():
    rows = np.asfortranarray(normal(150, 5000))
    np.testing.assert_array_equal(KNN(n_jobs=2).fit(rows).get_rows(np.arange(150)), rows)
    rows[-1, -1] = np.nan
    with pytest.raises(ValueError, match="row 149, column 4999"):
        KNN(n_jobs=2).fit(rows)


def test_a_model_that_is_handed_over_owns_its_metric_s_arrays():
    weights = np.ones(8)
    model = neighbors.NearestNeighbors(metric_params={"w": weights}).fit(normal(300, 8))
    before = model.kneighbors(QUERIES)
    weights[0] = model.effective_metric_params_["w"][1] = 100
    assert_same(model.kneighbors(QUERIES), before)


@pytest.mark.parametrize("make", [KNN, neighbors.KNeighborsClassifier])
def test_what_a_model_hands_out_is_read_only(make):
    frame = pd.DataFrame(normal(30, 2), columns=["a", "b"])
    model = make().fit(frame, np.arange(30) % 3)
    for each in (model, pickle.loads(pickle.dumps(model))):
        for array in (each.classes_, each.feature_names_in_):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 9


def test_a_scoring_function_cannot_change_the_targets():
    model = KNNRegressor(3).fit(normal(30, 2), np.arange(30))
    model.sweep(scoring=lambda truth, predictions: truth.fill(0) or 0)
    assert model.lookup().labels.tolist() == list(range(30))


@pytest.mark.parametrize("make", [KNN, neighbors.NearestNeighbors])
def test_copy_false_borrows_the_rows(make):
    rows = normal(50, 8)
    matrix = sparse.csr_array(rows)
    assert segments_of(make(copy=False).fit(rows)).rows.values is rows
    assert np.shares_memory(segments_of(make(copy=False).fit(matrix)).rows.data, matrix.data)
    with pytest.raises(ValueError, match="copy must be True or False"):
        make(copy="no").fit(rows)


@pytest.mark.parametrize(("mode", "is_in_place"), [("r", True), ("r+", False), ("c", False)])
def test_only_a_read_only_map_is_used_in_place(tmp_path, mode, is_in_place):
    np.save(tmp_path / "rows.npy", normal(50, 8))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode=mode)[5:]
    mapped.flags.writeable = False
    assert np.shares_memory(segments_of(KNN().fit(mapped)).rows.values, mapped) == is_in_place


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows,
        lambda rows: pd.DataFrame(rows).astype({0: np.float32}),
        lambda rows: pa.table({str(j): column for j, column in enumerate(rows.T)}),
        lambda rows: pa.chunked_array([as_vectors(rows[:9]), as_vectors(rows[9:])]),
        lambda rows: pd.Series(list(rows)),
        list,
    ],
    ids=["array", "mixed frame", "arrow table", "chunks", "series of vectors", "list"],
)
def test_rows_are_copied_only_once(convert):
    rows = normal(4000, 256).astype(float)
    X, model = convert(rows), KNN(metric="manhattan", backend="numpy")
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes


def test_a_copy_that_cannot_fit_is_refused_at_once_and_leaves_the_model():
    model = KNN().fit(normal(50, 8))
    with pytest.raises(MemoryError, match=r"would take 32.0TB.*copy=False.*mmap_mode='r'"):
        model.fit(np.broadcast_to(np.float32(1), (10**12, 8)))
    assert len(model.lookup().indices) == 50
