"""The unattended GPU check, rehearsed on the emulator."""

import os
import sys

import numpy as np
import pytest

from bench.gpu import report, workloads
from bench.gpu.__main__ import MINUTES, main, plan
from tests import oracle

pytestmark = pytest.mark.slow


def test_the_headline_comes_first_and_the_allowances_fit_the_limit(tmp_path):
    steps = plan(tmp_path, emulate=False)
    assert [step.title for step in steps[:2]] == ["device", "headline"]
    assert sum(step.seconds for step in steps) < 60 * MINUTES < 600
    assert {f"workload {name}" for name in workloads.WORKLOADS} < {step.title for step in steps}


def test_a_rehearsal_writes_a_report_without_the_packages_that_a_bare_machine_lacks(
    emulated, tmp_path, monkeypatch
):
    for name in ("humanfriendly", "platformdirs", "hatchling", "polars", "dask"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    only = ["mma", "memcheck", "workload host-to-host", "calls", "others", "tiles dense"]
    code = main(["--emulate", "--output", str(tmp_path), "--only", *only])
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    for title in ("device", "mma", "workload host-to-host", "calls", "others", "tiles dense"):
        assert f"## {title}: passed" in text
    assert "say nothing about a GPU" in text
    assert "| knn_accel portable |" in text
    assert "| (2, 4, 4, 4, 4) | 128 x 256 |" in text
    assert sorted(np.load(tmp_path / "mma-emulator.npz")) == ["a", "b", "c", "d"]
    assert ("## memcheck: NOT RUN" in text, code) == (True, 1)  # missing evidence is no success


def test_without_a_device_it_stops_at_once_with_the_reason(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["--output", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "The cuda backend cannot run" in printed
    assert "suite" not in printed


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", report.PASSED),
        ("raise SystemExit(3)", report.FAILED),
        ("""print('{"failed": "wrong"}')""", report.FAILED),
        ("import time; time.sleep(600)", report.TIMED_OUT),
    ],
)
def test_a_step_keeps_its_rows_however_it_ends(ending, status):
    script = f"""print('{{"time": 1}}', flush=True); {ending}"""
    seconds = 3 if status == report.TIMED_OUT else 60
    result = report.run(report.Step("step", [sys.executable, "-c", script], 1), seconds)
    assert (result.status, result.rows[0]) == (status, {"time": 1})


@pytest.mark.parametrize("name", ["dense", "cosine-k20"])
def test_wrong_queries_are_counted_against_the_oracle(name):
    workload = workloads.WORKLOADS[name].shrunk()
    indices = oracle.kneighbors(*workloads.tables(workload), workload.k, workload.metric)[1]
    assert workloads.wrong_queries(workload, indices) == (0, 40)
    indices[[3, 7], :2] = indices[[3, 7], 1::-1]
    assert workloads.wrong_queries(workload, indices) == (2, 40)
