"""Labels that sort badly, have units, or are many."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_accel import KNN
from knn_accel.inputs import matching
from knn_accel.inputs.labels import _encode_small_numbers

from ..helpers import normal

pd = pytest.importorskip("pandas")
X = np.arange(6.0)[:, None]
FAR_DAY, NANOSECOND = np.datetime64("2500-01-01"), np.datetime64("2020-01-01T00:00:00.000000001")


def members(model, group):
    return model.radius_neighbors([[0]], radius=np.inf, within=group)[1].tolist()


@pytest.mark.parametrize(
    "groups",
    [
        [(1, 2.0), (1, 1.0), (1, np.nan), (1, 2.0), (1, 0.0), (1, 1.0)],
        [("a", (1,)), ("a", (2,)), ("a", (pd.NA,)), *[("b", (1,))] * 3],
        pd.MultiIndex.from_arrays([[1] * 6, pd.to_datetime([1, 2, None, 1, 2, 3])]),
        np.array([(1, 2), (1, 1), (1, np.nan), (1, 2), (1, 0), (1, 1)], "i4,f8"),
    ],
    ids=["NaN", "nested", "MultiIndex", "records"],
)
def test_a_group_with_a_missing_part_is_refused(groups):
    with pytest.raises(ValueError, match=r"groups has a missing label.*row 2"):
        KNN().fit(X, groups=groups)


def test_labels_with_no_order_are_refused():
    sets = [frozenset(letters) for letters in ("a", "b", "ab", "a", "c", "b")]
    for labels in ({"y": sets}, {"groups": sets}):
        with pytest.raises(TypeError, match=r"neither of frozenset.*sorted tuples"):
            KNN().fit(X, **labels)
    model = KNN().fit(X[:1], groups=sets[:1])
    with pytest.raises(TypeError, match="neither of frozenset"):
        model.partial_fit(X[:1], groups=sets[1:2])
    assert members(model, sets[:1]) == [0]


def test_long_variable_width_strings_keep_their_rows():
    names = np.array([f"a tenant with a long name {n}" for n in range(600)], "T")
    rows = np.arange(600.0)[:, None]
    model = KNN(1, backend="numpy").fit(rows[::2], names[::2], groups=names[::2])
    for added in (slice(1, 2), slice(3, None, 2)):
        model.partial_fit(rows[added], names[added], groups=names[added])
    assert model.predict(rows).tolist() == names.tolist()
    assert model.classes_.tolist() == sorted(names.tolist())
    assert members(model, names[1]) == [300]


@pytest.mark.parametrize("hold", [np.array, pd.to_datetime, lambda days: list(pd.Index(days))])
def test_a_date_beyond_the_range_of_a_finer_unit_is_kept(hold):
    near = np.array(["2020-01-01"], "M8[ns]")
    model = KNN(1).fit(X[:1], np.array([FAR_DAY])).partial_fit(X[1:2], hold(near))
    assert model.predict(X[:2]).astype(str).tolist() == ["2500-01-01", "2020-01-01"]


def test_dates_that_no_unit_holds_together_are_refused():
    far, fine = np.array([FAR_DAY]), np.array([NANOSECOND])
    for first, second in ((far, fine), (fine, far)):
        model = KNN(1).fit(X[:1], first)
        with pytest.raises(ValueError, match="no unit has both"):
            model.partial_fit(X[:1], second)
        with pytest.raises(ValueError, match="no unit has both"):
            model.partial_fit(X[:1], first, classes=second)
        with pytest.raises(ValueError, match="no unit has both"):
            KNN(1).fit(X[:1], groups=first).partial_fit(X[:1], groups=second)
        assert model.classes_.tolist() == first.tolist()
    with pytest.raises(ValueError, match="no unit has both"):
        KNN(1).fit(X[:2], [FAR_DAY, NANOSECOND])


def test_a_date_does_not_match_the_one_that_it_would_overflow_to():
    nanoseconds = int(FAR_DAY.astype(np.int64)) * 86_400 * 10**9
    wrapped = np.array([nanoseconds - 2**64], "M8[ns]")
    assert members(KNN().fit(X[:1], groups=wrapped), FAR_DAY) == []


@pytest.mark.parametrize("group", ["a", 7, np.int64(7), np.array(7), datetime.date(2020, 1, 1)])
def test_partial_fit_takes_one_group_for_all_its_rows(group):
    model = KNN().partial_fit(X[:2], groups=group).partial_fit(X[2:5], groups=group)
    assert members(model, group) == [0, 1, 2, 3, 4]


def test_partial_fit_takes_one_tuple_if_the_groups_are_tuples():
    model = KNN().fit(X[:1], groups=[("a", 1)]).partial_fit(X[1:3], groups=("a", 2))
    assert members(model, ("a", 2)) == [1, 2]
    model = KNN().fit(X[:1], groups=["a"]).partial_fit(X[1:3], groups=("a", "b"))
    assert members(model, "a") == [0, 1]
    with pytest.raises(ValueError, match="sequence of 2 labels"):
        model.partial_fit(X[:2], groups=iter("ab"))


MANY = 5000
DAYS = np.arange(MANY).astype("M8[D]")
MANY_GROUPS = {
    "pandas strings": lambda: pd.Series([f"user {n}" for n in range(MANY)]),
    "NumPy dates": lambda: pd.Series(DAYS.astype("M8[ns]")),
    "Python dates": lambda: pd.Series(DAYS.tolist()),
    "zoned dates": lambda: pd.Series(DAYS).dt.tz_localize("UTC"),
    "tuples": lambda: pd.Series([("a", n) for n in range(MANY)]),
}


@pytest.mark.parametrize("kind", MANY_GROUPS)
def test_one_group_is_found_without_reading_them_all(kind, monkeypatch):
    groups, rows = MANY_GROUPS[kind](), np.arange(MANY)[:, None]
    model = KNN(1, backend="numpy").fit(rows[1:], groups=groups[1:])
    read, keys = [], matching._keys
    monkeypatch.setattr(matching, "_keys", lambda labels: read.append(len(labels)) or keys(labels))
    assert members(model, groups[0]) == []
    model.partial_fit(rows[:1], groups=groups[:1]).partial_fit(rows[9:10], groups=groups[9:10])
    assert members(model, groups[0]) == [MANY - 1]
    assert members(model, groups[9]) == [8, MANY]
    assert max(read, default=1) == 1


def test_updates_that_bring_and_end_groups_pass_over_no_other_rows():
    count = 300_000
    model = KNN(1, backend="numpy").fit(normal(count, 1), groups=np.full(count, "z"))
    model.partial_fit(X[:1], groups="y")  # makes room
    tracemalloc.start()
    for group in "cba":
        model.partial_fit(X[:1], groups=group)
    model.remove([count + 1, count + 2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count / 4
    assert members(model, "a") == [count + 3]


def test_a_sliding_window_uses_the_codes_of_ended_groups_again():
    model = KNN(1, backend="numpy").partial_fit(X[:1], [0], groups="batch 0")
    for batch in range(1, 300):
        model.partial_fit(X[:1], [-batch], groups=f"batch {batch}").remove([batch - 1])
    assert (members(model, "batch 299"), members(model, "batch 297")) == ([299], [])
    assert model.predict(X[:1]).tolist() == [-299]
    assert model._index.columns["groups"].codes.max() == 1
    assert len(model._index.columns["classes"].labels.codes) < 100


appends = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=4)
removals = st.sets(st.integers(0, 5), min_size=1)


@settings(max_examples=30)
@given(st.lists(appends | removals | st.just("pickle"), max_size=12))
def test_rows_keep_their_labels_through_any_updates(steps):
    """Each row's one feature is its index. A removal names places among the rows that are left."""
    model = KNN(1, backend="numpy").fit([[0]], ["c"], groups=["c"])
    labels, issued = {0: "c"}, 1
    for step in steps:
        if step == "pickle":
            model = pickle.loads(pickle.dumps(model))
        elif isinstance(step, list):
            ids = range(issued, issued + len(step))
            model.partial_fit(np.array(ids)[:, None], step, groups=step)
            labels.update(zip(ids, step, strict=True))
            issued = ids.stop
        else:
            ids = [index for place, index in enumerate(labels) if place in step]
            model.remove(ids)
            labels = {index: label for index, label in labels.items() if index not in ids}
    assert model.classes_.tolist() == sorted(set(labels.values()))
    for group in "abcdef":
        assert members(model, group) == [index for index in labels if labels[index] == group]
    if labels:
        rows = np.array(list(labels))[:, None]
        assert model.predict(rows).tolist() == list(labels.values())
        others = model.radius_neighbors(radius=np.inf, within=True, count_only=True)
        assert others.tolist() == [list(labels.values()).count(g) - 1 for g in labels.values()]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i8", "u8", ">i4"])
@given(values=st.lists(st.integers(0, 127), min_size=1, max_size=300))
def test_small_whole_labels_are_encoded_as_by_sorting(dtype, values):
    labels = np.array(values * 128, dtype)
    classes, codes = np.unique(labels, return_inverse=True)
    counted = _encode_small_numbers(labels)
    assert (counted.classes.dtype, counted.codes.dtype) == (labels.dtype, np.uint8)
    assert (counted.classes.tolist(), counted.codes.tolist()) == (classes.tolist(), codes.tolist())
