"""Filters and updates at their edges: bad arguments, failures, threads, cost and stored models."""

import contextlib
import datetime
import pickle
import re
import sys
import threading

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score

import knn_accel
from knn_accel import KNN, neighbors
from knn_accel.index import segments

from .helpers import ROOT, assert_same, normal, segments_of
from .index.test_large_jobs import scratch_bytes

pytestmark = pytest.mark.cpu_only

X, Y, GROUPS = normal(80, 4), np.arange(80) % 3, np.array(["x", "y"])[np.arange(80) // 77]


@pytest.fixture
def model():
    return KNN(5).fit(X, Y, GROUPS)


@pytest.mark.parametrize(
    ("only", "error", "message"),
    [
        ({"where": np.ones(79, bool)}, ValueError, r"shape \(79,\).* 80 training rows"),
        ({"where": np.arange(80)}, TypeError, "boolean mask"),
        ({"where": np.arange(80) < 4}, ValueError, "Query 0 has only 4 eligible"),
        ({"within": ["x", "y"]}, ValueError, "Query 1 has only 3 eligible"),
        ({"within": "z"}, ValueError, "Query 0 has only 0 eligible"),
        ({"within": ["x"]}, ValueError, "X and within have inconsistent"),
        ({"within": [1, 2]}, ValueError, "never match"),
        ({"outside": True}, ValueError, "X=None"),
        ({"within": "x", "outside": "y"}, ValueError, "not both"),
    ],
)
def test_a_bad_filter_is_refused(model, only, error, message):
    with pytest.raises(error, match=message):
        model.predict(X[:2], **only)


def test_a_row_is_not_eligible_for_itself(model):
    with pytest.raises(ValueError, match="Query 77 has only 2 eligible"):
        model.kneighbors(k=3, within=True)
    with pytest.raises(ValueError, match="needs groups"):
        model.fit(X, Y).predict(within=True)


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda m: m.partial_fit(X[:2] * np.nan, [7, 8], groups=["z", "z"]), ValueError, "NaN"),
        (lambda m: m.partial_fit(X[:2, :3], [7, 8], groups=["z", "z"]), ValueError, "3 features"),
        (lambda m: m.partial_fit(X[:2], [7, 8]), ValueError, "needs groups"),
        (lambda m: m.partial_fit(X[:2], groups=["z", "z"]), ValueError, "needs y"),
        (lambda m: m.partial_fit(X[:2], [7, 8], groups=[1, 2]), ValueError, "never match"),
        (lambda m: m.partial_fit(X[:2], [7, 8], ["a"], ["z", "z"]), ValueError, "never match"),
        (lambda m: m.remove([3, 80]), IndexError, r"80 is not in range\(80\)"),
        (lambda m: m.remove([3, -1]), IndexError, "-1 is not in range"),
        (lambda m: m.remove([3, 9]), IndexError, "9 has been removed"),
        (lambda m: m.remove(Y == 0), TypeError, "flatnonzero"),
        (lambda m: m.get_rows([9]), IndexError, "9 has been removed"),
    ],
)
def test_a_failed_update_leaves_the_model_as_it_was(model, update, error, message):
    before = pickle.dumps(model.remove(9))
    with pytest.raises(error, match=message):
        update(model)
    assert pickle.dumps(model) == before


def test_declared_classes_stay_and_others_go_with_their_last_row(tmp_path):
    model = KNN(1).partial_fit(X[:2], ["b", "d"], classes=["a", "b"])
    model.partial_fit(X[2:3], ["c"]).save(tmp_path / "model")
    for each in (KNN.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model):
        assert each.remove([0, 1]).classes_.tolist() == ["a", "b", "c"]
        assert each.predict_proba(X[:1]).tolist() == [[0, 0, 1]]


def test_a_removed_row_leaves_no_trace_in_a_file_or_pickle(tmp_path):
    labels, groups = ["secret", *"a" * 79], ["private", *"g" * 79]
    model = KNN().fit(X, np.array(labels, object), np.array(groups, object))
    for present in (True, False):
        model.save(tmp_path / "model")
        for stored in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
            assert {t in stored for t in (X[0].tobytes(), b"secret", b"private")} == {present}
        model.remove([0] if present else [])


def test_get_rows_has_the_shape_of_its_indices(model):
    indices = model.kneighbors(X[:3])[1]
    assert_same([model.get_rows(indices), model.get_rows(7)], [X[indices], X[7]])


def test_appends_copy_each_row_a_few_times_and_leave_few_segments(monkeypatch):
    copied, join = [], segments._joined

    def counted(parts, magnitude):
        copied.append(sum(part.numbering.living for part in parts))
        return join(parts, magnitude)

    monkeypatch.setattr(segments, "_joined", counted)
    model = KNN(backend="numpy").fit(normal(100_000, 2))
    for _ in range(1000):
        model.partial_fit(X[:10, :2])
    assert sum(copied) <= 20 * 10_000
    assert len(segments_of(model).parts) <= 5


def test_a_query_during_updates_sees_one_state_or_another():
    """In every state the nearest row has the label "near", whatever its code and index."""
    model, done, seen = KNN(1).fit([[0], [99]], ["near", "z"]), threading.Event(), set()

    def update():
        for step in range(150):
            model.partial_fit([[0], [50]], ["near", f"a{999 - step}"]).remove(2 * step)
        done.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threading.Thread(target=update).start()
        while not done.is_set():
            seen |= {*model.predict([[0]])}
    finally:
        sys.setswitchinterval(interval)
    assert seen == {"near"}


@pytest.mark.parametrize("share", [2, 50])
@pytest.mark.slow
def test_filters_and_segments_keep_the_memory_limit(knn, share):
    rows, mask = normal(60_000, 40), np.arange(61_000) % share == 0
    model = knn(memory_limit="12MB").fit(rows).partial_fit(rows[:1000] + 1)
    assert scratch_bytes(lambda: model.kneighbors(rows[:600], where=mask)) <= 12e6


@pytest.mark.parametrize("held", [1, 100])
def test_an_append_that_one_fit_would_refuse_is_refused(knn, held):
    model = knn(1).fit([[1e154]] * held)
    with pytest.raises(ValueError, match="overflow"):
        model.partial_fit([[-1e154]])
    assert model.radius_neighbors([[1e154]], radius=np.inf, count_only=True).tolist() == [held]


def test_a_huge_row_stops_counting_once_it_is_removed(knn, tmp_path):
    model = knn(1).fit([[1e154], *[[0]] * 99])
    with pytest.raises(ValueError, match="overflow"):
        model.kneighbors([[-1e154]])
    model.remove(0).partial_fit([[-1e154]]).save(tmp_path / "model")
    assert KNN.load(tmp_path / "model").kneighbors([[-1e154]])[1].tolist() == [[100]]


@pytest.mark.parametrize(
    "name",
    [
        "KNN",
        "KNNRegressor",
        "KNeighborsRegressor",
        "RadiusNeighborsClassifier",
        "LocalOutlierFactor",
    ],
)
def test_ctrl_c_at_any_line_of_a_refit_leaves_the_old_model_or_the_new(name):
    owner = getattr(knn_accel, name, None) or getattr(neighbors, name)
    model = owner(2, backend="numpy", **({"novelty": True} if "Outlier" in name else {}))
    tables = {4: (X[:9] / 9, Y[:9]), 2: (X[:7, :2] / 9, 5 + Y[:7])}
    expected = {width: model.fit(*table).predict(table[0]) for width, table in tables.items()}
    lines = set()

    def interrupt_a_new_line(frame, event, argument):
        place = frame.f_code.co_filename, frame.f_lineno
        if not re.search(r"knn_accel.(knn|neighbors|estimator)", place[0]):
            return None
        # Python runs no signal handler between a `with` block's last line and its exit.
        if event == "line" and place not in lines:
            lines.add(place)
            raise KeyboardInterrupt
        return interrupt_a_new_line

    model.fit(*tables[4])
    while model.n_features_in_ == 4:
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt_a_new_line)
            try:
                model.fit(*tables[2])
            finally:
                sys.settrace(None)
        width = model.n_features_in_
        assert_same([model.predict(tables[width][0])], [expected[width]])
    assert len(lines) > 20


def test_a_splitters_groups_are_not_routed_to_fit():
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            KNN(3), X, Y, cv=GroupKFold(2), params={"groups": np.arange(80) % 2}
        )
    assert len(scores) == 2


@pytest.mark.parametrize("class_weight", ["even", {0: -1}, {0: np.nan}, {0: 1, 7: 1}, [1, 2, 3]])
def test_a_bad_class_weight_is_refused(model, class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        model.set_params(class_weight=class_weight).predict(X)


@pytest.mark.parametrize(
    "load", [KNN.load, lambda path: pickle.loads(path.with_suffix(".pickle").read_bytes())]
)
def test_models_stored_in_format_2_still_open(load):
    """Rows 0 to 5 on a line, two to each date and in groups p and q by turns. Row 1 is removed."""
    model = load(ROOT / "tests" / "fixtures" / "format-2.knn")
    assert [str(day) for day in model.classes_] == [f"2020-01-0{n}" for n in (1, 2, 3, 9)]
    assert model.class_weight == {model.classes_[0]: 3}
    assert model.kneighbors([[1]], within="q")[1].tolist() == [[3, 5]]
    assert model.predict_proba([[1]]).tolist() == [[0.75, 0.25, 0, 0]]
    assert model.partial_fit([[7]], model.classes_[:1], groups=["p"]).get_rows(6) == 7


def test_numpys_true_is_true(model):
    model.fit(X, Y, np.arange(80) % 4)
    assert_same(model.kneighbors(outside=np.True_), model.kneighbors(outside=True))


DAYS = np.datetime64("2020-01-01") + np.arange(4)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.arange(4, dtype="u8") + np.uint64(2**60), 7),
        (np.arange(4, dtype="u8") + np.uint64(2**60), -7),
        (np.arange(4) + 2**60, 0.5),
        (np.arange(4, dtype="u1"), 300),
        (DAYS, datetime.date(2019, 5, 5)),
        (DAYS, datetime.datetime(2019, 5, 5, 12)),
        (np.fromiter([(n, "a") for n in range(4)], object), (1, "b")),
    ],
)
def test_a_new_group_of_another_type_stays_apart_from_the_old_ones(tmp_path, old, new):
    model = KNN().fit(X, groups=old[np.arange(80) % 4]).partial_fit(X[:1], groups=[new])
    model.save(tmp_path / "model")
    for each in (model, KNN.load(tmp_path / "model")):
        assert (each.kneighbors(X[:1], within=old[1])[1] % 4 == 1).all()
        assert each.kneighbors(X[:2], 1, within=[new, new])[1].tolist() == [[80], [80]]


def test_classes_keep_their_type_and_indices_come_in_any_collection(model):
    model.partial_fit(X[:1], [5.0], classes={0.0, 9.0}, groups=["x"])
    assert_same([model.classes_], [np.array([0, 1, 2, 5, 9])])
    for indices in ({1}, iter([2]), np.array([3], object), {4: 0}.keys()):
        model.remove(indices)
    assert len(model.kneighbors()[1]) == 77


def test_a_scorer_takes_labels_that_scikit_learn_does_not():
    days, truth = DAYS.astype(object)[Y], DAYS[np.arange(80) % 4]
    expected = KNN().fit(X, Y).sweep(X, np.arange(80) % 4, scoring="f1_macro").scores
    assert KNN().fit(X, days).sweep(X, truth, scoring="f1_macro").scores == expected
