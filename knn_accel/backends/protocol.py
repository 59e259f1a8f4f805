"""What a backend provides. Validation, batching, weighting and labels are written once, above."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..arrays import Array, Namespace
from ..core.lists import Found, Lists
from ..core.numbering import Numbering
from ..core.request import Budget, Request
from ..core.rows import Rows
from ..errors import BackendUnavailableError
from ..metrics import Metric

__all__ = ["Backend", "BackendUnavailableError", "Ballots", "Searcher"]


class Ballots(NamedTuple):
    """Each query's votes, which are added in neighbour order."""

    codes: Array
    """The int64 class of each neighbour."""
    weights: Array | None
    """None counts each as 1."""
    classes: int


class Searcher(Protocol):
    """Training rows made ready for one metric. Threads may share it."""

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        """The lists of one span of the queries after another, which name rows by position.

        Queries have any numeric dtype, layout and device, and are checked. There is at least one.
        The request has no `self_indices`, and its filter is in `eligible`. The lists may be on the
        backend's device.
        """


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

    def resident(self, array: Array) -> Array:
        """`to_device` for a host array that never changes. The copy lasts as long as it does."""

    def to_host(self, array: Array) -> Array:
        """`array` in NumPy, copied only if it is elsewhere."""

    def free_memory(self) -> int:
        """Bytes free on the device."""

    def least_memory(self, features: int, k: int) -> int:
        """The smallest `memory` with which a searcher can find k neighbours."""

    def prepare(self, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
        """A searcher that holds and uses at most `memory` bytes, apart from what it returns."""

    def renumbered(self, lists: Lists, numbering: Numbering) -> Lists:
        """A searcher's lists with indices in place of positions. They may be overwritten."""

    def merged(self, first: Lists, second: Lists) -> Lists:
        """The same queries' lists among different rows, as one. `first` may be overwritten."""

    def vote(self, ballots: Ballots) -> Array:
        """Float64 tallies, (queries, classes)."""

    def elect(self, ballots: Ballots) -> Array:
        """The code with the most votes, or the least of those that tie."""

    def placings(
        self, ballots: Ballots, truth: Array, ks: Sequence[int], tops: Sequence[int]
    ) -> Array:
        """Whether each query's `truth` is among the `top` classes once k neighbours have voted.

        There is a column for each top, for each of the rising `ks`. Ties go as in `elect`.
        """

    def means(
        self, indices: Array, targets: Array, weights: Array | None, ks: tuple[int, ...]
    ) -> Array:
        """The means, (queries, `ks`, outputs), of the `targets` of the first k neighbours.

        No weight is above 1. Terms are added in neighbour order, and again from targets that are
        scaled down if that overflows. Without any weight, a mean is NaN.
        """
