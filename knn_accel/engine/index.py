"""What an estimator needs of an index, wherever its rows are and whoever searches them."""

from typing import Any, Protocol

from ..backends.request import Indices, Request
from ..inputs.rows import Rows
from ..metrics import Metric
from .batch import Question
from .settings import Settings


class Index(Protocol):
    """Training rows, ready to be searched."""

    @property
    def metric(self) -> Metric: ...

    @property
    def features(self) -> int: ...

    @property
    def issued(self) -> int:
        """How many indices there are, counting those of removed rows."""

    @property
    def rows(self) -> Rows:
        """The living rows, which are the queries of a self-search."""

    @property
    def indices(self) -> Indices:
        """Their indices."""

    def backend_name(self, settings: Settings) -> str: ...

    def ask(
        self, request: Request, question: Question, settings: Settings, output_like: object = None
    ) -> tuple[Any, ...]:
        """The answers for all the queries, as the kind of array that `output_like` is.

        A request with no k ignores the question. It gets distances, indices and offsets, or else
        just the counts.
        """
