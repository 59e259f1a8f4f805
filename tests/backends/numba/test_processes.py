"""The numba backend when a task fails, Ctrl-C is pressed, or the interpreter is ending."""

import pytest
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from threadpoolctl import threadpool_limits

from knn_accel.inputs.parameters import thread_count
from knn_accel.threads import run_tasks
from tests.helpers import run_python

pytestmark = pytest.mark.slow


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
        from knn_accel import threads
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


def test_forty_powers_take_little_memory():
    script = """
        import numpy as np, psutil
        from knn_accel import KNN
        rows = np.random.default_rng(0).standard_normal((500, 9))
        for step in range(45):
            KNN(metric="minkowski", p=1.01 + step / 50, backend="numba").fit(rows).kneighbors()
            if step in (4, 44):
                print(psutil.Process().memory_info().rss)
    """
    before, after = map(int, run_python(script).split())
    assert after - before < 16e6


@pytest.mark.parametrize("held", ["an import", "a cached value"])
def test_a_fork_in_the_midst_of_another_thread_s_first_query_does_not_hang(held):
    script = """
        import os, signal, sys, threading, time
        import numpy as np
        from knn_accel import KNN
        rows, inside = np.random.default_rng(0).standard_normal((500, 9)), threading.Event()

        def pause(frame, event, argument):
            code = frame.f_code
            if sys.argv[1] == "an import":
                is_there = code.co_name == "<module>" and code.co_filename.endswith("planner.py")
            else:
                is_there = code.co_name == "distances" and code.co_filename.endswith("reducing.py")
            if is_there and not inside.is_set():
                inside.set()
                time.sleep(0.5)

        def search():
            return KNN(backend="numba").fit(rows).kneighbors(rows[:9])

        threading.setprofile(pause)
        threading.Thread(target=search).start()
        assert inside.wait(60)
        if not os.fork():
            signal.alarm(60)
            search()
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(script, held).strip() == "0"


def test_threadpoolctl_limits_the_default_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    if _openmp_effective_n_threads(None, False) < 2:
        pytest.skip("needs two cores")
    with threadpool_limits(1):
        assert (thread_count(None), thread_count(2)) == (1, 2)
    assert thread_count(None) == 3
