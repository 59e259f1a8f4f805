"""Whether a search is worth taking from scikit-learn.

The estimates, in nanoseconds of one core, come from counts and never from a clock, so a script is
served the same way each time that it runs. They were fitted on AMD Zen cores, and lean toward
scikit-learn. No answer depends on them, but for the order of ties.
"""

from collections.abc import Hashable
from typing import NamedTuple

from ..metrics import Metric, Primitive
from ..trees.choice import TOO_SMALL, Declined

# Fewer queries than this are declined without a look at them. So is a job that costs less than
# this, as looking would be a good share of it.
MIN_QUERIES = 128
MIN_JOB = 1e7
# Our estimate must be under this share of scikit-learn's, and under this one at its worst.
MAX_SHARE, WORST_SHARE = 0.7, 1.25

# Loading the backend, and building its routines for one more metric and dtype.
LOADING, ROUTINES = 2.5e8, 2e8
# Many searches that are each too small to repay that must have cost this many times as much.
PATIENCE = 10
# A search by tree that is declined unseen is taken to compute this share of `most_distances`.
USUAL_SHARE = 0.25

# Ours: a call; checking and packing a value; a query, a neighbour, and an entry found by radius.
CALL, VALUE, QUERY, NEIGHBOUR, ENTRY = 1.5e6, 5.0, 500.0, 100.0, 200.0
# Taking a value into the checksum of rows that have an index already.
CHECKSUM_VALUE = 2.0
# A scan of a pair and of each of its features, with dot products and without.
SCAN_PAIR, PRODUCT_FEATURE, GAP_FEATURE = 0.15, 0.006, 0.03
# A feature of a neighbour under the exact formula, and a stored value of a sparse one. Sparse rows
# often tie, so that allows for three rechecks.
RECHECK_FEATURE, RECHECK_VALUE = 0.7, 32.0
# Putting a row in our tree, and a walk through that as a share of one through scikit-learn's.
TREE_ROW, WALK_SHARE = 300.0, 0.12

# scikit-learn's tree: a query, a distance and each of its features, and a neighbour.
THEIR_QUERY, THEIR_DISTANCE, THEIR_FEATURE, THEIR_NEIGHBOUR = 1000.0, 8.0, 2.0, 100.0
# On a line, its tree computes up to this many distances for a query. Each feature doubles that.
LINE_DISTANCES = 100
# Its brute force: a pair and each of its features, with dot products and without.
THEIR_PAIR, THEIR_PRODUCT_FEATURE, THEIR_GAP_FEATURE = 2.5, 0.05, 0.7
# A feature under Minkowski distance, for which it calls `pow`.
THEIR_POWER_FEATURE = 8.0
# And a pair under the metrics for which it stores all the distances.
THEIR_STORED_PAIR = 15.0
# Its imputer's pair. Ours, with its longer lists and their sifting, is worth this many searches.
THEIR_IMPUTED_PAIR, IMPUTER_SEARCHES = 25.0, 3
# What its DBSCAN spends on each row's array of neighbours.
THEIR_NEIGHBOURHOOD = 3000.0
# HDBSCAN's pair. Our clustering costs as much as this many searches, for this many neighbours.
THEIR_SPANNED_PAIR, CLUSTER_SEARCHES, CLUSTER_NEIGHBOURS = 6.0, 3, 10


class Workload(NamedTuple):
    metric: Metric
    rows: int
    features: int
    queries: int
    threads: int
    k: int = 0
    entries: float = 0.0
    """What a query finds within its radius, on average."""
    is_sparse: bool = False
    is_single: bool = False
    """Whether the rows are float32, which scikit-learn keeps where it stores all the distances."""


def _their_feature(metric: Metric) -> float:
    if metric.primitive is Primitive.POWERS and metric.whole_power:  # ours is then no dearer
        return THEIR_POWER_FEATURE
    return THEIR_PRODUCT_FEATURE if _has_products(metric) else THEIR_GAP_FEATURE


def brute_force(job: Workload) -> float:
    """scikit-learn's time for all the pairs."""
    if job.metric.allows_nan or job.metric.unit_rows:
        feature = THEIR_PRODUCT_FEATURE / 2 if job.is_single else THEIR_PRODUCT_FEATURE
        pair = THEIR_STORED_PAIR + feature * job.features / job.threads
    else:
        pair = (THEIR_PAIR + _their_feature(job.metric) * job.features) / job.threads
    return job.queries * (job.rows * pair + job.k * THEIR_NEIGHBOUR)


def most_distances(rows: int, features: int) -> int:
    """About the most that scikit-learn's tree computes for a query."""
    return min(rows, LINE_DISTANCES << (features - 1))


def walk(features: int, distances: float) -> float:
    """One query's way through that tree."""
    return THEIR_QUERY + distances * (THEIR_DISTANCE + THEIR_FEATURE * features)


def tree_walks(job: Workload, distances: float, threads: int) -> float:
    """scikit-learn's time, if its tree computes so many distances for a query."""
    return job.queries * (walk(job.features, distances) + job.k * THEIR_NEIGHBOUR) / threads


def _has_products(metric: Metric) -> bool:
    return metric.primitive is Primitive.SQUARES


def ours(job: Workload, walks: float | None = None, is_indexed: bool = False) -> float:
    """The engine's time. `walks` is scikit-learn's on one thread, if it has a tree."""
    feature = PRODUCT_FEATURE if _has_products(job.metric) else GAP_FEATURE
    search = job.queries * job.rows * (SCAN_PAIR + feature * job.features)
    if walks is not None and job.metric.primitive.of_gaps:
        search = min(search, (0 if is_indexed else job.rows * TREE_ROW) + WALK_SHARE * walks)
    search += (
        job.queries * job.k * job.features * (RECHECK_VALUE if job.is_sparse else RECHECK_FEATURE)
    )
    results = job.queries * (QUERY + job.k * NEIGHBOUR + job.entries * ENTRY)
    indexing = job.rows * job.features * (CHECKSUM_VALUE if is_indexed else VALUE)
    reading = job.queries * job.features * VALUE / job.threads
    return CALL + indexing + reading + results + search / job.threads


def require_no_loss(job: Workload, theirs: float) -> None:
    """Where int8 cannot tell the rows apart, they are scanned again, as gaps are."""
    terms = job.queries * job.rows * job.features if _has_products(job.metric) else 0
    if ours(job) + terms * GAP_FEATURE / job.threads > WORST_SHARE * theirs:
        raise Declined(TOO_SMALL)


def imputations(job: Workload) -> tuple[float, float]:
    """scikit-learn's time and ours, where the queries are the rows that have holes."""
    theirs = job.queries * job.rows * (THEIR_IMPUTED_PAIR + THEIR_PRODUCT_FEATURE * job.features)
    return theirs, IMPUTER_SEARCHES * ours(job)


def clusterings(job: Workload, pair_cost: float) -> tuple[float, float]:
    """scikit-learn's time and ours. Its DBSCAN may have a tree. Its HDBSCAN meets every pair."""
    walks = tree_walks(job, most_distances(job.rows, job.features), 1)
    theirs = job.rows**2 * (pair_cost + THEIR_GAP_FEATURE * job.features) / 2
    if pair_cost != THEIR_SPANNED_PAIR:
        theirs = min(brute_force(job), walks) + job.rows * THEIR_NEIGHBOURHOOD
    return theirs, CLUSTER_SEARCHES * ours(job, walks)


def require_gain(theirs: float, mine: float) -> None:
    if mine > MAX_SHARE * theirs:
        raise Declined(TOO_SMALL)


class Warmth:
    """What this process has paid for once and for all. Threads share it without a lock."""

    def __init__(self) -> None:
        self.kinds: set[Hashable] = set()
        self.declined_cost = 0.0

    def _require(self, kind: Hashable, saving: float, cost: float) -> None:
        price = ROUTINES if self.kinds else LOADING + ROUTINES
        if kind not in self.kinds and saving < price and self.declined_cost < PATIENCE * price:
            self.declined_cost += cost
            raise Declined("too small to make up for loading")

    def require_promise(self, kind: Hashable, job: Workload, threads: int) -> None:
        """As `require_repaid`, for a search by tree whose walks have not been measured."""
        usual = USUAL_SHARE * most_distances(job.rows, job.features)
        self._require(kind, tree_walks(job, job.rows, threads), tree_walks(job, usual, threads))

    def require_repaid(self, kind: Hashable, theirs: float, mine: float, pay: bool = True) -> None:
        """Decline, unless this search or those declined before it make up for a first use.

        With `pay`, the search is about to run.
        """
        self._require(kind, theirs - mine, theirs)
        if pay and kind not in self.kinds:
            self.kinds.add(kind)
            self.declined_cost = 0.0


WARMTH = Warmth()
