"""Filters, updates and class weights: always the answer of a fresh fit on the eligible rows."""

import functools
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from sklearn.utils.class_weight import compute_class_weight

from knn_accel import KNN, KNNRegressor
from knn_accel.backends.narrowing import ALL_ROWS
from knn_accel.backends.numba.eligible_rows import SCANNED

from .. import hard_inputs, oracle
from ..backends.numba.forcing import FOR_ANY_QUERIES, force
from ..backends.ways import take_way
from ..helpers import METRICS, assert_same, searcher_of

ROWS, QUERIES = hard_inputs.make("decimal_grid", 600, 20)
LABELS = np.array(list("abc"))[np.arange(600) % 7 % 3]
# Groups are far from equal in size, and a row's nearest tend to be in its own.
GROUPS = (ROWS[:, :3].sum(axis=1) * 10).round().clip(1, 8) / 2
OWN = GROUPS[:20]
MASK = np.random.default_rng(0).random(600) < 0.6
FILTERS = {
    "where": ({"where": MASK}, MASK),
    "few": ({"where": np.arange(600) % 97 == 0}, np.arange(600) % 97 == 0),
    "within": ({"within": OWN}, OWN[:, None] == GROUPS),
    "one group": ({"within": 2.5}, GROUPS == 2.5),
    "outside": ({"outside": OWN}, OWN[:, None] != GROUPS),
    "unseen": ({"outside": [77] * 20}, True),
    "both": ({"where": MASK, "within": OWN.tolist()}, MASK & (OWN[:, None] == GROUPS)),
}


def check_filter(knn, name):
    (only, allowed), model = FILTERS[name], knn(5).fit(ROWS, LABELS, GROUPS)
    expected = oracle.eligible_neighbors(ROWS, QUERIES, 5, allowed)
    assert_same(model.kneighbors(QUERIES, **only), expected)
    assert_same([model.predict_proba(QUERIES, **only)], [oracle.tallies(*expected, LABELS)[1] / 5])
    inside = oracle.radius_neighbors(ROWS, QUERIES, 0.5, eligible=allowed)
    assert_same(model.radius_neighbors(QUERIES, radius=0.5, **only), inside)
    counts = model.radius_neighbors(QUERIES, radius=0.5, count_only=True, **only)
    assert_same([counts], [np.diff(inside[2])])


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("way", [ALL_ROWS, 0], ids=["all rows", "few rows"])
def test_a_filter_gives_the_neighbours_and_votes_of_the_eligible_rows(
    request, knn, monkeypatch, way, name
):
    """By searching all the rows, and by searching the eligible ones alone."""
    taken = take_way(monkeypatch, way)
    check_filter(knn, name)
    assert taken == (set() if "cuda-portable" in request.node.name else {way})


@pytest.mark.parametrize("name", FILTERS)
def test_a_scan_of_the_eligible_rows_gives_the_same(monkeypatch, always_screen, name):
    taken = take_way(monkeypatch, SCANNED)
    check_filter(functools.partial(KNN, backend="numba"), name)
    assert taken == {SCANNED}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("method", FOR_ANY_QUERIES)
def test_every_numba_method_tests_the_filter_itself(request, monkeypatch, method, name):
    take_way(monkeypatch, ALL_ROWS)
    force(method, request)
    check_filter(functools.partial(KNN, backend="numba"), name)


@pytest.mark.parametrize("groups", [3, 300, 70_000])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
def test_copies_give_their_first_eligible_rows_whatever_the_width_of_a_code(groups, metric):
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(70_000, 5))
    codes, queries = np.arange(70_000) % groups, np.vstack([np.zeros(5), rows[:5]])
    keys = np.array([0, 1, 2, groups - 1, 256 % groups, 65_536 % groups])
    model = KNN(4, metric=metric, backend="numba").fit(rows, groups=codes).remove(range(3, 40))
    living = (np.arange(70_000) < 3) | (np.arange(70_000) >= 40)
    expected = oracle.eligible_neighbors(
        rows, queries, 4, living & (keys[:, None] != codes), metric
    )
    assert_same(model.kneighbors(queries, outside=keys), expected)
    assert searcher_of(model).copies


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("side", ["within", "outside"])
def test_true_stands_for_each_rows_own_group(knn, metric, p, side):
    rows, groups, mask = ROWS[:150], np.arange(150) % 10, np.arange(150) % 7 > 0
    allowed = ((groups[:, None] == groups) == (side == "within")) & mask
    model = knn(4, metric=metric, p=p).fit(rows, groups=groups)
    expected = oracle.eligible_neighbors(rows, None, 4, allowed, metric, p)
    assert_same(model.kneighbors(where=mask, **{side: True}), expected)


def test_a_sweep_outside_the_own_group_leaves_one_group_out(knn):
    result = knn().fit(ROWS, LABELS, GROUPS).sweep(ks=[1, 6], outside=True)
    for k in (1, 6):
        right = 0
        for held in (group == GROUPS for group in set(GROUPS)):
            model = KNN(k, backend="numpy").fit(ROWS[~held], LABELS[~held])
            right += np.sum(model.predict(ROWS[held]) == LABELS[held])
        assert result.scores[k, "uniform"] == right / 600


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 0.3, "c": 2}, {"a": 0, "b": 0}])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_class_weight_multiplies_each_vote(knn, class_weight, weights):
    queries, classes = QUERIES + 0.013, np.unique(LABELS)
    model = knn(4, weights=weights).fit(ROWS, LABELS).set_params(class_weight=class_weight)
    factors = compute_class_weight(class_weight, classes=classes, y=LABELS)
    for only, allowed in [({}, True), FILTERS["where"]]:
        distances, indices = oracle.eligible_neighbors(ROWS, queries, 4, allowed)
        codes, votes, totals = np.searchsorted(classes, LABELS[indices]), np.zeros((20, 3)), 0
        for j in range(4):
            vote = (1 / distances[:, j] if weights == "distance" else 1) * factors[codes[:, j]]
            votes[np.arange(20), codes[:, j]] += vote
            totals = totals + vote[:, None]
        shares = np.divide(votes, totals, out=np.full((20, 3), 1 / 3), where=totals > 0)
        assert_same([model.predict_proba(queries, **only)], [shares])
        assert_same([model.predict(queries, **only)], [classes[votes.argmax(axis=1)]])
        swept = model.sweep(queries, LABELS[:20], ks=4, **only).best_score
        assert swept == model.score(queries, LABELS[:20], **only)


@pytest.mark.forced(methods=["tree", "int8-projections", "folded"])
@pytest.mark.slow
def test_any_history_of_updates_answers_as_a_fresh_fit(knn, backend, tmp_path):
    seeds = st.integers(0, 2**32).map(np.random.default_rng)

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model, self.alive = knn(2, class_weight="balanced"), np.empty(0, bool)
            self.rows, self.labels, self.groups = np.empty((0, 3)), np.empty(0, "U1"), np.arange(0)
            self.append(np.random.default_rng(0), 60, "f4")

        @rule(
            rng=seeds, count=st.sampled_from([1, 5, 70]), dtype=st.sampled_from(["f4", "f8", "u1"])
        )
        def append(self, rng, count, dtype):
            rows = (rng.integers(4, size=(count, 3)) * 1.1).astype(dtype)
            labels = rng.choice(rng.choice(["m", "a", "zz", "b", "q"], 2), count)
            groups = rng.integers(3, size=count)
            self.model.partial_fit(rows, labels, groups=groups)
            self.rows, self.alive = np.vstack([self.rows, rows]), np.r_[self.alive, [True] * count]
            self.labels, self.groups = np.r_[self.labels, labels], np.r_[self.groups, groups]
            rows[:] = 0  # the model has its own copy

        @rule(rng=seeds, share=st.sampled_from([0.05, 0.5, 1, "a class"]))
        def remove(self, rng, share):
            chosen = (
                self.labels == self.labels[-1]
                if share == "a class"
                else rng.random(len(self.alive)) < share
            )
            self.model.remove(rng.permutation(np.flatnonzero(chosen & self.alive)))
            self.alive &= ~chosen

        @rule(how=st.sampled_from(["file", "mapped", "pickle"]))
        def store(self, how):
            if how == "pickle":
                self.model = pickle.loads(pickle.dumps(self.model))
            else:
                self.model.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.knn")
                self.model = KNN.load(path, mmap=how == "mapped")

        @rule(rng=seeds)
        def search_under_a_filter(self, rng):
            mask, keys = rng.random(len(self.alive)) < 0.7, rng.integers(3, size=4)
            allowed = mask & self.alive & (keys[:, None] != self.groups)
            if allowed.sum(axis=1).min() < 2:
                with pytest.raises(ValueError, match=r"eligible rows|n_samples=[01]\b"):
                    self.model.kneighbors(self.rows[:4], where=mask, outside=keys)
            else:
                actual = self.model.kneighbors(self.rows[:4], where=mask, outside=keys)
                assert_same(actual, oracle.eligible_neighbors(self.rows, self.rows[:4], 2, allowed))

        @invariant()
        def agrees(self):
            ids, queries = np.flatnonzero(self.alive), self.rows[:5] + 0.1
            expected = oracle.radius_neighbors(self.rows, queries, 1.5, eligible=self.alive)
            assert_same(self.model.radius_neighbors(queries, radius=1.5), expected)
            np.testing.assert_array_equal(self.model.get_rows(ids), self.rows[ids])
            if len(ids) > 2:
                fresh = KNN(2, class_weight="balanced", backend="numpy").fit(
                    self.rows[ids], self.labels[ids]
                )
                distances, indices = fresh.kneighbors()
                assert_same(self.model.kneighbors(), (distances, ids[indices]))
                assert_same([self.model.predict_proba(queries)], [fresh.predict_proba(queries)])
                assert self.model.classes_.tolist() == fresh.classes_.tolist()
                assert self.model.score() == fresh.score()

    examples = 2 if backend == "cuda" else 20  # an emulated GPU is slow
    run_state_machine_as_test(
        History, settings=settings(max_examples=examples, stateful_step_count=12)
    )


@pytest.mark.parametrize("name", ["where", "within", "outside"])
def test_a_filter_of_none_is_refused(name):
    rows, y = np.eye(6), np.arange(6) % 2
    classifier, regressor = (make(1).fit(rows, y, groups=y) for make in (KNN, KNNRegressor))
    calls = [classifier.predict_proba, functools.partial(classifier.radius_neighbors, radius=1)]
    for model in (classifier, regressor):
        calls += [model.kneighbors, model.predict, model.score, model.sweep]
    for call in calls:
        with pytest.raises(ValueError, match=f"{name}=None is not a filter"):
            call(**{name: None})
