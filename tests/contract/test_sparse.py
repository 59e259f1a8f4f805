"""Sparse rows and queries give the very bits of their dense forms, in every kind of call."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from knn_accel import KNN, KNNRegressor, estimator, neighbors
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.index import auto
from knn_accel.metrics import resolve_metric

from .. import oracle
from ..helpers import assert_same, segments_of
from ..index.test_large_jobs import minimum, scratch_bytes
from ..sparse_inputs import ALL_METRICS, SPARSE_METRICS, awkward_sparse_tables, texts

pytestmark = pytest.mark.cpu_only

ROWS, QUERIES = texts(400), texts(25, seed=1)
LABELS = np.arange(400) % 5
csr = sparse.csr_array
HASHED = 2**30


def hashed(table):
    """The same distances in 2³⁰ columns: each keeps its order and its partial sum."""
    narrow = csr(table)
    columns = narrow.indices // 8 * 2**23 + narrow.indices % 8
    return csr((narrow.data, columns, narrow.indptr), (narrow.shape[0], HASHED))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("knn_accel.backends.sparse.sparse_scan.MAX_BLOCK_ROWS", 90)
    monkeypatch.setattr("knn_accel.backends.numba.sparse.inverted_index.MAX_BLOCK_ROWS", 90)


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.filterwarnings("ignore:Distances between different rows underflow")
@pytest.mark.parametrize(("metric", "p"), ALL_METRICS)
@given(tables=awkward_sparse_tables(), k=st.sampled_from([1, 3, 40]))
@settings(max_examples=25)
def test_awkward_rows_give_the_oracle_s_bits(knn, small_blocks, metric, p, tables, k):
    rows, queries = tables
    k = min(k, len(rows))
    model = knn(k, metric=metric, p=p).fit(csr(rows))
    expected = oracle.kneighbors(rows, queries, k, metric, p)
    assert_same(model.kneighbors(csr(queries)), expected)
    radii = expected[0][:, -1]
    within = oracle.radius_neighbors(rows, queries, radii, metric, p)
    assert_same(model.radius_neighbors(csr(queries), radius=radii), within)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize(("as_rows", "as_queries"), [(csr, np.asarray), (np.asarray, csr)])
def test_one_side_may_be_dense(knn, metric, as_rows, as_queries):
    actual = knn(6, metric=metric).fit(as_rows(ROWS)).kneighbors(as_queries(QUERIES))
    assert_same(actual, oracle.kneighbors(ROWS, QUERIES, 6, metric))


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_rows_that_share_no_column_are_ordered_by_their_last_bits(knn, metric):
    table = texts(2500, 60)
    table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-9)
    rows = np.hstack([table, np.zeros((2500, 12))])
    rows[[7, 2000], 61] = 0.5
    queries = np.hstack([np.zeros((8, 60)), texts(8, 12, seed=3)[:, ::-1]])
    queries[0] = 0
    actual = knn(5, metric=metric).fit(csr(rows)).kneighbors(csr(queries))
    assert_same(actual, oracle.kneighbors(rows, queries, 5, metric))


def test_zero_and_negative_products_are_ordered_under_cosine(knn):
    found = knn(3, metric="cosine").fit(csr([[-1, 0], [0, 1], [1, 0]])).kneighbors(csr([[1, 0]]))
    assert_same(found, (np.array([[0.0, 1, 2]]), np.array([[2, 1, 0]])))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_cosine_takes_any_magnitude(knn, scale):
    actual = knn(4, metric="cosine").fit(csr(ROWS * scale)).kneighbors(csr(QUERIES * scale))
    assert_same(actual, oracle.kneighbors(ROWS * scale, QUERIES * scale, 4, "cosine"))


def test_huge_values_are_searched_until_they_overflow(knn):
    model = knn(4).fit(hashed(ROWS * 1e153))
    expected = oracle.kneighbors(ROWS * 1e153, QUERIES * 1e153, 4)
    assert_same(model.kneighbors(hashed(QUERIES * 1e153)), expected)
    for call in (model.kneighbors, model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="overflow float64"):
            call(hashed(QUERIES * 1e160))


def test_underflow_is_refused(knn):
    with pytest.raises(ValueError, match="underflow"):
        knn(2).fit(hashed(ROWS * 1e-200)).kneighbors(hashed(QUERIES * 1e-200))


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_a_self_search_leaves_out_each_row(knn, metric):
    rows = ROWS[:150]
    model = knn(4, metric=metric).fit(hashed(rows))
    assert_same(model.kneighbors(), oracle.kneighbors(rows, None, 4, metric))
    radius = -0.3 if metric == "inner_product" else 0.7
    expected = oracle.radius_neighbors(rows, None, radius, metric)
    assert_same(model.radius_neighbors(radius=radius), expected)
    assert_same([model.radius_neighbors(radius=radius, count_only=True)], [np.diff(expected[2])])


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "chebyshev"])
def test_filters_and_short_lists(knn, small_blocks, metric):
    keys, where = np.arange(25) % 6, np.arange(400) % 31 == 0
    model = knn(6, metric=metric).fit(hashed(ROWS), groups=LABELS)
    for scope, eligible in [
        ({"where": where}, where),
        ({"where": ~where}, ~where),
        ({"within": keys}, keys[:, None] == LABELS),
        ({"outside": keys, "where": where}, (keys[:, None] != LABELS) & where),
    ]:
        actual = model.kneighbors(hashed(QUERIES), radius=0.9, allow_fewer=True, **scope)
        assert_same(actual, oracle.up_to_k(ROWS, QUERIES, 6, eligible, 0.9, metric))
        actual = model.radius_neighbors(hashed(QUERIES), radius=0.9, **scope)
        assert_same(actual, oracle.radius_neighbors(ROWS, QUERIES, 0.9, metric, 2, eligible))


def test_votes_means_and_sweeps_are_those_of_dense_rows(knn, backend):
    dense, model = (knn(weights="distance").fit(X, LABELS) for X in (ROWS, csr(ROWS)))
    assert_same([model.predict_proba(csr(QUERIES))], [dense.predict_proba(QUERIES)])
    assert model.score(csr(QUERIES), LABELS[:25]) == dense.score(QUERIES, LABELS[:25])
    assert model.sweep(ks=[1, 5]).scores == dense.sweep(ks=[1, 5]).scores
    means = KNNRegressor(5, backend=backend).fit(csr(ROWS), ROWS[:, 0]).predict(csr(QUERIES))
    assert_same([means], [oracle.means(*oracle.kneighbors(ROWS, QUERIES, 5), ROWS[:, 0])])


@pytest.mark.parametrize("first", [csr, np.asarray])
def test_updates_take_either_form_and_keep_the_first(knn, first):
    model = knn(4, metric="cosine").partial_fit(first(ROWS[:300]))
    model.partial_fit(csr(ROWS[300:370])).partial_fit(ROWS[370:395])
    model.partial_fit(sparse.coo_matrix(ROWS[395:])).remove(range(0, 400, 9))
    living = np.flatnonzero(np.arange(400) % 9)
    assert len(segments_of(model).parts) > 1
    for queries in (QUERIES, None):
        distances, places = oracle.kneighbors(ROWS[living], queries, 4, "cosine")
        actual = model.kneighbors(None if queries is None else csr(queries))
        assert_same(actual, (distances, living[places]))
    rows = model.get_rows([398, 1, 371, 1])
    assert sparse.issparse(rows) == (first is csr)
    assert_same([csr(rows).toarray()], [ROWS[[398, 1, 371, 1]]])


def test_a_model_stays_sparse_once_all_its_rows_have_gone(knn):
    model = knn(2).fit(hashed(ROWS)).remove(range(400))
    assert (model.kneighbors(hashed(QUERIES), allow_fewer=True)[1] == -1).all()
    distances, indices = oracle.kneighbors(ROWS, QUERIES, 2)
    actual = model.partial_fit(hashed(ROWS)).kneighbors(hashed(QUERIES))
    assert_same(actual, (distances, indices + 400))


def test_there_may_be_no_queries_and_no_values(knn):
    model = knn(2).fit(csr((5, 9)))
    assert model.kneighbors(csr((0, 9)))[1].shape == (0, 2)
    assert_same(model.kneighbors(csr((1, 9))), (np.zeros((1, 2)), np.array([[0, 1]])))


@pytest.mark.parametrize("metric", ["cosine", pytest.param("chebyshev", marks=pytest.mark.slow)])
def test_the_least_memory_holds_for_a_billion_columns(knn, metric):
    rng = np.random.default_rng(0)
    rows = csr(
        (rng.random(240_000), rng.integers(0, 3000, 240_000) * 2**18, np.arange(0, 240_001, 12)),
        (20_000, HASHED),
    )
    rows.sum_duplicates()
    queries = rows[:2]
    limit = minimum(lambda: knn(metric=metric, memory_limit=1).fit(rows))
    assert limit < 4e6

    def search(limit=limit):
        return knn(metric=metric, memory_limit=limit, copy=False).fit(rows).kneighbors(queries)

    assert scratch_bytes(search) <= limit
    assert_same(search(), search(None))


def test_sparse_queries_of_dense_rows_keep_the_limit(knn):
    model = knn(memory_limit="4MB").fit(np.random.default_rng(0).random((20, 1000)))
    queries = sparse.random_array((600, 1000), density=0.002, format="csr", random_state=0)
    assert scratch_bytes(lambda: model.kneighbors(queries)) <= 4e6


def test_threads_change_no_bit(knn, small_blocks, monkeypatch):
    monkeypatch.setattr("knn_accel.backends.numba.executor.TASK_COST", 1)
    model = knn(7, metric="cosine", n_jobs=3).fit(csr(ROWS))
    for queries in (QUERIES[:2], ROWS[:100]):
        assert_same(model.kneighbors(csr(queries)), oracle.kneighbors(ROWS, queries, 7, "cosine"))


def test_progress_is_shown_and_ctrl_c_stops_a_search(knn, interruptible, capsys):
    rows = sparse.random_array((30_000, 200), density=0.025, format="csr", random_state=0)
    model = knn(metric="minkowski", p=1.5, progress=True).fit(rows)
    before = model.kneighbors(rows[:2])
    assert "100%" in capsys.readouterr().err
    interruptible(0.1)
    with pytest.raises(KeyboardInterrupt):
        model.kneighbors(rows)  # 10¹⁰ powers
    assert_same(model.kneighbors(rows[:2]), before)


@pytest.mark.parametrize("metric", ["manhattan", "cosine", "jaccard"])
def test_the_drop_ins_search_sparse_rows_themselves(backend, metric):
    options = {"metric": metric, "backend": backend}
    model = neighbors.NearestNeighbors(**options).fit(csr(ROWS))
    assert model.backend_ == backend
    assert_same(model.kneighbors(csr(QUERIES)), oracle.kneighbors(ROWS, QUERIES, 5, metric))

    def results(X):
        graph = neighbors.KNeighborsTransformer(**options).fit_transform(X)
        lists = neighbors.RadiusNeighborsTransformer(radius=0.5, **options).fit_transform(X)
        outliers = neighbors.LocalOutlierFactor(40, **options).fit(X).negative_outlier_factor_
        votes = neighbors.KNeighborsClassifier(**options).fit(X, LABELS[:120]).predict_proba(X)
        own = neighbors.kneighbors_graph(X, 3, metric=metric, include_self=True)
        return graph.toarray(), lists.toarray(), outliers, votes, own.toarray()

    assert_same(results(sparse.csr_matrix(ROWS[:120])), results(ROWS[:120]))


def test_cuda_refuses_sparse_rows_and_auto_stays_on_the_cpu(monkeypatch):
    with pytest.raises(ValueError, match="backend='cuda' does not search sparse rows"):
        KNN(backend="cuda").fit(csr(ROWS))
    rows = SparseRows.of(estimator.read_rows(csr(ROWS), allow_empty=False))
    monkeypatch.setattr(auto, "LEAST_TERMS", 0)
    monkeypatch.setattr(auto, "_gpu_seconds", lambda *arguments: 0)
    job = auto.Load(rows, resolve_metric("cosine", 2), rows, 5, 1, None)
    assert auto.suits_gpu(job._replace(rows=Rows(ROWS)), False)
    assert not auto.suits_gpu(job, False)
