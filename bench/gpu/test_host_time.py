"""What the host spends on a call, with the card's work left out. It needs no GPU.

Kernels do nothing, and the time inside the stand-in for CuPy is not counted.
"""

import functools
import inspect
import sys
import time

import numpy as np
import pytest

from knn_accel.backends.cuda import selftest
from knn_accel.backends.cuda.records import REPORT
from tests.backends.cuda import device_array, stand_in
from tests.backends.cuda.calls import CALLS, Setting

SETTING = Setting(rows=1_000_000, features=128, queries=10_000, k=10, groups=5)
MOST_TIMES_PLAIN = 3
REPEATS = 5


class HostClock:
    """It stops while a wrapped function runs."""

    def __init__(self):
        self.stopped, self.depth = 0.0, 0

    def __call__(self):
        return time.perf_counter() - self.stopped

    def wrapped(self, function):
        @functools.wraps(function)
        def call(*arguments, **keywords):
            start = time.perf_counter()
            self.depth += 1
            try:
                return function(*arguments, **keywords)
            finally:
                self.depth -= 1
                self.stopped += 0 if self.depth else time.perf_counter() - start

        return call


def idle_kernel(name):
    def launch(grid, block, arguments, shared_mem):
        if name == "finish_by_radius":  # so that the host has lists to lay out
            device_array.unwrap(arguments[6]).view(REPORT)["index"] = SETTING.k

    return launch


def zeroed(shape, dtype):
    return device_array.ndarray(np.zeros(shape, dtype))


@pytest.fixture(scope="module")
def host_seconds():
    clock = HostClock()
    with stand_in.installed() as machine, pytest.MonkeyPatch.context() as patch:
        machine.capacity, machine.processors, cupy = 80 * 2**30, 132, sys.modules["cupy"]
        patch.setattr(stand_in, "allocate", zeroed)
        patch.setattr(stand_in.RawModule, "get_function", lambda _, name: idle_kernel(name))
        for check in ("check_search", "check_reductions"):
            patch.setattr(selftest, check, lambda *arguments: None)
        for owner in (cupy, device_array.ndarray, stand_in.Event):
            for name, function in list(vars(owner).items()):
                if inspect.isfunction(function):
                    patch.setattr(owner, name, clock.wrapped(function))

        def timed(call):
            start = clock()
            call()
            return clock() - start

        @functools.cache
        def measure(name):
            setting = SETTING._replace(groups=1000) if name == "within" else SETTING
            call = CALLS[name](setting, "cuda", cupy.asarray)
            return min(timed(call) for _ in range(REPEATS))

        yield measure


@pytest.mark.parametrize("name", [name for name in CALLS if name != "plain"])
def test_a_call_takes_the_host_little_longer_than_a_plain_one(host_seconds, name):
    seconds, plain = host_seconds(name), host_seconds("plain")
    print(f"{name}: {1e3 * seconds:.2f} ms, beside {1e3 * plain:.2f}")
    assert seconds <= MOST_TIMES_PLAIN * plain
