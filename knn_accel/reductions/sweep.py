"""Scores for every k and weighting from one search.

The first k neighbours of a longer search are the k-neighbour search, and votes are added in
neighbour order. So a tally that takes one neighbour at a time passes, bit for bit, through the
tally of every k.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Namespace, spans
from ..core.devices import to_host
from ..index.reducing import Batch
from ..inputs.labels import Labels
from ..inputs.parameters import check_count
from ..metrics import Metric
from ..sweep_result import SweepResult
from .weights import Weighting, resolve_weighting, vote_weights

# Marks are stored as bits, and expanded to bytes this many at a time to be counted.
CHUNK_MARKS = 2**16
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

    def runs(self) -> Iterator[tuple[Weighting, tuple[int, ...]]]:
        """Each weighting, in the order of the cells, with values of k that share their weights.

        A callable sees whole rows, so its first weights may depend on k. The others' do not.
        """
        for weighting in self.weightings:
            if callable(weighting.rule):
                yield from ((weighting, (k,)) for k in self.ks)
            else:
                yield weighting, self.ks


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


def _beats(votes: Array, code: Array, rival_votes: Array, rival_code: Array) -> Array:
    return (votes > rival_votes) | ((votes == rival_votes) & (code < rival_code))


def _leaders(
    xp: Namespace, codes: Array, weights: Array | None, classes: int, places: int, ks: Sequence[int]
) -> Iterator[Array]:
    """The leading classes, shape (places, queries), after each of `ks` neighbours have voted.

    A vote raises one class, so that class alone can move up. Moving it costs `places` steps,
    however many classes there are.
    """
    queries = len(codes)
    tallies, starts = xp.zeros(queries * classes), classes * xp.arange(queries)
    # Row 0 is a sentinel that beats every class, so that each place has one above it.
    leaders = xp.repeat(xp.arange(-1, places)[:, None], queries, axis=1)
    votes = xp.zeros(leaders.shape)
    votes[0] = np.inf
    for done, k in zip((0, *ks), ks, strict=False):
        for column in range(done, k):
            code = codes[:, column].astype(xp.int64)
            cells = starts + code
            before = tallies[cells]
            tallies[cells] = after = before + (1.0 if weights is None else weights[:, column])
            ahead = _beats(votes, leaders, after, code)
            stays = ahead[1:] | _beats(before, code, votes[1:], leaders[1:])
            for table, entry in (votes, after), (leaders, code):
                table[1:] = xp.where(stays, table[1:], xp.where(ahead[:-1], entry, table[:-1]))
        yield leaders[1:]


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
        return 8 * len(self.labels.classes) + 48 * (self.places + 1) + 2 * self.grid.size

    def reduce(self, batch: Batch) -> tuple[Array, ...]:
        backend, xp = batch.backend, batch.backend.xp
        codes = batch.take(self.labels.codes)
        truth = backend.to_device(self.truth[batch.span])
        marks = xp.empty((self.grid.size, len(truth)), bool)
        cell = 0
        classes = max(len(self.labels.classes), 1)
        for weighting, ks in self.grid.runs():
            weights = vote_weights(weighting, self.class_weights, batch, codes, ks[-1])
            for leaders in _leaders(xp, codes, weights, classes, self.places, ks):
                for top in self.grid.tops:
                    marks[cell] = (leaders[:top] == truth).any(axis=0)
                    cell += 1
        if batch.present is not None:  # a query with no neighbours is wrong
            marks &= batch.present[:, 0]
        return (np.packbits(backend.to_host(marks).T, axis=1),)


def accuracies(marks: Any, grid: Grid, sample_weight: Any) -> SweepResult:
    """The accuracies of a grid, from the answer to its `Marks`."""
    bits = np.asarray(to_host(marks))
    if sample_weight is None:
        counts = np.zeros(grid.size, np.int64)
        for span in spans(len(bits), max(1, CHUNK_MARKS // grid.size)):
            counts += np.unpackbits(bits[span], axis=1, count=grid.size).sum(axis=0, dtype=np.int64)
        scores = counts / len(bits)
    else:
        cells = (bits[:, cell // 8] >> 7 - cell % 8 & 1 for cell in range(grid.size))
        scores = np.array([np.average(each == 1, weights=sample_weight) for each in cells])
    return SweepResult(grid.ks, grid.rules, grid.tops, scores.reshape(grid.shape))
