"""Missing values in the other estimators: nulls in frames, the drop-ins, and stored models."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import neighbors as theirs
from sklearn.utils import get_tags

from knn_accel import KNN, KNNRegressor
from knn_accel import neighbors as ours
from knn_accel.impute import KNNImputer

from .. import oracle
from ..helpers import assert_same
from ..holes import holey

METRIC = "nan_euclidean"
FIXTURES = Path(__file__).parent.parent / "fixtures" / "missing"
COLUMNS = {
    "count": [1, None, 3, 7],
    "size": [0.5, 2.5, None, 1.0],
    "flag": [True, False, True, None],
}
TABLE = np.array(list(COLUMNS.values()), float).T
FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda: pd.DataFrame(COLUMNS).convert_dtypes().astype(object),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
}


@pytest.mark.parametrize("name", FRAMES)
def test_nulls_count_as_nan(name):
    frame = FRAMES[name]()
    found = KNN(3, metric=METRIC).fit(frame).kneighbors(frame)
    assert_same(found, oracle.kneighbors(TABLE, TABLE, 3, METRIC))
    filled = KNNImputer(n_neighbors=2).fit_transform(frame)
    np.testing.assert_array_equal(filled, oracle.impute(TABLE, TABLE, 2))
    with pytest.raises(ValueError, match=r"NaN, first in row 1, column 'count'.*nan_euclidean"):
        KNN(3).fit(frame)


def test_infinity_in_a_frame_is_named_by_its_column():
    with pytest.raises(ValueError, match="infinity, first in row 1, column 'b'"):
        KNN(1, metric=METRIC).fit(pd.DataFrame({"a": [np.nan, 1], "b": [0, np.inf]}))


@pytest.mark.parametrize("kind", [KNN, KNNRegressor, ours.KNeighborsClassifier])
def test_the_tags_say_when_nan_is_allowed(kind):
    assert get_tags(kind(metric=METRIC)).input_tags.allow_nan
    assert not get_tags(kind()).input_tags.allow_nan


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("KNeighborsClassifier", "predict_proba", {"weights": "distance"}),
        ("RadiusNeighborsRegressor", "predict", {"radius": 5}),
        ("LocalOutlierFactor", "fit_predict", {"contamination": 0.3}),
    ],
)
def test_the_drop_ins_search_with_the_engine(name, method, options):
    rows, queries, y = holey(90, 12), holey(20, 12, seed=3), np.arange(90.0) % 3
    mine, other = (
        getattr(module, name)(metric=METRIC, **options).fit(rows, y) for module in (ours, theirs)
    )
    assert mine.backend_ != "sklearn"
    np.testing.assert_allclose(getattr(mine, method)(queries), getattr(other, method)(queries))


def test_the_drop_ins_report_no_column_in_common_as_nan():
    rows, query = [[np.nan, 1], [5, np.nan]], [[4, np.nan]]
    mine, other = (
        module.NearestNeighbors(n_neighbors=2, metric=METRIC).fit(rows).kneighbors(query)
        for module in (ours, theirs)
    )
    assert_same(mine, other)


def fit_stored(model):
    """What the fixtures were fitted on. `handed_over` is from release 0.1. Never replace them."""
    rows = np.sqrt(np.arange(36.0) * 7 % 23).reshape(12, 3)
    rows[np.arange(0, 12, 2), np.arange(6) % 3] = np.nan
    return model.fit(rows, np.arange(12.0))


@pytest.mark.parametrize(
    "name", ["handed_over.pickle", "drop_in.pickle", "model.pickle", "model.knn"]
)
def test_a_stored_model_answers_like_a_fresh_fit(name):
    path, queries = FIXTURES / name, holey(9, 3, 0) + 3
    stored = KNNRegressor.load(path) if path.suffix == ".knn" else pickle.loads(path.read_bytes())
    assert (stored.backend_ == "sklearn") == (path.stem == "handed_over")
    expected = fit_stored(KNNRegressor(3, metric=METRIC)).predict(queries)
    np.testing.assert_allclose(stored.predict(queries), expected)
