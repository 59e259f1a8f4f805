"""Choosing the methods for some rows, and building a better one once the work asked repays it."""

import itertools
import math
import threading
from collections.abc import Callable

import numpy as np

from knn_accel.arrays import ceil_div, round_up
from knn_accel.metrics import PARTIAL_SUMS, Metric

from ..frame import choose_frame, sample_size
from . import costs
from .exact.reading import Table
from .exact.topk import points_of
from .exhaustive import READING_QUERIES, Exhaustive
from .method import Method, Statistics
from .missing.shared_scan import SharedScan
from .prune import packets
from .prune.estimates import Estimates, Proposal, Trial
from .screen import planes
from .screen.bounds import MOST_FEATURES
from .screen.screened import Screened, screen_tiles
from .screen.tiles import Cpu
from .stages import Stage, spread

TRIAL_QUERIES = 24
# A method must promise to cost at most this share of what it would replace.
WORTHWHILE = 0.85
# What looking and building cost in Python's own overhead, however few the rows.
FIXED_COST = 5e6
# Estimates are made when the work asked is this many times its price, and at each doubling.
LOOK_RATIO = 8
# Until it is measured, packets of many queries are taken to screen this share of the cells.
HOPED_SHARE = 0.5
# A neighbour takes about this many rechecks.
USUAL_RECHECKS = 1.25
# Lists up to this length, among rows of up to so many features, are always worth a screen.
MOST_UNWEIGHED, MOST_UNWEIGHED_FEATURES = 16, 256
# Fewer queries than this would leave most of a packet idle.
LEAST_PACKED = 4
# A small table's frame is chosen from one row in so many, or it would be much of the fit's time.
SAMPLE_STEP, LEAST_SAMPLE = 32, 40


class Planner:
    """Threads may share it. What it keeps, and needs for building, stays within `memory` bytes.

    `widest_packed` is the most bytes that a value may take in rows that are kept packed.
    """

    def __init__(
        self,
        cpu: Cpu,
        rows: Table,
        dtype: np.dtype,
        metric: Metric,
        memory: int,
        widest_packed: int,
        threads: int,
    ) -> None:
        self.rows, self.metric, self.memory = rows, metric, memory
        sampled = min(
            sample_size(rows.features, memory), max(LEAST_SAMPLE, rows.rows // SAMPLE_STEP)
        )
        sample = points_of(rows, spread(rows.rows, sampled))
        self.frame = choose_frame(sample[:, : rows.features], metric)
        self.estimates = Estimates(cpu, rows, dtype, metric, self.frame)
        self.last = Exhaustive(rows, metric, cpu.floats.lanes)
        self._recheck_cost = costs.recheck(metric, rows.features)
        tiles = screen_tiles(cpu, metric) if rows.features <= MOST_FEATURES else []
        dearest = WORTHWHILE * self.last.cost / rows.rows
        self._tiles = [tile for tile in tiles if tile.pair_cost(rows.features) < dearest]
        self._tile = cpu.floats
        self._scans, self._packed_bytes, self._built_bytes = self._new_scans(self.last), 0, 0
        first = self._scans[0].method
        if isinstance(first, Screened) and (1 if first.tile.code_limit else 4) <= widest_packed:
            if first.packed_bytes <= memory:
                first.keep_packed(threads)
                self._packed_bytes = first.packed_bytes
        elif metric.primitive.counts and (counted := planes.build(rows, metric, memory, threads)):
            self._scans, first = [Stage(counted), *self._scans], counted
            self._packed_bytes = planes.peak_bytes(rows, metric)
        self.stages = self._scans
        self.query_cost = first.cost
        """What a query has lately come to."""
        self._kind, self._asked, self._looked = "", 0, 0
        self._building = threading.Lock()
        self._look_cost = self.estimates.look_cost(TRIAL_QUERIES)
        self._may_use_packets = packets.is_possible(rows, metric, memory - self._packed_bytes)
        self._packets: Stage | None = None
        self._packet_savings = 0.0
        self._packet_cost = 0.0
        """What a query has lately come to under packets."""

    @property
    def kept_bytes(self) -> int:
        packet_bytes = packets.peak_bytes(self.rows) if self._packets else 0
        return self._packed_bytes + self._built_bytes + packet_bytes

    @property
    def _screened_pair_cost(self) -> float:
        """What the first scan spends on a pair."""
        if self.metric.allows_nan:
            return self._scans[0].method.cost / self.rows.rows
        return self._tiles[0].pair_cost(self.rows.features) if self._tiles else math.inf

    def scan_costs(self, k: int, rows: int) -> tuple[float, float]:
        """For a query and for a pair, by the quicker way to scan about so many of the rows."""
        exact = costs.selected(k, rows), self.last.pair_cost
        screened = self._list_cost(k), self._screened_pair_cost
        return min(screened, exact, key=lambda way: way[0] + rows * way[1])

    def usual_cost(self, k: int) -> float:
        """What a list of k among all the rows should come to."""
        first_cost = self.stages[0].method.cost + self._list_cost(k)
        return min(first_cost, self.last.cost + costs.selected(k, self.rows.rows))

    def _list_cost(self, k: int) -> float:
        """What a screen spends on a query whatever the rows."""
        return costs.shortlisted(k) + k * USUAL_RECHECKS * self._recheck_cost

    def scans_of(self, rows: Table, memory: int, threads: int) -> list[Stage]:
        """Stages for some of the rows. The first keeps them packed if they fit in `memory`."""
        stages = self._new_scans(Exhaustive(rows, self.metric, self._tile.lanes))
        first = stages[0].method
        if isinstance(first, Screened) and first.packed_bytes <= memory:
            first.keep_packed(threads)
        return stages

    def _new_scans(self, last: Exhaustive) -> list[Stage]:
        methods: list[Method] = [last]
        for tile in reversed(self._tiles):
            methods.insert(0, Screened(last.rows, tile, self.metric, self.frame, methods[0].cost))
        if self.metric.allows_nan:
            methods.insert(0, SharedScan(last.rows, self._tile.lanes, self.metric, last.cost))
        rivals = [method.cost for method in methods[1:]]
        return list(map(Stage, methods, [*rivals, math.inf], itertools.repeat(self._recheck_cost)))

    def worth_trying(self, stages: list[Stage], k: int, count: int) -> list[Stage]:
        """Some stages, less those that would take longer than the last, even if all went well.

        A long list's rechecks can make them so, and so can rounding a few wide rows.
        """
        is_light = k <= MOST_UNWEIGHED and self.rows.features <= MOST_UNWEIGHED_FEATURES
        return stages if is_light or count < READING_QUERIES else self._weighed(stages, k, count)

    def _weighed(self, stages: list[Stage], k: int, count: int) -> list[Stage]:
        *others, last = stages
        room = last.method.cost + costs.selected(k, last.method.rows.rows) - self._list_cost(k)

        def cost_of(method: Method) -> float:
            return method.cost_among(count) if isinstance(method, Screened) else 0

        return [*(stage for stage in others if cost_of(stage.method) < room), last]

    def stages_for(self, k: int, count: int, eligible_share: float) -> list[Stage]:
        """The stages for so many lists of k: packets first, if they should be quicker."""
        stages = self.worth_trying(self.stages, k, count)
        if count < LEAST_PACKED or not self._may_use_packets:
            return stages
        if packets.list_length(k, eligible_share) > packets.MAX_LIST:
            return stages
        first, lanes = stages[0].method, self._tile.lanes
        cells = ceil_div(self.rows.rows, packets.CELL_ROWS) * round_up(count, lanes) / count
        cost = packets.query_cost(self.rows, self._tile, k, cells)
        if count >= self.rows.rows:  # a packet's queries are then near each other, and skip cells
            cost = min(cost, self._packet_cost or HOPED_SHARE * cost)
        listing = costs.selected(k, self.rows.rows) if first is self.last else costs.shortlisted(k)
        is_pruned = self._kind and first is not self.last  # its cost then includes its lists
        saving = first.cost + (0 if is_pruned else listing) - cost
        if saving <= 0 or not (stage := self._packets or self._build_packets(count * saving)):
            return stages
        return [stage, *self._weighed(stages, k, count)]  # ties that defeat packets defeat screens

    def _build_packets(self, saving: float) -> Stage | None:
        """Build them once they would have saved what that costs."""
        self._packet_savings += saving
        is_due = self._packet_savings > packets.build_cost(self.rows)
        fits = self.kept_bytes + packets.peak_bytes(self.rows) <= self.memory
        if is_due and fits and self._building.acquire(blocking=False):
            try:
                stored = self.estimates.stored
                method = packets.build(self.rows, self.metric, self.frame, stored, self._tile)
                self._packets = Stage(method) if method else None
                self._may_use_packets = method is not None
            finally:
                self._building.release()
        return self._packets

    def note(self, statistics: list[Statistics], queries: int) -> None:
        """Record what a query has come to."""
        if queries:
            self.query_cost = sum(each.cost for each in statistics) / queries
            if statistics[0].method == packets.Packets.name:
                self._packet_cost = self.query_cost

    def expect(self, count: int, k: int, try_queries: Callable[[], Trial], threads: int) -> None:
        """Get ready for `count` more queries, as if as many were to come as have been asked.

        Building when the past would have repaid it costs at most twice what foresight would.
        """
        if not self._asked and self.rows.width == PARTIAL_SUMS:  # lists are most of a scan's cost
            self.query_cost += costs.shortlisted(k)
        self._asked += count
        price = self._look_cost + 2 * TRIAL_QUERIES * self.query_cost
        spent = self._asked * self.query_cost
        due = self._asked >= 2 * self._looked and spent > LOOK_RATIO * price + FIXED_COST
        # Other threads go on with the methods in hand.
        if (
            due
            and self.estimates.might_help(self.memory)
            and self._building.acquire(blocking=False)
        ):
            try:
                if proposal := self._best_proposal(trial := try_queries(), threads):
                    self.adopt(proposal, max(trial.cost, self._scans[0].method.cost), threads)
                self._looked = self._asked
            finally:
                self._building.release()

    def _best_proposal(self, trial: Trial, threads: int) -> Proposal | None:
        room, budget = self.memory - self.kept_bytes, self._asked * trial.cost
        proposals = [
            proposal
            for proposal in self.estimates.proposals(trial, budget, room, self._kind, threads)
            if proposal.peak_bytes <= self.memory
            and proposal.query_cost < WORTHWHILE * trial.cost
            and self._asked * (trial.cost - proposal.query_cost) > proposal.build_cost + FIXED_COST
        ]
        # Queries may well go on, so their cost weighs more than the build's.
        return min(
            proposals, key=lambda o: 4 * self._asked * o.query_cost + o.build_cost, default=None
        )

    def adopt(self, proposal: Proposal, rival_cost: float, threads: int) -> None:
        """Put a new method first, in place of any built before, and of packed rows if need be."""
        if self._packed_bytes + proposal.peak_bytes > self.memory:
            self._scans, self._packed_bytes = self._new_scans(self.last), 0
        self.stages, self._kind, self._built_bytes = self._scans, "", 0
        self.stages = [Stage(proposal.build(rival_cost, threads), rival_cost), *self._scans]
        self._kind, self._built_bytes = proposal.kind, proposal.peak_bytes
        self.query_cost = proposal.query_cost
