"""The contract for radius search, on every backend."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .. import hard_inputs, oracle
from ..backends.numba.forcing import FOR_ANY_SEARCH
from ..helpers import METRICS, assert_same, awkward_tables, normal


@functools.cache
def boundary_case(name, metric, p):
    """Each query's radius is the distance of one of its neighbours."""
    rows, queries = hard_inputs.make(name, 900, 24)
    radii = oracle.kneighbors(rows, queries, 24, metric, p)[0].diagonal()
    below = np.nextafter(radii, -np.inf if metric == "inner_product" else 0)
    return (
        rows,
        queries,
        [(r, oracle.radius_neighbors(rows, queries, r, metric, p)) for r in (radii, below)],
    )


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.forced(methods=FOR_ANY_SEARCH)
def test_a_row_at_exactly_the_radius_is_inside_and_one_bit_beyond_is_not(knn, metric, p):
    for name in ("offset", "decimal_grid", "low_dimensional_grid", "outliers", "zero_vectors"):
        rows, queries, cases = boundary_case(name, metric, p)
        model = knn(metric=metric, p=p).fit(rows)
        for radii, expected in cases:
            assert_same(model.radius_neighbors(queries, radius=radii), expected)
        counts = model.radius_neighbors(queries, radius=radii, count_only=True)
        assert_same([counts], [np.diff(expected[2])])


@pytest.mark.parametrize("p", [0.4, 1.5])
@pytest.mark.forced(metric="minkowski")
def test_the_radius_agrees_with_kneighbors_under_a_fractional_power(knn, p):
    model, queries = knn(7, metric="minkowski", p=p).fit(normal(500, 6)), normal(30, 6, seed=1)
    distances, indices = model.kneighbors(queries)
    found = model.radius_neighbors(queries, radius=distances[:, -1] * (1 + 1e-13))
    assert_same(found[1:], (indices.ravel(), np.arange(31) * 7))


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize(("metric", "p"), METRICS)
@given(tables=awkward_tables(80), share=st.sampled_from([0, 0.1, 1]), own=st.booleans())
@settings(max_examples=12)
@pytest.mark.forced(methods=FOR_ANY_SEARCH)
def test_any_table_gets_the_exact_lists(knn, always_screen, metric, p, tables, share, own):
    rows, queries = (np.vstack(tables), None) if own else tables
    distances = oracle.kneighbors(rows, queries, len(rows) - own, metric, p)[0]
    radius = np.quantile(distances, share, method="lower")
    model, expected = (
        knn(metric=metric, p=p).fit(rows),
        oracle.radius_neighbors(rows, queries, radius, metric, p),
    )
    assert_same(model.radius_neighbors(queries, radius=radius), expected)
    assert_same(
        [model.radius_neighbors(queries, radius=radius, count_only=True)], [np.diff(expected[2])]
    )


@pytest.mark.parametrize(("n_jobs", "memory_limit"), [(3, None), (1, "4MB")])
@pytest.mark.parametrize("radius", [0, 1.5, 3])
@pytest.mark.forced(methods=FOR_ANY_SEARCH)
@pytest.mark.slow
def test_a_self_search_leaves_out_each_own_index_whatever_the_batches(
    knn, radius, n_jobs, memory_limit
):
    rows, expected = self_case(radius)
    model = knn(n_jobs=n_jobs, memory_limit=memory_limit).fit(rows)
    assert_same(model.radius_neighbors(radius=radius), expected)


@functools.cache
def self_case(radius):
    rows = normal(1300, 9)
    rows[::100] = rows[7]
    return rows, oracle.radius_neighbors(rows, None, radius)


@pytest.mark.forced(methods=FOR_ANY_SEARCH)
def test_no_queries_no_neighbours_and_an_infinite_radius(knn):
    model = knn().fit(rows := normal(50, 4))
    nothing = np.empty(0), np.empty(0, np.int64)
    assert_same(model.radius_neighbors([], radius=1), (*nothing, np.zeros(1, np.int64)))
    assert_same(model.radius_neighbors(rows[:2] + 99, radius=1), (*nothing, np.zeros(3, np.int64)))
    assert model.radius_neighbors(rows[:2], radius=np.inf)[2].tolist() == [0, 50, 100]
