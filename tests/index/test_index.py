"""An `Index` with no estimator around it."""

import numpy as np

from knn_accel.core.filters import RowFilter, Term
from knn_accel.core.request import Request
from knn_accel.core.rows import Rows
from knn_accel.index.columns import TargetColumn
from knn_accel.index.id_column import IdColumn
from knn_accel.index.index import Index
from knn_accel.index.label_columns import ClassColumn, GroupColumn
from knn_accel.index.reducing import Listing
from knn_accel.index.settings import Settings
from knn_accel.metrics import resolve_metric

from .. import oracle
from ..helpers import assert_same, normal

METRIC = resolve_metric("euclidean", 2)
ROWS, QUERIES = normal(400, 5), normal(12, 5, seed=1)


def test_a_mask_terms_and_removals_all_hold(backend):
    rng = np.random.default_rng(0)
    sizes, colours, mask = rng.random(400), rng.integers(4, size=400), rng.random(400) < 0.8
    lows = rng.random(12) / 2
    terms = (
        Term("size", sizes, lows, lows + 0.4),
        Term("colour", colours, np.array(1), np.array(1), inside=False),
    )
    index = Index.build(Rows(ROWS[:370]), METRIC).appended(Rows(ROWS[370:]), {})
    request = Request(Rows(QUERIES), 4, row_filter=RowFilter(mask, terms))
    found = index.without(np.arange(0, 400, 9)).search(request, Listing(), Settings(backend))
    allowed = (lows[:, None] <= sizes) & (sizes < lows[:, None] + 0.4) & (colours != 1) & mask
    allowed[:, ::9] = False
    assert_same(found, oracle.eligible_neighbors(ROWS, QUERIES, 4, allowed))


def test_two_appends_to_one_index_leave_it_and_each_other_as_they_were():
    kinds = {
        "targets": TargetColumn,
        "classes": ClassColumn,
        "groups": GroupColumn,
        "ids": IdColumn,
    }
    columns = {name: kind.read(np.arange(20), 20) for name, kind in kinds.items()}

    def appended(index, value):
        return index.appended(Rows(ROWS[value : value + 1]), dict.fromkeys(kinds, (value,)))

    old = appended(Index.build(Rows(ROWS[:20]), METRIC, columns), 20)  # which leaves spare room
    first, second = appended(old, 30), appended(old, 40)
    for index, last in ((old, []), (first, [30]), (second, [40])):
        expected, indices = [*range(21), *last], index.table.indices[:]
        assert all(column.at(indices).tolist() == expected for column in index.columns.values())
        assert_same([index.take(indices).values], [ROWS[expected]])
