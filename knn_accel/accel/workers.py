"""Carrying the accelerator into joblib's worker processes, with each batch of tasks.

Workers outlive a job, and may be older than `install`. So each batch brings the session with it,
and takes the patches off again when it ends. Only the backends of local processes are covered, as
another machine may not have this package. Threads share the patches anyway.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from . import patches
from .routes import Patch, staying_inside
from .searches import Callee
from .session import Session

Batch: TypeAlias = Callable[[], Any]


class Accelerated:
    """A batch of tasks, which is called in a worker."""

    def __init__(self, batch: Batch, session: Session) -> None:
        self.batch = batch
        self.session = session

    def __call__(self) -> Any:
        patches.apply(self.session, PATCHES, is_worker=True)
        try:
            return self.batch()
        finally:
            patches.restore()


def _submitting(original: Callee, wrap: Callable[[Batch], Batch]) -> Callee:
    @functools.wraps(original)
    def submit(self: Any, func: Batch, *others: Any, **keywords: Any) -> Any:
        return original(self, wrap(func), *others, **keywords)

    return submit


def _to_processes(original: Callee, session: Session) -> Callee:
    return _submitting(original, functools.partial(Accelerated, session=session))


def _to_threads(original: Callee, session: Session) -> Callee:
    return _submitting(original, staying_inside)


PATCHES = (
    Patch("joblib.parallel", "LokyBackend", "submit", _to_processes),
    Patch("joblib.parallel", "MultiprocessingBackend", "submit", _to_processes),
    Patch("joblib.parallel", "ThreadingBackend", "submit", _to_threads),
)
