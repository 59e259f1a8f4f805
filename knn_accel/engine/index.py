"""What an estimator needs of an index, wherever its rows are and whoever searches them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from tqdm.auto import tqdm

from ..arrays import Array
from ..backends.neighbours import Request
from ..inputs.parameters import thread_count
from .batch import Question
from .filters import OPEN, Filter
from .radius import Radius


class Settings(NamedTuple):
    """How to run a search. None of this affects its result."""

    backend: str
    n_jobs: int | None
    memory_limit: int | None
    progress: bool

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs)


class Index(Protocol):
    """Training rows, ready to be searched."""

    @property
    def rows(self) -> Array: ...

    def backend_name(self, settings: Settings) -> str: ...

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
    ) -> tuple[Any, ...]:
        """The answers for all the queries, as the kind of array that `like` is if they can be.

        If the queries are the training rows themselves (`own_start`), each leaves itself out.
        """

    def ask_within(
        self,
        queries: Array | None,
        radius: Radius,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
    ) -> tuple[Any, ...]:
        """Distances, indices and offsets, or else counts. No queries means the training rows."""


class Progress:
    """A progress bar, or nothing."""

    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def advance(self, queries: int) -> None:
        if self._bar is not None:
            self._bar.update(min(queries, self._bar.total - self._bar.n))

    def reach(self, queries: int) -> None:
        if self._bar is not None:
            self._bar.update(max(0, queries - self._bar.n))


@contextlib.contextmanager
def progress_of(settings: Settings, queries: int) -> Iterator[Progress]:
    if not settings.progress or not queries:
        yield Progress(None)
        return
    with tqdm(total=queries, unit="query", unit_scale=True) as bar:
        yield Progress(bar)


def check_k(request: Request, rows: int) -> None:
    leave_one_out = request.own_start is not None
    if request.k > (available := max(0, rows - leave_one_out)):
        note = " once a row is left out" if leave_one_out else ""
        raise ValueError(
            f"k={request.k} is larger than the number of training rows{note}: "
            f"n_samples={available}."
        )
