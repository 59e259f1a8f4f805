"""Every sparse container stands for its `toarray()`, is left alone, and is checked."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from knn_accel import KNN

from .. import oracle
from ..helpers import ROOT, assert_same, segments_of
from ..sparse_inputs import texts
from ..test_storage import rewrite

pytestmark = pytest.mark.cpu_only

ROWS, QUERIES = texts(40, 24), texts(6, 24, seed=1)
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
csr = sparse.csr_array


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", FORMATS)
def test_any_format_is_taken(name, kind):
    convert = getattr(sparse, f"{name}_{kind}")
    actual = KNN(5).fit(convert(ROWS)).kneighbors(convert(QUERIES))
    assert_same(actual, oracle.kneighbors(ROWS, QUERIES, 5))


def test_a_frame_of_sparse_columns_is_taken_with_its_names():
    frame = pd.DataFrame(ROWS).add_prefix("x").astype(pd.SparseDtype(float, 0))
    model = KNN(5).fit(frame)
    assert (segments_of(model).rows.form, model.feature_names_in_[1]) == ("sparse", "x1")
    assert_same(model.kneighbors(frame), oracle.kneighbors(ROWS, ROWS, 5))


@pytest.mark.parametrize("dtype", [bool, "u1", "i2", "u8", "f4", np.longdouble])
@pytest.mark.parametrize(("name", "index_dtype"), [("csr", "i4"), ("csc", "i8"), ("coo", "i8")])
def test_repeats_are_added_as_toarray_adds_them(knn, dtype, name, index_dtype):
    """They wrap around in uint8, and their order matters in float32. Zeros are stored too."""
    rng = np.random.default_rng(0)
    values = (rng.uniform(0, 250, 720) * (rng.random(720) < 0.8)).astype(dtype)
    indices, indptr = rng.integers(0, 12, 720), np.arange(0, 721, 60)
    X = getattr(sparse, f"{name}_array")((12, 12), dtype=dtype)
    X.data = values
    if name == "coo":
        X.coords = rng.integers(0, 12, 720), indices
    else:
        X.indices, X.indptr = indices.astype(index_dtype), indptr.astype(index_dtype)
    X.data.flags.writeable = False
    before, dense = pickle.dumps(X), X.toarray()
    assert_same(knn(5).fit(X).kneighbors(X), oracle.kneighbors(dense, dense, 5))
    assert pickle.dumps(X) == before


def test_unsorted_columns_are_found_whatever_the_flags_say(knn):
    X = csr(([1.0, 2, 3], [2, 0, 1], [0, 3]), (1, 3))
    X.has_canonical_format = True
    assert knn(1, metric="manhattan").fit(X).kneighbors([[2, 3, 1]])[0].tolist() == [[0]]
    assert X.indices.tolist() == [2, 0, 1]


def test_a_stored_zero_is_in_no_set(knn):
    X = csr(([1, 0, 0], [0, 1, 2], [0, 2, 3]), (2, 3))
    assert knn(2, metric="jaccard").fit(X).kneighbors([[1, 0, 0]])[0].tolist() == [[0, 1]]


def test_columns_may_outnumber_int32(knn):
    X = csr((np.array([200, 200], np.uint8), [3, 2**40], [0, 1, 2]), (2, 2**41))
    assert knn(1).fit(X).kneighbors()[0].tolist() == [[np.sqrt(80_000)]] * 2


def damaged(name, attribute, place, value):
    X = csr(ROWS).asformat(name, copy=True)
    getattr(X, attribute)[place] = value
    return X


def shortened(attribute):
    X = csr(ROWS)
    setattr(X, attribute, getattr(X, attribute)[:-1])
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (damaged("csr", "indices", 3, 24), r"index 24, outside range\(24\)"),
        (damaged("csr", "indices", 3, -1), "index -1"),
        (damaged("csr", "indptr", 0, 1), "indptr should rise"),
        (damaged("csr", "indptr", 5, 0), "indptr should rise"),
        (damaged("csr", "indptr", -1, 10**6), "indptr should rise"),
        (damaged("csc", "indices", 3, 40), "index 40"),
        (damaged("bsr", "indptr", 5, 10**6), "indptr should rise"),
        (damaged("coo", "row", 3, 40), "index 40"),
        (damaged("lil", "data", 3, [1.0] * 99), "one index for each"),
        (shortened("indptr"), "should be 41 integers"),
        (shortened("indices"), "one integer index for each"),
        (damaged("csr", "data", 0, np.nan), "NaN, first in row 0, column 0"),
        (damaged("coo", "data", -1, -np.inf), "infinity, first in row 39"),
        (csr(ROWS * 1j), "real numbers"),
        (sparse.coo_array(ROWS[0]), "Expected 2D"),
        (csr((3, 0)), "0 feature"),
    ],
)
def test_a_bad_matrix_is_refused(X, message):
    model = KNN(5).fit(csr(ROWS))
    for call in (model.kneighbors, model.partial_fit, model.fit):
        with pytest.raises((ValueError, TypeError), match=message):
            call(X)


@pytest.mark.parametrize("metric", ["haversine", "bit_hamming", "bit_jaccard"])
def test_a_metric_for_dense_rows_is_refused(metric):
    with pytest.raises(ValueError, match="Sparse rows take only these metrics"):
        KNN(1, metric=metric).fit(csr(np.eye(2, dtype=np.uint8)))


def test_later_edits_to_the_matrix_change_no_answer(knn):
    X = csr(ROWS)
    model = knn(5).fit(X)
    X.data *= 3
    X.indices += 10**6
    X.indptr[:] = 0
    assert_same(model.kneighbors(QUERIES), oracle.kneighbors(ROWS, QUERIES, 5))


def reopened(model, path, how):
    if how == "pickle":
        return pickle.loads(pickle.dumps(model))
    model.save(path)
    return KNN.load(path, mmap=how == "mapped")


@pytest.mark.parametrize("how", ["file", "mapped", "pickle"])
def test_a_stored_model_answers_the_same_and_takes_updates(knn, tmp_path, how):
    model = knn(metric="cosine").fit(csr(ROWS), np.arange(40) % 3, ids=np.arange(40) * 2)
    loaded = reopened(model.remove([4]), tmp_path / "model.knn", how)
    assert segments_of(loaded).parts[0].store.rows.is_mapped == (how == "mapped")
    for each in (model, loaded):
        each.partial_fit(csr(QUERIES), [0] * 6, ids=np.arange(6) * 2 + 1)
    assert_same(loaded.kneighbors(), model.kneighbors())
    emptied = reopened(model.remove(model.lookup().indices), tmp_path / "empty.knn", how)
    assert sparse.issparse(emptied.get_rows([]))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("member", "array", "message"),
    [
        ("columns", [0, 3, 1], "index 3"),
        ("columns", [2, 0, 1], "out of order"),
        ("columns", [0.0, 2, 1], "not a sparse table"),
        ("offsets", [0, 2, 9], "indptr should rise"),
        ("offsets", [0, 1, 2], "stray values"),
        ("rows", [[1, 2, 3]], "not a sparse table"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, mmap, member, array, message):
    KNN(1).fit(csr([[1, 0, 2], [0, 3, 0]])).save(path := tmp_path / "model.knn")
    np.save(content := io.BytesIO(), array)
    rewrite(path, f"train_{member}.npy", content.getvalue())
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        KNN.load(path, mmap=mmap)


@pytest.mark.parametrize("how", ["file", "mapped", "pickle"])
def test_models_stored_in_format_4_still_open(how):
    """Rows of 2³⁰ columns with labels a, b, b: 3 in column 5; 4 in the last; and both."""
    path = ROOT / "tests" / "fixtures" / "format-4.knn"
    if how == "pickle":
        model = pickle.loads(path.with_suffix(".pickle").read_bytes())
    else:
        model = KNN.load(path, mmap=how == "mapped")
    query = csr((1, 2**30))
    assert_same(model.kneighbors(query), (np.array([[3.0, 4, 5]]), np.array([[0, 1, 2]])))
    assert model.predict(query).tolist() == ["b"]
