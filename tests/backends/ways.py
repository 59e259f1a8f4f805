"""Forcing the choice that `backends.narrowing` makes under a filter."""

import numpy as np

from knn_accel.backends import narrowing
from knn_accel.backends.narrowing import ALL_ROWS, Costs, Way

CALLERS = ["numpy", "numba.eligible_rows", "numba.sparse.sparse_planner", "cuda.fused"]
DEAR = Way(0, 0, np.inf, 0)


def take_way(monkeypatch, wanted):
    """Make one way the cheapest. The result collects the ways that queries then take."""
    taken = set()

    def narrow(request, costs, ways, *rest):
        ways = [
            Way(*np.multiply(way, 1e-15)) if number == wanted else DEAR
            for number, way in enumerate(ways)
        ]
        narrowed = narrowing.narrow(request, Costs(1), ways, *rest)
        if not request.eligible.is_open:
            taken.update(narrowed.ways.tolist() if narrowed else [ALL_ROWS])
        return narrowed

    for module in CALLERS:
        monkeypatch.setattr(f"knn_accel.backends.{module}.narrow", narrow)
    for module in ("narrowing", "numba.searcher"):
        monkeypatch.setattr(f"knn_accel.backends.{module}.WIDE_SHARE", np.inf)
    monkeypatch.setattr("knn_accel.backends.numba.searcher.BRIEF_SHARE", np.inf)
    return taken
