"""Make scikit-learn's own estimators search through this package, in code that nobody edits.

Run `python -m knn_accel.accel script.py`, or `%load_ext knn_accel.accel`, or call `install`.

`patches` replaces the few methods that search, which `routes` lists, and no class. Each replacement
offers its call to a function in `searches`, `clusters`, `tree_calls` or `umap_search`, which
answers it or declines it, perhaps because `gain` sees no gain. A declined call goes to the original
method. `workers` carries all this into joblib's processes, and `report` keeps count.
"""

from typing import Any

from . import patches, workers
from .session import Session, checked_backend

__all__ = ["install", "uninstall"]


def install(backend: str = "auto") -> None:
    """Speed up scikit-learn, SciPy's trees and UMAP from now on, here and in joblib's workers.

    Parameters
    ----------
    backend : str, default="auto"
        As in `knn_accel.KNN`. One that cannot run raises an error here, and not in a later search.
    """
    start(Session(checked_backend(backend)))


def uninstall() -> None:
    """Give those libraries their own methods back. Fitted models keep working."""
    patches.restore()


def start(session: Session) -> None:
    patches.apply(session, workers.PATCHES)


def load_ipython_extension(shell: Any) -> None:
    install()


def unload_ipython_extension(shell: Any) -> None:
    uninstall()
