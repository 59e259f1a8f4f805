"""Turning on each method of the numba backend, whatever the evidence says."""

from knn_accel.backends.numba import copies, exhaustive, plan, search
from knn_accel.backends.numba.prune import projection, tree
from knn_accel.backends.numba.prune.evidence import Offer
from knn_accel.backends.numba.screen import pairs, screened
from knn_accel.metrics import Primitive

NEVER = 1e15
"""A cost for the next method at which no query gives up."""


def tree_offer(evidence):
    def build(next_cost, threads):
        return tree.Walked(evidence.rows, evidence.metric, evidence.stored, 1, next_cost, threads)

    return evidence.metric.primitive.of_gaps and Offer("tree", 1, 0, 0, build)


def heads_offer(evidence, tile):
    rows = evidence.rows
    if evidence.metric.primitive is not Primitive.SQUARES or rows.features > 1000:
        return None
    sample = evidence._framed_sample(0, min(rows.rows, 200))
    directions = projection.principal_directions(sample, rows.features * 2 // 3 + 1)
    return Offer("heads", 1, 0, 0, lambda *rest: evidence._cells(directions, tile, 1, *rest))


def _building(make_offer):
    def force(monkeypatch):
        def expect(self, count, try_queries, threads):
            if self.stages is self._scans and (offer := make_offer(self.evidence)):
                self.adopt(offer, NEVER, threads)

        monkeypatch.setattr(plan.Plan, "expect", expect)

    return force


def _folding(monkeypatch):
    monkeypatch.setattr(search, "LEAST_FOLDED", 1)
    monkeypatch.setattr(copies, "has_copies", lambda table, memory: True)


def _sparse(monkeypatch):
    monkeypatch.setattr(exhaustive, "_sparse_features", lambda sample: 0)
    monkeypatch.setattr(plan, "screen_tiles", lambda cpu, metric: [])


def _pairing(monkeypatch):
    monkeypatch.setattr(screened, "DIRECT_TERMS", 0)
    monkeypatch.setattr(pairs, "BLOCK_QUERIES", 70)
    monkeypatch.setattr(pairs, "saves_time", lambda method, k, *rest: pairs.is_possible(method, k))


FORCED = {
    "tree": _building(tree_offer),
    "int8-heads": _building(lambda e: heads_offer(e, e.cpu.codes or e.cpu.floats)),
    "float32-heads": _building(lambda e: heads_offer(e, e.cpu.floats.of_gaps("squares"))),
    "folded": _folding,
    "sparse": _sparse,
    "pairs": _pairing,
}
