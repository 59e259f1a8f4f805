"""What a backend provides. Validation, batching, weighting and labels are written once, above."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..arrays import Array, Namespace
from ..errors import BackendUnavailableError
from ..metrics import Metric
from .neighbours import Found, Neighbours, Request, Run
from .within import Ball, Within

__all__ = ["Backend", "BackendUnavailableError", "Searcher"]


class Searcher(abc.ABC):
    """Training rows made ready for one metric. Threads may share it.

    Queries have any numeric dtype and layout, and are checked. There is at least one. A query's own
    row is a neighbour like any other. Those that return None are shortcuts to add at will.
    """

    searches_among = False
    """Whether it has `search_among`."""

    @abc.abstractmethod
    def expect(self, request: Request | Ball, threads: int) -> int:
        """Get ready for a whole call, and say how many queries a batch needs for full speed.

        Its queries may be on any device.
        """

    @abc.abstractmethod
    def search(self, request: Request, threads: int) -> Neighbours:
        """The neighbours, on the device."""

    def search_each(self, requests: Iterable[Request], threads: int) -> Iterator[Found]:
        """`search` for one batch after another. It may read one request ahead."""
        return (Found.of(self.search(request, threads)) for request in requests)

    @abc.abstractmethod
    def search_within(self, ball: Ball, most: int, threads: int) -> Within:
        """The counts, and the lists too if they hold at most `most` entries in all."""

    def search_own(self, k: int, threads: int, advance: Callable[[int], None]) -> Neighbours | None:
        """Every training row's neighbours at once, if that is quicker than batches and fits.

        `advance` is told, perhaps from other threads, of each so many queries' worth of work.
        """
        return None

    def search_own_within(
        self, limit: float, most: int, threads: int, advance: Callable[[int], None]
    ) -> Within | None:
        """The same for the lists of all training rows, if they hold at most `most` entries."""
        return None

    def search_among(
        self, request: Request, runs: Sequence[Run], threads: int
    ) -> Neighbours | None:
        """Host neighbours of runs of host queries, each among a few rows of its own.

        A list with too few rows ends in infinite ranks.
        """
        return None


class Backend(Protocol):
    """One way to search. Its constructor raises `BackendUnavailableError` if it cannot run."""

    name: str
    xp: Namespace
    """The namespace of the arrays that `Searcher.search` returns."""
    device: int | None
    """The GPU whose arrays it reads in place, if any. Every backend reads host arrays."""

    def current(self) -> AbstractContextManager[Any]:
        """The context in which to prepare, search, vote and compute with `xp`."""

    def describe(self) -> str:
        """The device and kernel in use, in a few words."""

    def to_device(self, array: Array) -> Array:
        """`array` in `xp`, copied only if it is elsewhere."""

    def to_host(self, array: Array) -> Array:
        """`array` in NumPy, copied only if it is elsewhere."""

    def free_memory(self) -> int:
        """Bytes free on the device."""

    def least_memory(self, features: int, k: int) -> int:
        """The smallest `memory` with which a searcher can find k neighbours."""

    def prepare(self, rows: Array, metric: Metric, memory: int, threads: int) -> Searcher:
        """A searcher that holds and uses at most `memory` bytes, apart from what it returns."""

    def vote(self, codes: Array, weights: Array | None, classes: int) -> Array:
        """Float64 tallies, (queries, classes), of int64 `codes`, added in neighbour order."""
