"""What a warm small call may cost, with rows and queries on the card."""

from typing import NamedTuple

import numpy as np
import pytest

from knn_accel.index import dispatch
from tests.helpers import assert_same

from .calls import CALLS, Setting

LAUNCHES, WAITS, QUERY_BYTES = 40, 5, 48
SMALL = Setting(rows=3000, features=8, queries=20, k=5, groups=5)


class Cost(NamedTuple):
    launches: int
    waits: int
    downloaded: int


def cost_of(machine, name, setting):
    """The answer is checked too."""
    cuda = dispatch.load_backend("cuda")
    call = CALLS[name](setting, "cuda", cuda.xp.asarray)
    call()
    machine.launches.clear()
    machine.array_kernels = machine.drains = machine.downloaded = 0
    results = call()
    cost = Cost(len(machine.launches) + machine.array_kernels, machine.drains, machine.downloaded)
    assert_same(map(cuda.to_host, results), CALLS[name](setting, "numpy", np.asarray)())
    return cost


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_to_the_budget_whatever_k_and_the_groups(emulated_cuda, name):
    small = cost_of(emulated_cuda, name, SMALL)
    large = cost_of(emulated_cuda, name, SMALL._replace(k=60, groups=40))
    for cost in (small, large):
        assert 0 < cost.launches <= LAUNCHES
        assert 0 < cost.waits <= WAITS
        # A sweep's result, which is on the host, has a count for each cell.
        assert 0 < cost.downloaded <= QUERY_BYTES * SMALL.queries + (name == "sweep") * 8 * 120
    assert large.launches <= small.launches
    assert large.waits <= small.waits


def test_a_selective_filter_reads_only_its_own_rows(emulated_cuda):
    cost_of(emulated_cuda, "within", SMALL._replace(groups=300))
    assert emulated_cuda.launches.count("list_rows") == 1
    assert not {"sample_pass", "full_pass", "measure_all"} & set(emulated_cuda.launches)
