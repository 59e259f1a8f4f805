"""The table of backends."""

import functools
import re
from collections.abc import Callable

from ..backends.protocol import Backend, BackendUnavailableError
from ..core.rows import Rows
from ..forking import LOADING

# The forms of rows that a GPU searches.
CUDA_FORMS = ("dense",)

_started: set[str] = set()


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
    with LOADING:
        try:
            factory = import_class()
        except (ImportError, OSError, AttributeError) as error:  # the last, if a library changed
            message = f"The {name} backend cannot run: {error}. {remedy}"
            raise BackendUnavailableError(message) from None
        backend = factory(int(device)) if device else factory()
    _started.add(name)
    return backend


def has_started(name: str) -> bool:
    return name in _started


@functools.cache
def why_unusable(name: str) -> str | None:
    try:
        load_backend(name)
    except BackendUnavailableError as error:
        return str(error)
    return None


def is_usable(name: str) -> bool:
    return why_unusable(name) is None


def available_backends() -> list[str]:
    """The names of the backends that can run on this machine.

    Examples
    --------
    >>> "numpy" in available_backends()
    True
    """
    return [name for name in BACKENDS if is_usable(name)]


def check_backend(name: object) -> None:
    if not isinstance(name, str) or not (
        name == "auto" or name in BACKENDS or re.fullmatch(r"cuda:[0-9]+", name)
    ):
        raise ValueError(
            f"Unknown backend {name!r}. Valid backends: auto, {', '.join(BACKENDS)}, or cuda:N "
            "for GPU number N."
        )


def named_backend(name: str, rows: Rows) -> Backend:
    """The backend for these training rows. Plain "cuda" is the GPU that holds them, if any."""
    if not name.startswith("cuda"):
        return load_backend(name)
    if rows.form not in CUDA_FORMS:
        raise ValueError(
            f"backend={name!r} does not search {rows.form} rows. Use backend='auto', which keeps "
            "them on the CPU, or convert them with X.toarray()."
        )
    return load_backend(cuda_name(int(name.partition(":")[2]) if ":" in name else rows.device))


def cuda_name(device: int | None) -> str:
    return f"cuda:{device}" if device else "cuda"
