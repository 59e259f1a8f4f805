"""Training rows that change after `fit`, and values at the edge of float64."""

import pickle

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.neighbors import KNeighborsClassifier

from .. import oracle
from ..helpers import assert_same, normal

QUERIES = normal(20, 64, seed=1)


@pytest.mark.parametrize("model", [KNN, KNeighborsClassifier])
def test_a_frame_is_copied(model):
    frame = pytest.importorskip("pandas").DataFrame(normal(80, 4), columns=list("abcd"))
    fitted, queries = model().fit(frame, np.arange(80) % 3), frame.copy()
    before = fitted.kneighbors(queries)
    frame.loc[:, "a"] *= 100
    frame.iloc[41, 2] = 7
    assert_same(fitted.kneighbors(queries), before)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: np.multiply(rows, 100, out=rows),
        lambda rows: np.divide(rows, np.linalg.norm(rows, axis=1, keepdims=True), out=rows),
        lambda rows: rows[:, 17].fill(9),
        lambda rows: np.random.default_rng(0).shuffle(rows),
    ],
    ids=["scaled", "normalised", "one column", "shuffled"],
)
@pytest.mark.parametrize("through_view", [False, True])
def test_an_edit_to_a_whole_array_or_column_gives_the_present_rows_neighbours(
    knn, edit, through_view
):
    rows = normal(5000, 64)
    model = knn().fit(np.broadcast_to(rows, rows.shape) if through_view else rows)
    edit(rows)
    expected = oracle.kneighbors(rows, QUERIES, 10)
    assert_same(pickle.loads(pickle.dumps(model)).kneighbors(QUERIES), expected)
    assert_same(model.kneighbors(QUERIES), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_rows_that_are_no_longer_finite_are_an_error(knn, metric, value):
    rows = normal(5000, 64)
    model = knn(metric=metric).fit(rows, np.arange(5000) % 3)
    rows.fill(value)
    with pytest.raises(ValueError, match="fit again"):
        model.predict(QUERIES)


@pytest.mark.parametrize("copies", [1, 10])
def test_no_index_out_of_range_is_returned_even_if_the_edit_goes_unseen(knn, monkeypatch, copies):
    monkeypatch.setattr("knn_accel.inputs.rows.Rows.may_change", False)
    rows = np.repeat(normal(500, 64), copies, axis=0)
    model = knn().fit(rows)
    rows.fill(np.nan)
    with pytest.raises(ValueError, match="fit again"):
        model.kneighbors(QUERIES)


def test_a_resized_array_is_never_read_at_its_old_address(knn):
    rows = normal(50_000, 64)
    model = knn().fit(rows)
    rows.resize((20, 64), refcheck=False)
    with pytest.raises(ValueError, match=r"fit again.*\(20, 64\)"):
        model.kneighbors(QUERIES)
    rows.resize((50_000, 64), refcheck=False)
    assert_same(model.kneighbors(QUERIES[:2]), oracle.kneighbors(rows, QUERIES[:2], 10))


@pytest.mark.parametrize(
    ("metric", "p", "scale"),
    [("minkowski", 100, 1e-4), ("euclidean", 2, 1e-170), ("inner_product", 2, 1e-170)],
)
@pytest.mark.filterwarnings("error")
def test_distances_that_all_underflow_get_a_warning_and_copies_do_not(knn, metric, p, scale):
    rows = normal(80, 4).astype(float)
    with pytest.warns(UserWarning, match="underflow.*Scale the data up"):
        knn(3, metric=metric, p=p).fit(rows * scale).kneighbors()
    knn(3, metric=metric, p=p).fit(np.repeat(np.eye(4), 5, axis=0) * -1).kneighbors(
        np.eye(4)[:1] * 0
    )
    knn(3, metric=metric, p=p).fit(np.repeat(rows, 5, axis=0)).kneighbors()


def test_sizes_past_a_limit_are_refused_at_once():
    rows, labels = normal(80, 4), np.arange(80) % 3
    model = KNN().fit(rows, labels)
    for call in (
        lambda: model.sweep(ks=range(1, 10**10)),
        lambda: model.sweep(top=range(1, 10**10)),
        lambda: KNN(10**9).fit(rows, labels).sweep(),
    ):
        with pytest.raises(ValueError, match="limit"):
            call()
    for model in (
        KNN(metric="minkowski", p=10**400),
        KNeighborsClassifier(p=10**400),
        KNN(temperature=10**400),
    ):
        with pytest.raises(ValueError, match="must be a positive number"):
            model.fit(rows, labels)


def test_underflow_in_one_of_many_batches_gets_the_warning(monkeypatch):
    monkeypatch.setattr("knn_accel.engine.memory.max_queries", lambda *arguments: 1)
    queries = np.zeros((40, 1))
    queries[7] = 1e-200
    with pytest.warns(UserWarning, match="underflow"):
        KNN(1, backend="numpy").fit([[0.0], [1.0]]).kneighbors(queries)
