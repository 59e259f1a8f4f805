"""The table of backends, and the "auto" policy."""

import functools
import re
import sys
from collections.abc import Callable

from ..backends.protocol import Backend, BackendUnavailableError
from ..core.rows import Rows
from ..metrics import Metric

# About what the numba backend takes to load, and to build its routines for a first search.
LOADING_SECONDS = 0.25
# Below both sizes, NumPy answers several thousand queries in that time.
NUMBA_ROWS = 2**13
NUMBA_VALUES = 2**19
# A quicker screen than this is lost among the fixed costs of a call, on either backend.
TRIVIAL_SECONDS = 2.5e-4
# NumPy's pass over the rows takes this many queries' time, however few there are.
LEAST_QUERIES = 16
# A smaller table is searched on the CPU in about the time that CUDA takes to start. This is an
# estimate, not a measurement.
CUDA_VALUES = 2**23

_numpy_spent = 0.0

# The forms of rows that a GPU searches, and what a pair of rows of each form costs NumPy, in ns.
CUDA_FORMS = ("dense",)
PAIR_NANOSECONDS = {"dense": 4, "sparse": 40}


# These import statements are what freezing tools, such as PyInstaller, find the backends by.
def _import_numpy() -> Callable[..., Backend]:
    from ..backends.numpy import NumpyBackend

    return NumpyBackend


def _import_numba() -> Callable[..., Backend]:
    from ..backends.numba import NumbaBackend

    return NumbaBackend


def _import_cuda() -> Callable[..., Backend]:
    from ..backends.cuda import CudaBackend

    return CudaBackend


# Name: (what imports its class, the remedy if that fails).
BACKENDS = {
    "numpy": (_import_numpy, "Reinstall knn_accel with its dependencies."),
    "numba": (_import_numba, "Run `pip install --upgrade numba llvmlite`."),
    "cuda": (_import_cuda, "Reinstall knn_accel."),
}


@functools.cache
def load_backend(name: str) -> Backend:
    """The named backend. Raises `BackendUnavailableError` with the reason and the remedy."""
    name, _, device = name.partition(":")
    import_class, remedy = BACKENDS[name]
    try:
        factory = import_class()
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"The {name} backend cannot run: {error}. {remedy}") from None
    return factory(int(device)) if device else factory()


@functools.cache
def _usable(name: str) -> bool:
    try:
        load_backend(name)
    except BackendUnavailableError:
        return False
    return True


def available_backends() -> list[str]:
    """The names of the backends that can run on this machine.

    Examples
    --------
    >>> "numpy" in available_backends()
    True
    """
    return [name for name in BACKENDS if _usable(name)]


def check_backend(name: object) -> None:
    if not isinstance(name, str) or not (
        name == "auto" or name in BACKENDS or re.fullmatch(r"cuda:[0-9]+", name)
    ):
        raise ValueError(
            f"Unknown backend {name!r}. Valid backends: auto, {', '.join(BACKENDS)}, or cuda:N "
            "for GPU number N."
        )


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
    return (loaded or _numpy_spent > LOADING_SECONDS) and _usable("numba")


def choose_backend(name: str, rows: Rows, outgrew_numpy: bool = False) -> Backend:
    """The backend that the `backend` parameter stands for with these training rows."""
    check_backend(name)
    suits_cuda, values = rows.form in CUDA_FORMS, rows.count * rows.mean_stored
    if name.startswith("cuda") and not suits_cuda:
        raise ValueError(
            f"backend={name!r} does not search {rows.form} rows. Use backend='auto', which keeps "
            "them on the CPU, or convert them with X.toarray()."
        )
    device = int(name.partition(":")[2]) if ":" in name else rows.device
    cuda = f"cuda:{device}" if device else "cuda"
    if name == "auto":
        if suits_cuda and (device is not None or values >= CUDA_VALUES) and _usable(cuda):
            return load_backend(cuda)
        large = outgrew_numpy or rows.count >= NUMBA_ROWS or values >= NUMBA_VALUES
        name = "numba" if large and _usable("numba") else "numpy"
    return load_backend(cuda if name.startswith("cuda") else name)
