"""CuPy arrays and PyTorch tensors come back as they went in."""

import pickle
import sys

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import resident, screens
from knn_accel.backends.cuda.records import REPORT
from knn_accel.index import dispatch
from tests import hard_inputs, oracle
from tests.helpers import assert_same, normal, run_python, segments_of

from . import fake_torch

ROWS, QUERIES, LABELS = normal(700, 19), normal(20, 19, seed=1), np.arange(700) % 3 * 5
EXPECTED = oracle.kneighbors(ROWS, QUERIES, 10)
REFERENCE = KNN(backend="numpy").fit(ROWS, LABELS)
TENSOR_DTYPES = ["float16", "bfloat16", "float32", "float64", "int64", "bool"]


def on_host(xp, arrays):
    assert all(type(each) is xp.ndarray for each in arrays)
    return [xp.asnumpy(each) for each in arrays]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
@pytest.mark.parametrize(
    "layout",
    [
        lambda xp, table: xp.asarray(table),
        lambda xp, table: xp.asarray(table.T.copy()).T,
        lambda xp, table: xp.asarray(np.repeat(table[::-1], 2, axis=1))[::-1, ::2],
    ],
    ids=["plain", "fortran", "strided"],
)
def test_cupy_in_gives_cupy_out(cuda, knn, layout, metric):
    model = knn(metric=metric).fit(layout(cuda.xp, ROWS))
    actual = on_host(cuda.xp, model.kneighbors(layout(cuda.xp, QUERIES)))
    assert_same(actual, oracle.kneighbors(ROWS, QUERIES, 10, metric))


def test_float32_subnormals_on_the_device_are_not_flushed(cuda, knn):
    rows, queries = hard_inputs.make("float32_subnormals", 300, 8)
    actual = knn().fit(cuda.xp.asarray(rows)).kneighbors(cuda.xp.asarray(queries))
    assert_same(on_host(cuda.xp, actual), oracle.kneighbors(rows, queries, 10))


def test_the_queries_decide_where_results_go(cuda, monkeypatch):
    monkeypatch.setattr(screens, "TENSOR_TERMS", 0)
    monkeypatch.setattr(resident, "LEAST_BATCH", 7)
    xp, expected = cuda.xp, [REFERENCE.predict(QUERIES), REFERENCE.predict_proba(QUERIES)]
    for backend in ("cuda", "numpy"):
        model = KNN(backend=backend).fit(xp.asarray(ROWS), xp.asarray(LABELS))
        assert_same(model.kneighbors(QUERIES), EXPECTED)
        queries = xp.asarray(QUERIES)
        assert_same(on_host(xp, [model.predict(queries), model.predict_proba(queries)]), expected)
        assert on_host(xp, model.kneighbors(queries[:0]))[1].shape == (0, 10)


def test_string_labels_return_on_the_host(cuda):
    model = KNN(1).fit(cuda.xp.asarray(ROWS[:2]), ["a", "b"])
    assert_same([model.predict(cuda.xp.asarray(ROWS[:2]))], [np.array(["a", "b"])])


def test_device_queries_and_results_never_visit_the_host(emulated):
    xp = dispatch.load_backend("cuda").xp
    model = KNN(weights="distance").fit(xp.asarray(ROWS), LABELS)
    emulated.downloaded = 0
    for method in (model.kneighbors, model.predict, model.predict_proba):
        method(xp.asarray(QUERIES))
    assert emulated.downloaded == 3 * len(QUERIES) * REPORT.itemsize


def spoiled(value):
    table = normal(30, 19).astype(np.float64)
    table[17, 1] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (spoiled(np.nan), "NaN, first in row 17"),
        (spoiled(-np.inf), "infinity, first in row 17"),
        (spoiled(1e200), "overflow float64"),
        (np.zeros((30, 19), complex), "real numbers"),
        (np.zeros(19), "Expected 2D"),
        (np.zeros((3, 0)), "one feature"),
    ],
)
def test_bad_device_tables_are_refused(cuda, table, message):
    model = KNN(backend="cuda").fit(cuda.xp.asarray(ROWS))
    for method in (model.fit, model.kneighbors):
        with pytest.raises((ValueError, TypeError), match=message):
            method(cuda.xp.asarray(table))


def test_a_device_is_chosen_by_number_or_by_the_rows(emulated):
    xp = dispatch.load_backend("cuda").xp
    with xp.cuda.Device(1):
        rows, queries = xp.asarray(ROWS), xp.asarray(QUERIES)
    for backend, table, name in [
        ("cuda:1", ROWS, "cuda:1"),
        ("cuda", rows, "cuda:1"),
        ("auto", rows, "cuda:1"),
        ("cuda:0", rows, "cuda"),
    ]:
        model = KNN(backend=backend).fit(table, LABELS)
        results = model.kneighbors(queries)
        assert (model.backend_, results[0].device.id, emulated.current) == (name, 1, 0)
        assert_same([model.predict(QUERIES)], [REFERENCE.predict(QUERIES)])
        with xp.cuda.Device(1):
            assert_same(on_host(xp, results), EXPECTED)


def test_a_model_fitted_on_a_gpu_opens_without_cupy(cuda, tmp_path):
    model = KNN(backend="cuda").fit(cuda.xp.asarray(ROWS), cuda.xp.asarray(LABELS))
    (tmp_path / "model").write_bytes(pickle.dumps((model, QUERIES)))
    script = """
        import pickle, sys, pytest
        sys.modules["cupy"] = None
        model, queries = pickle.load(open(sys.argv[1], "rb"))
        with pytest.raises(RuntimeError, match="CuPy is not installed"):
            model.predict(queries)
        print(model.set_params(backend="auto").predict(queries).tolist())
    """
    assert run_python(script, tmp_path / "model").strip() == str(model.predict(QUERIES).tolist())


@pytest.mark.parametrize("dtype", TENSOR_DTYPES)
@pytest.mark.parametrize("name", ["numpy", "numba", "cuda"])
def test_cpu_tensors_in_give_cpu_tensors_out(request, torch, name, dtype):
    if name == "cuda":
        request.getfixturevalue("cuda")
    table = (torch.from_numpy(ROWS) * 3).round(decimals=1).to(getattr(torch, dtype))
    table.requires_grad_(table.is_floating_point())
    plain = table.detach().double().numpy()
    model = KNN(backend=name).fit(table, torch.from_numpy(LABELS))
    results = (*model.kneighbors(table[:9]), model.predict(table[:9]))
    assert all(type(each) is torch.Tensor for each in results)
    reference = KNN(backend="numpy").fit(plain, LABELS)
    expected = (*oracle.kneighbors(plain, plain[:9], 10), reference.predict(plain[:9]))
    assert_same([each.numpy() for each in results], expected)


def test_a_cpu_tensor_can_be_borrowed_and_unusable_ones_are_refused(torch):
    assert np.shares_memory(
        segments_of(KNN(copy=False).fit(torch.from_numpy(ROWS))).rows.values, ROWS
    )
    with pytest.raises(TypeError, match="to_dense"):
        KNN().fit(torch.eye(3).to_sparse())
    with pytest.raises(TypeError, match="'meta' are not supported"):
        KNN().fit(torch.empty(3, 3, device="meta"))


def test_gpu_tensors_are_waited_for_under_a_per_thread_default_stream(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", fake_torch)
    xp = dispatch.load_backend("cuda").xp
    model, from_dlpack = KNN(backend="cuda").fit(ROWS), xp.from_dlpack

    def on_per_thread_stream(source):
        if isinstance(source, fake_torch.Tensor):
            source = source.__dlpack__(stream=fake_torch.PER_THREAD_STREAM)
        return from_dlpack(source)

    monkeypatch.setattr(xp, "from_dlpack", on_per_thread_stream)
    results = model.kneighbors(fake_torch.pending(xp, QUERIES, device=0))
    assert_same(on_host(xp, [each.array for each in results]), EXPECTED)


def test_gpu_tensors_cross_by_dlpack_on_their_own_device(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", fake_torch)
    xp = dispatch.load_backend("cuda").xp
    model = KNN().fit(fake_torch.pending(xp, ROWS, device=1))
    queries = fake_torch.pending(xp, QUERIES, device=1)
    emulated.downloaded = 0
    results = model.kneighbors(queries)
    assert emulated.downloaded == len(QUERIES) * REPORT.itemsize
    assert [(each.device.index, each.owned) for each in results] == [(1, True)] * 2
    with xp.cuda.Device(1):
        assert_same(on_host(xp, [each.array for each in results]), EXPECTED)


@pytest.mark.parametrize("dtype", TENSOR_DTYPES[:3])
def test_gpu_tensors_on_a_busy_stream_of_their_own(request, knn, torch, dtype):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs a GPU: pass --gpu")
    source = torch.from_numpy(ROWS).to("cuda", getattr(torch, dtype))
    plain = source.double().cpu().numpy()
    model = knn().fit(source, torch.from_numpy(LABELS).cuda())
    with torch.cuda.stream(torch.cuda.Stream()):
        queries = torch.zeros_like(source[:50])
        torch.cuda._sleep(200_000_000)  # the queries are still zero when the search is called
        queries.copy_(source[:50]).requires_grad_()
        results = model.kneighbors(queries)
        assert all(each.device == source.device for each in results)
        assert_same(
            [each.cpu().numpy() for each in results], oracle.kneighbors(plain, plain[:50], 10)
        )


def test_score_sweep_and_save_take_device_arrays(cuda, tmp_path):
    rows, labels, weights = map(cuda.xp.asarray, (ROWS, LABELS, LABELS + 1.0))
    model = KNN().fit(rows, labels)
    assert model.score(rows, labels, weights) == REFERENCE.score(ROWS, LABELS, LABELS + 1.0)
    assert model.sweep(rows, labels).scores == REFERENCE.sweep(ROWS, LABELS).scores
    model.save(tmp_path / "model")
    assert_same(KNN.load(tmp_path / "model").kneighbors(QUERIES), EXPECTED)


def test_rows_on_the_device_are_copied_there_unless_they_are_borrowed(cuda):
    rows = cuda.xp.asarray(ROWS)
    assert segments_of(KNN(backend="cuda", copy=False).fit(rows)).rows.values is rows
    model = KNN(backend="cuda").fit(rows)
    rows[...] = 0
    assert segments_of(model).rows.device == 0
    assert_same(model.kneighbors(QUERIES), oracle.kneighbors(ROWS, QUERIES, 10))
