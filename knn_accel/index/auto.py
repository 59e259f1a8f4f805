"""What `backend="auto"` chooses. No answer depends on it."""

import functools
import logging
import sys
from typing import NamedTuple

from ..backends.protocol import Backend
from ..core.rows import Rows
from ..metrics import Metric
from .dispatch import (
    CUDA_FORMS,
    check_backend,
    cuda_name,
    has_started,
    is_usable,
    load_backend,
    named_backend,
    why_unusable,
)

# About what the numba backend takes to load, and to build its routines for a first search.
LOADING_SECONDS = 0.25
# Below both sizes, NumPy answers several thousand queries in that time.
NUMBA_ROWS = 2**13
NUMBA_VALUES = 2**19
# A quicker screen than this is lost among the fixed costs of a call, on either backend.
TRIVIAL_SECONDS = 2.5e-4
# NumPy's pass over the rows takes this many queries' time, however few there are.
LEAST_QUERIES = 16
# What a pair of rows of each form costs NumPy, in nanoseconds.
PAIR_NANOSECONDS = {"dense": 4, "sparse": 40}


class Rates(NamedTuple):
    """Nanoseconds."""

    product_term: float
    """For each feature of each pair, under a metric that a matrix product screens."""
    other_term: float
    neighbour: float
    fitted_value: float


# ESTIMATES: all that weighs a GPU against the CPU. None has been measured on a card. They lean to
# the CPU, with a quick core on data that it can prune, and a modest card.
CORE = Rates(product_term=1.5e-3, other_term=1e-2, neighbour=50, fitted_value=2)
CARD = Rates(product_term=3e-5, other_term=4e-4, neighbour=2, fitted_value=0.1)
# Up to this many features the CPU has a tree, which takes a query as long as this many neighbours.
TREE_FEATURES, TREE_NEIGHBOURS = 8, 10
# A card pays for at least this many features.
LEAST_CARD_FEATURES = 32
# Importing CuPy, opening the card and compiling the kernels; and the launches and waits of a call.
CUDA_START_SECONDS, CUDA_CALL_SECONDS = 5.0, 3e-4
BUS_BYTES_A_SECOND = 1e10
# Without a memory limit, rows beyond this many bytes are taken to stream through the card.
CARD_BYTES = 2**32
# A job with fewer terms than this is not weighed.
LEAST_TERMS = 2**30

_numpy_spent = 0.0


class Load(NamedTuple):
    rows: Rows
    metric: Metric
    queries: Rows
    k: int
    threads: int
    memory_limit: int | None
    share: float = 1.0
    """Of the rows, that the filter leaves."""


def _search_seconds(job: Load, rates: Rates, features: int) -> float:
    term = rates.product_term if job.metric.primitive.has_product_form else rates.other_term
    scan = job.share * job.rows.count * features * term
    return 1e-9 * job.queries.count * (scan + job.k * rates.neighbour)


def _bus_seconds(rows: Rows, is_on_gpu: bool) -> float:
    """To bring some rows to one side."""
    is_there = (rows.device is not None) == is_on_gpu
    return 0.0 if is_there else rows.count * rows.row_bytes / BUS_BYTES_A_SECOND


def _moving_seconds(rows: Rows, rates: Rates, is_on_gpu: bool) -> float:
    return _bus_seconds(rows, is_on_gpu) + 1e-9 * rows.count * rows.features * rates.fitted_value


def _cpu_seconds(job: Load, is_on_gpu: bool) -> float:
    rows = job.rows
    if job.metric.primitive.of_gaps and rows.features <= TREE_FEATURES:
        seconds = 1e-9 * job.queries.count * (TREE_NEIGHBOURS + job.k) * CORE.neighbour
    else:
        seconds = _search_seconds(job, CORE, rows.features)
    moving = _moving_seconds(rows, CORE, False) if is_on_gpu else 0.0
    return seconds / job.threads + _bus_seconds(job.queries, False) + moving


def _gpu_seconds(job: Load, is_on_gpu: bool) -> float:
    rows = job.rows
    seconds = CUDA_CALL_SECONDS + _bus_seconds(job.queries, True)
    seconds += _search_seconds(job, CARD, max(rows.features, LEAST_CARD_FEATURES))
    streams = rows.count * rows.row_bytes > (job.memory_limit or 2 * CARD_BYTES) // 2
    if streams or not is_on_gpu:
        seconds += _moving_seconds(rows, CARD, True)
    return seconds if is_on_gpu or has_started("cuda") else seconds + CUDA_START_SECONDS


def suits_gpu(job: Load, is_on_gpu: bool) -> bool:
    """Whether a GPU would finish first, given where the rows are searched now. It starts none."""
    if job.rows.form not in CUDA_FORMS:
        return False
    if job.queries.count * job.rows.count * job.rows.features < LEAST_TERMS:
        return is_on_gpu
    if job.metric.on_sphere:  # whose angles are worked out on the host
        return False
    return _gpu_seconds(job, is_on_gpu) < _cpu_seconds(job, is_on_gpu)


@functools.cache
def _say_once(reason: str) -> None:
    logging.getLogger("knn_accel").warning(
        "knn_accel is using its slower numpy backend. %s", reason
    )


def _has_numba() -> bool:
    if reason := why_unusable("numba"):
        _say_once(reason)
    return reason is None


def _screen_seconds(rows: Rows, metric: Metric, queries: int) -> float:
    """Roughly what the numpy backend takes to compare queries with all the rows."""
    term_nanoseconds = 0.03 if metric.primitive.has_product_form else 2.0
    pair_nanoseconds = PAIR_NANOSECONDS[rows.form] + term_nanoseconds * rows.mean_stored
    return 1e-9 * max(queries, LEAST_QUERIES) * rows.count * pair_nanoseconds


def _recheck_seconds(rows: Rows, queries: int, k: int) -> float:
    """And what it then takes over the neighbours."""
    neighbour_nanoseconds = 300 + 4 * rows.mean_stored
    return 1e-9 * queries * k * neighbour_nanoseconds


def outgrows_numpy(rows: Rows, metric: Metric, queries: int, k: int) -> bool:
    """Whether "auto" should go over to numba for this request on a small table, and can.

    A request that is not trivial counts toward loading it, which the whole process does only once.
    """
    global _numpy_spent
    screen_seconds = _screen_seconds(rows, metric, queries)
    if screen_seconds < TRIVIAL_SECONDS:
        return False
    _numpy_spent += screen_seconds + _recheck_seconds(rows, queries, k)
    loaded = "knn_accel.backends.numba" in sys.modules
    return (loaded or _numpy_spent > LOADING_SECONDS) and _has_numba()


def choose_backend(
    name: str, rows: Rows, outgrew_numpy: bool = False, on_gpu: bool | None = None
) -> Backend:
    """The backend that the `backend` parameter stands for with these training rows.

    Until a job has been weighed, "auto" searches rows on the side where they are.
    """
    check_backend(name)
    if name != "auto":
        return named_backend(name, rows)
    device = rows.device
    if (device is not None if on_gpu is None else on_gpu) and is_usable(cuda_name(device)):
        return load_backend(cuda_name(device))
    is_large = rows.count >= NUMBA_ROWS or rows.count * rows.mean_stored >= NUMBA_VALUES
    return load_backend("numba" if (outgrew_numpy or is_large) and _has_numba() else "numpy")
