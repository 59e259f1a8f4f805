"""What a user sees on first use, and when something is missing."""

import re
import sys
import warnings

import numpy as np
import pytest

from knn_accel import KNN, available_backends
from knn_accel import __main__ as self_check
from knn_accel.core.rows import Rows
from knn_accel.index import dispatch
from knn_accel.metrics import resolve_metric
from tests.contract.test_metrics import COUNTING
from tests.helpers import METRICS, ROOT, normal, run_python

from .stand_in import CUDARuntimeError


def refusal(backend="cuda"):
    with pytest.raises(RuntimeError, match="cuda backend cannot run") as caught:
        KNN(backend=backend).fit(normal(20, 3))
    assert len(str(caught.value)) < 250
    assert caught.value.__suppress_context__ or caught.value.__context__ is None
    return str(caught.value)


@pytest.mark.parametrize(
    ("metric", "p"),
    [
        *METRICS,
        *[("minkowski", p) for p in (0.01, 1.5, 16, 500)],
        *[(name, 2) for name in COUNTING],
    ],
)
def test_the_self_test_passes(request, metric, p):
    if not request.config.getoption("--gpu"):
        request.getfixturevalue("emulated")
    backend = dispatch.load_backend("cuda")
    with warnings.catch_warnings(action="error"):
        rows = Rows(np.eye(9, dtype=np.uint8))
    assert backend.prepare(rows, resolve_metric(metric, p), 2**22, 1).tile


def test_the_self_check_shows_the_path(emulated, capsys):
    self_check.show_backends()
    assert "Emulator (sm_80), fused path (self-test passed)" in capsys.readouterr().out


def test_a_card_without_tensor_cores_takes_the_portable_path(emulated):
    emulated.architecture = 61
    assert "portable path (the fused path needs sm_75)" in dispatch.load_backend("cuda").describe()
    assert KNN(1, backend="cuda").fit([[0], [5]], [0, 1]).predict([[4]]).tolist() == [1]
    assert not emulated.launches


def test_a_card_that_cuda_13_has_dropped_is_told_to_install_cuda_12(emulated):
    emulated.architecture = 70
    sys.modules["cupy"].cuda.runtime.runtimeGetVersion = lambda: 13000
    assert re.search(r"sm_70.*uninstall cupy-cuda13x.*knn_accel\[cuda12\]", refusal())


def test_no_cupy(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert 'CuPy is not installed. Run `pip install "knn_accel[cuda13]"`' in refusal()
    assert re.search(r"\[cuda12\] for.*V100", refusal())
    assert "cuda" not in available_backends()


def test_no_device(emulated, monkeypatch):
    assert "no device 2. Choose cuda:0 to cuda:1" in refusal("cuda:2")
    emulated.devices = 0
    assert "no GPU is visible" in refusal()
    monkeypatch.setattr("knn_accel.index.placement.suits_gpu", lambda *arguments: True)
    model = KNN().fit(normal(20, 3))
    model.kneighbors()
    assert model.backend_ == "numpy"


@pytest.mark.parametrize(
    ("status", "version", "message"),
    [(35, 0, "no NVIDIA driver"), (35, 12040, "CUDA 12.4, which is too old"), (3, 0, "'spawn'")],
)
def test_driver_problems(emulated, status, version, message):
    def fail():
        raise CUDARuntimeError(status)

    runtime = sys.modules["cupy"].cuda.runtime
    runtime.getDeviceCount, runtime.driverGetVersion = fail, lambda: version
    assert message in refusal()


def test_missing_cuda_libraries(emulated):
    def fail(*arguments):
        raise RuntimeError("Failure finding libnvrtc.so\nand a long list of places")

    sys.modules["cupy"].full = fail
    assert "(Failure finding libnvrtc.so). Run `pip install" in refusal()


def test_the_real_cupy_without_a_gpu_gives_a_short_message(real_cupy):
    script = """
        from knn_accel import KNN
        try:
            KNN(backend="cuda").fit([[0]])
        except RuntimeError as error:
            print(error)
    """
    printed = run_python(script, CUDA_VISIBLE_DEVICES="")
    assert re.fullmatch(r"The cuda backend cannot run: no (NVIDIA driver|GPU) .*\n", printed)


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:x", "numpy:0"])
def test_malformed_device_names_are_refused(name):
    with pytest.raises(ValueError, match="or cuda:N"):
        KNN(backend=name).fit(normal(20, 3))


def test_the_documented_scripts_run(cuda, capsys):
    pages = [(ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/cuda.md")]
    blocks = re.findall(r"```python\n(.*?)```", "\n".join(pages), re.S)
    scripts = [block for block in blocks if 'backend="cuda"' in block]
    assert scripts
    for script in scripts:
        names = {}
        exec(script, names)
        assert {each.backend_ for each in names.values() if isinstance(each, KNN)} == {"cuda"}
