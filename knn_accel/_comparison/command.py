"""`python -m knn_accel FILE`: each backend beside scikit-learn, within a minute."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

from ..index.dispatch import available_backends
from ..inputs.parameters import thread_count
from . import timing
from .agreement import Answers, count_different, count_farther_and_nearer
from .data import Job
from .timing import DeclinedError, TimedSearch, refusal, stride_for, synchronised, timed, try_out

PEER = "scikit-learn"
PEER_METRICS = (
    *("euclidean", "manhattan", "chebyshev", "minkowski"),
    *("cosine", "hamming", "jaccard", "haversine", "nan_euclidean"),
)
# What the tools share. The rest of a minute is for imports, reading the file and checking answers.
TOTAL_SECONDS = 42.0
# The numpy backend's part of it, beside another tool's. It matters least where time runs short.
NUMPY_WEIGHT = 0.5
# Of a tool's time, the most for its fit. Of what is then left, the most for a round.
FIT_SHARE = 0.5
ROUND_SHARE = 0.15
# A round is longer than this only if a smaller batch would not be fair.
ROUND_SECONDS = 0.5
ROUNDS = 3
# scikit-learn's neighbours are measured anew for at most this many queries.
CHECKED_QUERIES = 500
RATIO_DIGITS = 3
COLUMNS = ("queries", "fit ms", "first search ms", "search ms", "predict ms", "queries/s")


class Measured(NamedTuple):
    """Times are in seconds, and None if they were not taken."""

    answers: Answers
    fit: float
    first_search: float | None
    search: float
    predict: float | None
    is_too_small: bool

    @property
    def rate(self) -> float:
        return len(self.answers.indices) / self.search


def peer_model(job: Job) -> Any:
    """scikit-learn's estimator for a job, with as many threads as the backends have."""
    if job.metric not in PEER_METRICS:
        raise DeclinedError(f"it has no {job.metric} metric")
    estimator = NearestNeighbors
    if job.y is not None:
        estimator = KNeighborsRegressor if job.is_regression else KNeighborsClassifier
    return estimator(n_neighbors=job.k, metric=job.metric, p=job.p, n_jobs=thread_count(None))


def fitted_method(tool: str, method: str, job: Job) -> TimedSearch:
    """`kneighbors` or `predict` of a new model, from a backend or from scikit-learn."""
    return _method(tool, _fit(tool, job), method)


def _fit(tool: str, job: Job) -> Any:
    model = peer_model(job) if tool == PEER else job.model(tool)
    return _method(tool, model, "fit")(job.rows, job.y)


def _method(tool: str, model: Any, name: str) -> Callable[..., Any]:
    method = getattr(model, name)
    return method if tool == PEER else synchronised(method, tool)


def measure(tool: str, job: Job, seconds: float) -> Measured:
    """Time a tool for about so many seconds at most."""
    deadline = time.perf_counter() + seconds
    try_out(functools.partial(fitted_method, tool, "kneighbors"), job, FIT_SHARE * seconds)
    model, fit_seconds = timed(_fit, tool, job)
    search = _method(tool, model, "kneighbors")
    # Compiling may have used up the tool's time, which should not leave it a single query.
    seconds_left = max(deadline - time.perf_counter(), (1 - FIT_SHARE) * seconds)
    deadline = time.perf_counter() + seconds_left
    longest_round = ROUND_SHARE * seconds_left
    sized = timing.warm_up(search, job.queries, min(ROUND_SECONDS, longest_round), longest_round)
    batch = sized.queries

    found, best = timed(search, batch)
    for _ in range(ROUNDS - 1):
        if time.perf_counter() + best < deadline:
            best = min(best, timed(search, batch)[1])
    predictions = None
    predict_seconds = None
    if job.y is not None:
        predictions, predict_seconds = timed(_method(tool, model, "predict"), batch)

    del model, search
    first_search = None
    if time.perf_counter() + fit_seconds + best < deadline:
        model, refit_seconds = timed(_fit, tool, job)
        fit_seconds = min(fit_seconds, refit_seconds)
        _, first_search = timed(_method(tool, model, "kneighbors"), batch)
    distances, indices = found
    answers = Answers(sized.stride, distances, indices, predictions)
    return Measured(answers, fit_seconds, first_search, best, predict_seconds, sized.is_too_small)


def format_ratio(ratio: float) -> str:
    return np.format_float_positional(ratio, RATIO_DIGITS, fractional=False, trim="-")


def _print_line(job: Job, tool: str, cells: list[str], mark: str = "") -> None:
    line = f"  {tool:13}"
    for column, cell in zip(COLUMNS, cells, strict=True):
        if column != "predict ms" or job.y is not None:
            line += f" {cell:>{max(len(column) + 1, len('100,000,000'))}}"
    print(line + mark, flush=True)


def _cells(measured: Measured) -> list[str]:
    times = (measured.fit, measured.first_search, measured.search, measured.predict)
    milliseconds = ["-" if seconds is None else f"{1000 * seconds:,.1f}" for seconds in times]
    return [f"{len(measured.answers.indices):,}", *milliseconds, f"{measured.rate:,.1f}"]


def _measure_all(job: Job) -> dict[str, Measured]:
    """Each tool has a part of the time that is left, so the quick ones go first."""
    tools = [*reversed(available_backends()), PEER]
    results = {}
    seconds_left = TOTAL_SECONDS
    _print_line(job, "", list(COLUMNS))
    for position, tool in enumerate(tools):
        weights = [NUMPY_WEIGHT if each == "numpy" else 1 for each in tools[position:]]
        share = seconds_left * weights[0] / sum(weights)
        start = time.perf_counter()
        try:
            results[tool] = measure(tool, job, share)
            mark = " *" if results[tool].is_too_small else ""
            _print_line(job, tool, _cells(results[tool]), mark)
        except DeclinedError as error:
            print(f"  {tool:13}skipped, as {error}", flush=True)
        except ValueError as error:  # of a row or a query that no trial had
            print(f"  {tool:13}skipped, as {refusal(error)}", flush=True)
        except MemoryError:
            print(f"  {tool:13}skipped, as it ran out of memory", flush=True)
        seconds_left -= min(share, time.perf_counter() - start)
    if results:
        print("  A first search includes what a new model builds. Slow tools get fewer queries.")
    if any(measured.is_too_small for measured in results.values()):
        print(f"  {timing.TOO_SMALL_NOTE}")
    return results


def _backends_agree(job: Job, tool: str, exact: Answers, other: Answers) -> bool:
    exact = exact.thinned(other.stride)
    count = len(other.indices)
    if different := count_different(job, exact, other):
        print(f"  {tool:13}DIFFERS in its neighbours for {different:,} of {count:,} queries")
        return False
    if different := _count_other_predictions(exact, other):
        print(f"  {tool:13}DIFFERS in its predictions for {different:,} of {count:,} queries")
        return False
    print(f"  {tool:13}agrees on all {count:,} queries")
    return True


def _count_other_predictions(exact: Answers, other: Answers) -> int:
    if exact.predictions is None or other.predictions is None:
        return 0
    if exact.predictions.dtype.kind == "f":
        return int((~np.isclose(exact.predictions, other.predictions)).sum())
    return int((exact.predictions != other.predictions).sum())


def _peer_is_no_better(job: Job, exact: Answers, peer: Answers) -> bool:
    stride = max(exact.stride, peer.stride, stride_for(job.queries.shape[0], CHECKED_QUERIES))
    exact = exact.thinned(stride)
    peer = peer.thinned(stride)
    count = len(peer.indices)
    farther, nearer = count_farther_and_nearer(job, exact, peer)
    if nearer:
        verdict = f"DIFFERS, with a nearer neighbour for {nearer:,} of {count:,} queries checked"
    elif farther:
        verdict = f"misses a nearer neighbour for {farther:,} of {count:,} queries checked"
    else:
        verdict = f"agrees on all {count:,} queries checked, apart from ties and rounding"
    if different := _count_other_predictions(exact, peer):
        verdict += f"; {different:,} of its predictions differ"
    print(f"  {PEER:13}{verdict}")
    return not nearer


def _show_score(job: Job, answers: Answers) -> None:
    if job.query_y is None or len(answers.indices) == 1:
        return
    name, score = ("R^2", r2_score) if job.is_regression else ("Accuracy", accuracy_score)
    value = score(job.query_y[:: answers.stride], answers.predictions)
    print(f"\n{name} on {len(answers.indices):,} held-out rows: {value:.4f}")


def compare(job: Job) -> bool:
    """Print the comparison. True if a backend ran, and nothing casts doubt on its answers."""
    print(f"\n{job.describe()}, {job.queries.shape[0]:,} queries, {thread_count(None)} threads")
    if job.y is not None and job.is_regression:
        print("y is taken as numbers to predict. For a vote, pass --task classify.")
    elif job.y is not None:
        classes = len(np.unique(job.y))
        print(f"y is taken as {classes:,} classes. To predict a number, pass --task regress.")
    with warnings.catch_warnings():
        # Its advice would come with each call, and may be about a trial's few rows.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        ours = _measure_all(job)
    peer = ours.pop(PEER, None)
    if not ours:
        return False
    if peer:
        print(f"\nQueries a second, over {PEER}'s")
        for tool, measured in ours.items():
            print(f"  {tool:13}{format_ratio(measured.rate / peer.rate)} x")

    reference = min(ours, key=lambda tool: ours[tool].answers.stride)
    exact = ours.pop(reference).answers
    if ours or peer:
        print(f"\nAnswers, beside {reference}'s")
    verdicts = [_backends_agree(job, tool, exact, each.answers) for tool, each in ours.items()]
    if peer:
        verdicts.append(_peer_is_no_better(job, exact, peer.answers))
    _show_score(job, exact)
    return all(verdicts)
