"""The way of a request through any rows' methods: batches, an executor for each, and stages."""

import abc
import collections
import functools
from collections.abc import Iterator

from knn_accel.arrays import Array
from knn_accel.core.lists import Found, Lists
from knn_accel.core.request import Budget, Request
from knn_accel.core.rows import Rows

from ..batches import in_batches
from .exact.reading import Table
from .executor import Executor, NearestExecutor, Workers
from .method import Statistics
from .radius_log import RadiusExecutor


class Pipeline(abc.ABC):
    """A `Searcher`. A subclass says how its kind of rows is read, and what methods it has."""

    def __init__(self) -> None:
        self.answered: collections.Counter[str] = collections.Counter()
        """How many queries each method has answered."""

    @abc.abstractmethod
    def batch_size(self, request: Request, threads: int) -> int: ...

    @abc.abstractmethod
    def workers(self, k: int, threads: int) -> Workers: ...

    @abc.abstractmethod
    def open_queries(self, queries: Rows) -> tuple[Table, object]:
        """What an executor takes for some queries, and what must live for as long as that does."""

    @abc.abstractmethod
    def answer(self, executor: Executor, request: Request) -> None:
        """Send the executor's queries through the stages that suit them."""

    def search(self, request: Request, budget: Budget) -> Iterator[Found]:
        find = functools.partial(self.find, threads=budget.threads)
        return in_batches(find, request, budget, self.batch_size(request, budget.threads))

    def new_executor(
        self, queries: Table, k: int | None, max_rdists: Array, max_entries: int, threads: int
    ) -> Executor:
        workers = self.workers(k or 1, threads)
        if k is None:
            return RadiusExecutor(queries, max_rdists, workers, max_entries)
        return NearestExecutor(queries, max_rdists, workers, k)

    def find(self, request: Request, max_entries: int, threads: int) -> Lists:
        table, _held = self.open_queries(request.queries)
        max_rdists = request.each_max_rdist()
        executor = self.new_executor(table, request.k, max_rdists, max_entries, threads)
        self.answer(executor, request)
        self.count(executor.statistics)
        return executor.result()

    def count(self, statistics: list[Statistics]) -> None:
        for each in statistics:
            self.answered[each.method] += each.answered
