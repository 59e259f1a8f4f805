"""The numba backend when a task fails, Ctrl-C is pressed, or the interpreter is ending."""

import pytest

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
