"""`KNN.sweep`: every k and weighting from one search."""

import io
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, make_scorer, matthews_corrcoef
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier

from knn_accel import KNN
from knn_accel.index.index import Index

from .. import hard_inputs, oracle
from ..helpers import normal, run_python

pytestmark = pytest.mark.cpu_only

WEIGHTS = ["uniform", "distance", "softmax"]


def labels(count, classes, seed=0):
    return np.random.default_rng(seed).integers(classes, size=count) * 3


def tapered(distances):
    """The nearest neighbour's weight depends on the farthest, and so on k."""
    return distances[:, -1:] - distances + 0.01


@pytest.fixture
def small():
    return KNN(3).fit([[0], [1], [2], [8], [9]], ["low", "low", "low", "high", "high"])


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("data", ["decimal_grid", "binary", "identical"])
def test_each_score_equals_that_of_a_model_with_its_parameters(knn, data, leave_one_out):
    rows, queries = hard_inputs.make(data, 150, 80)
    rows[100:120] = rows[:20]
    scored = () if leave_one_out else (queries, labels(80, 4, seed=1))
    model = knn(temperature=0.3).fit(rows, labels(150, 4))
    ks, weights = [1, 2, 3, 4, 9, 30], [*WEIGHTS, tapered]
    assert model.sweep(*scored, ks=ks, weights=weights).scores == {
        (k, rule): model.set_params(k=k, weights=rule).score(*scored)
        for k in ks
        for rule in weights
    }


@pytest.mark.parametrize("classes", [1, 7, 300])
def test_top_n_ranks_classes_by_votes_and_then_by_order(knn, classes):
    rows, queries = hard_inputs.make("decimal_grid", 600, 70)
    known, ks, tops = labels(600, classes), [1, 2, 6, 25], [5, 1, 2, 20]
    distances, indices = oracle.kneighbors(rows, queries, 25)
    truth = known[indices[np.arange(70), np.arange(70) % 25]]
    result = knn().fit(rows, known).sweep(queries, truth, ks=ks, weights=WEIGHTS, top=tops)
    for k in ks:
        for rule in WEIGHTS:
            names, votes, _ = oracle.tallies(distances[:, :k], indices[:, :k], known, rule)
            right = names[np.argsort(-votes, axis=1, kind="stable")] == truth[:, None]
            for top in tops:
                assert result.top_scores[top][k, rule] == right[:, :top].any(axis=1).mean()
    assert result.scores == result.top_scores[5]


def test_scores_and_the_best_equal_a_scikit_learn_grid_search(knn):
    X, y = load_wine(return_X_y=True)
    held = np.arange(len(X)) % 3 == 0
    grid = {"n_neighbors": range(1, 13), "weights": WEIGHTS[:2]}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=PredefinedSplit(held - 1)).fit(X, y)
    model = knn().fit(X[~held], y[~held])
    result = model.sweep(X[held], y[held], ks=range(1, 13), weights=WEIGHTS[:2])
    assert list(result.scores.values()) == search.cv_results_["mean_test_score"].tolist()
    assert list(result.best_params.values()) == list(search.best_params_.values())
    assert model.set_params(**result.best_params).score(X[held], y[held]) == result.best_score


def test_there_is_one_search_and_the_model_does_not_change(small, monkeypatch):
    searched, search, before = [], Index.search, dict(vars(small))
    monkeypatch.setattr(Index, "search", lambda *a: searched.append(a[1].k) or search(*a))
    small.sweep(ks=[2, 4, 1], weights=[*WEIGHTS, tapered], top=[1, 2])
    assert searched == [4]
    assert vars(small) == before


def test_a_sweep_streams_within_the_memory_limit(knn):
    rows, queries, truth = normal(1000, 8), normal(4000, 8, seed=1), labels(4000, 500, seed=1)
    model, grid = knn().fit(rows, labels(1000, 500)), {"ks": range(1, 21), "top": [1, 5]}
    expected = model.sweep(queries, truth, **grid).top_scores
    model.set_params(memory_limit=3_000_000).sweep(queries[:500], truth[:500], **grid)  # compiles
    tracemalloc.start()
    try:
        found = model.sweep(queries, truth, **grid).top_scores
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == expected
    assert peak < 3_000_000  # the tallies of all queries would take 14 MB


def test_the_grid_defaults_to_the_model_and_ignores_order_and_repeats(small):
    assert list(small.set_params(weights="distance").sweep().scores) == [
        (k, "distance") for k in (1, 2, 3)
    ]
    result = small.sweep(ks=iter(np.array([3, 1, 3])), weights=("softmax", "softmax"))
    assert list(result.scores) == [(1, "softmax"), (3, "softmax")]
    assert small.sweep(ks=3, weights="uniform").scores == {(3, "uniform"): 0.6}


@pytest.mark.parametrize(
    ("known", "truth"),
    [
        (["a", "c", "d"], pd.Series(["a", "b", "d"], dtype="category")),
        ([1, 2, 3], [1.0, 9.0, 3.0]),
        (np.uint64([2**60, 2**60 + 1, 5]), np.int64([2**60, 2**60 + 2, 5])),
        (np.array(["2001", "2002", "2003"], "M8[D]"), np.array(["2001", "1999", "2003"], "M8[ns]")),
    ],
)
def test_a_label_that_training_lacked_is_a_miss(known, truth):
    rows = [[0], [1], [2]]
    result = KNN().fit(rows, known).sweep(rows, truth, ks=1, top=[1, 3])
    assert result.top_scores == {top: {(1, "uniform"): 2 / 3} for top in (1, 3)}


def test_leave_one_out_can_be_scored_against_other_labels(small):
    assert small.sweep(None, ["low"] * 5, ks=1).best_score == 0.6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"ks": []}, "ks is empty"),
        ({"ks": [1, 0]}, "ks must be a positive integer, got 0"),
        ({"ks": [1.5]}, "ks must be a positive integer"),
        ({"ks": [1, 5]}, "k=5 is larger than the number of training rows once a row is left out"),
        ({"weights": []}, "weights is empty"),
        ({"weights": ["uniform", "nearest"]}, "Valid weights"),
        ({"top": 0}, "top must be a positive integer"),
        ({"X": [[1]]}, "needs y"),
        ({"X": [[1]], "y": ["low", "low"]}, "1 rows, 2 labels"),
        ({"X": [[1]], "y": [None]}, "missing label"),
        ({"X": [[1]], "y": [7]}, "such as '7', but the model has strings"),
        ({"X": [[np.nan]], "y": ["low"]}, "NaN"),
        ({"X": np.empty((0, 1)), "y": []}, "no rows"),
    ],
)
def test_bad_arguments_are_refused_by_name(small, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        small.sweep(**arguments)


def test_a_sweep_needs_a_model_fitted_with_labels():
    with pytest.raises(NotFittedError):
        KNN().sweep()
    with pytest.raises(ValueError, match="without labels"):
        KNN().fit([[0], [1]]).sweep(ks=1)


def test_the_result_prints_as_a_table_and_pickles(small):
    result = pickle.loads(pickle.dumps(small.sweep(ks=[3, 4], weights=WEIGHTS[:2], top=[1, 2])))
    assert str(result).splitlines() == [
        "Accuracy",
        "k  uniform top-1  distance top-1  uniform top-2  distance top-2",
        "3         0.6000          1.0000         1.0000          1.0000",
        "4         0.0000          1.0000         1.0000          1.0000",
        "Best top-1: 1.0000 at k=3, weights=distance",
    ]
    assert str(small.sweep(top=2)).startswith("Top-2 accuracy\nk  uniform\n")


def test_the_frame_has_a_row_for_each_score_and_tells_lambdas_apart(small):
    frame = small.sweep(ks=3, weights=[lambda d: d * 0 + 1, lambda d: 1 / d]).to_frame()
    assert frame.to_dict("list") == {
        "k": [3, 3],
        "weights": ["<lambda> #1", "<lambda> #2"],
        "top": [1, 1],
        "score": [0.6, 1.0],
    }


def test_the_plot_has_a_curve_for_each_column_and_shows_names_as_text(small):
    def rule(distances):
        return 1 / distances

    rule.__name__ = r"_a $\nonsense$"
    ax = Figure().subplots()
    assert small.sweep(ks=[1, 3], weights=["uniform", rule]).plot(ax) is ax
    ax.figure.savefig(io.BytesIO())
    curves = [line.get_xydata().tolist() for line in ax.lines]
    assert curves == [[[1, 1], [3, 0.6]], [[1, 1], [3, 1]]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["uniform", rule.__name__]


@pytest.mark.parametrize(("ks", "scale"), [([1, 10, 150], "log"), (range(1, 151), "linear")])
def test_widely_spaced_ks_get_a_logarithmic_axis(ks, scale):
    result = KNN().fit(normal(160, 2), labels(160, 2)).sweep(ks=ks)
    assert result.plot(Figure().subplots()).get_xscale() == scale


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_plot():
    script = """
        import sys
        from knn_accel import KNN
        result = KNN(1).fit([[0], [1]], [0, 1]).sweep()
        print("matplotlib" in sys.modules, result.plot().get_xlabel())
    """
    assert run_python(script, MPLBACKEND="Agg").split() == ["False", "k"]


def test_a_missing_optional_package_is_named_with_its_remedy(small, monkeypatch):
    result = small.sweep()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"knn_accel\[plot\]"):
        result.plot()
    with pytest.raises(ImportError, match="pip install pandas"):
        result.to_frame()


SKEWED_ROWS = np.random.default_rng(0).standard_normal((300, 4))
SKEWED_LABELS = np.where(SKEWED_ROWS[:, 0] + SKEWED_ROWS[::-1, 1] > 1.5, "rare", "usual")


@pytest.mark.parametrize(
    "scoring", [None, "balanced_accuracy", "f1_macro", "roc_auc", "neg_log_loss", matthews_corrcoef]
)
@pytest.mark.parametrize("sample_weight", [None, np.arange(100) / 7], ids=["plain", "weighted"])
def test_each_score_is_that_of_a_prediction_with_that_k(scoring, sample_weight):
    model = KNN(class_weight="balanced").fit(SKEWED_ROWS[100:], SKEWED_LABELS[100:])
    test, rules = (SKEWED_ROWS[:100], SKEWED_LABELS[:100]), ["uniform", "distance"]
    result = model.sweep(
        *test, ks=[1, 4, 9], weights=rules, scoring=scoring, sample_weight=sample_weight
    )
    scorer = make_scorer(scoring) if callable(scoring) else get_scorer(scoring or "accuracy")
    assert len(result.scores) == 6
    for (k, rule), score in result.scores.items():
        assert score == scorer(
            model.set_params(k=k, weights=rule), *test, sample_weight=sample_weight
        )
    name = getattr(scoring, "__name__", scoring or "Accuracy")
    assert repr(result).splitlines()[0] == result.plot(Figure().subplots()).get_ylabel() == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scoring": "f2"}, "not a valid scoring"),
        ({"scoring": 3}, "scoring must be"),
        ({"scoring": "f1", "top": 2}, "not both"),
        ({"sample_weight": [1, 2]}, "300 finite numbers"),
    ],
)
def test_a_bad_measure_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        KNN().fit(SKEWED_ROWS, SKEWED_LABELS).sweep(**arguments)
