"""How `memory_limit` is shared between labels, searchers and the batch in hand."""

from ..arrays import ceil_div
from ..backends.protocol import Backend
from ..core.rows import Rows
from ..inputs.parameters import format_size
from ..metrics import Metric
from . import sphere

# Of the memory, one part in this many is for a batch's results and the rest for the searchers.
BATCH_SHARE = 4
# Larger batches are no faster, unless that leaves each thread less than the second figure.
MAX_BATCH_BYTES, THREAD_BATCH_BYTES = 2**26, 2**25
# A neighbour's rdist and index, and their copies on the way to a weighted vote.
NEIGHBOUR_BYTES = 80
# The most that an entry of a list by radius takes on its way to the result.
ENTRY_BYTES = 128
# A batch of such lists has at most this many entries.
MAX_ENTRIES = 2**23
# Of several segments, the first has this share of the searchers' memory, and the others each this.
# Only one searches at a time, and none keeps over half of its share.
FIRST_SEGMENT_SHARE = 1 / 2
LATER_SEGMENT_SHARE = 1 / 8


def least_for_searcher(backend: Backend, metric: Metric, rows: Rows, k: int) -> int:
    if metric.on_sphere:
        return sphere.least_memory(backend, rows.count, k)
    return backend.least_memory(rows.max_stored, k)


def least_memory(searcher_bytes: int, k: int, query_bytes: int) -> int:
    """The least that leaves a searcher so many bytes, and a batch room for one query."""
    share = max(ceil_div(searcher_bytes, BATCH_SHARE - 1), k * NEIGHBOUR_BYTES + query_bytes)
    return BATCH_SHARE * share


def for_searchers(memory: int) -> int:
    return memory - memory // BATCH_SHARE


def max_queries(memory: int, k: int, query_bytes: int, threads: int = 1) -> int:
    """How many queries a batch may have, if each takes `query_bytes` besides its list of k."""
    room = min(memory // BATCH_SHARE, max(MAX_BATCH_BYTES, threads * THREAD_BATCH_BYTES))
    return max(1, room // (k * NEIGHBOUR_BYTES + query_bytes))


def max_entries(memory: int) -> int:
    return min(memory // BATCH_SHARE // ENTRY_BYTES, MAX_ENTRIES)


def too_small(limit: int, least: int) -> ValueError:
    return ValueError(
        f"memory_limit is {format_size(limit)}, but this search needs a "
        f"minimum of {least} bytes ({format_size(least)})."
    )
