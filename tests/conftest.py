import _thread
import functools
import signal
import threading
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from knn_accel import KNN

from .backends.cuda.fixtures import (  # noqa: F401
    PATHS,
    cuda,
    cuda_portable,
    emulated,
    emulated_cuda,
    real_cupy,
    torch,
)
from .backends.numba.forcing import FOR_ANY_QUERIES, FORCED, bar_shortcuts, force

CPU_BACKENDS = ["numpy", "numba"]

# A machine with a GPU need not have these libraries, and the modules that use them test no kernel.
OPTIONAL = {
    "test_sweep.py": ["matplotlib", "pandas"],
    "distributed": ["distributed"],
    "neighbors": ["imblearn", "pandas"],
    "accel": ["imblearn", "pandas"],
    "impute": ["pandas", "polars", "pyarrow"],
    "test_storage.py": ["pandas"],
    "test_ids.py": ["pandas"],
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sparse", action="store_true", help="give the contract suite sparse input")
    parser.addoption("--gpu", action="store_true", help="run the cuda tests on the real device")
    parser.addoption(
        "--require-tools", action="store_true", help="fail without g++, CuPy, NVRTC or PyTorch"
    )


def pytest_ignore_collect(collection_path, config):
    needs = OPTIONAL.get(collection_path.name, [])
    return (config.getoption("--gpu") and not all(map(find_spec, needs))) or None


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames and not _parametrized(metafunc, "backend"):
        names = CPU_BACKENDS + PATHS
        if metafunc.definition.path.parent.name == "cuda":
            names = PATHS
        elif metafunc.definition.get_closest_marker("cpu_only"):
            names = CPU_BACKENDS
        if marker := metafunc.definition.get_closest_marker("forced"):
            methods = marker.kwargs.get("methods", FOR_ANY_QUERIES)
            names = names + [f"numba:{method}" for method in methods]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(items):
    items[:] = filter(_forced_method_applies, items)


def _forced_method_applies(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    method = str(parameters.get("backend")).partition("numba:")[2]
    if not method:
        return True
    if parameters.get("name") in FORCED[method].declines:
        return False
    default = item.get_closest_marker("forced").kwargs.get("metric", "euclidean")
    return FORCED[method].applies_to(parameters.get("metric", default))


def _parametrized(metafunc, name):
    marks = metafunc.definition.iter_markers("parametrize")
    return any(name in mark.args[0] for mark in marks)


@pytest.fixture
def backend(request):
    if request.param.startswith("numba:"):
        force(request.param.removeprefix("numba:"), request)
        return "numba"
    if request.param not in PATHS:
        return request.param
    return request.getfixturevalue(request.param.replace("-", "_")).name


@pytest.fixture
def knn(backend):
    """`KNN` on each backend in turn."""
    return functools.partial(KNN, backend=backend)


@pytest.fixture
def interruptible():
    """Gives a function that presses Ctrl-C after so many seconds, unless the test has ended."""
    timers = []

    def press_after(seconds):
        timers.append(threading.Timer(seconds, _thread.interrupt_main))
        timers[-1].start()

    # A shell ignores SIGINT in a job that it starts in the background, and so would Python.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield press_after
    for timer in timers:
        timer.cancel()
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def always_screen(monkeypatch):
    """Tiny searches normally skip the screens. Send them through."""
    bar_shortcuts(monkeypatch)
    monkeypatch.setattr("knn_accel.backends.portable.dense_scan.DIRECT_TERMS", 0)
    monkeypatch.setattr("knn_accel.backends.numba.screen.screened.DIRECT_TERMS", 0)
    monkeypatch.setattr("knn_accel.backends.numba.screen.screened.PACKING_RECHECKS", 0)


@pytest.fixture
def through_underflow(monkeypatch):
    """Let through the answers that underflow has spoilt. The bounds must hold for them as well."""
    monkeypatch.setattr("knn_accel.index.underflow.guard_for", lambda *arguments: None)
