"""Running `nogil` kernels on a thread pool.

Numba's own `parallel=True` aborts under concurrent Python threads or in a forked child, depending
on its threading layer.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent import futures as pools
from typing import TypeVar

Result = TypeVar("Result")
# On Windows, and for notebooks that interrupt without a signal, Ctrl-C does not end a wait.
POLL_SECONDS = 0.1


@functools.lru_cache(maxsize=4)
def _pool(threads: int) -> "pools.ThreadPoolExecutor":
    # Naming the class imports its module, which also fails once the main thread has ended.
    return pools.ThreadPoolExecutor(threads, thread_name_prefix="knn_accel")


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
        try:
            for task in tasks:
                futures.append(_pool(threads).submit(task, cancelled))
        except RuntimeError as error:
            # Once the main thread has ended, pools take no more work: this thread does the rest.
            if "shutdown" not in str(error):
                raise
        rest = [task(cancelled) for task in tasks[len(futures) :]]
        while pools.wait(futures, POLL_SECONDS).not_done:
            pass
        return [future.result() for future in futures] + rest
    except BaseException:
        cancelled.set()
        pools.wait([future for future in futures if not future.cancel()])
        raise
