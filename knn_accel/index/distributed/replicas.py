"""Where things live: a whole model goes to each worker once, and a shard stays where it is.

A worker plugin carries a whole model. As task data it would be dropped from idle workers,
and sent and packed again for the next job, and a scattered copy dies with its worker. A plugin
stays, and reaches workers that join later. It is removed when the scheduler forgets its *lease*: a
tiny task that the model holds, and on which every query task depends.
"""

import uuid
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from dask import delayed
from dask.delayed import Delayed
from distributed import (
    Future,
    SchedulerPlugin,
    WorkerPlugin,
    default_client,
    futures_of,
    get_worker,
    stealing,
)

from ..index import Index
from ..segments import Segments
from .tasks import build_shard, search_shard


class _Replica(WorkerPlugin):
    def __init__(self, index: Index) -> None:
        self.index = index


class _Janitor(SchedulerPlugin):
    def __init__(self, name: str) -> None:
        self.name = name

    async def start(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if key == self.name and finish == "forgotten":
            self.scheduler.loop.add_callback(self._remove)

    async def _remove(self) -> None:
        self.scheduler.remove_plugin(self.name)
        await self.scheduler.unregister_worker_plugin(None, self.name)


class _Ticket:
    """An index in the process that made this, and the name of its replica in any other."""

    def __init__(self, name: str, index: Index | None = None, lease: Any = None) -> None:
        self.name, self.index, self.lease = name, index, lease

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ticket, (self.name,)

    def __dask_tokenize__(self) -> str:
        return self.name


def _present(ticket: _Ticket) -> _Ticket:
    return ticket


def _lease_task(ticket: _Ticket) -> Any:
    """Graphs hold this task and not its future, so that a local scheduler can run them too."""
    return Delayed(ticket.name, {ticket.name: (_present, ticket)})


_leases: weakref.WeakKeyDictionary[Segments, Future] = weakref.WeakKeyDictionary()


def share(index: Index) -> Any:
    """A task argument from which `resolve` gets `index`, wherever the task runs."""
    segments = index.segments()
    index = replace(index, columns={})  # a reduction brings those that it needs
    try:
        client = default_client()
    except ValueError:  # Dask's local threads share the index as it is
        return delayed(index, traverse=False, name=f"knn-index-{uuid.uuid4().hex}")
    lease = _leases.get(segments)
    if lease is None or lease.client is not client or lease.cancelled():
        name = f"knn-model-{uuid.uuid4().hex}"
        client.register_plugin(_Janitor(name), name=name)
        lease = client.compute(_lease_task(_Ticket(name)), optimize_graph=False)
        client.register_plugin(_Replica(index), name=name)
        _leases[segments] = lease
    return _lease_task(_Ticket(str(lease.key), index, lease))


def resolve(shared: Index | _Ticket) -> Index:
    if isinstance(shared, Index):
        return shared
    try:
        return shared.index or cast(_Replica, get_worker().plugins[shared.name]).index
    except (KeyError, ValueError):
        raise RuntimeError(
            "This lazy result was made for a Dask cluster that has since restarted, or that is not "
            "the one computing it. Ask the model for it again."
        ) from None


class _Anchor(SchedulerPlugin):
    """Ties each search to the worker that holds its shard.

    Left alone, Dask copies shards to idle workers, unaware that they must be packed again. Graph
    annotations cannot say this, as optimising an array drops them. The restriction is loose, so
    that a lost worker's shards can be rebuilt and searched elsewhere.
    """

    name, idempotent = "knn-anchor", True

    def update_graph(self, scheduler: Any, *, tasks: list[Any], **kwargs: Any) -> None:
        for task in filter(None, map(scheduler.tasks.get, tasks)):
            if search_shard.__name__ not in task.prefix.name:
                continue
            stealing.fast_tasks.add(task.prefix.name)  # the names of tasks that are never stolen
            for shard in task.dependencies:
                if build_shard.__name__ in shard.prefix.name and shard.who_has:
                    task.worker_restrictions = {worker.address for worker in shard.who_has}
                    task.loose_restrictions = True


def anchor(shards: Sequence[Any]) -> None:
    """Keep searches of `shards` where they lie, if that is on a cluster."""
    if futures := futures_of(shards):
        futures[0].client.register_plugin(_Anchor())


def check_alive(shards: Sequence[Any]) -> None:
    if any(f.cancelled() or f.client.status != "running" for f in futures_of(shards)):
        raise RuntimeError(
            "This model's rows were on a Dask cluster that has closed or restarted: fit again."
        )
