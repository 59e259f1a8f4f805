"""Lists of k and by radius, from whatever gives the candidates among some rows."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from knn_accel.arrays import Array, Namespace, spans
from knn_accel.core.devices import to_host
from knn_accel.core.lists import Lists, Pairs
from knn_accel.core.request import Request

from .topk import Limits, TopK

# A k that no table reaches.
EVERY_ROW = 2**40


class Scan(Protocol):
    """Some rows, which array code compares with one block of queries after another."""

    xp: Namespace
    upload: Callable[[Array], Array]

    def batch_size(self, request: Request) -> int:
        """How many queries a batch needs for full speed."""

    def block_size(self, request: Request) -> int: ...

    def directly(self, request: Request) -> Lists | None:
        """Lists of k, if there is a quicker way to them than through `candidates`."""

    def candidates(self, request: Request, best: TopK | Limits) -> Iterator[Pairs]:
        """A block's eligible pairs that may be within `best` as it then stands, by rising row."""

    def only(self, positions: Array) -> "Scan":
        """A scan of a copy of some of the rows."""


def nearest(scan: Scan, request: Request) -> Lists:
    """Lists of k, on the scan's device."""
    assert request.k
    if direct := scan.directly(request):
        return direct
    count, k = request.queries.count, request.k
    with np.errstate(over="ignore"):
        ceilings = np.nextafter(request.each_max_rdist(), np.inf)
    lists = Lists.allocate(scan.xp, count, k)
    for block in spans(count, scan.block_size(request)):
        best = TopK(scan.xp, k, scan.upload(ceilings[block]))
        for pairs in scan.candidates(request.part(block), best):
            best.offer(*pairs)
        lists.put(block, best.lists())
    return lists


def radius_candidates(scan: Scan, request: Request) -> Iterator[Pairs]:
    """Host pairs that include all those within each query's radius."""
    for block in spans(request.queries.count, scan.block_size(request)):
        part = request.part(block)
        limits = Limits(scan.upload(part.each_max_rdist()), EVERY_ROW)
        for pairs in scan.candidates(part, limits):
            owners, positions, rdists = map(to_host, pairs)
            yield Pairs(owners + block.start, positions, rdists)
