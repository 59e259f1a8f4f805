"""Rows and labels as people hold them, in `KNN` and a drop-in alike."""

import datetime
import decimal
import pickle
import uuid
from functools import partial

import numpy as np
import pytest
from scipy import sparse

from knn_accel import KNN
from knn_accel.neighbors import KNeighborsClassifier, NearestNeighbors

from ..helpers import assert_same, normal, segments_of

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])
X, Y = normal(80, 4), np.arange(80) % 3
FIXED = pa.list_(pa.float32(), 4)
models = pytest.mark.parametrize(
    "model", [partial(KNN, 5), KNeighborsClassifier], ids=["KNN", "drop-in"]
)

COLUMNS = {
    "pandas arrays": lambda rows: pd.Series(list(map(np.array, rows))),
    "pandas lists": lambda rows: pd.Series(rows, index=range(len(rows), 0, -1)),
    "pandas frame": lambda rows: pd.DataFrame({"embedding": rows}),
    "pandas over Arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "object array": lambda rows: pd.Series(rows).to_numpy(),
    "polars list": lambda rows: pl.Series(rows),
    "polars frame": lambda rows: pl.DataFrame({"embedding": rows}),
    "Arrow list": lambda rows: pa.array(rows, pa.large_list(pa.float32())),
    "Arrow table": lambda rows: pa.table({"embedding": rows}),
}
FIXED_COLUMNS = {
    "polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float32, 4)),
    "Arrow": lambda rows: pa.array(rows, FIXED),
    "Arrow slice": lambda rows: pa.array(rows[:3] + rows, FIXED)[3:],
    "Arrow pieces": lambda rows: pa.chunked_array([rows[:7], rows[7:]], FIXED),
}


@models
@pytest.mark.parametrize("name", COLUMNS | FIXED_COLUMNS)
def test_a_column_of_vectors_is_its_table(model, name):
    make, expected = (COLUMNS | FIXED_COLUMNS)[name], model().fit(X, Y).kneighbors(X)
    fitted = model().fit(make(X.tolist()), Y)
    assert fitted.n_features_in_ == 4
    for queries in (X, make(X.tolist())):
        assert_same(fitted.kneighbors(queries), expected)


@pytest.mark.parametrize("name", [*list(COLUMNS)[1:], *FIXED_COLUMNS])
def test_a_missing_or_uneven_vector_is_refused_with_its_row(name):
    faults = [None, [1.0, None, 1.0, 1.0], *([[1.0]] if name in COLUMNS else [])]
    for fault in faults:
        with pytest.raises(ValueError, match="row 9"):
            KNN().fit((COLUMNS | FIXED_COLUMNS)[name]([*X[:9].tolist(), fault, *X.tolist()]))


def test_a_contiguous_column_can_be_borrowed():
    arrow = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 4)
    for column in (arrow, pa.table({"v": arrow}), pl.from_arrow(arrow)):
        assert np.shares_memory(segments_of(KNN(copy=False).fit(column)).rows.values, X)


def test_a_handed_over_search_takes_a_column_too():
    model, column = NearestNeighbors(metric="canberra"), pd.DataFrame({"v": list(X)})
    assert_same(model.fit(column).kneighbors(column), model.fit(X).kneighbors(X))
    assert model.kneighbors([])[1].shape == (0, 5)


@models
@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_narrow_floats_are_their_float32_copies(model, name):
    narrow = X.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    expected = model().fit(narrow.astype("f4"), Y).kneighbors(narrow.astype("f4"))
    for table in (narrow, list(narrow), pd.Series(list(narrow))):
        assert_same(model().fit(table, Y).kneighbors(table), expected)


@models
@pytest.mark.parametrize(
    "empty", [[], (), np.array([]), pd.Series([]), pd.DataFrame(), pl.Series([])], ids=type
)
def test_nothing_in_any_container_gives_empty_results(model, empty):
    fitted = model().fit(X, Y)
    assert (fitted.predict(empty).shape, fitted.predict_proba(empty).shape) == ((0,), (0, 3))
    with pytest.raises(ValueError, match="0 sample"):
        model().fit(empty, [])


@pytest.mark.parametrize("alias", ["l2", "l1", "cityblock", "infinity", "p"])
def test_knn_takes_the_drop_ins_names_for_metrics(alias):
    expected = NearestNeighbors(metric=alias).fit(X).kneighbors()
    assert_same(pickle.loads(pickle.dumps(KNN(5, metric=alias).fit(X))).kneighbors(), expected)


@models
def test_chunked_frames_and_xarrays_give_the_same_neighbours(model):
    frame = pd.DataFrame(X, columns=list("abcd"))
    chunked = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    labelled = pytest.importorskip("xarray").DataArray(X).chunk(30)
    for table in (chunked, labelled):
        actual = model().fit(table, Y).kneighbors(table)
        assert_same(map(np.asarray, actual), model().fit(X, Y).kneighbors(X))


@models
@pytest.mark.parametrize(
    "library", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "Arrow"]
)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["red"] * 80, "Column 'bad'.*'red'"),
        ([[1.0, 2.0]] * 80, "Column 'bad'.*alone"),
        ([1.0] * 79 + [None], "NaN, first in row 79, column 'bad'"),
        ([np.inf] * 80, "infinity, first in row 0, column 'bad'"),
    ],
)
def test_an_error_names_the_column(model, library, values, message):
    with pytest.raises(ValueError, match=message):
        model().fit(library({"good": X[:, 0], "bad": values}), Y)
    fitted = model().fit(library({"good": X[:, 0], "bad": X[:, 1]}), Y)
    with pytest.raises(ValueError, match=message):
        fitted.predict(library({"good": X[:, 0], "bad": values}))


def test_errors_point_to_the_remedy(tmp_path):
    with pytest.raises(TypeError, match="y is sparse"):
        KNN().fit(X, sparse.csr_array(Y[:, None]))
    with pytest.raises(TypeError, match=r"\.collect\(\)"):
        KNN().fit(pl.DataFrame(X).lazy())
    (tmp_path / "model").write_bytes(pickle.dumps(KNN().fit(X)))
    with pytest.raises(ValueError, match=r"pickle\.load"):
        KNN.load(tmp_path / "model")


DAYS = pd.Series(pd.to_datetime("2020-01-01") + pd.to_timedelta(Y, "D")).astype("M8[ns]")
ZONED = DAYS.dt.tz_localize("Europe/Paris")
SPANS = DAYS - DAYS[0]
SAME_LABELS = {
    "dates": [
        DAYS,
        DAYS.tolist(),
        DAYS.dt.date,
        DAYS.to_numpy("M8[D]"),
        list(DAYS.to_numpy()),
        pl.Series(DAYS.to_numpy()),
        list(DAYS.dt.to_pydatetime()),
    ],
    "zoned": [
        ZONED,
        ZONED.dt.tz_convert("Asia/Tokyo"),
        list(ZONED.dt.to_pydatetime()),
        pl.from_pandas(ZONED),
    ],
    "durations": [
        SPANS,
        SPANS.tolist(),
        SPANS.to_numpy("m8[h]"),
        [span.to_pytimedelta() for span in SPANS],
    ],
    "numbers": [Y, Y.astype(float), [decimal.Decimal(int(n)) for n in Y], pd.Categorical(Y)],
}


@models
@pytest.mark.parametrize("kind", SAME_LABELS)
def test_labels_compare_by_value_in_any_container_or_unit(model, kind):
    expected, weights = model().fit(X, Y).score(X, Y), np.arange(80)
    weighted = np.average(model().fit(X, Y).predict(X) == Y, weights=weights)
    for fitted in (model().fit(X, labels) for labels in SAME_LABELS[kind]):
        assert {fitted.score(X, truth) for truth in SAME_LABELS[kind]} == {expected}
        assert fitted.score(X, SAME_LABELS[kind][0], weights) == pytest.approx(weighted)
    assert (
        KNN(5).fit(X, SAME_LABELS[kind][0]).sweep(X, SAME_LABELS[kind][1], ks=5).best_score
        == expected
    )


@models
@pytest.mark.parametrize(
    ("labels", "truth"),
    [
        (Y, Y.astype(str)),
        (Y, Y.astype(bytes)),
        (DAYS, Y),
        (DAYS, SPANS),
        (DAYS, DAYS.astype(str)),
        (ZONED, DAYS),
    ],
)
def test_truth_that_cannot_match_the_classes_is_refused(model, labels, truth):
    with pytest.raises(ValueError, match="never match"):
        model().fit(X, labels).score(X, truth)


@pytest.mark.parametrize(
    "labels",
    [
        *(labels for group in SAME_LABELS.values() for labels in group),
        DAYS.dt.to_period("D"),
        DAYS.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=-3))),
        pd.cut(Y, 3),
        [datetime.time(n) for n in Y],
        [uuid.UUID(int=int(n)) for n in Y],
    ],
)
def test_labels_survive_saving(tmp_path, labels):
    model = KNN().fit(X, labels)
    model.save(tmp_path / "model")
    loaded = KNN.load(tmp_path / "model")
    assert_same([loaded.predict(X)], [model.predict(X)])
    for saved, given in zip(loaded.classes_, model.classes_, strict=True):  # pytz becomes zoneinfo
        assert (type(saved), str(saved)) == (type(given), str(given))
        assert str(getattr(saved, "tzinfo", "")) == str(getattr(given, "tzinfo", ""))


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def as_list_view(rows):
    """The lists lie in reverse order."""
    count, width = rows.shape
    starts = width * np.arange(count, dtype=np.int32)[::-1]
    return pa.ListViewArray.from_arrays(starts, [width] * count, rows[::-1].ravel())


def as_int128(values):
    if not hasattr(pl, "Int128"):
        pytest.skip("needs a later polars")
    return (pl.DataFrame if values.ndim == 2 else pl.Series)(values).cast(pl.Int128)


@pytest.mark.parametrize(
    ("for_rows", "for_labels"),
    [
        (OnlyDlpack, OnlyDlpack),
        (as_list_view, list),
        (lambda rows: pa.table({"vectors": as_list_view(rows)}), list),
        (as_int128, as_int128),
    ],
)
def test_rarer_containers_are_read_and_copied(for_rows, for_labels):
    rows, labels = np.random.default_rng(0).integers(99, size=(30, 3)), np.arange(30) % 4
    expected, queries = KNN(3).fit(rows, labels).predict_proba(rows), for_rows(rows.copy())
    model = KNN(3).fit(for_rows(rows), for_labels(labels))
    rows[:] = 0
    assert_same([model.predict_proba(queries)], [expected])
