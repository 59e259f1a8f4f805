"""Running `nogil` kernels on a thread pool.

Numba's own `parallel=True` aborts under concurrent Python threads or in a forked child, depending
on its threading layer.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Result = TypeVar("Result")
# On Windows, and for notebooks that interrupt without a signal, Ctrl-C does not end a wait.
POLL_SECONDS = 0.1


@functools.lru_cache(maxsize=4)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="knn_accel")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_tasks(tasks: Sequence[Callable[[threading.Event], Result]], threads: int) -> list[Result]:
    """The results of `tasks`, in order. Each should return early once its event is set.

    No task outlives this call, even after Ctrl-C: tasks read the caller's arrays by address.
    """
    cancelled = threading.Event()
    if threads == 1 or len(tasks) == 1:
        return [task(cancelled) for task in tasks]
    futures = []
    try:
        for task in tasks:
            futures.append(_pool(threads).submit(task, cancelled))
        while wait(futures, POLL_SECONDS).not_done:
            pass
        return [future.result() for future in futures]
    except BaseException:
        cancelled.set()
        wait([future for future in futures if not future.cancel()])
        raise
