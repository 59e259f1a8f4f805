"""The table of backends, and the "auto" policy."""

import functools
import importlib

from .arrays import Array
from .backends.protocol import Backend, BackendUnavailableError

# Name: (module under .backends, class, remedy if the module cannot be imported).
BACKENDS = {
    "numpy": ("numpy", "NumpyBackend", "Reinstall knn_accel with its dependencies."),
    "numba": ("numba", "NumbaBackend", "Run `pip install --upgrade numba`."),
}

# Below both sizes NumPy answers thousands of queries in the time that Numba takes to load.
NUMBA_ROWS = 4096
NUMBA_VALUES = 2**19


@functools.cache
def load_backend(name: str) -> Backend:
    """The named backend. Raises `BackendUnavailableError` with the reason and the remedy."""
    module, attribute, remedy = BACKENDS[name]
    try:
        factory = getattr(importlib.import_module(f".backends.{module}", __package__), attribute)
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"The {name} backend cannot run: {error}. {remedy}") from None
    backend: Backend = factory()
    return backend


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


def choose_backend(name: object, rows: Array) -> Backend:
    """The backend that the `backend` parameter stands for with these training rows."""
    if not isinstance(name, str) or name not in (*BACKENDS, "auto"):
        raise ValueError(f"Unknown backend {name!r}. Valid backends: auto, {', '.join(BACKENDS)}.")
    if name == "auto":
        large = len(rows) >= NUMBA_ROWS or rows.size >= NUMBA_VALUES
        name = "numba" if large and _usable("numba") else "numpy"
    return load_backend(name)
