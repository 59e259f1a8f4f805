"""The indexes of a table's blocks, within a limit on memory."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Built = TypeVar("Built", bound=Sized)


class Blocks(Generic[Built]):
    """Indexes are kept while there is room. The others are built again each time."""

    def __init__(self, spans: Sequence[slice], build: Callable[[slice], Built], room: int) -> None:
        self.spans = spans
        self.is_full = False
        self._build = build
        self._room = room
        self._kept: dict[int, Built] = {}
        # One lock for each process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    def index(self, number: int) -> Built:
        if number in self._kept:
            return self._kept[number]
        index = self._build(self.spans[number])
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if index.nbytes > self._room:
                self.is_full = True
            elif number not in self._kept:
                self._room -= index.nbytes
                self._kept[number] = index
        return index
