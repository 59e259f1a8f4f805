"""Radius search at its limits: bad radii, memory, progress, and the methods that it reaches."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_accel import KNN
from knn_accel.index import radius_results as radius_module
from knn_accel.inputs.radii import resolve_radius
from knn_accel.metrics import resolve_metric

from ..helpers import assert_same, normal, searcher_of
from .test_large_jobs import scratch_bytes

pytestmark = pytest.mark.cpu_only


@given(radius=st.floats(0, allow_infinity=True), p=st.sampled_from([0.01, 0.5, 1.5, 2, 3, 500]))
def test_a_limit_is_the_greatest_rdist_within_the_radius(radius, p):
    metric = resolve_metric("minkowski", p)
    limit = resolve_radius([radius], metric, 1)
    with np.errstate(over="ignore"):
        assert metric.distances(np, limit) <= radius
        assert metric.distances(np, np.nextafter(limit, np.inf)) > radius or radius == np.inf


@pytest.mark.parametrize(
    ("radius", "message"),
    [
        (np.nan, "NaN"),
        (None, "None"),
        (-1e-300, "negative"),
        ([1, 2], r"shape \(2,\).* 3 queries"),
        ("1", "must be a number"),
        (10**400, "must be a number"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_bad_radius_is_refused(radius, message):
    with pytest.raises(ValueError, match=message):
        KNN().fit(normal(20, 4)).radius_neighbors(normal(3, 4), radius=radius)


def test_a_result_that_cannot_fit_is_refused_at_once_with_its_size():
    model = KNN().fit(normal(1_000_000, 2))
    with pytest.raises(MemoryError, match=r"1e\+12 neighbours.* 16.0TB"):
        model.radius_neighbors(radius=100)


def test_a_result_that_outgrows_its_estimate_is_refused_too(monkeypatch):
    monkeypatch.setattr(radius_module, "free_host_memory", lambda: 10**7)
    monkeypatch.setattr(radius_module, "refuse_hopeless", lambda *given: None)
    radii = np.full(6400, 99.0)
    with pytest.raises(MemoryError, match="would take"):
        KNN(memory_limit="200MB").fit(normal(5000, 2)).radius_neighbors(
            normal(6400, 2), radius=radii
        )


@pytest.mark.parametrize("large", [[0], range(0, 30_000, 938)], ids=["one", "evenly spread"])
def test_a_few_large_radii_among_many_of_zero_are_not_refused(monkeypatch, large):
    monkeypatch.setattr(radius_module, "free_host_memory", lambda: 10**8)
    rows, radii = normal(30_000, 2), np.zeros(30_000)
    # The first query of the sample too, whatever that is.
    radii[[*large, np.random.default_rng(0).choice(30_000, 32, replace=False)[0]]] = 99
    offsets = KNN().fit(rows).radius_neighbors(radius=radii)[2]
    assert_same([np.diff(offsets)], [np.where(radii > 0, 29_999, 0)])


def test_rows_that_the_filter_excludes_are_not_expected_in_the_result(knn, monkeypatch):
    monkeypatch.setattr(radius_module, "free_host_memory", lambda: 10**6)
    groups = np.arange(4000) % 4
    rows = normal(4000, 2) / 100 + 10 * groups[:, None]
    rows[0] = rows[1]
    offsets = knn().fit(rows, groups=groups).radius_neighbors(radius=1, outside=True)[2]
    assert np.diff(offsets).tolist() == [1000, *(groups[1:] == 1)]


@pytest.mark.parametrize("count_only", [False, True])
@pytest.mark.parametrize("only", [{}, {"where": np.arange(8000) % 2 == 0}], ids=["all", "half"])
@pytest.mark.slow
def test_the_memory_limit_holds_beside_the_result(knn, count_only, only):
    rows, queries = normal(8000, 12), normal(600, 12, seed=1)
    model = knn(memory_limit="6MB").fit(rows)

    def search(model=model):
        found = model.radius_neighbors(queries, radius=3.5, count_only=count_only, **only)
        return [found] if count_only else found

    assert scratch_bytes(search) <= 6e6
    assert_same(search(), search(knn().fit(rows)))


def test_progress_counts_the_queries(knn, capsys):
    knn(progress=True).fit(normal(200, 4)).radius_neighbors(radius=1)
    assert re.search(r"200/200 \[", capsys.readouterr().err)


def test_ctrl_c_stops_a_radius_search(knn, interruptible):
    rows = normal(40_000, 64)
    model = knn(metric="minkowski", p=1.5).fit(rows)
    model.radius_neighbors(rows[:30], radius=13)
    interruptible(0.3)
    with pytest.raises(KeyboardInterrupt):
        model.radius_neighbors(radius=13)  # 10¹¹ powers: a minute or more


def test_near_copies_among_noise_are_found_by_short_projections():
    rows = normal(20_000, 256)
    rows[1::50] = rows[::50] + normal(400, 256, seed=1) / 10
    model = KNN(metric="cosine", backend="numba").fit(rows)
    _, indices, offsets = model.radius_neighbors(radius=0.05)
    assert indices.tolist() == [i + (1, -1)[i % 50] for i in np.flatnonzero(np.diff(offsets))]
    assert len(indices) == 800
    assert searcher_of(model).planner.stages[0].method.projector.length <= 96


def test_queries_that_a_screen_gives_up_on_do_not_swell_its_log():
    rows = normal(40_000, 32)
    model = KNN(backend="numba", memory_limit="16MB").fit(rows)
    assert (
        scratch_bytes(lambda: [model.radius_neighbors(rows[:300], radius=12, count_only=True)])
        <= 16e6
    )
    radii = np.where(np.arange(300) % 50, 5, 12)
    expected = KNN(backend="numpy").fit(rows).radius_neighbors(rows[:300], radius=radii)
    assert_same(model.radius_neighbors(rows[:300], radius=radii), expected)
