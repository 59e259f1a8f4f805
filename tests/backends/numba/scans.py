"""Running a scan by hand, to see what it lists."""

from typing import NamedTuple

import numpy as np

from knn_accel.backends.numba.screen import bounds, packing, scan

from .tiles import callable_from_python

level = callable_from_python(bounds.level)
publish = callable_from_python(packing.publish)
uncached_scan = callable_from_python(scan.scan)  # the cache's key knows nothing of the tests


class Everything(NamedTuple):
    """A collector that leaves the candidates as they are."""

    candidates: scan.Candidates

    def drain(self, query, i, panels_done, last):
        pass


def listed_bounds(screen, panels, groups, levels):
    """(lower, level, upper, listed) for each pair, when its level is the query's bound."""
    collector = Everything(scan.new_candidates(len(levels), panels.ids.size + 1))
    lowers, uppers, indices = collector.candidates
    searching = np.flatnonzero(groups.queries["given_up"] == 0)
    for row, column in enumerate(levels.T):
        groups.queries["bound"], groups.queries["waiting"] = column, 0
        for i in searching:
            publish(screen, groups.queries[i], groups.terms[i // screen.height], i % screen.height)
        uncached_scan(screen, panels, groups, scan.new_hits(screen), collector, False)
        for i in searching:
            slots = np.flatnonzero(indices[i, : groups.queries["waiting"][i]] == row)
            lower, upper = (
                float(a[i, slots[0]]) if len(slots) else np.nan for a in (lowers, uppers)
            )
            yield lower, column[i], upper, len(slots) == 1
