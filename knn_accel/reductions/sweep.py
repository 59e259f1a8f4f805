"""Scores for every k and weighting from one search.

The first k neighbours of a longer search are the k-neighbour search, and votes are added in
neighbour order. So a tally that takes one neighbour at a time passes, bit for bit, through the
tally of every k.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, ceil_div, spans
from ..backends.protocol import Ballots
from ..core.devices import device_of, from_tensor, is_tensor, namespace_of, on_device_of, to_host
from ..index.reducing import Batch
from ..inputs.labels import Labels
from ..inputs.parameters import check_count
from ..metrics import Metric
from ..sweep_result import SweepResult
from .weights import Weighting, resolve_weighting, vote_weights

# Marks are stored as bits, and expanded to bytes this many at a time to be counted.
CHUNK_MARKS, DEVICE_CHUNK_MARKS = 2**16, 2**24
MOST_VALUES = 10**6


class Grid(NamedTuple):
    """What to score. No field has repeats, and `ks` rises."""

    ks: tuple[int, ...]
    weightings: tuple[Weighting, ...]
    tops: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.weightings), len(self.ks), len(self.tops)

    @property
    def rules(self) -> tuple[Any, ...]:
        return tuple(weighting.rule for weighting in self.weightings)

    @property
    def size(self) -> int:
        return len(self.weightings) * len(self.ks) * len(self.tops)

    def runs(self, width: int) -> Iterator[tuple[Weighting, tuple[int, ...]]]:
        """Each weighting, in the order of the cells, with values of k that share their weights.

        A callable sees whole rows, so its first weights may depend on k. The others' do not.
        No k is above the `width` of the lists.
        """
        ks = tuple(min(k, width) for k in self.ks)
        for weighting in self.weightings:
            if callable(weighting.rule):
                yield from ((weighting, (k,)) for k in ks)
            else:
                yield weighting, ks


def _listed(values: Any, name: str) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(itertools.islice(values, MOST_VALUES + 1)) if several else [values]
    if len(listed) > MOST_VALUES:
        raise ValueError(
            f"{name} has over {MOST_VALUES:,} values, which is the limit. Give fewer, and no k "
            "larger than the number of training rows."
        )
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one value.")
    return listed


def resolve_grid(ks: Any, weights: Any, top: Any, temperature: Any, metric: Metric) -> Grid:
    """Check the arguments of a sweep, each of which is one value or several."""
    counts = {check_count(k, "Each of ks") for k in _listed(ks, "ks")}
    rules = [resolve_weighting(rule, temperature, metric) for rule in _listed(weights, "weights")]
    tops = [check_count(n, "top") for n in _listed(top, "top")]
    return Grid(tuple(sorted(counts)), tuple(dict.fromkeys(rules)), tuple(dict.fromkeys(tops)))


@dataclass(frozen=True)
class Marks:
    """One bit for each cell of a grid: whether the query's true class is among the leaders.

    `truth` has an entry for every query, so `Batch.span` must count from the first of them all.
    """

    labels: Labels
    truth: Array
    grid: Grid
    class_weights: Array | None

    @property
    def calls_user_code(self) -> bool:
        return any(map(callable, self.grid.rules))

    @property
    def places(self) -> int:
        return min(max(self.grid.tops), len(self.labels.classes))

    @property
    def query_bytes(self) -> int:
        # The tallies; the leaders, their votes and temporaries of both; the marks, twice.
        return 8 * len(self.labels.classes) + 48 * (self.places + 1) + 8 + 2 * self.grid.size

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        backend, xp = batch.backend, batch.backend.xp
        codes = batch.take(self.labels.codes).astype(np.int64)
        truth = xp.asarray(self.truth[batch.span].astype(np.int64))
        classes, line_bytes = max(len(self.labels.classes), 1), ceil_div(self.grid.size, 8)
        marks, cell = xp.zeros((len(truth), 8 * line_bytes), bool), 0
        for weighting, ks in self.grid.runs(codes.shape[1]):
            weights = vote_weights(weighting, self.class_weights, batch, codes, ks[-1])
            placed = backend.placings(Ballots(codes, weights, classes), truth, ks, self.grid.tops)
            marks[:, cell : cell + placed.shape[1]] = placed
            cell += placed.shape[1]
        if batch.present is not None:  # a query with no neighbours is wrong
            marks &= batch.present[:, :1]
        return (xp.packbits(marks).reshape(len(truth), line_bytes),)


def _counts(bits: Array) -> Array:
    """How many lines have each bit, counted where they are."""
    xp, cells = namespace_of(bits), 8 * bits.shape[1]
    size = CHUNK_MARKS if xp is np else DEVICE_CHUNK_MARKS
    with on_device_of(bits):
        chunks = (bits[span] for span in spans(len(bits), max(1, size // cells)))
        return to_host(sum(xp.unpackbits(each).reshape(-1, cells).sum(axis=0) for each in chunks))


def accuracies(marks: Any, grid: Grid, sample_weight: Any) -> SweepResult:
    """The accuracies of a grid, from the answer to its `Marks`."""
    if sample_weight is None and device_of(marks) is not None:
        bits = from_tensor(marks) if is_tensor(marks) else marks
    else:
        bits = np.asarray(to_host(marks))
    if sample_weight is None:
        scores = _counts(bits)[: grid.size] / len(bits)
    else:
        cells = (bits[:, cell // 8] >> 7 - cell % 8 & 1 for cell in range(grid.size))
        scores = np.array([np.average(each == 1, weights=sample_weight) for each in cells])
    return SweepResult(grid.ks, grid.rules, grid.tops, scores.reshape(grid.shape))
