"""`search` and `upsert`."""

import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from knn_accel import KNN, KNNRegressor
from knn_accel.index.index import Index

from .. import oracle
from ..helpers import assert_same, normal

ROWS, QUERIES = normal(200, 4), normal(15, 4, seed=1)
LABELS, GROUPS = np.array(list("abc"))[np.arange(200) % 3], np.arange(200) % 7
IDS, TARGETS = np.arange(200) * 10, normal(200, 2, seed=2)


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
@pytest.mark.parametrize("scope", [{}, {"within": 2, "radius": 1.2, "allow_fewer": True}])
def test_one_search_gives_the_model_s_own_answers(backend, monkeypatch, weights, scope):
    options = {"weights": weights, "backend": backend}
    model = KNN(4, class_weight={"a": 2}, **options).fit(ROWS, LABELS, GROUPS, IDS).remove([0, 9])
    regressor = KNNRegressor(4, **options).fit(ROWS, TARGETS, GROUPS)
    expected = [*model.kneighbors(QUERIES, **scope), model.predict_proba(QUERIES, **scope)]
    expected += [
        model.predict(QUERIES, outlier_label="-", **scope),
        regressor.predict(QUERIES, **scope),
    ]
    known = model.lookup(expected[1])
    found, means = model.search(QUERIES, **scope), regressor.search(QUERIES, **scope)

    monkeypatch.delattr(Index, "search")
    model.class_weight["a"] = 0
    model.set_params(weights="uniform").remove(np.arange(10, 200))
    actual = [found.distances.copy(), found.indices.copy()]
    found.distances[:], found.indices[:] = 0, 0
    actual += [found.predict_proba(), found.predict(outlier_label="-"), means.predict()]
    assert_same(actual, expected)
    for name in ("ids", "labels", "groups"):
        assert getattr(found, name).tolist() == getattr(known, name).tolist()
    assert (means.ids, means.labels.shape) == (None, (15, 4, 2))


def test_a_result_has_a_table_and_a_readable_form():
    pytest.importorskip("pandas")
    model = KNN(3).fit(
        [[0], [1], [8]], ["007", "=1", "x"], ids=[5, 6, 7], attributes={"rank": [9, 8, 7]}
    )
    found = model.search([[0], [4], [9]], radius=1, allow_fewer=True)
    assert found.to_frame().to_dict("list") == {
        "query": [0, 0, 2],
        "rank": [0, 1, 0],
        "index": [0, 1, 2],
        "distance": [0, 1, 1],
        "id": [5, 6, 7],
        "label": ["007", "=1", "x"],
        "attribute_rank": [9, 8, 7],
    }
    assert repr(found).splitlines()[1:] == ["  0: 5 at 0, 6 at 1", "  1: none", "  2: 7 at 1"]
    with pytest.raises(ValueError, match="Query 1 has no neighbours"):
        found.predict()


def test_a_result_of_tensors_is_tensors(torch):
    found = KNN(2).fit(ROWS, GROUPS, LABELS, IDS).search(torch.from_numpy(QUERIES))
    parts = found.distances, found.indices, found.ids, found.predict(), found.predict_proba()
    assert ({type(each) for each in parts}, type(found.groups)) == ({torch.Tensor}, np.ndarray)


def test_what_a_model_cannot_give_is_an_error():
    with pytest.raises(ValueError, match="without labels"):
        KNN().fit(ROWS).search(QUERIES).predict()
    with pytest.raises(TypeError, match="regressor has no predict_proba"):
        KNNRegressor().fit(ROWS, TARGETS).search().predict_proba()


@pytest.mark.parametrize(
    "change",
    [
        {"X": [[np.nan] * 4] * 2},
        {"y": [1, 2]},
        {"ids": [10, 10]},
        {"ids": ["a", "b"]},
        {"ids": None},
        {"groups": [1, 2]},
    ],
)
def test_a_failed_upsert_changes_nothing(change):
    model = KNN(3).fit(ROWS, LABELS, ids=IDS)
    before = model._index
    with pytest.raises((TypeError, ValueError)):
        model.upsert(**{"X": ROWS[:2], "y": ["a", "z"], "ids": [10, 5]} | change)
    assert model._index is before
    assert model.upsert(ROWS[:2], ["a", "z"], ids=[10, 5]).lookup(ids=5).labels == "z"


def test_no_query_sees_a_row_missing_or_twice():
    model, done = KNN(20).fit(ROWS[:20], ids=range(20)), threading.Event()

    def replace_rows():
        for step in range(300):
            model.upsert(ROWS[step % 99 :][:3], ids=(step + np.arange(3)) % 20)
        done.set()

    threading.Thread(target=replace_rows).start()
    while not done.is_set():
        assert sorted(model.search(QUERIES[:1]).ids[0]) == list(range(20))


def test_a_model_that_replaces_its_rows_for_ever_stays_flat():
    model, ids = KNN(backend="numpy"), np.array([f"row {i}" for i in range(200)])

    def held_after(rounds):
        for step in range(rounds):
            some = slice(step % 4 * 50, step % 4 * 50 + 50)
            days = {"day": np.full(50, step)}
            model.upsert(ROWS[some], LABELS[some], np.full(50, step), ids[some], days)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(400), held_after(400)
    finally:
        tracemalloc.stop()
    assert late - early < 150_000  # an entry for each row ever given would take 2 MB
    assert model.lookup(ids="row 199").indices == 800 * 50 - 1


@pytest.mark.forced(methods=["tree"])
@pytest.mark.slow
def test_any_mix_of_updates_and_searches_agrees_with_the_oracle(
    knn, backend, tmp_path, monkeypatch
):
    monkeypatch.setattr("knn_accel.index.index.SPARE_INDICES", 0)
    seeds = st.integers(0, 2**32).map(np.random.default_rng)

    class Service(RuleBasedStateMachine):
        """It keeps every row that was ever given, at its index."""

        def __init__(self):
            super().__init__()
            self.model, self.earlier = knn(2), None
            self.rows, self.alive = np.empty((0, 3)), np.empty(0, bool)
            self.ids = self.days = np.arange(0)
            self.upsert(np.random.default_rng(0), 40)

        @rule(rng=seeds, count=st.sampled_from([1, 8, 40]))
        def upsert(self, rng, count):
            rows, days = rng.integers(4, size=(count, 3)) * 1.1, rng.integers(9, size=count)
            ids = rng.choice(50, count, replace=False)
            self.model.upsert(rows, days % 3, ids=ids, attributes={"day": days})
            self.alive = np.r_[self.alive & ~np.isin(self.ids, ids), [True] * count]
            self.rows, self.ids = np.vstack([self.rows, rows]), np.r_[self.ids, ids]
            self.days = np.r_[self.days, days]

        @rule(rng=seeds, by_id=st.booleans())
        def remove(self, rng, by_id):
            gone = np.flatnonzero(self.alive & (rng.random(len(self.alive)) < 0.4))
            self.model.remove(**({"ids": self.ids[gone]} if by_id else {"indices": gone}))
            self.alive[gone] = False
            for index in np.flatnonzero(~self.alive)[::9]:
                with pytest.raises(IndexError, match=f"Row {index} has been removed"):
                    self.model.get_rows([index])

        @rule(as_file=st.booleans())
        def store(self, as_file):
            self.model.save(tmp_path / "model")
            stored = pickle.dumps(self.model)
            self.model = KNN.load(tmp_path / "model") if as_file else pickle.loads(stored)

        @invariant()
        def agrees(self):
            if self.earlier:
                assert self.earlier[0].ids.tolist() == self.earlier[1]
            queries, today = self.rows[-4:] + 0.1, np.array([1, 3, 6, 9])
            mask = np.arange(len(self.alive)) % 5 > 0
            only = {"between": {"day": (None, today)}, "where": mask}
            allowed = self.alive & mask & (self.days < today[:, None])
            found = self.model.search(queries, allow_fewer=True, **only)
            expected = oracle.up_to_k(self.rows, queries, 2, allowed)
            assert_same((found.distances, found.indices), expected)
            self.earlier = found, np.where(expected[1] < 0, None, self.ids[expected[1]]).tolist()
            inside = oracle.radius_neighbors(self.rows, queries, 1.5, eligible=allowed)
            assert_same(self.model.radius_neighbors(queries, radius=1.5, **only), inside)
            living = np.flatnonzero(self.alive)
            known = self.model.lookup(ids=self.ids[living])
            assert_same((known.indices, known.attributes["day"]), (living, self.days[living]))
            np.testing.assert_array_equal(self.model.get_rows(ids=known.ids), self.rows[living])

    examples = 2 if backend == "cuda" else 12  # an emulated GPU is slow
    run_state_machine_as_test(
        Service, settings=settings(max_examples=examples, stateful_step_count=12)
    )


def test_a_result_is_not_pickled_with_the_rows_that_its_filter_barred():
    model = KNN(1).fit([[0], [1]], groups=["a", "b"], ids=["mine", "secret"])
    with pytest.raises(TypeError, match="to_frame"):
        pickle.dumps(model.search([[0]], within="a"))


def test_a_result_gives_callable_weights_the_lists_that_the_model_does():
    model = KNN(9, weights=lambda distances: distances.shape[1] - distances)
    model.fit([[0], [1], [2]], [0, 0, 1])
    found = model.search([[0]], allow_fewer=True)
    assert found.indices.shape == (1, 9)
    assert_same([found.predict_proba()], [model.predict_proba([[0]], allow_fewer=True)])


@pytest.mark.parametrize("count", [10, 100])
def test_replacing_every_row_keeps_the_columns_to_their_kinds(count):
    rows, ids = np.zeros((count, 1)), np.arange(count)
    days = {"day": ids.astype("M8[D]")}
    model = KNNRegressor(1).fit(rows, ids, ids=ids, attributes=days)
    with pytest.raises(ValueError, match="holds dates"):
        model.upsert(rows, ids, ids=ids, attributes={"day": ids})
    with pytest.raises(ValueError, match="3 targets"):
        model.upsert(rows, np.zeros((count, 3)), ids=ids, attributes=days)
    for turn in range(1, 6):
        model.upsert(rows, ids[:, None], ids=ids, attributes=days)
        assert model.predict([[0]]).shape == (1,)
        assert model.search([[0]]).indices.tolist() == [[turn * count]]
    assert model._index.table.next_index <= 2 * count + 64


def test_a_sweep_scores_the_right_labels_after_renumbering():
    rows = np.arange(200)[:, None]
    model = KNN(1).fit(rows, rows[:, 0] % 7).remove(np.arange(150))
    assert model._index.public
    assert model.sweep(rows[150:], rows[150:, 0] % 7, scoring="accuracy").best_score == 1
