"""The table of backends, and the "auto" policy."""

import functools
import importlib
import re
import sys

from ..arrays import Array
from ..backends.neighbours import Request
from ..backends.protocol import Backend, BackendUnavailableError
from ..inputs.foreign import device_of
from ..metrics import Metric

# Name: (module under .backends, class, remedy if the module cannot be imported).
BACKENDS = {
    "numpy": ("numpy", "NumpyBackend", "Reinstall knn_accel with its dependencies."),
    "numba": ("numba", "NumbaBackend", "Run `pip install --upgrade numba`."),
    "cuda": ("cuda", "CudaBackend", "Reinstall knn_accel."),
}

# Below both sizes NumPy answers thousands of queries in the time that Numba takes to load.
NUMBA_ROWS = 4096
NUMBA_VALUES = 2**19
# A search of all of iris is trivial. Loading Numba takes a few times LOADING_SECONDS.
TRIVIAL_SECONDS, LOADING_SECONDS = 0.0015, 0.15
# A smaller table is searched on the CPU in about the time that CUDA takes to start. This is an
# estimate, not a measurement.
CUDA_VALUES = 2**23

_numpy_spent = 0.0


@functools.cache
def load_backend(name: str) -> Backend:
    """The named backend. Raises `BackendUnavailableError` with the reason and the remedy."""
    name, _, device = name.partition(":")
    module, attribute, remedy = BACKENDS[name]
    try:
        factory = getattr(importlib.import_module(f"..backends.{module}", __package__), attribute)
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"The {name} backend cannot run: {error}. {remedy}") from None
    backend: Backend = factory(int(device)) if device else factory()
    return backend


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
        name in (*BACKENDS, "auto") or re.fullmatch(r"cuda:[0-9]+", name)
    ):
        raise ValueError(
            f"Unknown backend {name!r}. Valid backends: auto, {', '.join(BACKENDS)}, or cuda:N "
            "for GPU number N."
        )


def _numpy_seconds(rows: Array, metric: Metric, request: Request) -> float:
    """Roughly what the numpy backend takes, beyond the cost of any call."""
    term = 0.03 if metric.primitive.has_product_form else 2.0
    each = len(rows) * (4 + term * rows.shape[1]) + request.k * (300 + 4 * rows.shape[1])
    return 1e-9 * len(request.queries) * each


def outgrows_numpy(rows: Array, metric: Metric, request: Request) -> bool:
    """Whether "auto" should go over to numba for this request on a small table, and can.

    A request that is not trivial counts toward loading it, which the whole process does only once.
    """
    global _numpy_spent
    if (seconds := _numpy_seconds(rows, metric, request)) < TRIVIAL_SECONDS:
        return False
    _numpy_spent += seconds
    loaded = "knn_accel.backends.numba" in sys.modules
    return (loaded or _numpy_spent > LOADING_SECONDS) and _usable("numba")


def choose_backend(name: str, rows: Array, outgrew_numpy: bool = False) -> Backend:
    """The backend that the `backend` parameter stands for with these training rows."""
    check_backend(name)
    device = int(name.partition(":")[2]) if ":" in name else device_of(rows)
    cuda = f"cuda:{device}" if device else "cuda"
    if name == "auto":
        if (device is not None or rows.size >= CUDA_VALUES) and _usable(cuda):
            return load_backend(cuda)
        large = outgrew_numpy or len(rows) >= NUMBA_ROWS or rows.size >= NUMBA_VALUES
        name = "numba" if large and _usable("numba") else "numpy"
    return load_backend(cuda if name.startswith("cuda") else name)
