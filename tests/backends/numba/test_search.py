"""The numba backend's tiles, its choice of method, and its life among threads and processes."""

import multiprocessing
import os
import platform
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.numba import searcher
from knn_accel.backends.numba.jit import machine, routines
from knn_accel.backends.numba.screen import microkernel, screened, shortlist, tiles
from knn_accel.index.dispatch import load_backend
from tests import hard_inputs, oracle
from tests.contract.test_search import hard_case
from tests.helpers import SCREENED_METRICS, assert_same, normal, run_python

from .forcing import force
from .searches import answered_by, traced
from .tiles import CPUS, DISTINCT_CPUS, FEATURES

pytestmark = pytest.mark.cpu_only

x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512vl,+avx512bw"


@pytest.mark.usefixtures("through_underflow")
@pytest.mark.parametrize("metric", SCREENED_METRICS)
@pytest.mark.parametrize("cpu", DISTINCT_CPUS)
@pytest.mark.slow
def test_every_cpus_tiles_get_the_exact_answer(monkeypatch, cpu, metric):
    monkeypatch.setattr(load_backend("numba"), "cpu", CPUS[cpu])
    for name in hard_inputs.MAKERS:
        rows, queries, expected = hard_case(name, metric)
        assert_same(KNN(metric=metric, backend="numba").fit(rows).kneighbors(queries), expected)


AGREES_WITH_NUMPY = """
    import numpy as np
    from knn_accel import KNN
    from knn_accel.index.dispatch import load_backend
    for dtype, metric in [("f4", "euclidean"), ("f2", "cosine"), ("u1", "manhattan")]:
        table = np.random.default_rng(0).uniform(0, 255, (3100, 150)).astype(dtype)
        ours, theirs = (
            KNN(metric=metric, backend=backend).fit(table[100:]).kneighbors(table[:100])
            for backend in ("numba", "numpy")
        )
        assert all(map(np.array_equal, ours, theirs))
    print(load_backend("numba").describe())
"""


@x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "features", "tiles"),
    [
        ("haswell", "+avx,+avx2,+fma,+f16c", "int8 AVX2 and float32 256-bit"),
        ("x86-64", "+sse2", "float32 128-bit"),
    ],
)
def test_code_compiled_for_an_older_cpu_is_exact(name, features, tiles):
    if not set(features.replace("+", "").split(",")) <= FEATURES:
        pytest.skip(f"this CPU cannot run {name} code")
    printed = run_python(AGREES_WITH_NUMPY, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert printed.strip() == f"CPU, using {tiles}"


@x86
@pytest.mark.parametrize(
    ("name", "features", "product", "register", "count"),
    [
        ("cascadelake", f"{AVX512},+avx512vnni", "vpdpbusd", "zmm", 24),
        ("skylake-avx512", AVX512, "vpmaddubsw", "zmm", 24),
        ("alderlake", f"{AVX2},+avxvnni", "vpdpbusd", "ymm", 12),
        ("haswell", AVX2, "vpmaddubsw", "ymm", 10),
    ],
)
def test_int8_tiles_compile_to_a_loop_without_spills(name, features, product, register, count):
    target = machine.Target(name, features)
    variant = microkernel.choose_variant(tiles.choose_tiles(target.enabled).codes, 32)
    assembly = machine.assembly(routines.emit(microkernel.screen_panels, variant), target)
    loop = next(block for block in assembly.split("\n.LBB") if product in block)
    loop = loop[: loop.rindex(product) + 40]
    assert sum(product in line and register in line for line in loop.splitlines()) == count
    assert not any("mm" in line and "(%rsp)" in line for line in loop.splitlines())


@x86
def test_minima_are_lowered_without_a_masked_store():
    target = machine.Target("znver3", AVX2)
    variant = microkernel.choose_variant(tiles.choose_tiles(target.enabled).codes, 3)
    assembly = machine.assembly(routines.emit(microkernel.sample_panels, variant), target)
    assert ("vminps" in assembly, "vmaskmov" in assembly) == (True, False)


@pytest.mark.parametrize(
    ("triple", "name", "listed", "has_sdot"),
    [
        ("arm64-apple-darwin", "apple-m1", "", True),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+crc,+fp-armv8,+lse,+neon", True),
        ("aarch64-unknown-linux-gnu", "neoverse-v1", "+crc,+fp-armv8,+neon,-sve", True),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,-dotprod", False),
        ("aarch64-unknown-linux-gnu", "cortex-a72", "+crc,+fp-armv8,+neon", False),
        ("aarch64-unknown-linux-gnu", "generic", "", False),
    ],
)
def test_arm_cpus_get_the_sdot_tile_from_the_features_that_llvm_lists(
    triple, name, listed, has_sdot
):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    codes = tiles.choose_tiles(tiles.features_of(triple, name, listed)).codes
    assert codes == (tiles.CODE_TILES["dotprod"] if has_sdot else None)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (normal(30_100, 64), "int8"),
        (hard_inputs.outliers(np.random.default_rng(0), 30_100)[::-1], "int8"),
        (hard_inputs.farthest_first(np.random.default_rng(0), 30_100)[::-1], "int8"),
        (hard_inputs.far_clusters(np.random.default_rng(0), 30_100), "float32"),
    ],
    ids=["normal", "outliers", "sorted", "far clusters"],
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_cheapest_method_that_separates_the_rows_answers(metric, rows, expected):
    statistics = traced(rows[100:], rows[:100], 10, metric)
    assert answered_by(statistics, expected) >= 98


@pytest.mark.parametrize("caution", [None, 0.0], ids=["usual guess", "reckless guess"])
@pytest.mark.parametrize("k", [1, 100])
def test_a_wrong_guess_is_noticed_and_a_usual_one_is_seldom_wrong(monkeypatch, caution, k):
    centres = np.repeat(normal(40, 64, seed=2), 500, axis=0)  # rows sorted by class
    rows, queries = centres + normal(20_000, 64), centres[::200] + normal(100, 64, seed=1)
    if caution is not None:
        monkeypatch.setattr(shortlist, "rounding_caution", lambda features: caution)
    repeated = traced(rows, queries, k)[0].repeated
    assert repeated <= 2 if caution is None else repeated >= 20


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("chebyshev", 2), ("minkowski", 3)])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_deep_tree_keeps_the_tie_order(request, metric, p, n_jobs):
    force("tree", request)
    rows = np.random.default_rng(0).integers(0, 40, (50_000, 3)) * 0.1
    actual = KNN(30, metric=metric, p=p, backend="numba", n_jobs=n_jobs).fit(rows)
    assert_same(actual.kneighbors(rows[:60]), oracle.kneighbors(rows, rows[:60], 30, metric, p))


@pytest.mark.parametrize("k", [10, 64, 65])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_few_queries_against_rows_beyond_the_cache(metric, k):
    rows = np.random.default_rng(0).integers(0, 2, (screened.CACHED_BYTES // 60, 64), np.int16)
    actual = KNN(k, metric=metric, backend="numba", n_jobs=2).fit(rows).kneighbors(rows[:3])
    assert_same(actual, oracle.kneighbors_of_many(rows, rows[:3], k, metric))


def test_an_early_guess_that_is_too_tight_is_noticed():
    """The last row is far away, but its codes are clipped to just where the queries are."""
    rows = np.vstack([normal(999, 40), np.full((1, 40), 50, np.float32)])
    assert traced(rows, 3 + normal(20, 40, seed=1) / 100, 1, "manhattan")[0].repeated


def test_an_early_guess_is_made_once_and_verified_when_rows_come_in_slabs(monkeypatch):
    rows, queries = normal(12_000, 40), 3 + normal(20, 40, seed=1) / 100
    rows[0], rows[1] = 50, 1.5  # the first misleads the guess, which then drops the second
    monkeypatch.setattr(load_backend("numba"), "cpu", CPUS["avx-vnni"])
    monkeypatch.setattr(searcher, "_widest_packed", lambda rows: 0)
    actual = KNN(1, metric="manhattan", backend="numba", n_jobs=1).fit(rows).kneighbors(queries)
    assert_same(actual, oracle.kneighbors(rows, queries, 1, "manhattan"))


def test_more_than_two_billion_pairs():
    rows = normal(50_000, 12)
    distances, indices = KNN(3, backend="numba").fit(rows).kneighbors(rows)
    assert (indices[:, 0] == np.arange(50_000)).all()
    assert_same((distances[-20:], indices[-20:]), oracle.kneighbors_of_many(rows, rows[-20:], 3))


def test_more_than_two_billion_elements():
    """Overlapping windows make a table of 2³¹ values from little memory."""
    line = np.random.default_rng(0).integers(0, 256, 2**19 + 4200, np.uint8)
    rows = np.lib.stride_tricks.sliding_window_view(line, 4104)
    assert rows.size > 2**31
    model = KNN(1, backend="numba", memory_limit="64MB").fit(rows)
    assert_same(model.kneighbors(rows[-1:]), (np.zeros((1, 1)), np.array([[len(rows) - 1]])))


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_that_span_more_than_four_gigabytes(order):
    """Pages that are never written take no memory."""
    whole = np.zeros((2**16 + 2**13, 2**16), np.uint8)
    rows = whole[::256, :40] if order == "C" else whole[::2048, :300].T
    rows[:] = np.random.default_rng(0).integers(0, 256, rows.shape)
    assert np.dot(np.subtract(rows.shape, 1), rows.strides) > 2**32
    actual = KNN(3, backend="numba").fit(rows).kneighbors(rows[-30:])
    assert_same(actual, oracle.kneighbors(rows, rows[-30:], 3))


def test_python_threads_share_a_model(knn):
    rows, queries = normal(20_000, 32), normal(200, 32, seed=1)
    expected = knn().fit(rows).kneighbors(queries)
    model = KNN(backend="numpy").fit(rows).set_params(**knn(n_jobs=2).get_params())
    with ThreadPoolExecutor(6) as pool:
        for actual in pool.map(model.kneighbors, [queries] * 6):
            assert_same(actual, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search():
    rows, queries = normal(20_000, 32), normal(200, 32, seed=1)
    model = KNN(backend="numba", n_jobs=2).fit(rows)
    expected = model.kneighbors(queries)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(model.kneighbors(queries), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
