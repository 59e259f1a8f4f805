"""Which method answers, and when one is built. Nothing here is timed: costs are counted."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.numba.prune import tree
from knn_accel.backends.numba.screen import pairs
from knn_accel.core.request import Budget, Request
from knn_accel.core.rows import Rows
from tests import oracle
from tests.helpers import assert_same, normal, searcher_of

from .forcing import force
from .searches import answered_by, new_searcher, trace, traced, with_statistics


def plane(count, features=8, seed=0):
    return normal(count, 2, seed=seed) @ normal(2, features, seed=9)


def walks(count, seed=0):
    return normal(count, 128, seed=seed).cumsum(axis=1)


@pytest.mark.parametrize(
    ("make", "metric", "expected"),
    [
        (plane, "euclidean", "tree"),
        (plane, "cosine", "tree"),
        (lambda count, seed: plane(count, 40, seed), "manhattan", "tree"),
        (walks, "euclidean", "projections"),
        (walks, "cosine", "projections"),
        (lambda count, seed: normal(count, 16, seed=seed), "euclidean", "int8 scan"),
        (lambda count, seed: normal(count, 128, seed=seed), "cosine", "int8 scan"),
    ],
)
def test_the_structure_of_the_rows_picks_the_method_and_not_their_width(make, metric, expected):
    statistics = traced(make(30_000, seed=0), make(6000, seed=1), 5, metric)
    assert answered_by(statistics, expected) >= 5900


def test_a_tree_is_built_once_small_batches_have_added_up():
    searcher, queries = new_searcher(plane(50_000)), plane(20, seed=1)
    assert not answered_by(trace(searcher, queries, 5), "tree")
    for _ in range(300):
        searcher.expect(Request(Rows(queries), 5), 2)
    assert answered_by(trace(searcher, queries, 5), "tree") == 20


def test_a_method_that_keeps_losing_is_passed_over_until_it_wins_again():
    rows = normal(40_000, 12)
    rows[:, 2:] *= rows[:, :1] > -2  # a few rows form a plane, and the rest are noise
    flat = np.flatnonzero(rows[:, 0] < -2.5)
    near, noise = rows[np.resize(flat, 6000)], normal(3000, 12, seed=1) * 3
    noise[:, 0] = abs(noise[:, 0])
    searcher = new_searcher(rows, "manhattan")
    assert answered_by(trace(searcher, near, 3, "manhattan"), "tree") == 6000
    trace(searcher, noise, 3, "manhattan")
    assert trace(searcher, noise, 3, "manhattan")[0].admitted < 50
    assert answered_by(trace(searcher, near, 3, "manhattan"), "tree") == 6000


def test_after_one_screen_fails_the_next_tries_only_a_few_queries():
    corners = np.eye(1600, dtype=np.float32)
    first, second, last = traced(corners[:800], corners[800:], 5, "euclidean")
    assert (first.answered, last.method) == (0, "exhaustive")
    assert second.admitted < 20


def test_threads_that_ask_at_once_build_one_tree(monkeypatch):
    builds, build = [], tree._build
    monkeypatch.setattr(tree, "_build", lambda *given: builds.append(0) or build(*given))
    rows, queries = plane(60_000), plane(4000, seed=1)
    model = KNN(backend="numba").fit(rows)
    expected = oracle.kneighbors_of_many(rows, queries[:50], 10)
    with ThreadPoolExecutor(6) as pool:
        for distances, indices in pool.map(model.kneighbors, [queries] * 12):
            assert_same((distances[:50], indices[:50]), expected)
    assert len(builds) == 1


@pytest.mark.parametrize(
    ("make", "megabytes", "built"),
    [(plane, 2, False), (plane, 12, True), (walks, 8, False), (walks, 80, True)],
)
def test_nothing_is_built_that_would_pass_the_memory_limit(make, megabytes, built):
    rows, queries = make(60_000), make(6000, seed=1)
    KNN(3, backend="numba").fit(rows).kneighbors(queries)  # building routines allocates too
    tracemalloc.start()
    model = KNN(3, backend="numba", memory_limit=megabytes * 10**6, copy=False).fit(rows)
    results = model.kneighbors(queries)
    peak = tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in results)
    tracemalloc.stop()
    assert peak <= megabytes * 10**6
    assert ("scan" not in searcher_of(model).planner.stages[0].method.name) == built


@pytest.mark.parametrize(
    "rows",
    [
        np.ones((30_000, 20)),
        normal(5, 64)[np.arange(30_000) % 5],
        normal(30_000, 64) * (np.arange(30_000) % 3 > 0)[:, None],
        np.random.default_rng(0).integers(3, size=(30_000, 3)),
    ],
    ids=["identical", "five rows", "zero rows", "ratings"],
)
def test_copies_are_rechecked_once_for_all(rows):
    statistics = traced(rows, rows[:100] + np.float32(0.01), 10)
    assert sum(each.rechecks for each in statistics) <= 60 * 100


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_zero_queries_are_answered_without_a_search(metric):
    searcher = new_searcher(normal(5000, 30), metric)
    (_, indices, _), statistics = with_statistics(searcher, Request(Rows(np.zeros((50, 30))), 4))
    assert (indices.tolist(), statistics) == ([[0, 1, 2, 3]] * 50, [])


def test_a_query_looks_past_a_mass_of_ties_for_the_few_rows_that_are_nearer():
    table = np.zeros((20_100, 600), np.float32)
    words = np.random.default_rng(0).integers(300, size=(20_100, 2)) + np.array([0, 300])
    np.put_along_axis(table, words, 1, axis=1)
    statistics = traced(table[100:], table[:100], 10)
    assert answered_by(statistics, "int8 scan") == 100
    assert sum(each.rechecks for each in statistics) < 300 * 100


def test_ties_among_few_rows_go_from_packets_straight_to_the_exact_formula():
    rows, queries = np.split(np.random.default_rng(0).random((20_200, 7)) < 0.02, [200])
    assert {each.method for each in traced(rows, queries, 1)} == {"packets", "exhaustive"}


def test_rows_too_wide_for_the_cache_do_not_go_in_packets():
    rows, queries = np.split(normal(1400, 1400), [400])
    assert answered_by(traced(rows, queries, 45, "cosine"), "exhaustive") == 1000


def test_a_few_queries_find_out_that_a_screen_fails(monkeypatch):
    """All rows are equally far apart."""
    monkeypatch.setattr("knn_accel.backends.numba.stages.PROBED_COST", 0)
    rows = np.linalg.qr(normal(700, 700))[0]
    statistics = traced(rows[100:], rows[:100], 5)
    assert [each.admitted for each in statistics if each.method == "int8 scan"] == [12]
    assert answered_by(statistics, "exhaustive") == 100


@pytest.mark.parametrize("steps", [10**6, 0], ids=["answered", "given up"])
def test_a_brief_search_needs_no_executor_unless_its_method_gives_up(request, monkeypatch, steps):
    force("tree", request)
    rows, queries = np.split(normal(9003, 12), [9000])
    searcher, executors = new_searcher(rows, "euclidean"), []
    searcher.expect(Request(Rows(queries), 4), 1)
    new_executor = searcher.new_executor
    monkeypatch.setattr(
        searcher, "new_executor", lambda *a: executors.append(a) or new_executor(*a)
    )
    for allowed in (10**6, steps):
        searcher.planner.stages[0].method.steps = allowed
        (found,) = searcher.search(Request(Rows(queries), 4), Budget(1, 10, 0))
        assert_same([found.lists.indices], oracle.kneighbors(rows, queries, 4)[1:])
    assert len(executors) == (not steps)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan"])
@pytest.mark.parametrize("length", [None, 12], ids=["usual lists", "short lists"])
def test_a_self_search_screens_each_pair_once(request, monkeypatch, metric, length):
    force("pairs", request)
    if length:
        monkeypatch.setattr(pairs, "list_length", lambda k, rechecks: length)
    rows, advances = normal(4000, 24), []
    rows[7] *= 1e20  # wild
    searcher = new_searcher(rows, metric)
    (found,) = searcher.search(Request(Rows(rows), 6), Budget(2, 4000, 0, advances.append))
    assert sum(advances) == 4000
    assert searcher.answered[pairs.NAME] > (3800 if length is None else 100)
    assert_same(found.lists.arrays, searcher.find(Request(Rows(rows), 6), 0, 2).arrays)


@pytest.mark.parametrize("step", ["guess", "recheck"])
def test_a_costly_step_of_a_self_search_takes_few_rows_at_a_time(request, monkeypatch, step):
    """Ctrl-C waits for a kernel call, and these steps make one for each block."""
    force("pairs", request)
    monkeypatch.setattr(pairs, "CALL_COST", 1.0)
    run_step, sizes = getattr(pairs.PairSearch, step), []

    def watched(search, block, cancelled):
        sizes.append(block.stop - block.start)
        return run_step(search, block, cancelled)

    monkeypatch.setattr(pairs.PairSearch, step, watched)
    rows = normal(4000, 24)
    searcher = new_searcher(rows)
    (found,) = searcher.search(Request(Rows(rows), 6), Budget(2, 4000, 0, lambda done: None))
    assert sum(sizes) == 4000
    assert max(sizes) == searcher.planner.stages[0].method.tile.height
    assert_same(found.lists.arrays, searcher.find(Request(Rows(rows), 6), 0, 2).arrays)


def test_pairs_are_chosen_for_many_wide_rows_and_not_for_few():
    wide = new_searcher(normal(60_000, 256)).planner.stages[0].method
    assert pairs.saves_time(wide, 11, 60, 2)
    assert not pairs.saves_time(new_searcher(normal(3000, 16)).planner.stages[0].method, 11, 15, 2)
