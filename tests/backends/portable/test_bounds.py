"""The matrix product's bounds: lower ≤ true ≤ upper for every pair, and no longer if made tight."""

import numpy as np
import pytest
from hypothesis import given

from knn_accel.backends.frame import choose_frame
from knn_accel.backends.portable import screen as portable
from knn_accel.backends.portable.distance import as_points
from knn_accel.metrics import resolve_metric
from tests import oracle
from tests.helpers import awkward_tables, normal


def assert_enclosed(name, precision, tables):
    metric = resolve_metric(name, 2)
    row_points, query_points = (as_points(np, table, metric) for table in tables)
    screen = portable.Screen(np, metric, choose_frame(row_points, metric), precision)
    with np.errstate(all="ignore"):
        rows, queries = screen.rows(row_points), screen.queries(query_points)
        scores = screen.scores(queries, rows)
        true = screen.levels(oracle.rdists(tables[1][:, None], tables[0], name))
        lower = np.where(rows.wild, -np.inf, scores + screen.offsets(queries)[:, None])
        upper = screen.uppers(queries, rows, scores, np.indices(scores.shape)[1])
        assert (lower <= true).all()
        assert (true <= upper).all()
        for j in range(len(row_points)):
            assert screen.survivors(queries, rows, scores, true[:, j])[:, j].all()


@pytest.mark.parametrize(
    "precision", [portable.FLOAT32, portable.FLOAT64], ids=["float32", "float64"]
)
@pytest.mark.parametrize("name", ["euclidean", "cosine", "inner_product"])
@given(tables=awkward_tables())
def test_a_matrix_product_encloses_every_distance(name, precision, tables):
    assert_enclosed(name, precision, tables)


@pytest.mark.parametrize("name", ["euclidean", "cosine", "inner_product"])
def test_wide_rows_are_enclosed_but_not_with_the_slack_of_float64(name):
    tables = normal(30, 5000), normal(5, 5000, seed=1)
    assert_enclosed(name, portable.FLOAT32, tables)
    with pytest.raises(AssertionError):
        assert_enclosed(name, portable.FLOAT64._replace(dtype=np.float32), tables)
