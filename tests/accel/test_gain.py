"""Which calls are worth taking from scikit-learn."""

import pytest
from sklearn import neighbors

from knn_accel.accel import borrowed, gain
from knn_accel.accel.tree_cost import distances_needed
from knn_accel.index.settings import Settings

from ..holes import holey
from .jobs import QUERIES, nearest, outcome

pytestmark = pytest.mark.cpu_only


def test_small_jobs_are_declined_before_their_queries_are_read(accelerated, monkeypatch):
    accelerated(lambda: None)  # whose first check of scikit-learn does read rows
    monkeypatch.setattr(borrowed.Borrowed, "of_table", None)
    routes = accelerated(lambda: (nearest().kneighbors(), nearest().radius_neighbors(QUERIES[:1])))
    assert {route.reason for route in routes[1]} == {gain.TOO_SMALL}


def test_a_declined_search_is_not_offered_again_from_its_threads(accelerated):
    model = neighbors.NearestNeighbors(algorithm="kd_tree", n_jobs=2).fit(holey(300, 2, share=0))
    (route,) = accelerated(lambda: model.kneighbors(n_neighbors=3))[1]
    assert (route.call, route.reason) == ("NearestNeighbors.kneighbors", gain.TOO_SMALL)


def test_a_tree_is_not_probed_for_a_search_that_could_never_repay_loading(accelerated, monkeypatch):
    accelerated(lambda: None)
    monkeypatch.setattr(gain, "WARMTH", gain.Warmth())
    monkeypatch.setattr(borrowed, "distances_needed", None)
    model = nearest(holey(1500, 6, share=0))
    (route,) = accelerated(lambda: model.kneighbors(n_neighbors=3))[1]
    assert route.reason == "too small to make up for loading"


def test_long_lists_of_wide_rows_are_left_to_scikit_learn(accelerated, monkeypatch):
    monkeypatch.setattr(gain, "PATIENCE", 0)
    model = neighbors.NearestNeighbors(metric="cosine").fit(holey(1500, 200, share=0))
    (short,) = accelerated(lambda: model.kneighbors(n_neighbors=5))[1]
    (long,) = accelerated(lambda: model.kneighbors(n_neighbors=300))[1]
    assert (short.reason, long.reason) == ("", gain.TOO_SMALL)


def test_few_wide_rows_are_left_where_a_failure_of_int8_would_lose(accelerated, monkeypatch):
    monkeypatch.setattr(gain, "PATIENCE", 0)
    monkeypatch.setattr(Settings, "threads", 2)
    rows = holey(1000, 2000, share=0)

    def reason(dtype):
        model = neighbors.NearestNeighbors(metric="cosine").fit(rows.astype(dtype))
        (route,) = accelerated(lambda: model.kneighbors(n_neighbors=1))[1]
        return route.reason

    assert (reason("float64"), reason("float32")) == ("", gain.TOO_SMALL)


def test_long_lists_by_radius_are_left_to_the_tree_that_copies_them(accelerated, monkeypatch):
    monkeypatch.setattr(gain, "PATIENCE", 0)
    model = nearest(holey(3000, 6, share=0))
    (short,) = accelerated(lambda: model.radius_neighbors(radius=1))[1]
    (long,) = accelerated(lambda: model.radius_neighbors(radius=3))[1]
    assert (short.reason, long.reason) == ("", gain.TOO_SMALL)


@pytest.mark.parametrize("rows", [30, 3000, 40_000])
@pytest.mark.parametrize("kind", [neighbors.KDTree, neighbors.BallTree])
def test_a_walk_counts_the_rows_that_the_tree_itself_measures(kind, rows):
    table = holey(rows + 8, 3, share=0)
    tree, queries = kind(table[8:]), table[:8]
    tree.reset_n_calls()
    tree.query_radius(queries, 0.05)
    needed = len(queries) * distances_needed(tree, queries, 0.05)
    # A ball tree also measures centres, and may pass over a ball that reaches beyond its parent.
    assert needed == pytest.approx(tree.get_n_calls(), rel=0 if kind is neighbors.KDTree else 0.3)


def test_many_searches_make_up_for_loading_together():
    warmth, declined = gain.Warmth(), 0
    each = gain.LOADING / 10
    while not warmth.kinds:
        declined += isinstance(outcome(lambda: warmth.require_repaid("kind", each, 0))[0], str)
    assert declined * each == pytest.approx(gain.PATIENCE * (gain.LOADING + gain.ROUTINES))
    gain.Warmth().require_repaid("kind", 100 * each, 0)
