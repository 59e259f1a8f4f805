"""Where the true class stands as the votes come in, in array code."""

from collections.abc import Iterator, Sequence

import numpy as np

from knn_accel.arrays import Array, Namespace

from ..protocol import Ballots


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


def placings(
    xp: Namespace, ballots: Ballots, truth: Array, ks: Sequence[int], tops: Sequence[int]
) -> Array:
    """`Backend.placings`."""
    marks = xp.empty((len(ks), len(tops), len(truth)), bool)
    places = min(max(tops), ballots.classes)
    for step, leaders in enumerate(_leaders(xp, *ballots, places, ks)):
        for number, top in enumerate(tops):
            marks[step, number] = (leaders[:top] == truth).any(axis=0)
    return marks.reshape(len(ks) * len(tops), len(truth)).T
