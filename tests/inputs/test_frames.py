"""Data frames and their columns give the same results as arrays."""

import datetime

import numpy as np
import pytest

from knn_accel import KNN, KNNRegressor
from knn_accel.impute import KNNImputer
from knn_accel.neighbors import NearestNeighbors

from ..contract.test_voting import assert_predicts_its_own_labels
from ..helpers import assert_same, normal
from .test_inputs import assert_reads_as_an_array

pytestmark = pytest.mark.cpu_only

pd, pl = map(pytest.importorskip, ["pandas", "polars"])
FRAMES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda table: pd.DataFrame(table).astype({0: "Float64", 1: "float64"}),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_gives_the_same_result(knn, frame, metric):
    assert_reads_as_an_array(knn, FRAMES[frame], metric)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_mixed_columns_lose_no_precision(frame):
    columns = {"id": np.int32([2**24, 2**24 + 1]), "x": np.float32([0, 0]), "on": [True, True]}
    assert KNN(1).fit(frame(columns)).kneighbors()[0].tolist() == [[1], [1]]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("columns", ["ba", "ac"])
def test_other_column_names_or_order_are_refused(frame, columns):
    model = KNN(1).fit(frame({"a": [1, 2], "b": [3, 4]}))
    with pytest.raises(ValueError, match="feature names should match"):
        model.kneighbors(frame({name: [1] for name in columns}))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["b", "a", "c"], dtype="category"),
        pd.Series([5, 2**60 + 1, 2**60], dtype="Int64"),
        pl.Series(["b", "a", "c"], dtype=pl.Categorical),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predictions_come_back_in_the_columns_type(knn, labels):
    assert_predicts_its_own_labels(knn, labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (pd.Series([1, 2, 3, None], dtype="Int64"), "missing label.*row 3"),
        (pd.Series(["a", None, "b", "a"], dtype="string"), "missing label.*row 1"),
        (pd.Series(["a", None, "b", "a"], dtype="category"), "missing label.*row 1"),
        (pl.Series([1, None, 2, 3]), "missing label.*row 1"),
    ],
)
def test_missing_labels_are_refused_and_the_model_is_kept(labels, message):
    model = KNN(1).fit([[0], [1]], [7, 8])
    with pytest.raises(ValueError, match=message):
        model.fit(normal(4, 5), labels)
    assert model.predict([[1]]).tolist() == [8]


@pytest.mark.parametrize("fill", [0.0, 5.0, np.nan])
def test_sparse_columns_have_their_fill_value(fill):
    table = np.where(np.eye(6, 4, dtype=bool), np.arange(4.0) + 1, fill)
    frame = pd.DataFrame(table).astype(pd.SparseDtype(float, fill))
    metric = "nan_euclidean" if np.isnan(fill) else "euclidean"
    for make in (KNN, NearestNeighbors):
        model, expected = (make(metric=metric).fit(each) for each in (frame, table))
        assert_same(model.kneighbors(frame, 3), expected.kneighbors(table, 3))
    if fill:
        assert_same([KNNImputer().fit_transform(frame)], [KNNImputer().fit_transform(table)])


def test_a_date_in_a_struct_is_refused():
    records = pl.DataFrame({"size": [1.0, 2.0], "day": [datetime.date(2020, 1, 1)] * 2})
    column = records.to_struct("record")
    nested = column.to_frame().to_struct("outer")
    for X in (column, column.to_frame(), nested, nested.to_frame().with_columns(other=1.0)):
        with pytest.raises(ValueError, match="could not be converted to numbers"):
            KNN(1).fit(X)
    with pytest.raises(TypeError, match="dates"):
        KNNRegressor(1).fit([[0], [1]], column)
