"""`spanning_tree` gives the edges of a plain dense algorithm."""

import _thread

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from knn_accel import KNN
from knn_accel.reductions import components

from .. import hard_inputs, oracle
from ..helpers import METRICS, assert_same, normal
from ..holes import holey
from ..index.test_large_jobs import minimum, scratch_bytes
from .test_metrics import COUNTING, table_for


def clumps(count=240, features=3, seed=0):
    """Tight clusters that are larger than a row's list, and a few outliers."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((count, features)) + 30 * normal(6, features)[np.arange(count) % 6]
    return rows * np.where(np.arange(count) % 50, 1, 1.5)[:, None]


@pytest.fixture
def outside_searches(monkeypatch):
    calls, among = [], components.Components.among
    monkeypatch.setattr(
        components.Components, "among", lambda *a, **k: calls.append(1) or among(*a, **k)
    )
    return calls


@pytest.mark.forced(methods=["tree", "folded"])
@pytest.mark.parametrize("min_samples", [1, 5, 45])
def test_clusters_are_joined_by_searches_outside_them(knn, outside_searches, min_samples):
    rows = clumps().round()
    assert_same(knn().fit(rows).spanning_tree(min_samples), oracle.spanning_tree(rows, min_samples))
    assert outside_searches


@pytest.mark.parametrize(("metric", "p"), [each for each in METRICS if each[0] != "inner_product"])
def test_every_distance_has_a_tree(knn, metric, p):
    rows = clumps(130)
    rows[::40] = 0
    found = knn(metric=metric, p=p).fit(rows).spanning_tree(3)
    assert_same(found, oracle.spanning_tree(rows, 3, metric, p))


@pytest.mark.parametrize("metric", [*COUNTING, "haversine", "nan_euclidean"])
def test_so_do_bits_places_and_rows_with_holes(knn, metric):
    rows = holey(90, 4, 0.6) if metric == "nan_euclidean" else table_for(metric, 90)
    weights, pairs = knn(metric=metric).fit(rows).spanning_tree(2)
    expected = oracle.spanning_tree(rows, 2, metric)
    assert_same([pairs], expected[1:])
    np.testing.assert_allclose(weights, expected[0], rtol=1e-12 * (metric == "haversine"))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", [name for name in hard_inputs.MAKERS if "underflow" not in name])
def test_hard_inputs(knn, name):
    rows = hard_inputs.make(name, 120, 1)[0]
    assert_same(knn().fit(rows).spanning_tree(4), oracle.spanning_tree(rows, 4))


@pytest.mark.cpu_only
@given(seed=st.integers(0, 2**32), count=st.integers(2, 90), levels=st.sampled_from([1, 2, 4, 99]))
@settings(max_examples=25)
def test_ties_follow_the_rule(knn, seed, count, levels):
    rng = np.random.default_rng(seed)
    rows = rng.integers(levels, size=(count, 2)) + 200 * rng.integers(3, size=(count, 1))
    min_samples = int(rng.integers(1, min(count, 40) + 1))
    assert_same(knn().fit(rows).spanning_tree(min_samples), oracle.spanning_tree(rows, min_samples))


@pytest.mark.cpu_only
def test_sparse_rows_that_share_few_columns(knn):
    rows = sparse.random_array((100, 300), density=0.005, format="csr", random_state=0)
    found = knn(metric="cosine").fit(rows).spanning_tree(2)
    assert_same(found, oracle.spanning_tree(rows.toarray(), 2, "cosine"))


@pytest.mark.parametrize("removed", [[7, 8], np.r_[0:400, 405]])
def test_the_tree_is_of_the_living_rows_under_their_own_indices(knn, removed):
    rows = clumps(520)[: 140 + len(removed)]
    model = knn().fit(rows[:-9]).partial_fit(rows[-9:]).remove(removed)
    living = np.delete(np.arange(len(rows)), removed)
    weights, pairs = oracle.spanning_tree(rows[living], 3)
    assert_same(model.spanning_tree(3), (weights, living[pairs]))


def test_what_has_no_tree_is_refused():
    assert [each.shape for each in KNN().fit([[0]]).spanning_tree()] == [(0,), (0, 2)]
    with pytest.raises(ValueError, match="min_samples=3 is more than the 2 rows"):
        KNN().fit([[0], [1]]).spanning_tree(3)
    with pytest.raises(ValueError, match="min_samples must be a positive integer"):
        KNN().fit([[0], [1]]).spanning_tree(0)
    with pytest.raises(ValueError, match="inner_product' is no distance"):
        KNN(metric="inner_product").fit([[0], [1]]).spanning_tree()


@pytest.mark.slow
def test_the_least_memory_limit_is_kept():
    rows = clumps(12_000)
    model = KNN(backend="numba", memory_limit="9MB").fit(rows)
    limit = minimum(lambda: model.spanning_tree(5))
    model.set_params(memory_limit=limit)
    assert scratch_bytes(lambda: model.spanning_tree(5)) <= limit < 2**23 + 500 * len(rows)


def test_progress_is_shown_and_ctrl_c_leaves_the_model_usable(capsys, monkeypatch, interruptible):
    model = KNN(progress=True).fit(clumps())
    with monkeypatch.context() as patch:
        patch.setattr(components.Components, "join", lambda *given: _thread.interrupt_main())
        with pytest.raises(KeyboardInterrupt):
            model.spanning_tree()
    assert_same(model.spanning_tree(), oracle.spanning_tree(clumps()))
    assert "239/239" in capsys.readouterr().err
