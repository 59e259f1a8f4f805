"""Rough costs of the methods for sparse rows, as in `costs`. Lengths count stored values."""

import math

from knn_accel.core.sparse_rows import SparseRows

# Scoring by the inverted index: for each row, and for each stored value.
SCORED_ROW, SCORED_VALUE = 0.1, 0.02
# Sorting a value into a slab, and copying one into a new table and its inverted index.
SORTED_VALUE, INDEXED_VALUE = 25.0, 50.0
# Passing over a value for an index of just a batch's columns.
OWN_INDEX_VALUE = 15.0
# Setting up a search of a new table, and turning a row away.
NEW_TABLE, REJECTION = 5e5, 15.0
# A neighbour takes about this many rechecks in one block of rows.
USUAL_RECHECKS = 1.25


def scored_query(rows: SparseRows) -> float:
    return rows.count * SCORED_ROW + len(rows.data) * SCORED_VALUE


def recheck(row_length: float, query_length: float) -> float:
    """Fetching a row, and merging it with a query."""
    return 80 + 3.5 * (row_length + query_length)


def neighbour_rechecks(blocks: int) -> float:
    """The best rows of one block give way to the next's."""
    return USUAL_RECHECKS + math.log(blocks)


def best_blocks(rows: SparseRows, queries: SparseRows, k: int, threads: int) -> int:
    """How many blocks to index side by side for one batch, up to one for each thread.

    With b blocks, indexing takes I/b, and the rechecks R·ln(b)/threads more. The least sum is at
    b = threads·I/R.
    """
    indexing = OWN_INDEX_VALUE * len(rows.data)
    rechecks = queries.count * k * recheck(rows.mean_stored, queries.mean_stored)
    return max(1, min(threads, round(threads * indexing / rechecks)))


def swept_pair(row_length: float, query_length: float) -> float:
    return 2.5 + 0.3 * row_length + 0.18 * query_length


def repays_sorting(queries: int, row_length: float, query_length: float) -> bool:
    return queries * recheck(row_length, query_length) > SORTED_VALUE * row_length


def exhaustive_pair(queries: int, row_length: float, query_length: float) -> float:
    """For one of so many queries, by the quicker of sweeping and merging."""
    swept = swept_pair(row_length, query_length) + SORTED_VALUE * row_length / queries
    return min(swept, recheck(row_length, query_length))
