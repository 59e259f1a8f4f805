"""What `KNN.sweep` costs, against one `score` and against a grid search."""

import timeit

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier

from knn_accel import KNN, KNNRegressor

from . import real_data, workloads
from .measure import best_in_turn, record, report

KS, WEIGHTS = range(1, 51), ["uniform", "distance"]
ROUNDS = 7
# The grid search repeats its search a hundred times, so it gets part of the dense workload.
GRID_ROWS, GRID_QUERIES = 30_000, 2000


def labelled(classes, rows=None, queries=None):
    """The dense workload. A row's class is the nearest of some random directions."""
    X, X_val = workloads.load("dense")
    directions = workloads.unit_vectors(np.random.default_rng(1), (classes, X.shape[1]))
    return [(part, (part @ directions.T).argmax(axis=1)) for part in (X[:rows], X_val[:queries])]


@pytest.mark.parametrize("classes", [10, 1000])
def test_a_hundred_scores_cost_little_more_than_one(benchmark, classes):
    training, validation = labelled(classes)
    model, singles = KNN(k=KS[-1]).fit(*training), []

    def time_one_score():  # between the rounds, so that both meet the same machine
        singles.append(timeit.timeit(lambda: model.score(*validation), number=1))

    result = benchmark.pedantic(
        lambda: model.sweep(*validation, ks=KS, weights=WEIGHTS),
        setup=time_one_score,
        rounds=ROUNDS,
        warmup_rounds=1,
    )
    ratio = benchmark.stats["min"] / min(singles)
    report(benchmark, {"ratio": ratio, "score": min(singles)})
    assert result.scores[KS[-1], "uniform"] == model.score(*validation)
    assert ratio <= 1.5


def test_fifty_regressions_of_delays_cost_at_most_two(benchmark):
    table = real_data.flights()
    X, y = np.delete(table, real_data.ARRIVAL_DELAY, axis=1), table[:, real_data.ARRIVAL_DELAY]
    model, validation = KNNRegressor(k=KS[-1]).fit(X[30_000:], y[30_000:]), (X[:30_000], y[:30_000])
    assert model.sweep(*validation).scores[KS[-1], "uniform"] == model.score(*validation)

    def measurement():
        calls = (lambda: model.sweep(*validation)), (lambda: model.score(*validation))
        sweep, score = best_in_turn(*calls, rounds=ROUNDS)
        return {"ratio": sweep / score, "sweep": sweep, "score": score}

    assert record(benchmark, measurement)["ratio"] <= 2


def test_a_sweep_is_a_hundred_times_quicker_than_a_grid_search(benchmark):
    training, validation = labelled(10, GRID_ROWS, GRID_QUERIES)
    result = benchmark.pedantic(
        lambda: KNN().fit(*training).sweep(*validation, ks=KS, weights=WEIGHTS),
        rounds=ROUNDS,
        warmup_rounds=1,
    )
    X, y = map(np.concatenate, zip(training, validation, strict=True))
    split = PredefinedSplit(np.repeat([-1, 0], [GRID_ROWS, GRID_QUERIES]))
    grid = {"n_neighbors": KS, "weights": WEIGHTS}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=split, refit=False)
    seconds = timeit.timeit(lambda: search.fit(X, y), number=1)
    ratio = seconds / benchmark.stats["min"]
    report(benchmark, {"ratio": ratio, "grid search": seconds})
    # scikit-learn's rounding may swap near-ties, and so change a query or two.
    theirs = search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(list(result.scores.values()), theirs, atol=2.5 / GRID_QUERIES)
    assert ratio >= 100
