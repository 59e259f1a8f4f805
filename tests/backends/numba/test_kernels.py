"""What a kernel accepts, when it is compiled again, and the building of routines."""

import logging
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from llvmlite import ir

from knn_accel.backends.numba.jit import KERNELS, code_files, machine, routine, simd
from knn_accel.errors import BackendUnavailableError

from . import samples
from .samples import Factor, Labelled, call_routine, library_of

VALUES = np.arange(4.0)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.fixture(scope="module")
def scale():
    return library_of(samples.scale)[1]


@pytest.mark.parametrize("scaling", [Factor(2.5), Labelled(np.int32(7), np.float32(2.5))])
@pytest.mark.parametrize("values", [VALUES, read_only(VALUES), VALUES.view(np.memmap)])
def test_a_kernel_takes_each_record_of_a_protocol_and_any_readable_input(scale, values, scaling):
    out = np.empty(4)
    scale(values, scaling, (out, np.True_))
    assert out.tolist() == [0, -2.5, -5, -7.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": VALUES.astype("f4")}, "values must be 1-D float64, not 1-D float32"),
        ({"values": VALUES.view("i8")}, "values must be 1-D float64, not 1-D int64"),
        ({"values": VALUES.astype(VALUES.dtype.newbyteorder())}, "values must be 1-D float64"),
        ({"values": VALUES.reshape(4, 1)}, "not 2-D float64"),
        ({"values": VALUES[::-1]}, "values must be C-contiguous"),
        ({"values": np.frombuffer(bytes(33), float, offset=1)}, "and aligned"),
        ({"values": [1.0, 2.0]}, "values must be an array, not list"),
        ({"scaling": (2.0,)}, "must be a Factor, not tuple; or scaling must be a Labelled"),
        ({"scaling": Factor("2")}, "must be real number"),
        ({"scaling": Labelled(0.5, 2.0)}, "cannot be interpreted as an integer"),
        ({"result": (read_only(VALUES), False)}, "result.0 must be writable"),
        ({"result": (VALUES,)}, "result must have 2 items, not 1"),
        ({"extra": 0}, "takes 3 arguments, not 4"),
    ],
)
def test_a_kernel_refuses_other_arguments_before_it_writes(scale, change, message):
    out = np.full(4, 9.0)
    arguments = {"values": VALUES, "scaling": Factor(2.0), "result": (out, False)} | change
    with pytest.raises(TypeError, match=message):
        scale(*arguments.values())
    assert out.tolist() == [9] * 4


def test_a_choice_of_dtypes_is_made_once_for_a_signature():
    library, bytes_of_two = library_of(samples.bytes_of_two)
    single, double = np.zeros((2, 3), np.float32), np.zeros((2, 3))
    assert (bytes_of_two(single, single), bytes_of_two(double, double)) == (48, 96)
    assert len(library.manifest) == 2
    with pytest.raises(TypeError, match="other must be 2-D float32"):
        bytes_of_two(single, double)


def test_an_exception_in_a_kernel_is_not_lost():
    _, count_steps = library_of(samples.count_steps)
    assert count_steps(3) == 4
    with pytest.raises(RuntimeError, match="count_steps raised an exception"):
        count_steps(0)
    with pytest.raises(OverflowError):
        count_steps(2**63)


def test_python_runs_while_a_kernel_does():
    library, count_until_set = library_of(samples.count_until_set)
    library.load()
    flags, most = np.zeros(2, np.int64), 10**10
    with ThreadPoolExecutor(1) as pool:
        count = pool.submit(count_until_set, flags, routine(samples.read_flag, None), most)
        while not (flags[0] or count.done()):
            time.sleep(0.001)
        flags[1] = 1
    assert count.result() < most


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (samples.miscounts_arguments, numba.TypingError, "measure takes 5 arguments"),
        (samples.writes_an_input, numba.TypingError, "readonly"),
        (samples.lacks_a_layout, TypeError, "A kernel cannot take"),
    ],
)
def test_a_faulty_kernel_does_not_compile(function, error, message):
    with pytest.raises(error, match=message):
        library_of(function)[0].load()


def test_no_kernel_can_be_added_outside_the_manifest():
    with pytest.raises(RuntimeError, match="successor is defined after"):
        KERNELS.kernel(samples.successor)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def compilations(cache, caplog):
    """Start as a new process would, check the answers, and count the notices of compiling."""

    def count():
        caplog.clear()
        _, successor = library_of(samples.successor)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(successor, range(4))) == [1, 2, 3, 4]
        notices = [each for each in caplog.records if each.name == "knn_accel"]
        assert all(each.levelno == logging.WARNING for each in notices)
        return len(notices)

    return count


def test_compiling_is_announced_once_and_then_cached(compilations):
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    ],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(compilations, cache, damage):
    compilations()
    (file,) = cache.rglob("*.bin")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("other", [{"fingerprint": "0" * 64}, {"level": "another CPU"}])
def test_a_sound_file_under_the_wrong_name_is_refused(compilations, cache, other):
    compilations()
    (file,) = cache.rglob("*.bin")
    key = code_files.Key(library_of(samples.successor)[0].fingerprint, machine.host().level)
    code = code_files.read_cached(key)
    code_files.write(file, key, code)
    assert compilations() == 0
    code_files.write(file, key._replace(**other), code)
    assert compilations() == 1


def test_a_full_disk_leaves_the_code_uncached(compilations, cache, monkeypatch):
    def write_half(path, contents):
        with path.open("wb") as file:
            file.write(contents[: len(contents) // 2])
        raise OSError("No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", write_half)
    assert [compilations(), compilations()] == [1, 1]
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_constant_that_a_helper_reads_is_in_the_fingerprint(monkeypatch):
    before = library_of(samples.successor)[0].fingerprint
    monkeypatch.setattr(samples, "STEP", 2)
    assert library_of(samples.successor)[0].fingerprint != before


def test_code_is_not_cached_under_a_fingerprint_that_has_since_changed(cache, monkeypatch):
    library, _ = library_of(samples.successor)
    library.load()  # so that Numba has read the constant as it should be
    (file,) = cache.rglob("*.bin")
    file.unlink()
    library, _ = library_of(samples.successor)
    monkeypatch.setattr(samples, "STEP", 2)
    library.load()
    assert not file.exists()


def test_kernels_cannot_be_compiled_while_numba_is_off(cache, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(BackendUnavailableError, match="Unset NUMBA_DISABLE_JIT"):
        library_of(samples.successor)[0].load()


@pytest.mark.parametrize("level", [level for level, needs in machine.LEVELS.items() if needs])
def test_a_level_is_used_only_with_every_feature_that_it_requires(level):
    def level_with(features):
        return machine.Target("any", ",".join(f"+{name}" for name in features)).level

    required = machine.LEVELS[level]
    assert level_with(required) == level
    assert all(level_with(required - {name}) != level for name in required)


def test_a_cpu_is_generic_without_features_only_if_the_user_says_so(monkeypatch):
    for variable in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(machine.llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(machine, "_host_features", lambda: "+avx2")
    assert machine.host.__wrapped__() == ("generic", "+avx2")
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert machine.host.__wrapped__() == ("generic", "")


def constant(code, variant):
    return code.constant(variant)


def test_threads_that_ask_at_once_get_one_routine():
    with ThreadPoolExecutor(6) as pool:
        addresses = list(pool.map(routine, [constant] * 12, [101, 102] * 6))
    assert len(set(addresses)) == 2
    assert [call_routine(address) for address in addresses] == [101, 102] * 6


@pytest.mark.skipif("darwin" in machine.TRIPLE, reason="only ELF's symbols are checked")
def test_a_missing_symbol_is_an_error_and_not_an_abort():
    def calls_nothing(code, variant):
        nothing = simd.declare(code.builder.module, ir.FunctionType(simd.I64, []), "no_such_symbol")
        code.builder.call(nothing, [])

    with pytest.raises(BackendUnavailableError, match="lacks no_such_symbol"):
        routine(calls_nothing, None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_a_build_can_build():
    begun = threading.Event()

    def slow(code, variant):
        begun.set()
        time.sleep(0.3)

    def build():
        assert call_routine(routine(constant, 103)) == 103

    threading.Thread(target=routine, args=(slow, None)).start()
    begun.wait()
    child = multiprocessing.get_context("fork").Process(target=build, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
