"""Our speed with a filter or after updates, over our speed without."""

import numpy as np
import pytest

from knn_accel import KNN

from .measure import best_in_turn, record
from .workloads import normal

CLASSES, APPENDED_ROWS = 10, 10


def speed_kept(benchmark, plain, changed, rounds):
    def measurement():
        before, after = best_in_turn(plain, changed, rounds=rounds)
        return {"ratio": before / after, "plain ms": 1e3 * before, "changed ms": 1e3 * after}

    return record(benchmark, measurement)["ratio"]


def labelled(rng, count, features):
    return normal(rng, (count, features)), rng.integers(CLASSES, size=count)


@pytest.mark.parametrize(
    ("rows", "features", "queries", "rounds"),
    [(1_000_000, 3, 1, 3000), (6000, 36, 1, 3000), (200_000, 3, 100_000, 10)],
)
def test_after_a_removal_and_an_append(benchmark, rows, features, queries, rounds):
    rng = np.random.default_rng(0)
    training, batch = labelled(rng, rows, features), normal(rng, (100_000, features))
    plain, changed = KNN().fit(*training), KNN().fit(*training)
    changed.remove([3]).partial_fit(*labelled(rng, APPENDED_ROWS, features))
    for model in (plain, changed):  # each builds what a long service would have built
        model.predict(batch)
    asked = batch[:queries]
    calls = (lambda: plain.predict(asked)), (lambda: changed.predict(asked))
    assert speed_kept(benchmark, *calls, rounds) >= 0.75


def test_leaving_each_rows_group_out(benchmark):
    rng = np.random.default_rng(0)
    model = KNN().fit(*labelled(rng, 200_000, 3), groups=rng.integers(50, size=200_000))
    assert speed_kept(benchmark, model.predict, lambda: model.predict(outside=True), 7) >= 0.75


def test_a_radius_search_of_a_hundredth_of_the_rows(benchmark):
    rng = np.random.default_rng(0)
    model, queries = KNN().fit(normal(rng, (40_000, 384))), normal(rng, (2000, 384))
    mask = rng.random(40_000) < 0.01

    def search(**where):
        return model.radius_neighbors(queries, radius=25, **where)

    assert 0 < len(search(where=mask)[1]) < len(search()[1])
    assert speed_kept(benchmark, search, lambda: search(where=mask), 5) >= 4
