"""Turning on each method of the numba backend, whatever the estimates says."""

import math
from collections.abc import Callable
from typing import NamedTuple

from knn_accel.backends.numba import all_pairs, copies, planner
from knn_accel.backends.numba import searcher as search
from knn_accel.backends.numba.prune import packets, projection, tree
from knn_accel.backends.numba.prune.estimates import Proposal
from knn_accel.backends.numba.screen import pairs, screened
from knn_accel.backends.numba.sparse.sparse_planner import SparseSearcher
from knn_accel.core.sparse_rows import SparseRows, takes_sparse_rows
from knn_accel.metrics import Primitive, resolve_metric

NEVER = 1e15
"""A cost for the next method at which no query gives up."""


def tree_proposal(estimates):
    def build(next_cost, threads):
        return tree.TreeSearch(
            estimates.rows, estimates.metric, estimates.stored, 1, next_cost, threads
        )

    return estimates.metric.primitive.of_gaps and Proposal("tree", 1, 0, 0, build)


def projection_proposal(estimates, tile):
    rows = estimates.rows
    if estimates.metric.primitive is not Primitive.SQUARES or rows.features > 1000:
        return None
    sample = estimates._framed_sample(0, min(rows.rows, 200), 1)
    directions = projection.principal_directions(sample, rows.features * 2 // 3 + 1, 1)
    return Proposal(
        "projections", 1, 0, 0, lambda *rest: estimates._cells(directions, tile, 1, *rest)
    )


def _building(make_offer):
    def force(monkeypatch):
        def expect(self, count, k, try_queries, threads):
            if self.stages is self._scans and (proposal := make_offer(self.estimates)):
                self.adopt(proposal, NEVER, threads)

        monkeypatch.setattr(planner.Planner, "expect", expect)

    return force


def _folding(monkeypatch):
    monkeypatch.setattr(copies, "LEAST_FOLDED", 1)
    monkeypatch.setattr(copies, "has_copies", lambda table, memory: True)


def _sparse(monkeypatch):
    def copy(rows, metric, memory):
        return SparseRows.of(rows) if takes_sparse_rows(metric) else None

    monkeypatch.setattr("knn_accel.backends.numba.sparse_copy", copy)


def _packing(monkeypatch):
    monkeypatch.setattr(planner, "LEAST_PACKED", 1)
    monkeypatch.setattr(packets, "query_cost", lambda *arguments: 1e-3)
    monkeypatch.setattr(packets, "build_cost", lambda rows: 0)
    monkeypatch.setattr(packets, "MAX_LIST", math.inf)


def bar_shortcuts(monkeypatch):
    """Keep small searches from the ways that are made for them."""
    monkeypatch.setattr(search, "DIRECT_COST", 0)
    monkeypatch.setattr(planner.Planner, "worth_trying", lambda self, stages, *_: stages)
    monkeypatch.setattr(all_pairs, "LEAST_PAIR_COST", math.inf)
    if planner.LEAST_PACKED > 1:  # unless packets are forced
        monkeypatch.setattr(planner, "LEAST_PACKED", math.inf)


def _pairing(monkeypatch):
    monkeypatch.setattr(screened, "DIRECT_TERMS", 0)
    monkeypatch.setattr(pairs, "BLOCK_QUERIES", 70)
    monkeypatch.setattr(pairs, "saves_time", lambda method, k, *rest: pairs.is_possible(method, k))


def _answered(name):
    return lambda searcher: any(name in method for method in +searcher.answered)


class Forced(NamedTuple):
    turn_on: Callable
    """Takes pytest's `monkeypatch`."""
    has_run: Callable
    """Whether it has answered any query for a searcher."""
    suits: Callable = lambda primitive: True
    declines: tuple = ()
    """The hard inputs for which it cannot be built."""

    def applies_to(self, metric):
        return self.suits(resolve_metric(metric, 3).primitive)


def _is_of_squares(primitive):
    return primitive is Primitive.SQUARES


def _heads(choose_tile):
    turn_on = _building(
        lambda estimates: projection_proposal(estimates, choose_tile(estimates.cpu))
    )
    return Forced(turn_on, _answered("projections"), _is_of_squares)


FORCED = {
    "tree": Forced(
        _building(tree_proposal), _answered("tree"), lambda primitive: primitive.of_gaps
    ),
    "int8-projections": _heads(lambda cpu: cpu.codes or cpu.floats),
    "float32-projections": _heads(lambda cpu: cpu.floats.of_gaps("squares")),
    # They screen every query that they are given, but have to pass on all if float32 is too coarse.
    "packets": Forced(
        _packing, lambda searcher: "packets" in searcher.answered, _is_of_squares, ("outliers",)
    ),
    "folded": Forced(_folding, lambda searcher: bool(searcher.copies and +searcher.answered)),
    "sparse": Forced(_sparse, lambda searcher: bool(+searcher.answered)),
    "pairs": Forced(_pairing, _answered(pairs.NAME)),
}
FOR_ANY_QUERIES = [name for name in FORCED if name != "pairs"]
# Packets serve only lists of k, on few rows.
FOR_ANY_SEARCH = [name for name in FOR_ANY_QUERIES if name != "packets"]


def force(name, request):
    """Turn a method on for the rest of a test, which fails unless the method answers."""
    monkeypatch, searchers = request.getfixturevalue("monkeypatch"), []
    searcher_class = SparseSearcher if name == "sparse" else search.NumbaSearcher
    construct = searcher_class.__init__

    def recorded(searcher, *arguments):
        construct(searcher, *arguments)
        searchers.append(searcher)

    def check():
        assert any(map(FORCED[name].has_run, searchers)), f"{name} was forced, but never ran"

    monkeypatch.setattr(searcher_class, "__init__", recorded)
    monkeypatch.setattr("knn_accel.backends.numba.sparse_copy", lambda *arguments: None)
    bar_shortcuts(monkeypatch)
    FORCED[name].turn_on(monkeypatch)
    request.addfinalizer(check)
