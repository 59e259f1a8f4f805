"""`memory_limit` holds for each kind of query, with and without filters and updates."""

import functools

import numpy as np
import pytest

from knn_accel import KNN, KNNRegressor

from ..helpers import assert_same, normal
from .test_large_jobs import minimum, scratch_bytes

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]

COUNT, LIMIT = 300_000, 3_500_000
ROWS, QUERIES = normal(COUNT, 4), normal(3, 4, seed=1) / 4
GROUPS = (np.arange(COUNT) % 7).clip(0, 3) + 4 * (np.arange(COUNT) % 5000 == 0)
DRAWS = np.random.default_rng(0).random(COUNT + 30)
HISTORIES = {
    "fit": lambda model: model,
    "removal": lambda model: model.remove([5]),
    "append and removal": lambda model: append(model).remove(range(0, 9000, 3)),
}
FILTERS = {
    "none": {},
    "half": {"where": DRAWS < 0.5},
    "few": {"where": DRAWS < 0.001},
    "within": {"within": [0, 3, 4]},
    "outside": {"outside": [0, 3, 4]},
}
CALLS = {
    "nearest": lambda model, **scope: model.kneighbors(QUERIES, **scope),
    "up to k": lambda model, **scope: model.kneighbors(
        QUERIES, radius=0.2, allow_fewer=True, **scope
    ),
    "vote": lambda model, **scope: [model.predict_proba(QUERIES, **scope)],
    "lists": lambda model, **scope: model.radius_neighbors(QUERIES, radius=0.45, **scope),
    "wide count": lambda model, **scope: [
        model.radius_neighbors(QUERIES, radius=9, count_only=True, **scope)
    ],
}


def append(model):
    return model.partial_fit(ROWS[:30] + 0.01, GROUPS[:30], groups=GROUPS[:30])


@functools.cache
def fitted(backend, history, limit):
    return HISTORIES[history](KNN(5, backend=backend, memory_limit=limit).fit(ROWS, GROUPS, GROUPS))


def in_all_pairs(calls, filters, histories):
    """Cases in which any two of a call, a filter and a history meet, though not any three."""
    return [
        (call, name, list(histories)[(i + j) % len(histories)])
        for i, call in enumerate(calls)
        for j, name in enumerate(filters)
    ]


@pytest.mark.parametrize(("call", "name", "history"), in_all_pairs(CALLS, FILTERS, HISTORIES))
def test_every_query_keeps_the_limit_and_its_answer(backend, call, history, name):
    model, scope = fitted(backend, history, LIMIT), dict(FILTERS[name])
    if "where" in scope:
        scope["where"] = scope["where"][: COUNT + 30 * history.startswith("append")]
    label_bytes = 2 * COUNT
    assert scratch_bytes(lambda: CALLS[call](model, **scope)) <= LIMIT - label_bytes
    assert_same(CALLS[call](model, **scope), CALLS[call](fitted("numba", history, None), **scope))


def test_a_removal_takes_a_bit_for_each_row(knn):
    model, victims = knn(memory_limit=LIMIT).fit(ROWS, GROUPS, GROUPS), iter(range(9))
    assert scratch_bytes(lambda: [model.remove([next(victims)]).classes_]) < COUNT / 4


@pytest.mark.parametrize("owner", [KNN, KNNRegressor])
def test_a_self_search_after_updates_keeps_the_limit(backend, owner):
    rows, labels = normal(6000, 4), np.arange(6000) % 9
    model = owner(backend=backend, memory_limit="3MB").fit(
        rows[:5900], labels[:5900], labels[:5900]
    )
    model.partial_fit(rows[5900:], labels[5900:], groups=labels[5900:]).remove([3])
    assert scratch_bytes(lambda: [model.predict(outside=True)]) <= 3e6


def test_a_limit_that_suits_one_fit_suits_its_updates_and_an_error_quotes_it(knn):
    rows = normal(20_000, 16)
    model = knn(memory_limit="8MB").fit(rows).partial_fit(rows[:100] + 1).remove([0, 20_000])
    assert model.kneighbors(rows[1:2] + 1, 1)[1].tolist() == [[20_001]]
    with pytest.raises(ValueError, match="memory_limit is 8\\.00MB"):
        model.kneighbors(rows[:1], 20_000)
    least = minimum(lambda: knn(memory_limit=1).fit(rows))
    assert model.set_params(memory_limit=least).kneighbors(rows[1:2])[1][0, 0] == 1
