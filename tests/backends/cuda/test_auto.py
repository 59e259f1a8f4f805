"""When `backend="auto"` takes a GPU."""

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.core.rows import Rows
from knn_accel.index import auto, dispatch
from knn_accel.metrics import resolve_metric
from tests.helpers import assert_same, normal

MILLION = 10**6


def job(rows, features, queries, metric="euclidean", **changes):
    rows, queries = (Rows(np.broadcast_to(np.float32(0), (n, features))) for n in (rows, queries))
    return auto.Load(rows, resolve_metric(metric, 2), queries, 10, 8, None)._replace(**changes)


@pytest.mark.parametrize(
    ("work", "cold", "started"),
    [
        (job(MILLION, 128, 1), False, False),
        (job(MILLION, 128, 10_000), False, True),
        (job(MILLION, 128, MILLION), True, True),
        (job(MILLION, 128, MILLION, share=1e-3), False, False),
        (job(MILLION, 128, 50_000, "manhattan"), True, True),
        (job(MILLION, 3, MILLION), False, False),
        (job(MILLION, 2, 100 * MILLION, "haversine"), False, False),
        (job(30_000, 128, 50 * MILLION), True, True),
    ],
)
def test_the_job_decides_and_starting_cuda_counts(emulated, work, cold, started):
    assert auto.suits_gpu(work, False) == cold
    assert not dispatch.has_started("cuda")
    dispatch.load_backend("cuda")
    assert auto.suits_gpu(work, False) == started


def test_rows_leave_a_card_only_for_a_job_that_repays_it():
    assert auto.suits_gpu(job(MILLION, 128, 100), True)
    assert auto.suits_gpu(job(MILLION, 3, 100), True)
    assert not auto.suits_gpu(job(MILLION, 3, 10 * MILLION), True)
    assert not auto.suits_gpu(job(MILLION, 128, 100, memory_limit=10**8), False)


def test_a_model_goes_over_for_a_large_job_with_the_same_answers(emulated_cuda, monkeypatch):
    rows = normal(600, 12)
    model = KNN().fit(rows, groups=np.arange(600) % 100)
    expected = model.kneighbors(rows[:40])
    # The job is then worth a card, unless a filter leaves little of it.
    monkeypatch.setattr(auto, "LEAST_TERMS", 0)
    monkeypatch.setattr(auto, "CORE", auto.CORE._replace(product_term=2e5))
    model.set_params(n_jobs=1).kneighbors(rows[:40], 2, within=3)
    assert not dispatch.has_started("cuda")
    assert_same(model.kneighbors(rows[:40]), expected)
    assert model.backend_ == "cuda"


def test_rows_on_a_card_start_there(cuda):
    assert KNN().fit(cuda.xp.asarray(normal(50, 4))).backend_ == "cuda"
