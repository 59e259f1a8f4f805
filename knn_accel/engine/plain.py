"""The index of a model that was fitted once on an ordinary array."""

from typing import Any

from ..arrays import Array
from ..backends.neighbours import Request
from .batch import Question
from .filters import OPEN, Filter
from .index import Settings
from .local import LocalIndex
from .segmented import SegmentedIndex
from .segments import Segments


class PlainIndex(SegmentedIndex):
    """One whole segment, whose unfiltered neighbours are answered where the backend finds them."""

    def __init__(self, local: LocalIndex) -> None:
        super().__init__(Segments.of(local))
        self.local = local

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainIndex, (self.local,)

    @property
    def rows(self) -> Array:
        return self.local.rows

    def current(self) -> "PlainIndex":
        return self if (now := self.local.current()) is self.local else PlainIndex(now)

    def ask(
        self,
        request: Request,
        question: Question,
        settings: Settings,
        like: object,
        only: Filter = OPEN,
        start: int = 0,
    ) -> tuple[Any, ...]:
        if only.is_open:
            return self.local.ask(request, question, settings, like, start)
        return super().ask(request, question, settings, like, only, start)


def index_of(segments: Segments) -> SegmentedIndex:
    whole = len(segments.parts) == 1 and segments.shape[0] == segments.issued
    return PlainIndex(segments.parts[0].local) if whole else SegmentedIndex(segments)
