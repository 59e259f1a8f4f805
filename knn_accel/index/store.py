"""A segment's rows, and what has been worked out from them: checks, orders and a searcher."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..backends.host import free_host_memory
from ..backends.protocol import Backend, Searcher
from ..core.filters import SortedColumn, Term
from ..core.magnitudes import least_size
from ..core.numbering import Numbering
from ..core.rows import Rows
from ..forking import cached_property
from ..inputs.parameters import format_size
from ..metrics import Metric
from . import large_codes, sphere
from .overflow import refuse_overflow

# A copy of up to this many bytes is made sooner than the free memory is found out.
SMALL_COPY_BYTES = 2**25


class Prepared(NamedTuple):
    """A searcher, and what it was made for."""

    backend: Backend
    memory: int
    searcher: Searcher


def _checked_copy(rows: Rows, metric: Metric, threads: int) -> tuple[Rows, float]:
    size = rows.count * rows.row_bytes
    if rows.device is not None or size <= SMALL_COPY_BYTES or size <= free_host_memory():
        with contextlib.suppress(MemoryError):
            return rows.checked_copy(metric, threads)
    raise MemoryError(
        f"The model's copy of X would take {format_size(size)}, which is more memory than is free. "
        "Pass copy=False, and leave X unchanged while the model is in use. Or put X in a file, and "
        "fit on np.load(path, mmap_mode='r'), which is used in place."
    )


class Store:
    """All that it holds besides `rows` and `metric` is a cache.

    `magnitude` is a bound on the rows' values. Without it, the rows come from a file or a pickle,
    and are checked at first use, by `verify` too.
    """

    def __init__(
        self,
        rows: Rows,
        metric: Metric,
        magnitude: float | None = None,
        verify: Callable[[], None] | None = None,
    ) -> None:
        self.rows = rows
        self.metric = metric
        self.prepared: Prepared | None = None
        self._magnitude = magnitude
        self._verify = verify
        self._sorted: dict[str, tuple[object, SortedColumn]] = {}
        self._places: tuple[object, Any] = None, None
        # One lock for each process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    @classmethod
    def checked(cls, rows: Rows, metric: Metric, copy: bool = False, threads: int = 1) -> "Store":
        """A store of rows that are new to the model, or of a copy of them."""
        if copy:
            rows, magnitude = _checked_copy(rows, metric, threads)
        else:
            magnitude = rows.check(metric, threads)
        refuse_overflow(metric, [rows], [rows], magnitude)
        return cls(rows, metric, magnitude)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.rows.readable_from(None), self.metric, self.magnitude)

    @property
    def magnitude(self) -> float:
        if self._magnitude is None:
            try:
                if self._verify:
                    self._verify()
                # A longitude beyond 2π has a distance, so it is a likely mistake but no damage.
                lenient = replace(self.metric, any_longitude=True)
                self._magnitude = Store.checked(self.rows, lenient).magnitude
            except ValueError as error:
                raise ValueError(f"The model's training rows are damaged. {error}") from None
        return self._magnitude

    @cached_property
    def least_size(self) -> float:
        """The least absolute value of the rows that is not zero."""
        return least_size(self.rows.stored)

    def sorted_by(self, term: Term, numbering: Numbering) -> SortedColumn:
        version, column = self._sorted.get(term.name, (None, None))
        if column is None or version != term.version:
            column = SortedColumn.of(numbering.select(term.column, slice(numbering.count)))
            self._sorted[term.name] = term.version, column
        return column

    def places_by(self, terms: Sequence[Term], columns: Sequence[SortedColumn]) -> Array:
        """`Eligibility.places`. The last are kept, so that a GPU keeps its copy."""
        if len(columns) == 1:
            return columns[0].places
        key, (last_key, places) = [(term.name, term.version) for term in terms], self._places
        if key != last_key:
            places = np.concatenate([column.places for column in columns])
            self._places = key, places
        return places

    def searcher(self, backend: Backend, memory: int, threads: int) -> Searcher:
        """The searcher for this backend and memory, built unless it is the one in hand."""
        if searcher := self._in_hand(backend, memory):
            return searcher
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if searcher := self._in_hand(backend, memory):  # another thread has built it
                return searcher
            self.prepared = None  # free the old packed rows first
            with backend.current():
                if self.metric.on_sphere:
                    searcher = sphere.SphereSearcher(backend, self.rows, memory, threads)
                elif large_codes.may_round(self.metric, self.magnitude):
                    searcher = large_codes.RecodedSearcher(
                        backend, self.rows, self.metric, memory, threads
                    )
                else:
                    searcher = backend.prepare(self.rows, self.metric, memory, threads)
            self.prepared = Prepared(backend, memory, searcher)
            return searcher

    def _in_hand(self, backend: Backend, memory: int) -> Searcher | None:
        prepared = self.prepared
        if prepared and prepared.backend is backend and prepared.memory == memory:
            return prepared.searcher
        return None
