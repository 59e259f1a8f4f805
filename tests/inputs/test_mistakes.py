"""Common mistakes are refused with their remedy, and not answered wrongly."""

import datetime
import decimal
import functools
import inspect
import itertools
import pathlib
import warnings

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone

from knn_accel import KNN, neighbors
from knn_accel.backends.portable import screen
from knn_accel.core import magnitudes
from knn_accel.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

from ..helpers import assert_same, normal

pd, pl, pa, ds = map(pytest.importorskip, ["pandas", "polars", "pyarrow", "pyarrow.dataset"])
X, Y = normal(12, 2), np.arange(12) % 3
COLUMNS = {"a": X[:, 0], "b": X[:, 1]}
models = pytest.mark.parametrize(
    "model",
    [KNN, NearestNeighbors, functools.partial(NearestNeighbors, metric="canberra")],
    ids=["KNN", "drop-in", "handed over"],
)
libraries = pytest.mark.parametrize(
    "library",
    [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch],
    ids=["pandas", "polars", "Arrow", "Arrow batch"],
)


@models
@libraries
def test_a_column_that_is_extra_missing_or_out_of_place_is_named(model, library):
    fitted = model().fit(library(COLUMNS))
    assert fitted.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- id\n$"):
        fitted.kneighbors(library({"id": Y, **COLUMNS}))
    with pytest.raises(ValueError, match=r"now missing:\n- a\n$"):
        fitted.kneighbors(library({"b": Y}))
    with pytest.raises(ValueError, match="same order"):
        fitted.kneighbors(pd.DataFrame({"b": Y, "a": Y}))
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        fitted.kneighbors(X)
    with (
        pytest.warns(UserWarning, match="fitted without feature names"),
        pytest.raises(ValueError, match=r"expecting 2 features.*are 'id', 'a', 'b'"),
    ):
        fitted.fit(X).kneighbors(library({"id": Y, **COLUMNS}))


def test_names_count_if_all_are_strings_of_any_type(tmp_path):
    frame = pd.DataFrame(X, columns=pd.Index(list(np.array(["a", "b"])), object))
    KNN().fit(frame).save(tmp_path / "model")
    with pytest.raises(ValueError, match="same order"):
        KNN.load(tmp_path / "model").partial_fit(frame[["b", "a"]])
    assert not hasattr(KNN().fit(pd.DataFrame(X)), "feature_names_in_")
    with pytest.raises(TypeError, match="all input features have string names"):
        KNN().fit(pd.DataFrame(X, columns=["a", 1]))


@models
@libraries
@pytest.mark.parametrize(
    "value", [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1), datetime.timedelta(1)]
)
def test_a_column_of_times_beside_numbers_is_refused(model, library, value):
    with pytest.raises(ValueError, match="Column 'when'"):
        model().fit(library({"a": X[:, 0], "when": [value] * 12}))


@models
def test_a_field_of_times_in_a_series_of_structs_is_refused(model):
    frame = pl.DataFrame({**COLUMNS, "when": [datetime.date(2020, 1, 1)] * 12})
    with pytest.raises(ValueError, match="Column 'when'"):
        model().fit(frame.to_struct())
    numbers = frame.drop("when").to_struct()
    assert_same(model().fit(numbers).kneighbors(numbers), model().fit(X).kneighbors(X))


def test_times_that_arrow_would_give_as_numbers_are_refused():
    table = pa.table({"a": [decimal.Decimal(1)] * 2, "when": np.array([1, 2], "m8[ns]")})
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        with pytest.raises(ValueError, match="Column 'when'"):
            KNN().fit(frame)


@pytest.mark.parametrize("hold", [list, functools.partial(np.array, dtype=object)])
def test_numpy_times_among_objects_are_refused(hold):
    with pytest.raises(TypeError, match="dates or durations"):
        KNN().fit(hold([[0.5, np.datetime64("2020")], [1.5, np.datetime64("2021")]]))


DURATIONS = np.array([*range(11), "NaT"], "m8[s]").astype("m8[ms]")


@pytest.mark.parametrize(
    "targets",
    [
        DURATIONS,
        list(DURATIONS),
        pd.Series(DURATIONS).fillna(pd.Timedelta(0)),
        pd.Series(pd.to_datetime(Y, utc=True)),
        pl.Series(DURATIONS),
        pl.DataFrame({"a": X[:, 0], "b": DURATIONS}),
        pa.array(DURATIONS),
    ],
    ids=type,
)
@pytest.mark.parametrize("model", [KNeighborsRegressor, neighbors.RadiusNeighborsRegressor])
def test_times_are_refused_as_regression_targets(model, targets):
    with pytest.raises(TypeError, match=r"durations.*np\.timedelta64\(1, 's'\)"):
        model().fit(X, targets)
    with pytest.raises(TypeError, match="durations"):
        model().fit(X, Y).score(X, targets)


def test_dates_beside_numbers_stay_dates_as_outputs():
    days = [datetime.date(2020, 1, 1 + n) for n in Y]
    model = KNeighborsClassifier(1).fit(X, pl.DataFrame({"n": Y, "day": days}))
    assert model.predict(X)[:, 1].tolist() == days


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_mean_squared_error",
        "r2",
        metrics.make_scorer(metrics.mean_absolute_error, greater_is_better=False),
        metrics.r2_score,
        functools.partial(metrics.mean_pinball_loss, alpha=0.9),
    ],
    ids=["name", "r2", "scorer", "function", "partial"],
)
def test_a_sweep_refuses_a_measure_of_regression(scoring):
    with pytest.raises(ValueError, match=r"knn_accel\.KNNRegressor"):
        KNN(3).fit(X, Y).sweep(scoring=scoring)


def test_a_sweep_of_ordered_classes_takes_a_function_of_the_users():
    model = KNN(3).fit(X, Y)
    result = model.sweep(ks=3, scoring=lambda truth, guess: -abs(truth - guess).mean())
    assert result.best_score == -abs(Y - model.predict()).mean()


def test_masked_indices_remove_nothing():
    model = KNN().fit(X)
    with pytest.raises(ValueError, match=r"compressed\(\)"):
        model.remove(np.ma.array([1, 2], mask=[0, 1]))
    assert_same([model.get_rows([1, 2])], [X[1:3]])


def test_masked_targets_in_a_list_of_rows_are_refused():
    with pytest.raises(ValueError, match="masked value, first in row 2"):
        KNeighborsRegressor().fit(X, list(np.ma.masked_equal(np.c_[Y, Y], 2)))


def test_masked_truth_is_refused_by_a_score_that_scikit_learn_computes():
    model = neighbors.RadiusNeighborsClassifier().fit(X, Y)
    with pytest.raises(ValueError, match=r"missing label.*row 2"):
        model.score(X, np.ma.masked_equal(Y, 2))


@models
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: "rows.npy", r"np\.load"),
        (lambda: pathlib.Path("rows.npy"), r"np\.load"),
        (lambda: (row for row in X), r"np\.vstack"),
        (lambda: COLUMNS, "data frame"),
        (lambda: ds.dataset(pa.table(COLUMNS)), r"\.to_table\(\)"),
        (lambda: pa.table(COLUMNS).to_reader(), r"\.read_all\(\)"),
        (lambda: b"\x01\x02", r"np\.frombuffer"),
        (lambda: [b"\x01\x02"] * 9, r"np\.frombuffer"),
        (lambda: pd.Series([b"\x01\x02"] * 9), r"np\.frombuffer"),
        (lambda: pa.array([b"\x01\x02"] * 9), r"np\.frombuffer"),
        (lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((9, 2, 2))), "flat vector"),
        (lambda: ["a text", "another"], "into a vector"),
        (lambda: np.linspace(0, 1, 768), r"768 values.*\(1, -1\)"),
        (lambda: np.linspace(0, 1, 768).tolist(), r"768 values.*\(1, -1\)"),
        (lambda: pl.Series(np.linspace(0, 1, 768)), r"768 values.*\(1, -1\)"),
    ],
)
def test_what_is_not_a_table_gets_a_short_remedy(model, make, remedy):
    for use in (model().fit, model().fit(X).kneighbors):
        with pytest.raises(ValueError, match=remedy) as caught:
            use(make())
        assert len(str(caught.value)) < 250


TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(X)


@models
@pytest.mark.parametrize(
    "hold",
    [
        lambda column: column,
        lambda column: pa.chunked_array([column[:5], column[5:]]),
        lambda column: pa.table({"v": column}),
        lambda column: pa.record_batch({"v": column}),
        lambda column: pa.table({"v": column}).to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow,
    ],
)
def test_arrow_tensors_are_a_column_of_vectors(model, hold):
    assert_same(model().fit(hold(TENSORS)).kneighbors(hold(TENSORS)), model().fit(X).kneighbors(X))


def test_a_keyword_of_the_other_estimators_is_pointed_to_its_place():
    with pytest.raises(TypeError, match=r"^KNN\(\) got.*'n_neighbors'\. KNN calls it k"):
        KNN(n_neighbors=5)
    exported = [getattr(neighbors, name) for name in neighbors.__all__]
    drop_ins = [each for each in exported if hasattr(each, "backend_")]
    assert len(drop_ins) == 8
    for model in drop_ins:
        with pytest.raises(TypeError, match=rf"^{model.__name__}\(\).*knn_accel\.KNN takes it"):
            model(class_weight="balanced")
        assert set(inspect.signature(model).parameters) == set(clone(model()).get_params())
    assert list(inspect.signature(KNN).parameters)[:2] == ["k", "metric"]


TOWNS = np.radians([[48.9, 2.3], [51.5, -0.1], [1.3, 33.8]])
SINGAPORE = [[1.3, 103.8]]


@pytest.mark.parametrize(
    "names", [("longitude", "latitude"), ("pickup_lon", "pickup_lat"), ("startLng", "LAT")]
)
def test_longitude_first_is_refused(names):
    frame = pd.DataFrame(TOWNS[:, ::-1], columns=names)
    with pytest.raises(ValueError, match=rf"Pass the columns \['{names[1]}', '{names[0]}'\]"):
        KNN(1, metric="haversine").fit(frame)
    with pytest.raises(ValueError, match="latitude first"):
        NearestNeighbors(metric="haversine").fit(frame)
    with pytest.warns(UserWarning, match="feature names"), pytest.raises(ValueError, match="first"):
        KNN(1, metric="haversine").fit(TOWNS).kneighbors(frame)
    ordered = frame[list(names[::-1])]
    assert KNN(1, metric="haversine").fit(ordered).kneighbors()[1].tolist() == [[1], [0], [0]]


def test_degrees_near_the_equator_are_refused():
    model = KNN(1, metric="haversine").fit(TOWNS)
    for use in (model.fit, model.kneighbors, model.partial_fit):
        with pytest.raises(ValueError, match=r"longitude of 103\.8 in row 0.*np\.radians"):
            use(SINGAPORE)
    with pytest.raises(ValueError, match=r"np\.radians"):
        NearestNeighbors(metric="haversine").fit(SINGAPORE)
    assert model.kneighbors(np.float32([[0.9, 2 * np.pi]]))[1].tolist() == [[1]]


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_saved_with_unwrapped_longitudes_still_opens(tmp_path, monkeypatch, mmap):
    with monkeypatch.context() as patch:
        patch.setattr("knn_accel.core.magnitudes.FULL_TURN", np.inf)
        KNN(1, metric="haversine").fit(TOWNS + np.array([0, 4 * np.pi])).save(tmp_path / "model")
    assert KNN.load(tmp_path / "model", mmap).kneighbors(TOWNS)[1].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("model", [KNN, NearestNeighbors])
def test_a_radius_in_kilometres_is_refused(model):
    fitted = model(metric="haversine").fit(TOWNS)
    with pytest.raises(ValueError, match="km / 6371"):
        fitted.radius_neighbors(TOWNS, radius=5)
    with warnings.catch_warnings(action="error"):
        for radius in (np.float32(np.pi), np.inf):
            fitted.radius_neighbors(TOWNS, radius=radius)


@pytest.mark.usefixtures("always_screen")
def test_false_flags_from_a_matrix_product_give_no_warning(monkeypatch):
    """As Accelerate raises them on an Apple M4."""
    products, scores = [], screen.Screen.scores

    def flagged(*arguments):
        products.append(np.array([1.0, 0.0, 1e300]) / np.array([0.0, 0.0, 1e-300]))
        return scores(*arguments)

    monkeypatch.setattr(screen.Screen, "scores", flagged)
    model = KNN(2, backend="numpy").fit(normal(3000, 8))
    for search in (model.kneighbors, functools.partial(model.radius_neighbors, radius=1)):
        products.clear()
        with warnings.catch_warnings(action="error"):
            search(normal(50, 8, seed=1))
        assert products


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_table_that_threads_check_is_refused_at_its_first_bad_value(bad):
    table = np.ones((3 * magnitudes.TASK_VALUES // 8, 8), np.float32)
    table[-1, 0] = -7
    assert magnitudes.finite_magnitude(table, threads=3) == 7
    table[[100_000, 190_000], [5, 2]] = bad
    with pytest.raises(ValueError, match="first in row 100000, column 5"):
        KNN(n_jobs=3).fit(table)
    with pytest.raises(ValueError, match="first in row 100000, column 5"):
        KNN(n_jobs=3).fit(table[:20]).kneighbors(table)


@pytest.mark.parametrize("shape", [(magnitudes.CHUNK_VALUES + 5, 5), (150, 5000)])
def test_no_corner_of_a_table_that_lies_by_columns_goes_unread(shape):
    for corner in itertools.product([0, -1], repeat=2):
        table = np.ones(shape, np.float32, order="F")
        table[corner] = -7
        assert magnitudes.finite_magnitude(table, threads=2) == 7
        table[corner] = -0.25
        assert magnitudes.least_size(table) == 0.25
