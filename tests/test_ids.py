"""The user's own ids, reading rows back, and removing by id or by group."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_accel import KNN, KNNRegressor

from .helpers import ROOT, normal
from .index.test_large_jobs import scratch_bytes

X = normal(40, 3)
LABELS = np.array(["no", "yes"])[np.arange(40) % 2]
GROUPS = np.arange(40) // 10
NAMES = [f"doc-{n}" for n in range(40)]


@pytest.fixture
def model():
    return KNN(3).fit(X, LABELS, GROUPS, NAMES)


def reopened(model, path):
    model.save(path)
    return [model, KNN.load(path), KNN.load(path, mmap=True), pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize(
    "ids",
    [
        NAMES,
        pd.Series(NAMES, index=range(40, 0, -1)),
        ["", "a", "a\0", " a", "é", "=1+1", "007", *NAMES[7:]],
        np.arange(40, dtype="i1")[::-1] - 20,
        np.uint64(2**64 - 1) - np.arange(40, dtype="u8"),
        [10**30 + n for n in range(-39, 1)],
        range(100, 140),
    ],
    ids=["strings", "series", "odd strings", "int8", "uint64", "huge", "range"],
)
def test_ids_come_back_as_given_after_updates_and_storage(tmp_path, ids):
    listed = list(ids) if isinstance(ids, list | range) else ids.tolist()
    model = KNN(1).fit(X[:37], ids=ids[:37]).partial_fit(X[37:], ids=ids[37:])
    model.remove(ids=[listed[1], listed[38]])
    expected = [each for index, each in enumerate(listed) if index not in (1, 38)]
    for each in reopened(model, tmp_path / "model"):
        assert each.lookup().ids.tolist() == expected
        assert each.lookup(each.kneighbors(X[39:])[1]).ids.tolist() == [listed[39:]]
        assert each.remove(ids=listed[2]).lookup().indices[:2].tolist() == [0, 3]


def test_a_lookup_has_the_shape_of_its_indices(model):
    found = model.lookup([[11, 0], [39, 11]])
    assert found.indices.tolist() == [[11, 0], [39, 11]]
    assert found.ids.tolist() == [["doc-11", "doc-0"], ["doc-39", "doc-11"]]
    assert found.labels.tolist() == [["yes", "no"], ["yes", "yes"]]
    assert found.groups.tolist() == [[1, 0], [3, 1]]
    assert (model.lookup(7).ids.shape, model.lookup([]).labels.shape) == ((), (0,))
    bare = KNN().fit(X).lookup([1])
    assert (bare.ids, bare.labels, bare.groups) == (None, None, None)


def test_minus_one_is_masked_and_never_the_last_row(model):
    found = model.lookup([[5, -1]])
    assert [found.ids.tolist(), found.labels.tolist()] == [[["doc-5", None]], [["yes", None]]]
    assert found.groups.tolist() == [[0, None]]
    for values in (found.ids, found.labels, found.groups):
        assert np.asarray(values)[0, 1] is values.filled()[0, 1] is None
    targets = KNNRegressor().fit(X, X[:, :2] * 0 + 7).lookup([-1, 3]).labels
    assert targets.tolist() == [[None, None], [7, 7]]
    assert np.isnan([np.asarray(targets)[0], targets.filled()[0]]).all()


def test_a_lookup_of_everything_follows_the_lines_of_a_self_search(model):
    model.remove(groups=[1, 3]).remove(groups=0).partial_fit(X[:1], ["no"], groups=1, ids=["doc-0"])
    found = model.lookup()
    assert found.indices.tolist() == [*range(20, 30), 40]
    assert (found.ids[-1], found.groups[-1]) == ("doc-0", 1)
    assert model.score() == np.mean(model.predict() == found.labels)


def append(ids):
    return lambda model: model.partial_fit(X[:2], ["no", "new"], groups=9, ids=ids)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda m: m.fit(X[:3], ids=[4, 5, 4]), ValueError, "4 is repeated"),
        (lambda m: m.fit(X[:2], ids=[1.0, 2.0]), TypeError, "integers or strings"),
        (lambda m: m.fit(X[:2], ids=[True, False]), TypeError, "integers or strings"),
        (lambda m: m.fit(X[:2], ids=["a", 1]), TypeError, "mixes strings"),
        (lambda m: m.fit(X[:2], ids=["a"]), ValueError, "X and ids have inconsistent"),
        (append(["a", "a"]), ValueError, "'a' is repeated"),
        (append(["a", "doc-3"]), ValueError, "'doc-3' is in use"),
        (append(["a", None]), ValueError, "ids has a missing"),
        (append([1, 2]), TypeError, "the model's are like 'doc-0'"),
        (append(None), ValueError, "needs ids"),
        (lambda m: m.remove(ids=["doc-1", "doc-9"]), KeyError, "No row has the id 'doc-9'"),
        (lambda m: m.remove(groups=[0, 8]), KeyError, "No row is in the group 8"),
        (lambda m: m.remove([1], ids=["doc-2"]), TypeError, "one of"),
        (lambda m: m.remove(), TypeError, "one of"),
        (lambda m: m.lookup([9]), IndexError, "9 has been removed"),
        (lambda m: m.lookup([-2]), IndexError, "-2 is not in range"),
    ],
)
def test_a_bad_id_is_refused_and_leaves_the_model_as_it_was(model, change, error, message):
    before = pickle.dumps(model.remove(9))
    with pytest.raises(error, match=message):
        change(model)
    assert pickle.dumps(model) == before
    assert append(["a", "doc-9"])(model).lookup([40, 41]).ids.tolist() == ["a", "doc-9"]


@given(steps=st.lists(st.sets(st.integers(0, 30), min_size=1), max_size=12))
def test_any_history_of_removed_and_reused_ids_finds_the_living_rows(steps):
    model, living, issued = KNN(backend="numpy").fit([[0]], ids=[-1]), {-1: 0}, 1
    for step in steps:
        old, new = [each for each in step if each in living], sorted(step - set(living))
        model.remove(ids=old).partial_fit(np.zeros((len(new), 1)), ids=new)
        living = {each: index for each, index in living.items() if each not in old}
        living |= {each: issued + offset for offset, each in enumerate(new)}
        issued += len(new)
        found = model.lookup()
        assert dict(zip(found.ids.tolist(), found.indices.tolist(), strict=True)) == living


def test_a_lookup_or_a_removal_by_id_does_not_pass_over_a_million_rows():
    count = 1_000_000
    ids = np.arange(count)[::-1]
    model = KNN(backend="numpy").fit(np.zeros((count, 1)), ids % 3, ids % 7, ids)
    victims = iter(range(9))
    assert scratch_bytes(lambda: [model.lookup([5, 70]).ids]) < 20_000
    # A removal copies one bit for each row.
    assert scratch_bytes(lambda: [model.remove(ids=next(victims)).classes_]) < count / 6


@pytest.mark.parametrize("suffix", ["knn", "pickle"])
def test_models_stored_in_format_3_still_open(suffix):
    """Rows 0 to 3 on a line, of which row 1 is removed."""

    def load(owner, name):
        path = ROOT / "tests" / "fixtures" / f"format-3-{name}.{suffix}"
        return owner.load(path) if suffix == "knn" else pickle.loads(path.read_bytes())

    found = load(KNN, "classifier").lookup()
    assert (found.ids.tolist(), found.labels.tolist()) == (["w", "y", "z"], ["a", "b", "b"])
    regressor = load(KNNRegressor, "regressor")
    assert regressor.predict([[1]]).tolist() == [[1, 10]]
    assert regressor.remove(groups="p").lookup().ids.tolist() == [70]


def test_a_file_names_the_class_that_opens_it(tmp_path):
    KNNRegressor().fit(X, GROUPS).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"Open it with knn_accel\.KNNRegressor\.load"):
        KNN.load(tmp_path / "model")


def test_one_row_may_be_given_one_id_as_remove_is():
    model = KNN(1).fit(X, ids=NAMES).partial_fit(X[:1], ids="new")
    assert model.lookup([40]).ids.tolist() == ["new"]
    with pytest.raises(TypeError, match="pass them as ids="):
        model.remove("new")


@pytest.mark.parametrize("as_id", [str, int])
def test_arrow_values_are_read_as_values(as_id):
    pa = pytest.importorskip("pyarrow")
    ids = list(map(as_id, range(60)))
    given = pa.array([as_id(7)])
    for form in (given, pa.chunked_array([given]), list(given), given[0], iter(given)):
        model = KNN().fit(np.eye(60), ids=ids).remove(ids=form)
        assert set(ids) - set(model.lookup().ids) == {as_id(7)}
    for form in (given, list(given), given[0]):
        model = KNN(1).fit(np.eye(60), groups=ids)
        assert model.kneighbors(np.eye(60)[:1], within=form)[1].tolist() == [[7]]
        assert set(ids) - set(model.remove(groups=form).lookup().groups) == {as_id(7)}


def test_a_mask_is_not_taken_for_groups_0_and_1():
    rows, groups = np.eye(6), np.arange(6) % 3
    model = KNN(1).fit(rows, groups=groups, ids=range(6))
    for call in (
        lambda: model.remove(groups=groups == 2),
        lambda: model.remove(groups=True),
        lambda: model.kneighbors(rows, within=groups == 2),
        lambda: model.kneighbors(rows, outside=(groups == 2).tolist()),
    ):
        with pytest.raises(TypeError, match="was given booleans"):
            call()
    for not_ids in (groups == 2, bytearray(b"\1")):
        with pytest.raises((TypeError, ValueError), match="ids"):
            model.remove(ids=not_ids)
    assert len(model.lookup().indices) == 6
    flagged = KNN(1).fit(rows, groups=groups == 2).remove(groups=[True])
    assert flagged.lookup().indices.tolist() == [0, 1, 3, 4]
