"""Carrying the accelerator into joblib's worker processes, with each batch of tasks.

Workers outlive a job, and may be older than `install`. So each batch brings the session with it,
and takes the patches off again when it ends. Only the backends of local processes are covered, as
another machine may not have this package. Threads share the patches anyway.
"""

import functools
from collections.abc import Callable
from typing import Any

from . import patches
from .routes import Patch, staying_inside
from .searches import Callee
from .session import Session


class Accelerated:
    """A batch of tasks, which is called in a worker."""

    def __init__(self, batch: Callable[[], Any], session: Session) -> None:
        self.batch = batch
        self.session = session

    def __call__(self) -> Any:
        patches.apply(self.session, PATCHES, is_worker=True)
        try:
            return self.batch()
        finally:
            patches.restore()


def _carrying(original: Callee, session: Session) -> Callee:
    @functools.wraps(original)
    def submit(self: Any, func: Callable[[], Any], *others: Any, **keywords: Any) -> Any:
        return original(self, Accelerated(func, session), *others, **keywords)

    return submit


def _threading(original: Callee, session: Session) -> Callee:
    @functools.wraps(original)
    def submit(self: Any, func: Callable[[], Any], *others: Any, **keywords: Any) -> Any:
        return original(self, staying_inside(func), *others, **keywords)

    return submit


PATCHES = (
    Patch("joblib.parallel", "LokyBackend", "submit", _carrying),
    Patch("joblib.parallel", "MultiprocessingBackend", "submit", _carrying),
    Patch("joblib.parallel", "ThreadingBackend", "submit", _threading),
)
