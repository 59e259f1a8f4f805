"""The command, and joblib's workers."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from knn_accel.accel.__main__ import main

from ..helpers import ROOT

pytestmark = pytest.mark.slow

FAILING = """
import atexit, pickle, sys
from sklearn.neighbors import NearestNeighbors

class Own:
    pass

atexit.register(lambda: print(len(pickle.dumps(Own()))))
print(sorted(vars(sys.modules["__main__"])))
print(sys.argv, __name__, __file__, __spec__ and __spec__.name, sys.path[0])
try:
    NearestNeighbors().fit([[0]]).kneighbors([[0]], 2)
except ValueError as error:
    raise KeyError("no neighbours") from error
"""
WITH_WORKERS = """
import sys
import numpy as np
from joblib import Parallel, delayed
from sklearn.neighbors import NearestNeighbors
from knn_accel import accel

def search(count):
    rows = np.random.default_rng(0).standard_normal((count, 12))
    NearestNeighbors().fit(rows).kneighbors()
    return hasattr(NearestNeighbors.kneighbors, "__wrapped__")

print(Parallel(2)(delayed(search)(count) for count in (12_000, 20)))
print(Parallel(2, backend="multiprocessing")(delayed(search)(20) for _ in range(2)))
accel.uninstall()
print(Parallel(2)(delayed(search)(20) for _ in range(4)))
sys.exit(7)
"""


def python(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout, done.stderr


def write(folder, source):
    (folder / "tools").mkdir()
    (folder / "tools" / "job.py").write_text(textwrap.dedent(source))


@pytest.mark.parametrize(
    "target", [["tools/job.py"], ["-m", "tools.job"]], ids=["script", "module"]
)
def test_a_script_sees_and_shows_what_it_would_have(tmp_path, target):
    write(tmp_path, FAILING)
    arguments = [*target, "--", "--report", "-m", "x"]
    expected = python(tmp_path, *arguments)
    assert (expected[0], expected[2].count("Traceback")) == (1, 2)
    assert python(tmp_path, "-m", "knn_accel.accel", "--backend", "numpy", *arguments) == expected


def test_workers_are_accelerated_and_reported_until_uninstall(tmp_path):
    write(tmp_path, WITH_WORKERS)
    status, printed, report = python(tmp_path, "-m", "knn_accel.accel", "--report", "tools/job.py")
    assert (status, printed.splitlines()) == (7, [str([True] * 2)] * 2 + [str([False] * 4)])
    assert re.search(r"NearestNeighbors.kneighbors +numba +1 +\d+\.\d\d\n", report)
    assert re.search(
        r"NearestNeighbors.kneighbors +scikit-learn +3 +\S+ +too small to gain", report
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["absent.py"], "can't open file 'absent.py'"),
        (["--backend", "gpu", __file__], "Unknown backend 'gpu'"),
    ],
)
def test_a_bad_command_is_refused(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(sys, "argv", ["accel", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err


WITH_A_POOL = """
import multiprocessing, sys
from sklearn.neighbors import NearestNeighbors

class Own:
    pass

def work(number):
    NearestNeighbors().fit([[0]] * 9).kneighbors()
    return Own()

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print([type(each) is Own for each in pool.map_async(work, range(3)).get(60)])
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_may_return_the_script_s_own_classes(tmp_path, method):
    write(tmp_path, WITH_A_POOL)
    done = python(tmp_path, "-m", "knn_accel.accel", "--report", "tools/job.py", method)
    assert done[:2] == (0, "[True, True, True]\n")
    assert bool(re.search(r"kneighbors +scikit-learn +3 ", done[2])) == (method == "fork")
