"""Random jobs beside scikit-learn on all cores, with the fit. `--seed` draws other jobs."""

import contextlib
import itertools
from typing import NamedTuple

import numpy as np

from knn_accel import accel
from tests import oracle

from .measure import best_seconds, record
from .random_jobs import draw

JOBS, SHOWN = 300, 12
# A job counts if it takes scikit-learn this long.
MIN_SECONDS = 0.02
WORST, MEDIAN, WORST_ACCELERATED = 0.7, 4, 0.9
ROUNDS, SETTLE_SECONDS = 2, 0.1
# A ratio that misses its target is measured again, up to this often, in case that was noise.
RETRIES = 3
# scikit-learn's distances err by up to about this share of the largest.
TOLERANCE = 1e-2


class Outcome(NamedTuple):
    ratio: float
    accelerated_ratio: float
    their_seconds: float
    description: str

    def __str__(self):
        ratios = f"{self.ratio:5.2f} {self.accelerated_ratio:5.2f}"
        return f"{ratios} {self.their_seconds * 1000:5.0f} ms  {self.description}"


@contextlib.contextmanager
def accelerated():
    accel.install()
    try:
        yield
    finally:
        accel.uninstall()


def check(job):
    """scikit-learn's cosine takes a very short vector for zero, so the oracle settles disputes."""
    expected, actual = job.by_scikit_learn(), job.by_us()
    tolerance = TOLERANCE * max(expected.max(), 1)
    disputed = ~np.isclose(actual, expected, 0, tolerance).all(axis=1)
    if disputed.any() and job.metric == "cosine" and isinstance(job.rows, np.ndarray):
        rows = job.rows if job.where is None else job.rows[job.where]
        queries, own = (rows, 1) if job.queries is None else (job.queries, 0)
        found = oracle.kneighbors(rows, queries[disputed], job.k + own, "cosine")[0]
        expected[disputed] = found[:, own:]
    np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=job.description)


def compare(job):
    """None, if the job is too quick to count."""
    theirs = ours = patched = np.inf
    for _ in range(RETRIES):
        theirs = min(theirs, best_seconds(job.by_scikit_learn, ROUNDS, SETTLE_SECONDS))
        if theirs < MIN_SECONDS:
            return None
        ours = min(ours, best_seconds(job.by_us, ROUNDS, SETTLE_SECONDS))
        with accelerated():
            patched = min(patched, best_seconds(job.by_scikit_learn, ROUNDS, SETTLE_SECONDS))
        if theirs / ours >= WORST and theirs / patched >= WORST_ACCELERATED:
            break
    check(job)
    return Outcome(theirs / ours, theirs / patched, theirs, job.description)


def test_random_jobs(benchmark, pytestconfig):
    seeds = ([pytestconfig.option.seed, number] for number in itertools.count())

    def measurement():
        counted = filter(None, map(compare, filter(None, map(draw, seeds))))
        outcomes = sorted(itertools.islice(counted, JOBS))
        under_accelerator = sorted(outcomes, key=lambda each: each.accelerated_ratio)
        print("\nThe worst ratios, ours and the accelerator's, and scikit-learn's time:")
        print(*outcomes[:SHOWN], "", *under_accelerator[:SHOWN], sep="\n")
        return {
            "worst": outcomes[0].ratio,
            "median": outcomes[JOBS // 2].ratio,
            "share behind": np.mean([each.ratio < 1 for each in outcomes]),
            "worst accelerated": under_accelerator[0].accelerated_ratio,
            "median accelerated": under_accelerator[JOBS // 2].accelerated_ratio,
        }

    figures = record(benchmark, measurement)
    assert figures["worst"] >= WORST
    assert figures["median"] >= MEDIAN
    assert figures["worst accelerated"] >= WORST_ACCELERATED
