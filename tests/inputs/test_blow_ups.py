"""Small inputs that must not take much memory, and large results that are refused at once."""

import sys
import tracemalloc

import numpy as np
import pytest

from knn_accel import KNN, KNNRegressor

from ..helpers import assert_same, normal, run_python

pytestmark = pytest.mark.cpu_only

COUNT, LONG = 20_000, "x" * 10_000
ROWS = normal(COUNT, 2)
NAMES = [f"n{i}" for i in range(COUNT)]
WITH_LONG = [*NAMES[:-1], LONG]
# One string as wide as LONG for each row would take 800 MB.
LITTLE = 30e6


def peak_of(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_polars(names):
    return pytest.importorskip("polars").Series(names)


@pytest.mark.parametrize("container", [list, in_polars])
@pytest.mark.parametrize("name", ["y", "groups", "ids"])
def test_one_long_label_takes_only_its_own_length(name, container, tmp_path):
    labels = container(WITH_LONG)

    def job():
        KNN(1, backend="numpy").fit(ROWS, **{name: labels}).save(tmp_path / "model")
        return getattr(KNN.load(tmp_path / "model").lookup(), {"y": "labels"}.get(name, name))

    found, peak = peak_of(job)
    assert (found.tolist(), peak < LITTLE) == (WITH_LONG, True)


@pytest.mark.parametrize("keys", [[LONG] * 2, np.array([LONG, "n5"]), ["n1", LONG]])
def test_a_long_key_or_a_long_new_group_widens_no_other(keys):
    model = KNN(1, backend="numpy").fit(ROWS, groups=NAMES)

    def job():
        before = model.kneighbors(ROWS[:2], within=keys, allow_fewer=True)[1]
        model.partial_fit(ROWS[:1], groups=[LONG])
        return before, model.kneighbors(ROWS[:2], within=keys)[1]

    (before, after), peak = peak_of(job)
    is_long = np.array(keys)[:, None] == LONG
    assert_same([before < 0, after == COUNT], [is_long, is_long])
    assert peak < LITTLE


@pytest.mark.parametrize("owner", [KNN, KNNRegressor])
def test_a_huge_k_costs_only_the_rows_that_there_are(owner, backend):
    huge, exact = (
        owner(k, weights="distance", backend=backend).fit(ROWS[:20], np.arange(20) % 3)
        for k in (30_000_000, 20)
    )
    expected = exact.predict(ROWS[20:60])
    found, peak = peak_of(lambda: huge.predict(ROWS[20:60], allow_fewer=True))
    assert_same([found], [expected])
    assert peak < LITTLE
    swept = huge.sweep(ROWS[20:60], expected, ks=[3, 20, 21, 10**7], allow_fewer=True).scores
    assert [swept[k, "distance"] == 1 for k in (3, 20, 21, 10**7)] == [False, True, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_a_result_that_cannot_fit_is_refused_at_once_with_its_size():
    script = r"""
        import resource, numpy as np, psutil, pytest
        from knn_accel import KNN
        rows = np.random.default_rng(0).standard_normal((1_000_000, 2))
        models = [KNN(backend=name).fit(rows, np.arange(len(rows))) for name in ("numba", "numpy")]
        models[0].kneighbors(rows[:99])
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        for model in models:
            with pytest.raises(MemoryError, match=r"would take 16\.0TB"):
                model.kneighbors(rows, len(rows))
            with pytest.raises(MemoryError, match=r"would take 8\.00TB"):
                model.predict_proba(rows)
            with pytest.raises(MemoryError, match=r"would take 16\.0TB"):
                model.kneighbors(rows[:1], 10**12, allow_fewer=True)
    """
    run_python(script)


@pytest.mark.parametrize(
    ("owner", "y"), [(KNN, ["b", "a", "b"]), (KNN, [2.0, 1.0, 2.0]), (KNNRegressor, ROWS[:3])]
)
def test_a_model_can_start_with_no_rows(owner, y, tmp_path):
    with pytest.raises(ValueError, match="call partial_fit instead"):
        owner(1).fit(ROWS[:0], y[:0])
    model = owner(1).partial_fit(ROWS[:0], y[:0], groups=[], ids=[])
    assert model.kneighbors(ROWS[:1], allow_fewer=True)[1].tolist() == [[-1]]
    model.save(tmp_path / "model")
    for each in (model, owner.load(tmp_path / "model")):
        each.partial_fit(ROWS[:3], y, groups=["g", "g", "h"], ids=["x", "y", "z"])
        assert_same([each.predict(ROWS[:3])], [owner(1).fit(ROWS[:3], y).predict(ROWS[:3])])
        assert each.lookup([2]).ids.tolist() == ["z"]


def test_n_neighbors_in_a_query_is_told_of_k():
    with pytest.raises(TypeError, match=r"kneighbors\(\) got .*'n_neighbors'. KNN calls it k"):
        KNN().fit(ROWS[:20]).kneighbors(n_neighbors=3)


def test_a_self_search_after_a_removal_does_not_copy_the_table():
    """Each row is at 0 from itself, which in float64 sets off the look for underflow."""
    rows = np.random.default_rng(0).random((2000, 1000))
    model = KNN(3, memory_limit="8MB", n_jobs=1).fit(rows).remove([0])
    model.kneighbors(rows[:500])
    assert peak_of(model.kneighbors)[1] < rows.nbytes / 2
