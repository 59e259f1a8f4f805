"""How many queries a tool is given. The tools here only move a clock of their own."""

from types import SimpleNamespace

import numpy as np
import pytest

from knn_accel._comparison import command, timing
from knn_accel._comparison.data import Job

QUERIES = np.arange(10_000.0)[:, None]
SECONDS = 0.5
MAX_SECONDS = 2


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(command, "time", clock)
    return clock


def tool(clock, each_query, each_call=0.0, compiling=0.0):
    """A search that compiles whenever it meets a new size of batch."""
    sizes = set()

    def search(queries):
        clock.now += each_call + each_query * len(queries)
        if len(queries) not in sizes:
            clock.now += compiling
        sizes.add(len(queries))
        return queries, queries

    return search


def test_a_quick_tool_gets_every_query(clock):
    batch = timing.warm_up(tool(clock, 1e-5), QUERIES, SECONDS, MAX_SECONDS)
    np.testing.assert_array_equal(batch.queries, QUERIES)


def test_a_slow_tool_gets_queries_from_all_over_the_file(clock):
    batch = timing.warm_up(tool(clock, 1e-2), QUERIES, SECONDS, MAX_SECONDS)
    assert (batch.stride, batch.is_too_small) == (256, False)
    np.testing.assert_array_equal(batch.queries, QUERIES[::256])


def test_compiling_neither_shrinks_the_batch_nor_remains_to_be_done(clock):
    search = tool(clock, 1e-5, compiling=0.7)
    batch = timing.warm_up(search, QUERIES, SECONDS, MAX_SECONDS)
    assert batch.stride == 1
    assert timing.timed(search, batch.queries)[1] == pytest.approx(0.1)


def test_a_batch_grows_until_it_outweighs_the_cost_of_a_call(clock):
    batch = timing.warm_up(tool(clock, 1e-3, each_call=0.3), QUERIES, SECONDS, MAX_SECONDS)
    assert (len(batch.queries), batch.is_too_small) == (1250, False)


def test_a_batch_that_cannot_outweigh_it_is_marked(clock):
    batch = timing.warm_up(tool(clock, 1e-3, each_call=1.5), QUERIES, SECONDS, MAX_SECONDS)
    assert batch.is_too_small


@pytest.mark.parametrize("each_query", [1e-6, 1e-3, 0.1, 1, 30])
@pytest.mark.parametrize("each_call", [1e-3, 0.2, 1, 30])
@pytest.mark.parametrize("fitting", [0, 3, 100])
def test_a_tool_keeps_near_its_time_or_declines(clock, monkeypatch, each_query, each_call, fitting):
    rows = np.zeros((2**21, 1), np.uint8)
    allowed = 13

    def fit(name, job):
        share = len(job.rows) / len(rows)
        clock.now += share * fitting
        search = tool(clock, share * each_query, share * each_call)
        return SimpleNamespace(kneighbors=search, predict=search)

    monkeypatch.setattr(command, "_fit", fit)
    monkeypatch.setattr(timing, "MIN_TRIAL_VALUES", 1)
    job = Job("rows", rows, QUERIES, y=rows[:, 0])
    if fitting + timing.MIN_SEARCHES * (each_query + each_call) > command.FIT_SHARE * allowed:
        with pytest.raises(timing.DeclinedError, match="would take about"):
            command.measure("numpy", job, allowed)
    else:
        command.measure("numpy", job, allowed)
    assert clock.now < 1.25 * allowed
