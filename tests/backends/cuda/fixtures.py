"""Where the cuda tests run: on the emulator, or with --gpu on the real device."""

import importlib.util
import os
import shutil
import sys

import pytest

from knn_accel.backends.cuda import selftest
from knn_accel.index import dispatch

from . import stand_in

PATHS = ["cuda", "cuda-portable"]


def need(config, present, what):
    """Skip without an optional tool, or fail if all of them were promised."""
    if not present:
        (pytest.fail if config.getoption("--require-tools") else pytest.skip)(f"needs {what}")


@pytest.fixture
def emulated(request):
    """The emulated machine, whether or not there is a real one."""
    need(request.config, sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")
    with stand_in.installed() as machine:
        yield machine


@pytest.fixture
def emulated_cuda(emulated, monkeypatch):
    """The same with no self-test, whose fallback would hide a fault. It has tests of its own."""
    monkeypatch.setattr(selftest, "check_search", lambda *arguments: None)
    return emulated


@pytest.fixture
def cuda(request):
    """The backend on its fused path. An unusable device, or a failed self-test, is an error."""
    if not request.config.getoption("--gpu"):
        machine = request.getfixturevalue("emulated_cuda")
        machine.tf32 = os.environ.get("CUPY_TF32", "1") == "1"
    backend = dispatch.load_backend("cuda")
    assert backend.portable_because is None
    yield backend
    assert backend.portable_because is None


@pytest.fixture
def cuda_portable(cuda):
    cuda.portable_because = "a test chose it"
    yield cuda
    cuda.portable_because = None


@pytest.fixture
def real_cupy(request):
    """For scripts in a fresh interpreter. The real CuPy imports without a driver."""
    need(request.config, importlib.util.find_spec("cupy"), 'CuPy: pip install -e ".[test-cuda]"')


@pytest.fixture
def torch(request):
    need(request.config, importlib.util.find_spec("torch"), "PyTorch")
    return importlib.import_module("torch")
