"""How many queries each tool gets wrong on awkward but ordinary data."""

import numpy as np
import pytest

from tests import hard_inputs, oracle

from .measure import count_wrong, record
from .tools import OURS, PEERS
from .workloads import Workload

ROWS, QUERIES = 2000, 200
# Faiss takes its fast path only for a large batch, so the queries are repeated.
REPEATS = 350
NAMES = ["offset", "latitude_longitude", "far_clusters", "near_duplicates", "timestamps"]
TOOLS = {**OURS, **{name: PEERS[name] for name in ("scikit-learn", "intelex", "faiss")}}


@pytest.mark.parametrize("name", NAMES)
def test_wrong_neighbours(benchmark, name):
    rows, queries = hard_inputs.make(name, ROWS, QUERIES)
    workload = Workload(*rows.shape, QUERIES, target=1)
    distances, _ = oracle.kneighbors(rows, queries, workload.k)

    def wrong(fit):
        indices = fit(rows, workload)(np.tile(queries, (REPEATS, 1)))[1][:QUERIES]
        return count_wrong(rows, queries, indices, distances)

    figures = record(benchmark, lambda: {tool: wrong(fit) for tool, fit in TOOLS.items()})
    assert [figures[tool] for tool in OURS] == [0, 0]
