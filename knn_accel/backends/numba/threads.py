"""Running `nogil` kernels on a thread pool.

Numba's own `parallel=True` aborts under concurrent Python threads or in a forked child, depending
on its threading layer.
"""

import collections
import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures as pools
from typing import Any, TypeVar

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
    # Ctrl-C inside `concurrent.futures.wait` leaves futures locked, and their workers stuck. So
    # results come by a queue that has no Python code to interrupt.
    waiting, running = collections.deque(enumerate(tasks)), set()
    finished: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def work() -> None:
        running.add(threading.get_ident())
        with contextlib.suppress(IndexError):  # no task is left
            while not cancelled.is_set():
                number, task = waiting.popleft()
                try:
                    finished.put((number, task(cancelled), None))
                except BaseException as error:
                    finished.put((number, None, error))
        running.discard(threading.get_ident())

    results: dict[int, Result] = {}
    try:
        try:
            for _ in range(min(threads, len(tasks))):
                _pool(threads).submit(work)
        except RuntimeError as refusal:
            if "shutdown" not in str(refusal):
                raise
            work()  # once the main thread has ended, pools take no more
        while len(results) < len(tasks):
            with contextlib.suppress(queue.Empty):
                number, results[number], failure = finished.get(timeout=POLL_SECONDS)
                if failure:
                    raise failure
    except BaseException:
        cancelled.set()
        while running:
            time.sleep(POLL_SECONDS / 100)
        raise
    return [results[number] for number in range(len(tasks))]
