"""What `pytest bench` and `python -m bench` run, and what they write."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bench import __main__ as long_comparison
from bench.measure import count_wrong
from bench.truth import nearest_by_slabs

from ..helpers import ROOT, normal

pytestmark = pytest.mark.slow

pytest.importorskip("pytest_benchmark")


def run_pytest(*arguments, status=0):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def outside_xdist(monkeypatch):
    """pytest-benchmark times nothing in what it takes for a worker."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


def modules(*arguments):
    return set(re.findall(r"^bench/(\S+)\.py::", run_pytest("--co", *arguments), re.M))


def test_a_neighbour_counts_as_wrong_only_if_it_is_too_far():
    rows, queries = np.array([[0.0], [1], [-1], [5]]), np.zeros((3, 1))
    job = SimpleNamespace(rows=rows, k=2, metric="euclidean", p=2)
    distances, indices = nearest_by_slabs(job, queries[0])
    assert (distances.tolist(), indices.tolist()) == ([0, 1], [0, 1])
    found = np.array([[0, 1], [2, 0], [0, 3]])
    assert count_wrong(rows, queries, found, np.tile(distances, (3, 1))) == 1


def test_long_suites_run_only_when_named_or_asked_for():
    assert modules("bench") == {"test_quick"}
    assert modules("bench/test_exactness.py") == {"test_exactness"}
    assert modules("bench", "--long") > {"test_quick", "test_compare", "gpu/test_workloads"}


def test_a_run_on_a_file_is_compared_only_with_one_on_the_same_job(tmp_path):
    np.save(tmp_path / "rows.npy", normal(300, 4))
    job = ["bench", "--data", tmp_path / "rows.npy", "--metric", "manhattan", "-k", "numpy"]
    job += ["--benchmark-storage", tmp_path]
    printed = run_pytest(*job, "--k", 3, "--benchmark-save", "first")
    assert "benchmark 'rows.npy: 270 x 4 float32, k=3, manhattan, kneighbors'" in printed
    (saved,) = json.loads(next(tmp_path.glob("*/0001_first.json")).read_text())["benchmarks"]
    figures = saved["extra_info"]
    assert (figures["wrong"], saved["stats"]["iterations"]) == (0, figures["queries"])
    assert saved["stats"]["min"] * figures["queries a second"] == pytest.approx(1)
    assert "numpy (0001_first)" in run_pytest(*job, "--k", 3, "--benchmark-compare")
    assert "numpy (0001_first)" not in run_pytest(*job, "--k", 4, "--benchmark-compare")


@pytest.mark.parametrize(
    ("arguments", "names", "is_written"),
    [([], None, False), (["--write-docs"], None, True), (["--write-docs"], ["dense"], False)],
)
def test_the_docs_are_rewritten_only_when_asked_and_complete(
    tmp_path, monkeypatch, arguments, names, is_written
):
    entries = []
    for name in names or long_comparison.WORKLOADS:
        entries.append({"workload": name, "ratio": 7.7, "ratio with fit": 2})
        for tool in ("numba", "faiss"):
            entries.append({"workload": name, "tool": tool, "query": 1, "with fit": 2, "wrong": 0})
    machine = {"cpu": {"brand_raw": "Test CPU"}, "python_version": "3"}
    page = tmp_path / "performance.md"
    page.write_bytes(long_comparison.PAGE.read_bytes())
    monkeypatch.setattr(long_comparison, "run", lambda names: (0, machine, entries))
    monkeypatch.setattr(long_comparison, "PAGE", page)
    monkeypatch.setattr(long_comparison, "CHART", tmp_path / "speed.svg")
    if names:
        with pytest.raises(SystemExit, match="unchanged"):
            long_comparison.main(arguments)
    else:
        assert long_comparison.main(arguments) == 0
    assert ("Test CPU" in page.read_text(encoding="utf-8")) == is_written
    assert (tmp_path / "speed.svg").exists() == is_written
