"""Running a scan by hand, to see what it lists."""

from typing import NamedTuple

import numpy as np

from knn_accel.backends.numba.jit import helper
from knn_accel.backends.numba.jit.array_types import Float64_2D
from knn_accel.backends.numba.jit.signatures import Out
from knn_accel.backends.numba.screen import bounds, packing, scan

from .samples import library_of

_scan = helper(scan.scan.function)


class Everything(NamedTuple):
    """A collector that leaves the candidates as they are."""

    candidates: scan.Candidates

    def admits(self, i, row):
        return True

    def drain(self, query, i, panels_done, last):
        pass


def _to_levels(constants: bounds.Bounds, rdists: Out[Float64_2D]) -> None:
    for line in rdists:
        for c, rdist in enumerate(line):
            line[c] = bounds.level(constants, rdist)


def _publish_and_scan(
    screen: packing.CompiledScreen,
    panels: packing.Panels,
    groups: packing.Groups,
    hits: scan.Hits,
    collector: Everything,
) -> None:
    for i, query in enumerate(groups.queries):
        packing.publish(screen, query, groups.terms[i // screen.height], i % screen.height)
    _scan(screen, panels, groups, hits, collector, False)


_, to_levels, publish_and_scan = library_of(_to_levels, _publish_and_scan)


def listed_bounds(screen, panels, groups, levels):
    """(lower, level, upper, listed) for each pair, when its level is the query's bound."""
    collector = Everything(scan.new_candidates(len(levels), panels.ids.size + 1))
    lowers, uppers, indices = collector.candidates
    searching = np.flatnonzero(groups.queries["given_up"] == 0)
    for row, column in enumerate(levels.T):
        groups.queries["bound"], groups.queries["waiting"] = column, 0
        publish_and_scan(screen, panels, groups, scan.new_hits(screen), collector)
        for i in searching:
            slots = np.flatnonzero(indices[i, : groups.queries["waiting"][i]] == row)
            lower, upper = (
                float(a[i, slots[0]]) if len(slots) else np.nan for a in (lowers, uppers)
            )
            yield lower, column[i], upper, len(slots) == 1
