"""The quick comparison: every backend and installed peer, on a few samples or on --data FILE.

Slow tools get fewer queries, so pytest-benchmark is given the time for one query. Its tables then
compare like with like, within a run and across runs, and its OPS is queries a second.
"""

import contextlib
import functools
import time
import warnings
import zlib
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from knn_accel import available_backends
from knn_accel._comparison import data, timing
from knn_accel._comparison.agreement import Answers, count_different, count_farther_and_nearer
from knn_accel._comparison.command import PEER, PEER_METRICS, fitted_method
from knn_accel.errors import BackendUnavailableError
from knn_accel.index.dispatch import BACKENDS, load_backend

from . import summary
from .tools import PEERS
from .truth import true_answers
from .workloads import QUICK, Workload, load

ROUND_SECONDS = 0.25
# The longest that a round may be for the sake of a fair batch, on a sample and on a user's file.
MAX_SAMPLE_ROUND_SECONDS = 1
MAX_FILE_ROUND_SECONDS = 5
# There are as many rounds as fit in this time, within the limits below.
TIMED_SECONDS = 1
MIN_ROUNDS = 3
MAX_ROUNDS = 20
MAX_FIT_SECONDS = 30
# The last tool's threads may spin for a moment after its last call.
SETTLE_SECONDS = 0.2

# scikit-learn's advice would come with each call, and may be about a trial's few rows.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


@pytest.fixture(scope="module")
def job(job_name, user_job):
    if user_job:
        return user_job
    if job_name == "digits":
        X, y = load_digits(return_X_y=True)
        defaults = (data.DEFAULT_K, data.DEFAULT_METRIC, data.DEFAULT_P)
        return data.make_job(job_name, {"X": X.astype(np.float32), "y": y}, *defaults)
    workload = QUICK[job_name]
    return data.Job(job_name, *load(job_name), workload.k, workload.metric, workload.p)


@pytest.fixture(scope="module")
def truth(job):
    return true_answers(job)


def fit_peer(tool, job):
    rows = job.rows
    if tool == "intelex" and job.metric not in PEER_METRICS:
        raise timing.DeclinedError(f"it has no {job.metric} metric")
    if tool == "faiss" and job.metric == "cosine":  # it ranks by inner product
        rows = normalize(rows)
    workload = Workload(*rows.shape, len(job.queries), 1, k=job.k, metric=job.metric, p=job.p)
    return PEERS[tool](rows, workload)


def fit_tool(tool, method, job):
    if tool in (*BACKENDS, PEER):
        return fitted_method(tool, method, job)
    return fit_peer(tool, job)


def prepare(tool, method, job):
    """A fitted tool's search, and the time that the fit took. Or a skip, with the reason."""
    fit = functools.partial(fit_tool, tool, method)
    try:
        if tool in BACKENDS:
            load_backend(tool)
        timing.try_out(fit, job, MAX_FIT_SECONDS)
    except BackendUnavailableError as error:
        pytest.skip(str(error))
    except timing.DeclinedError as error:
        if tool in BACKENDS and error.__cause__:
            raise
        pytest.skip(f"{tool} is left out, as {error}")
    return timing.timed(fit, job)


@contextlib.contextmanager
def no_building():
    """Keep the numba backend to the methods in hand. It would build others as the work adds up."""
    if "numba" not in available_backends():
        yield
        return
    from knn_accel.backends.numba.planner import Planner

    def do_nothing(*arguments):
        return None

    with mock.patch.multiple(Planner, expect=do_nothing, _build_packets=do_nothing):
        yield


def routines_built():
    if "numba" not in available_backends():
        return 0
    from knn_accel.backends.numba.jit import routines

    return len(routines._addresses)


@pytest.fixture
def run(benchmark, job, user_job, tool):
    """A function that times one of the tool's methods, and returns its stride and its result."""

    def run_method(method):
        search, fit_seconds = prepare(tool, method, job)
        time.sleep(SETTLE_SECONDS)
        longest_round = MAX_FILE_ROUND_SECONDS if user_job else MAX_SAMPLE_ROUND_SECONDS
        sized = timing.warm_up(search, job.queries, ROUND_SECONDS, longest_round)
        batch = sized.queries
        rounds = max(MIN_ROUNDS, min(MAX_ROUNDS, int(TIMED_SECONDS / sized.seconds)))

        benchmark.name = tool
        benchmark.group = f"{job.describe()}, {method}"
        # --benchmark-compare pairs runs by this name, so it must differ when the job does.
        benchmark.fullname += f" {job.describe()} {checksum(job):08x}"
        benchmark.extra_info.update(workload=benchmark.group, tool=tool)
        benchmark.extra_info.update(queries=len(batch), fit=fit_seconds)
        benchmark.extra_info["too few queries"] = sized.is_too_small
        with no_building():
            search(batch)
            routines = routines_built()
            result = benchmark.pedantic(search, (batch,), rounds=rounds)
        if routines_built() != routines:
            warnings.warn("A timed round compiled, so read Min and not Mean.", stacklevel=1)
        if benchmark.enabled:
            count_each_query(benchmark, len(batch))
        return sized.stride, result

    return run_method


def checksum(job):
    return zlib.crc32(job.rows, zlib.crc32(job.queries))


def count_each_query(benchmark, count):
    """Make a round stand as `count` iterations of one query."""
    times = benchmark.stats.stats.data
    times[:] = [seconds / count for seconds in times]
    benchmark.stats.iterations = count
    benchmark.extra_info["queries a second"] = 1 / min(times)


@pytest.fixture
def report(benchmark, request):
    """A function that completes a benchmark's figures, and hands them to the summary."""

    def report_wrong(wrong, checked):
        benchmark.extra_info.update(wrong=wrong, checked=checked)
        if benchmark.enabled:
            request.node.user_properties.append((summary.PROPERTY, benchmark.extra_info))

    return report_wrong


@pytest.mark.parametrize("tool", [*BACKENDS, *PEERS])
def test_search(run, report, job, truth, tool):
    """A backend must give the oracle's answer. A peer's wrong answers are only counted."""
    stride, (distances, indices) = run("kneighbors")
    shape = (-1, job.k)  # the trees drop the last axis at k=1
    found = Answers(stride, distances.reshape(shape), indices.reshape(shape))
    common = max(stride, truth.stride)
    found = found.thinned(common)
    expected = truth.thinned(common)
    if tool in BACKENDS:
        wrong = count_different(job, expected, found)
        report(wrong, len(found.indices))
        assert wrong == 0
    else:
        farther, nearer = count_farther_and_nearer(job, expected, found)
        report(farther, len(found.indices))
        assert nearer == 0


@pytest.mark.parametrize("tool", [*BACKENDS, PEER])
def test_predict(run, report, job, truth, tool):
    """scikit-learn may break a tie between neighbours another way, which counts as wrong here."""
    stride, predictions = run("predict")
    common = max(stride, truth.stride)
    found = predictions[:: common // stride]
    expected = truth.thinned(common).predictions
    same = np.isclose(found, expected) if job.is_regression else found == expected
    report(int((~same).sum()), len(same))
    assert tool == PEER or same.all()
