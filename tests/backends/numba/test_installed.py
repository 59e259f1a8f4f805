"""The package as users get it: a wheel, run by new processes with an empty home."""

import compileall
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging import tags
from packaging.utils import parse_wheel_filename

from knn_accel.backends.numba import packaging
from knn_accel.backends.numba.jit import KERNELS, machine

from .installing import copy_checkout, new_user

pytestmark = pytest.mark.slow

NOTICE = "is compiling its kernels"
NUMBA = "knn_accel/backends/numba"
WITHOUT_NUMBA = "import sys; sys.modules['numba'] = None\n"
WITHOUT_LLVM = WITHOUT_NUMBA + "sys.modules['llvmlite'] = None\n"
CHANGED_NUMBA = "from numba.core import codegen; del codegen.AOTCPUCodegen\n"
SEARCH = """
import numpy as np, knn_accel
rng = np.random.default_rng(0)
table = rng.standard_normal((20_000, 2)) @ rng.standard_normal((2, 9))
labels = np.arange(len(table)) % 3
for metric, rows in [("euclidean", table), ("jaccard", table > 1)]:
    answers = []
    for backend, count in [("numba", 5000), ("numpy", 20)]:
        model = knn_accel.KNN(metric=metric, backend=backend).fit(rows, labels)
        lists = (*model.kneighbors(rows[:count]), model.predict_proba(rows[:count]))
        within = model.radius_neighbors(rows[:3], radius=0.1)
        answers.append([*(each[:20] for each in lists), *within])
    assert all(map(np.array_equal, *answers))
print(knn_accel.__file__)
"""
# The build has compiled them all, which takes over a minute.
FEW_KERNELS = """
import numpy as np, knn_accel
from knn_accel.backends.numba.exact import reading, topk
from knn_accel.backends.numba.jit import KERNELS, library
from knn_accel.metrics import resolve_metric
KERNELS.manifest = [each for each in KERNELS.manifest if each[0].__module__ == topk.__name__]
library.fingerprint = lambda manifest: KERNELS.fingerprint
rows = np.arange(24).reshape(3, 8)
table = reading.open_table(rows, resolve_metric("manhattan", 1))
points = topk.points_of(table, np.array([2]))
assert topk.rdists_between(table, points, np.arange(3)).tolist() == [[128, 64, 0]]
print(knn_accel.__file__)
"""
FINGERPRINT = "from knn_accel.backends.numba import KERNELS; print(KERNELS.fingerprint)"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """If the checkout has current object code, the build uses it, and takes only seconds."""
    return copy_checkout(tmp_path_factory.mktemp("source"), compiled=True)


@pytest.fixture(scope="module")
def wheel(source):
    pytest.importorskip("hatchling")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (path,) = (source / "dist").iterdir()
    return path


@pytest.fixture
def site(wheel, tmp_path):
    """A folder that the wheel is installed in."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def run(home):
    """Run a script that imports from `path`. Return what it printed, and how often it compiled."""

    def run(script, path, **environment):
        environment = new_user(home) | {"PYTHONPATH": str(path)} | environment
        command = [sys.executable, "-B", "-c", script]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr.count(NOTICE)

    return run


def test_the_wheel_is_for_one_platform_and_any_python(wheel):
    assert next(iter(parse_wheel_filename(wheel.name)[3])) in set(tags.sys_tags())
    assert re.search(r"-py3-none-(manylinux_2_17|macosx_11_0|win)_", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        compiled = [name for name in archive.namelist() if name.endswith(".bin")]
    assert sorted(compiled) == sorted(f"{NUMBA}/jit/compiled/{n}.bin" for n in machine.LEVELS)


def test_processes_that_start_at_once_need_no_numba_and_write_nothing(site, home, run):
    files = set(site.rglob("*"))
    with ThreadPoolExecutor(3) as pool:
        results = set(pool.map(run, [WITHOUT_NUMBA + SEARCH] * 3, [site] * 3))
    assert results == {(str(site / "knn_accel" / "__init__.py"), 0)}
    assert (set(site.rglob("*")), list(home.iterdir())) == (files, [])


def test_the_tree_that_was_built_from_starts_as_fast(wheel, source, run):
    """`pip install . && python -m knn_accel` imports that, and not what pip installed."""
    assert run(WITHOUT_NUMBA + SEARCH, source) == (str(source / "knn_accel" / "__init__.py"), 0)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
def test_the_oldest_cpu_gets_its_own_code_and_the_same_answers(site, run):
    (site / NUMBA / "jit/compiled/x86-64-v3.bin").unlink()
    oldest = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    assert run(WITHOUT_NUMBA + SEARCH, site, **oldest)[1] == 0


def test_a_zip_runs_with_no_writable_folder_and_numba_turned_off(wheel, run):
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(wheel / "below a file"))
    printed, compilations = run(SEARCH, wheel, NUMBA_DISABLE_JIT="1", **nowhere)
    assert (printed.startswith(str(wheel)), compilations) == (True, 0)


def damage(site):
    for file in site.rglob("*.bin"):
        code = bytearray(file.read_bytes())
        code[len(code) // 2] ^= 1
        file.write_bytes(code)


def test_a_damaged_zip_with_no_writable_folder_compiles_and_says_so_once(site, tmp_path, run):
    damage(site)
    archive = shutil.make_archive(tmp_path / "damaged", "zip", site)
    printed, compilations = run(FEW_KERNELS, archive, XDG_CACHE_HOME=f"{archive}/below a file")
    assert (printed.startswith(archive), compilations) == (True, 1)


@pytest.mark.parametrize(
    "breakage", [WITHOUT_NUMBA, WITHOUT_LLVM, CHANGED_NUMBA], ids=["numba", "llvmlite", "changed"]
)
def test_with_damaged_code_and_no_compiler_auto_takes_numpy_and_says_why(site, run, breakage):
    damage(site)
    script = """
import logging, sys, numpy, pytest, knn_accel
rows = numpy.zeros((50_000, 2))
with pytest.raises(RuntimeError, match="numba backend cannot run.*(pip install|older Numba)"):
    knn_accel.KNN(backend="numba").fit(rows)
logging.basicConfig(stream=sys.stdout, format="%(message)s")
print({knn_accel.KNN().fit(rows).backend_ for _ in range(2)})
"""
    *_, said, backends = run(breakage + script, site)[0].splitlines()
    assert (
        said.startswith("knn_accel is using its slower numpy backend. The numba"),
        backends,
    ) == (True, "{'numpy'}")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_where_llvm_has_no_wheel_the_build_succeeds_without_it(tmp_path):
    """musl is imitated: the C library's name, and that the compilers cannot be imported."""
    source = copy_checkout(tmp_path / "source", compiled=False)
    script = f"""{WITHOUT_LLVM}
import platform, hatchling.build
platform.libc_ver = lambda: ("", "")
print(hatchling.build.build_wheel("."))
"""
    environment = {**os.environ, "KNN_ACCEL_REQUIRE_KERNELS": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=source, env=environment, capture_output=True, text=True
    )
    assert "built without its kernels" in done.stderr
    (wheel,) = source.glob("*-py3-none-musllinux_1_2_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (archive.read(name) for name in archive.namelist() if "METADATA" in name)
    assert (b"Requires-Dist: numpy" in metadata, b"Requires-Dist: numba" in metadata) == (
        True,
        False,
    )


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
def test_a_misspelt_cpu_never_aborts_the_process(site, run):
    script = "import knn_accel; print(knn_accel.available_backends()[:2])"
    assert run(script, site, NUMBA_CPU_FEATURES="avx2", CUDA_VISIBLE_DEVICES="")[0] == "['numpy']"
    assert run(SEARCH, site, NUMBA_CPU_NAME="skylight", NUMBA_CPU_FEATURES="+sse2")[1] == 0


@pytest.mark.parametrize(
    ("files", "addition", "recompiles"),
    [
        (
            ["knn_accel/metrics.py", f"{NUMBA}/searcher.py", f"{NUMBA}/planner.py"],
            "# edited",
            False,
        ),
        ([f"{NUMBA}/screen/bounds.py"], "# only helpers are here", True),
        ([f"{NUMBA}/jit/compiler.py"], "# which is not even imported", True),
        ([f"{NUMBA}/screen/microkernel.py"], "MOST_SCORE = 2.0**119", True),
    ],
    ids=["other code", "a helper", "the compiler", "a constant"],
)
def test_only_an_edit_to_what_is_compiled_changes_the_fingerprint(
    tmp_path, run, files, addition, recompiles
):
    copy = copy_checkout(tmp_path / "copy", compiled=False)
    for name in files:
        with (copy / name).open("a") as file:
            print(addition, file=file)
    assert (run(FINGERPRINT, copy)[0] != KERNELS.fingerprint) == recompiles


def test_bytecode_with_no_sources_does_not_trust_the_shipped_code(site, run):
    compileall.compile_dir(site, quiet=1, legacy=True)
    for file in site.rglob("*.py"):
        file.unlink()
    printed, _ = run(FINGERPRINT, site)
    assert len(printed) == len(KERNELS.fingerprint)
    assert printed != KERNELS.fingerprint


def test_the_wheel_tells_pyinstaller_where_its_hook_is(site):
    (entry_points,) = site.glob("*.dist-info/entry_points.txt")
    function = packaging.pyinstaller_hook_folders
    assert f"hook-dirs = {function.__module__}:{function.__name__}" in entry_points.read_text()
    assert (site / NUMBA / "packaging" / "hook-knn_accel.py").exists()
