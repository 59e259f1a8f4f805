"""Data as people hold it gives the same result as a clean array. Bad data is refused."""

from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse

from knn_accel import KNN
from knn_accel.backends.numba.exact.reading import STRIDED_COLUMNS

from .. import oracle
from ..helpers import assert_same, normal, segments_of

DTYPES = [*"?bBhHiIlLefdg", ">f2", ">f4", ">f8", ">i2", ">u8"]


def unaligned(table):
    raw = np.empty(table.nbytes + 1, np.uint8)[1:].view(table.dtype).reshape(table.shape)
    raw[:] = table
    return raw


LAYOUTS = {
    "fortran": np.asfortranarray,
    "negative strides": lambda table: table[::-1, ::-1].copy()[::-1, ::-1],
    "every other column": lambda table: np.repeat(table, 2, axis=1)[:, ::2],
    "read-only": lambda table: np.broadcast_to(table, table.shape),
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "objects": lambda table: table.astype(object),
    "masked": np.ma.array,
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_read_as_float64_and_never_widened(knn, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "iu":
        limits, native = np.iinfo(dtype), dtype.newbyteorder("=")
        table = rng.integers(limits.min, limits.max, (420, 11), native, endpoint=True)
    else:
        table = rng.standard_normal((420, 11)) * 10.0 ** rng.integers(-7, 4, (420, 1))
    table = (table > 0 if dtype.kind == "b" else table).astype(dtype)
    rows, queries = table[:400], table[400:]
    model = knn().fit(rows)
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 10))
    assert segments_of(model).rows.dtype == dtype


def assert_reads_as_an_array(knn, held, metric):
    rows, queries = normal(400, 19), normal(20, 19, seed=1)
    before = rows.copy()
    actual = knn(metric=metric).fit(held(rows)).kneighbors(held(queries))
    assert_same(actual, oracle.kneighbors(before, queries, 10, metric))
    assert_same([rows], [before])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_result(knn, layout, metric):
    assert_reads_as_an_array(knn, LAYOUTS[layout], metric)


@pytest.mark.cpu_only
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("extra", [-3, 0, 3, 8])
def test_wide_rows_that_lie_by_columns_are_read_whole(knn, metric, extra):
    rows, queries = np.split(np.asfortranarray(normal(60, 2 * STRIDED_COLUMNS + extra)), [40])
    actual = knn(metric=metric, copy=False).fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, 10, metric))


def test_float64_queries_on_a_float32_model_keep_their_precision(knn):
    rows = normal(400, 9)
    queries = rows[:20].astype(np.float64) + 1e-12
    assert_same(knn().fit(rows).kneighbors(queries), oracle.kneighbors(rows, queries, 10))


def spoiled(value, dtype=np.float64):
    table = normal(30, 3).astype(dtype)
    table[[17, 25], 1] = value
    return table


BAD_TABLES = [
    (spoiled(np.nan), "X contains NaN, first in row 17"),
    (spoiled(np.nan, np.float16), "X contains NaN, first in row 17"),
    (spoiled(-np.inf, np.float32), "X contains infinity, first in row 17"),
    (spoiled(None, object), "X contains NaN, first in row 17"),
    (spoiled(None, object).tolist(), "X contains NaN, first in row 17"),
    (np.ma.masked_equal(spoiled(9), 9), "masked value, first in row 17"),
    (spoiled(1e200), "overflow float64"),
    (spoiled(10**400, object).tolist(), "too large for float64"),
    (spoiled(1j, complex), "Complex data"),
    (np.full((30, 3), "1.5"), "strings"),
    (np.zeros((30, 3), "M8[s]"), "real numbers"),
    (np.zeros(30), "Expected 2D array"),
    (np.zeros((30, 3, 1)), "dim 3"),
    (scipy.sparse.csr_array(spoiled(np.nan)), "NaN"),
]


@pytest.fixture
def fitted():
    """A model that must answer after the test as it did before."""
    queries = normal(5, 3, seed=2)
    model = KNN(3).fit(normal(30, 3, seed=1), np.arange(30) % 4)
    parameters, before = model.get_params(), model.predict_proba(queries)
    yield model
    assert_same([model.set_params(**parameters).predict_proba(queries)], [before])


@pytest.mark.parametrize(("table", "message"), BAD_TABLES)
@pytest.mark.parametrize("method", ["fit", "predict"])
def test_bad_tables_are_refused(fitted, method, table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(fitted, method)(table)


@pytest.mark.parametrize(
    ("metric", "p", "size"),
    [
        ("manhattan", 2, 1e308),
        ("chebyshev", 2, 1e308),
        ("inner_product", 2, 1e160),
        ("minkowski", 200, 100),
        ("minkowski", 0.5, 1e308),
    ],
)
def test_overflow_is_refused_for_every_metric(metric, p, size):
    with pytest.raises(ValueError, match="overflow float64"):
        KNN(1, metric=metric, p=p).fit(np.array([[size], [-size]]))


def test_a_root_that_overflows_is_refused():
    with pytest.raises(ValueError, match="overflow float64"):
        KNN(metric="minkowski", p=0.01).fit(normal(20, 2000))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, np.nan, 1], "missing label.*row 2"),
        (np.array([0, 1, np.nan, 1]), "missing label.*row 2"),
        (["a", "b", np.nan, "a"], "missing label.*row 2"),
        (["a", None, "b", "a"], "missing label.*row 1"),
        (np.ma.masked_equal([1, 2, 3, 4], 3), "missing label.*row 2"),
        ([0, 1, 1.5, 1], "fractional label, first in row 2"),
        ([2**70, 0.5, 1, 1], "fractional label, first in row 1"),
        ([0, 1, Decimal("0.5"), 1], "fractional label, first in row 2"),
        (np.array(["a", np.nan, "b", "a"], np.dtypes.StringDType(na_object=np.nan)), "row 1"),
        ([1j, 2, 3, 4], "complex"),
        ([b"a", 1, b"b", 2], "mixes strings"),
        ([0, np.inf, 1, 1], "infinity, first in row 1"),
        (["a", 1, "b", 2], "mixes strings"),
        ([0, 1, 0], "4 rows, 3 labels"),
        (np.zeros((4, 2)), "1d array"),
    ],
)
def test_bad_labels_are_refused(fitted, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted.fit(normal(4, 5), labels)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"k": k}, "k must be a positive integer") for k in (0, -1, 2.0, "3", True, None)]
    + [({"metric": "l7"}, "Valid metrics: euclidean, manhattan")]
    + [({"p": p}, "p must be a positive number") for p in (0, np.nan, "2")]
    + [({"weights": "rdist"}, "Valid weights: uniform, distance, softmax")]
    + [({"weights": "distance", "metric": "inner_product"}, "no meaning")]
    + [({"temperature": 0}, "temperature must be"), ({"n_jobs": 0}, "n_jobs must be")]
    + [({"backend": "tpu"}, "Valid backends: auto, numpy, numba")]
    + [({"memory_limit": size}, "memory_limit must be") for size in ("lots", -1, [1], np.nan)]
    + [({"memory_limit": "1kB"}, r"minimum of \d+ bytes")],
)
def test_bad_parameters_are_refused_by_fit_and_by_queries(fitted, parameters, message):
    fitted.set_params(**parameters)
    with pytest.raises(ValueError, match=message):
        fitted.fit(normal(9, 5), np.arange(9))
    with pytest.raises(ValueError, match=message):
        fitted.predict(normal(2, 3))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda d: d[:, 0], "shape"),
        (np.negative, "negative"),
        (np.zeros_like, "zero weight"),
        (lambda d: d * 0 + 1e308, "too large"),
    ],
)
def test_bad_weights_from_a_callable_are_refused(fitted, rule, message):
    with pytest.raises(ValueError, match=message):
        fitted.set_params(weights=rule).predict(normal(2, 3))


def test_too_large_a_k_is_refused_at_query_time(fitted):
    with pytest.raises(ValueError, match="k=31 is larger"):
        fitted.kneighbors(normal(2, 3), k=31)
    with pytest.raises(ValueError, match=r"k=30 is larger.*left out"):
        fitted.kneighbors(k=30)


def test_a_wrong_number_of_features_is_refused(fitted):
    with pytest.raises(ValueError, match="X has 4 features, but KNN is expecting 3"):
        fitted.predict(normal(2, 4))
