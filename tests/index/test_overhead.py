"""A budget on the Python calls in small jobs, which are most of their time."""

import sys

import numpy as np

from knn_accel import KNN
from tests.helpers import normal

# About a tenth above what each takes, for other versions of Python and NumPy.
PREDICT_CALLS, FIT_CALLS = 410, 800


def count_calls(job):
    """Calls of functions, whether written in Python or built in."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        job()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_one_small_predict_keeps_to_its_budget():
    rows = normal(5000, 32)
    model, query = KNN(backend="numba").fit(rows, np.arange(5000) % 10), rows[:1] + 0.1
    for _ in range(3):
        model.predict(query)
    assert 0 < count_calls(lambda: model.predict(query)) <= PREDICT_CALLS


def test_a_small_fit_keeps_to_its_budget(monkeypatch):
    # Free memory is read again once a second, which would make the count depend on the clock.
    monkeypatch.setattr("knn_accel.index.placement.STALE_SECONDS", np.inf)
    rows, labels = normal(150, 4), np.arange(150) % 3
    model = KNN(backend="numba").fit(rows, labels)
    assert 0 < count_calls(lambda: model.fit(rows, labels)) <= FIT_CALLS
