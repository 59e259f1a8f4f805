"""The numba backend when its cache is damaged, the disk is full, or the interpreter is ending."""

import shutil

import pytest

from knn_accel.backends.numba.threads import run_tasks
from tests.helpers import run_python

# It needs just one kernel and one routine, so compiling again and again is quick.
SMALL = """
    import numpy as np
    from numba.core import event
    from knn_accel.backends.numba import vote
    from knn_accel.backends.numba.exact import distance
    from knn_accel.backends.numba.jit.compiling import routine
    with event.install_recorder("numba:run_pass") as passes:
        assert routine(distance.mark_sections, None).address
        assert vote.tally(np.array([[1, 1, 0]]), None, 2).tolist() == [[1, 2]]
    print(len(passes.buffer))
"""
DAMAGE = {
    "nbi": [lambda data: b"", lambda data: data[: len(data) // 2]],
    "nbc": [lambda data: data[:100], lambda data: data[:900] + bytes(400) + data[1300:]],
}


def compilations(folder, before=""):
    return int(run_python(before + SMALL, NUMBA_CACHE_DIR=str(folder)))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    compilations(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.mark.parametrize("suffix", DAMAGE)
def test_a_damaged_cache_file_is_compiled_again_and_replaced(cache, tmp_path, suffix):
    shutil.copytree(cache, tmp_path, dirs_exist_ok=True)
    for path, damage in zip(tmp_path.rglob(f"*.{suffix}"), DAMAGE[suffix], strict=True):
        path.write_bytes(damage(path.read_bytes()))
    assert compilations(tmp_path) > 0
    assert compilations(tmp_path) == 0


def test_a_full_disk_leaves_the_code_uncached(tmp_path):
    pytest.importorskip("resource")
    assert compilations(
        tmp_path, "\n    import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (500, 500))"
    )
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("warm", [False, True])
def test_a_thread_that_outlives_the_main_thread_gets_its_answer(warm):
    script = f"""
        import threading, numpy as np
        from knn_accel import KNN
        rows = np.random.default_rng(0).random((20_000, 32), np.float32)
        def search():
            return KNN(1, backend="numba", n_jobs=2).fit(rows).kneighbors(rows[:500])[1].sum()
        def late():
            threading.main_thread().join()
            print(search())
        {warm} and search()
        threading.Thread(target=late).start()
    """
    assert int(run_python(script)) == sum(range(500))


def test_ctrl_c_among_thousands_of_tasks_never_leaves_the_pool_stuck():
    script = """
        import _thread, signal, threading, time
        from knn_accel.backends.numba import threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads.POLL_SECONDS = 1e-4
        for attempt in range(30):
            try:
                threading.Timer(0.02 + attempt / 1000, _thread.interrupt_main).start()
                threads.run_tasks([lambda cancelled: time.sleep(0.01)] * 3000, 2)
            except KeyboardInterrupt:
                print(*threads.run_tasks([lambda cancelled: 1, lambda cancelled: 2], 2))
    """
    assert run_python(script).splitlines() == ["1 2"] * 30


def test_a_tasks_error_is_raised_once_the_others_have_stopped():
    stopped = []
    tasks = [lambda cancelled: stopped.append(cancelled.wait(60)), lambda cancelled: [][0]]
    with pytest.raises(IndexError):
        run_tasks(tasks, 2)
    assert stopped == [True]
