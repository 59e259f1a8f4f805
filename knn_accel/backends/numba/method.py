"""What a way of finding neighbours provides."""

from threading import Event
from typing import NamedTuple, Protocol

from knn_accel.arrays import Array

from .exact import topk
from .exact.reading import Table

# One kernel call should cost about this much (see `costs`), so that Ctrl-C is prompt.
CALL_COST = 3e7
# A method is *losing* while it gives up on more than this share of recent queries.
LOSING_SHARE = 0.75


class Blocking(NamedTuple):
    """The sizes of block that suit a method."""

    least_queries: int
    """With fewer than this for each thread, the rows are divided instead. 0: they never are."""
    most_queries: int
    multiple: int = 1
    has_shortlists: bool = True
    """Whether each query holds a list of candidates, which is most of a block's memory."""

    @property
    def divides_rows(self) -> bool:
        return self.least_queries > 0


class Outcome(NamedTuple):
    """How a block of queries fared."""

    given_up: Array
    """A mask of the queries that the next method must take."""
    rechecks: int
    cost: float
    """What the work that was done comes to in `costs`."""
    repeated: int = 0
    """The queries that were searched twice, as a guess proved too tight."""


class Statistics(NamedTuple):
    """What one method did for a request."""

    method: str
    admitted: int
    answered: int
    rechecks: int
    cost: float
    repeated: int

    @classmethod
    def of(cls, method: str, admitted: int, left: int, outcomes: list[Outcome]) -> "Statistics":
        _, rechecks, costs, repeated = zip(*outcomes, strict=True)
        return cls(method, admitted, admitted - left, sum(rechecks), sum(costs), sum(repeated))


class Method(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def rows(self) -> Table: ...

    @property
    def blocking(self) -> Blocking: ...

    @property
    def cost(self) -> float:
        """What a query is expected to cost."""

    @property
    def order(self) -> Array | None:
        """The row at each place of a span, or NO_ROW, if a span that starts late saves work."""

    def admit(self, queries: Table, pending: Array, threads: int) -> Array:
        """The `pending` queries in the order that suits it, or none if they are not worth it."""

    def search(self, sink: topk.Sink, span: slice, cancelled: Event) -> Outcome:
        """Offer a share of the rows to the sink.

        Spans that divide range(rows) at whole panels stand for shares that divide the rows.
        """
