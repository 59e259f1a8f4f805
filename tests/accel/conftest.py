import pytest

from knn_accel import accel
from knn_accel.accel import gain
from knn_accel.accel.report import Report
from knn_accel.accel.session import Session

from .jobs import assert_alike, outcome


@pytest.fixture
def eager(monkeypatch):
    """No job is too small."""
    monkeypatch.setattr(gain, "MIN_QUERIES", 1)
    monkeypatch.setattr(gain, "MIN_JOB", 0)
    monkeypatch.setattr(gain, "MAX_SHARE", float("inf"))
    monkeypatch.setattr(gain, "WORST_SHARE", float("inf"))
    monkeypatch.setattr(gain, "PATIENCE", 0)


@pytest.fixture
def accelerated(tmp_path):
    """Runs a function under the accelerator, and gives its result and the routes of its calls."""

    def run(function, backend="auto"):
        report = Report(str(tmp_path))
        accel.start(Session(backend, report))
        try:
            result = function()
        finally:
            accel.uninstall()
        report.collect()
        return result, list(report.totals)

    return run


@pytest.fixture
def compare(eager, accelerated):
    """Checks that a job's outcome is unchanged, and gives the reasons for its declined calls."""

    def run(job):
        expected, expected_warnings = outcome(job)
        (actual, actual_warnings), routes = accelerated(lambda: outcome(job))
        assert actual_warnings == expected_warnings
        if isinstance(expected, str):
            assert actual == expected
        else:
            assert_alike(actual, expected)
        assert routes
        return [route.reason for route in routes if route.ran_on == "scikit-learn"]

    return run
