"""The contract's float64 formula on sparse rows.

A column that is zero in both rows adds nothing to its partial sum, so only the order of the other
terms matters. `bincount` and `ufunc.at` take their operands one after another, which keeps it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.compressed import owners_of
from knn_accel.core.rows import Rows
from knn_accel.core.sparse_rows import SparseRows
from knn_accel.metrics import PARTIAL_SUMS, RESCALE, SAFE_SQUARED_NORM, Metric, Primitive

from ..portable.distance import exact_rdists


def combiner(metric: Metric) -> np.ufunc:
    return np.maximum if metric.primitive is Primitive.MAXIMUM else np.add


def terms_of(metric: Metric, queries: Array, rows: Array) -> Array:
    """What each pair of values adds: the rdist between them, as rows of one feature."""
    plain = dataclasses.replace(metric, unit_rows=False)
    return exact_rdists(np, plain, queries[None], rows[None])


def partial_sums(combine: np.ufunc, terms: Array, columns: Array, offsets: Array) -> Array:
    """The eight partial sums of each row's terms, as (8, rows)."""
    count = len(offsets) - 1
    partial = np.zeros(PARTIAL_SUMS * count)
    lanes = (columns % PARTIAL_SUMS).astype(np.int64)
    combine.at(partial, lanes * count + owners_of(offsets), terms)
    return partial.reshape(PARTIAL_SUMS, count)


def fold(combine: Callable[[Any, Any], Any], partial: Any) -> Any:
    """The total of eight partial sums, which are arrays or a routine's values."""
    while len(partial) > 1:
        partial = [combine(partial[i], partial[i + 1]) for i in range(0, len(partial), 2)]
    return partial[0]


def finish(
    metric: Metric, totals: Array, query_lengths: Any, row_lengths: Array, sharing: Array
) -> Array:
    """Rdists, from their terms' totals and the rows' lengths.

    `sharing` lists the pairs that share a column, with any repeats. Only cosine needs them.
    """
    if metric.unit_rows:
        rdists = np.ones(len(totals))
        rdists[sharing] = np.minimum(totals[sharing] * 0.5, 2.0)
        return rdists
    if metric.primitive is Primitive.SETS:  # the totals count the columns in just one row
        either = (query_lengths + row_lengths + totals) / 2
        return totals / np.maximum(either, 1.0)
    return totals


def _squared_norms(rows: SparseRows, values: Array) -> Array:
    return fold(np.add, partial_sums(np.add, values * values, rows.columns, rows.offsets))


def as_points(rows: SparseRows, metric: Metric) -> SparseRows:
    """The rows with float64 values, normalised for cosine."""
    values = rows.data.astype(np.float64)
    if metric.unit_rows:
        lengths = rows.lengths
        with np.errstate(over="ignore", under="ignore"):
            squared = _squared_norms(rows, values)
            large = squared > SAFE_SQUARED_NORM
            small = (squared < 1 / SAFE_SQUARED_NORM) & (lengths > 0)
            if (large | small).any():
                factors = np.where(large, 1 / RESCALE, np.where(small, RESCALE, 1.0))
                values *= np.repeat(factors, lengths)
                squared = _squared_norms(rows, values)
            values /= np.repeat(np.sqrt(squared), lengths)
    return rows.with_data(values)


def paired_rdists(metric: Metric, queries: SparseRows, rows: SparseRows) -> Array:
    """The rdist between each of some points and the one in the same place among others."""
    # As the two parts of complex numbers, both sides keep their values through SciPy's merge.
    merged = queries.values + rows.with_data(rows.data * 1j).values
    terms = terms_of(metric, merged.data.real, merged.data.imag)
    combine = combiner(metric)
    totals = fold(combine, partial_sums(combine, terms, merged.indices, merged.indptr))
    sharing = np.arange(0)
    if metric.unit_rows:
        sharing = owners_of(merged.indptr)[(merged.data.real != 0) & (merged.data.imag != 0)]
    return finish(metric, totals, queries.lengths, rows.lengths, sharing)


def own_rdists(metric: Metric, rows: Rows) -> Array:
    """Each row's rdist from itself."""
    points = as_points(SparseRows.of(rows), metric)
    return paired_rdists(metric, points, points)
