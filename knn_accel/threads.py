"""Running work that releases the GIL on a thread pool.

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
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures as pools
from typing import Any, TypeVar

from .arrays import ceil_div, spans

Result = TypeVar("Result")
# On Windows, and for notebooks that interrupt without a signal, Ctrl-C does not end a wait.
POLL_SECONDS = 0.1
# Work is cut into so many tasks for each thread, of up to so many times their least size.
TASKS_FOR_A_THREAD, LONGEST_TASK = 2, 8
# Ctrl-C reaches a task on the caller's own thread as an exception.
NEVER_CANCELLED = threading.Event()


@functools.lru_cache(maxsize=4)
def _pool(threads: int) -> "pools.ThreadPoolExecutor":
    # Naming the class imports its module, which also fails once the main thread has ended.
    return pools.ThreadPoolExecutor(threads, thread_name_prefix="knn_accel")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_tasks(tasks: Sequence[Callable[[threading.Event], Result]], threads: int) -> list[Result]:
    """The results of `tasks`, in order. Each should return early once its event is set.

    The caller's thread takes tasks too, so a task may run others, and none waits for a wake-up.
    No task outlives this call, even after Ctrl-C: tasks read the caller's arrays by address.
    """
    if threads == 1 or len(tasks) == 1:
        return [task(NEVER_CANCELLED) for task in tasks]
    cancelled = threading.Event()
    # Ctrl-C inside `concurrent.futures.wait` leaves futures locked, and their workers stuck. So
    # results come by a queue that has no Python code to interrupt.
    waiting, running = collections.deque(enumerate(tasks)), set()
    finished: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def unclaimed() -> Iterator[tuple[int, Callable[[threading.Event], Result]]]:
        with contextlib.suppress(IndexError):  # no task is left
            while not cancelled.is_set():
                yield waiting.popleft()

    def help_out() -> None:
        running.add(threading.get_ident())
        for number, task in unclaimed():
            try:
                finished.put((number, task(cancelled), None))
            except BaseException as error:
                finished.put((number, None, error))
                cancelled.set()
        running.discard(threading.get_ident())

    results: dict[int, Result] = {}
    try:
        _start_helpers(help_out, min(threads, len(tasks)) - 1, threads)
        for number, task in unclaimed():
            results[number] = task(cancelled)
        while len(results) < len(tasks):
            with contextlib.suppress(queue.Empty):
                number, result, failure = finished.get(timeout=POLL_SECONDS)
                if failure:
                    raise failure
                results[number] = result
    except BaseException:
        cancelled.set()
        while running:
            time.sleep(POLL_SECONDS / 100)
        raise
    return [results[number] for number in range(len(tasks))]


def _start_helpers(work: Callable[[], None], count: int, threads: int) -> None:
    try:
        for _ in range(count):
            _pool(threads - 1).submit(work)
    except RuntimeError as refusal:  # once the main thread has ended, pools take no more
        if "shutdown" not in str(refusal):
            raise


def task_size(count: int, least: int, threads: int) -> int:
    """A size for spans of range(count), where `least` repays a task on a few threads.

    Many threads would queue for the GIL between such short tasks, so they get longer ones.
    """
    return min(max(least, ceil_div(count, TASKS_FOR_A_THREAD * threads)), LONGEST_TASK * least)


def for_each_span(
    work: Callable[[slice], Result], count: int, size: int, threads: int
) -> list[Result]:
    """The results of short pieces of work on range(count), each a span of at most `size`."""
    if count <= size:
        return [work(slice(0, count))]

    def task(span: slice, cancelled: threading.Event) -> Result:
        return work(span)

    return run_tasks([functools.partial(task, span) for span in spans(count, size)], threads)
