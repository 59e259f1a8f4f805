"""Why a backend or an optional library cannot run. Every layer may use this."""

import importlib
from typing import Any

INSTALL_CUPY = (
    'Run `pip install "knn_accel[cuda13]"`, or [cuda12] for a driver before 580 or a card before '
    "Turing (V100, P100, GTX 10xx)."
)


class BackendUnavailableError(RuntimeError):
    """A backend cannot run here. The message gives the reason and the remedy."""


def cuda_unavailable(reason: str) -> BackendUnavailableError:
    return BackendUnavailableError(f"The cuda backend cannot run: {reason}")


def import_cupy() -> Any:
    try:
        import cupy
    except (ImportError, OSError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if missing else "is installed, but `import cupy` fails"
        raise cuda_unavailable(f"CuPy {state}. {INSTALL_CUPY}") from None
    return cupy


def import_optional(module: str, remedy: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module.partition('.')[0]}. Run `{remedy}`.") from error
