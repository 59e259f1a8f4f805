"""Uploads and downloads overlap the search, and no batch leaves the card waiting."""

import itertools

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import resident, screens, transfer
from knn_accel.backends.cuda.fused import FusedSearch
from knn_accel.backends.download import Download
from knn_accel.index import dispatch
from tests import oracle
from tests.helpers import assert_same, normal, searcher_of

from . import stand_in

BATCH = 10


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(screens, "TENSOR_TERMS", 0)
    monkeypatch.setattr(resident, "LEAST_BATCH", BATCH)


def test_a_block_is_queued_for_search_before_the_next_is_uploaded(emulated_cuda, monkeypatch):
    rows, queries = normal(300, 8), normal(100, 8, seed=1)
    model = KNN(backend="cuda").fit(rows)
    monkeypatch.setattr(resident, "HOST_BLOCK_QUERIES", 40)
    monkeypatch.setattr(transfer, "STAGING_BYTES", 8 * 4 * 9)  # the buffers are reused in a block
    monkeypatch.setattr(transfer, "SMALL_BYTES", 0)
    log = emulated_cuda.launches
    monkeypatch.setattr(stand_in.CURRENT_STREAM, "synchronize", lambda: log.append("wait"))
    copy = stand_in.ndarray.set
    monkeypatch.setattr(
        stand_in.ndarray, "set", lambda *a, **k: (log.append("copy"), copy(*a, **k))
    )
    log.clear()
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 10))
    events = "".join(name[0] for name in log if name in ("copy", "finish", "wait"))
    assert events == "cccccf" * 2 + "cccf"


def test_ctrl_c_ends_a_search_after_the_batches_in_hand_and_restores_the_device(
    emulated, small_batches
):
    def interrupt(distances):
        raise KeyboardInterrupt

    model = KNN(weights=interrupt, backend="cuda:1").fit(normal(50, 4), np.arange(50))
    emulated.launches.clear()
    with pytest.raises(KeyboardInterrupt):
        model.predict(normal(10 * BATCH, 4))
    assert (emulated.launches.count("full_pass"), emulated.current) == (2, 0)


def test_a_batch_is_downloaded_while_later_ones_are_searched(
    emulated_cuda, small_batches, monkeypatch
):
    rows, queries, log = normal(300, 8), normal(4 * BATCH, 8, seed=1), emulated_cuda.launches
    model, get = KNN(backend="cuda").fit(rows), stand_in.ndarray.get

    def logged(array, stream, **keywords):
        get(array, stream, **keywords)
        if stream is not stand_in.CURRENT_STREAM:
            log.append("start")
            stream.enqueue(lambda: log.append("end"))

    monkeypatch.setattr(stand_in.ndarray, "get", logged)
    log.clear()
    indices = model.kneighbors(queries, return_distance=False)
    assert_same([indices], oracle.kneighbors(rows, queries, 10)[1:])
    assert (
        "".join(name[0] for name in log if name in ("full_pass", "start", "end")) == "ffsfsefsesee"
    )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("classes", [[4, 7, 9], ["ash", "elm", "oak"]], ids=["numbers", "text"])
@pytest.mark.parametrize("on_card", [False, True])
def test_predict_drains_the_card_no_more_for_more_batches(
    emulated_cuda, small_batches, weights, classes, on_card
):
    rows, labels = np.repeat(normal(30, 5), 4, axis=0).astype(float), np.resize(classes, 120)
    cuda, drains = dispatch.load_backend("cuda"), []
    model = KNN(3, weights=weights, backend="cuda").fit(rows, labels)
    expected = KNN(3, weights=weights, backend="numpy").fit(rows, labels).predict(rows)
    for count in (1, 2 * BATCH, 6 * BATCH):
        queries = cuda.to_device(rows[:count]) if on_card else rows[:count]
        emulated_cuda.drains = 0
        predicted = model.predict(queries)
        drains.append(emulated_cuda.drains)
        assert_same([cuda.to_host(predicted)], [expected[:count]])
    assert drains[1] == drains[2] <= (4 if on_card else 0)


def test_many_batches_give_the_answers_of_one(cuda, small_batches):
    rows, labels = normal(3 * BATCH + 1, 5), np.resize(["ash", "elm", "oak"], 3 * BATCH + 1)
    ours, theirs = (KNN(3, backend=name).fit(rows, labels) for name in ("cuda", "numpy"))
    assert_same(ours.kneighbors(), theirs.kneighbors())
    for method in ("predict", "predict_proba"):
        assert_same(*([getattr(model, method)(rows)] for model in (ours, theirs)))


def test_a_download_that_is_abandoned_ends_before_its_memory_is_reused(emulated):
    download = Download(dispatch.load_backend("cuda").xp.full(3, 7.0), aside=True)
    buffer = download._buffer
    assert np.isnan(buffer).all()
    del download
    assert buffer.tolist() == [7, 7, 7]


@pytest.mark.parametrize("failing", [0, 1, 3])
def test_a_failed_allocation_in_any_batch_leaves_the_rows_on_the_card(
    emulated_cuda, small_batches, monkeypatch, failing
):
    rows, queries = normal(6000, 64), normal(4 * BATCH, 64, seed=1)
    model, begin, calls = KNN(backend="cuda").fit(rows), FusedSearch.begin, itertools.count()
    emulated_cuda.capacity = emulated_cuda.used + 2_000_000  # too little for a second copy

    def flaky(*arguments):
        if next(calls) in (failing, failing + 1, failing + 2):
            raise MemoryError
        return begin(*arguments)

    monkeypatch.setattr(FusedSearch, "begin", flaky)
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 10))
    assert searcher_of(model)._plan.resident
