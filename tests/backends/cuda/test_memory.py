"""Device memory: the limit, slabs, and a card that fills up."""

import numpy as np
import pytest

from knn_accel.backends.cuda import searcher
from tests import hard_inputs, oracle
from tests.helpers import assert_same, normal

pytestmark = pytest.mark.slow


@pytest.fixture
def machine(request, backend):
    """The emulated machine, whose memory is counted to the byte, under either path."""
    if request.config.getoption("--gpu"):
        pytest.skip("reads the emulator's counters")
    return request.getfixturevalue("emulated")


def tied_rows(count, features=64):
    """Copies of a row lie in different slabs."""
    return normal(count // 3, features).astype(np.float64)[np.arange(count) % (count // 3)]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_rows_larger_than_the_limit_stream_in_slabs(knn, metric):
    rows, queries = tied_rows(9000), normal(7, 64, seed=1)
    model = knn(metric=metric, memory_limit="3MB").fit(rows)
    assert rows.nbytes > 3e6
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 10, metric))


def test_slabs_may_be_shorter_than_k(knn, monkeypatch):
    monkeypatch.setattr(searcher, "MOST_SLAB_ROWS", 7)
    rows, _ = hard_inputs.make("binary", 30, 0)
    assert_same(knn(20).fit(rows).kneighbors(), oracle.kneighbors(rows, None, 20))


@pytest.mark.parametrize(
    ("rows", "queries", "k", "metric"),
    [
        (normal(12_000, 64), 40, 10, "cosine"),
        (normal(300, 8), 2500, 30, "euclidean"),
        (np.ones((20_000, 4)), 20, 10, "euclidean"),
        (normal(3000, 16), 70, 200, "manhattan"),
        (normal(900, 200), 300, 1, "inner_product"),
    ],
    ids=["many rows", "many queries", "all ties", "large k", "wide"],
)
def test_the_limit_caps_device_memory(machine, knn, rows, queries, k, metric):
    limit, before = 3_000_000, machine.used
    model = knn(k, metric=metric, weights="softmax", memory_limit=limit)
    model.fit(rows, np.arange(len(rows)) % 5).predict(normal(queries, rows.shape[1]))
    assert limit / 20 < machine.peak - before <= limit


def test_rows_larger_than_the_card_need_no_limit(machine, knn):
    rows, queries = tied_rows(12_000), normal(5, 64, seed=1)
    machine.capacity = machine.used + rows.nbytes // 2
    assert_same(knn().fit(rows).kneighbors(queries), oracle.kneighbors(rows, queries, 10))


def test_the_search_shrinks_when_the_card_fills_after_the_fit(machine, knn):
    rows, queries = normal(6000, 32), normal(400, 32, seed=1)
    model = knn().fit(rows)
    machine.capacity = machine.used + 2_000_000
    assert_same(model.kneighbors(queries), oracle.kneighbors(rows, queries, 10))
    machine.capacity = 0
    with pytest.raises(MemoryError):
        model.kneighbors(queries)
    machine.capacity = 2**30
    assert_same(model.kneighbors(queries[:3]), oracle.kneighbors(rows, queries[:3], 10))
