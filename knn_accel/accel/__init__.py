"""Make scikit-learn's own estimators search through this package, in code that nobody edits.

Run `python -m knn_accel.accel script.py`, or `%load_ext knn_accel.accel`, or call `install`.

`patches` replaces the few methods that search, and no class. Each replacement offers its call to a
function in `searches`, which answers it or declines it, perhaps because `gain` sees no gain. A
declined call goes to the original method. `workers` carries all this into joblib's processes, and
`report` keeps count.
"""

import functools
import logging
from typing import Any

from . import patches, workers
from .session import Session, checked_backend

__all__ = ["install", "uninstall"]


def install(backend: str = "auto") -> None:
    """Speed up scikit-learn's neighbour searches from now on, here and in joblib's workers.

    Parameters
    ----------
    backend : str, default="auto"
        As in `knn_accel.KNN`. One that cannot run raises an error here, and not in a later search.
    """
    start(Session(checked_backend(backend)))


def uninstall() -> None:
    """Give scikit-learn its own methods back. Fitted models keep working."""
    patches.restore()


def start(session: Session) -> None:
    if left_off := patches.apply(session, workers.PATCHES):
        _say_once("; and for ".join(left_off))


@functools.cache
def _say_once(what: str) -> None:
    logging.getLogger("knn_accel").warning("knn_accel's accelerator is off for %s.", what)


def load_ipython_extension(shell: Any) -> None:
    install()


def unload_ipython_extension(shell: Any) -> None:
    uninstall()
