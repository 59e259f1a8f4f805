"""Joining batches of results into the arrays that the caller gets."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ..arrays import Array
from ..backends.download import Download
from ..backends.host import free_host_memory
from ..core.devices import (
    device_of,
    is_portable,
    is_tensor,
    on_device_of,
    to_gpu,
    to_host,
    to_tensor,
)
from ..inputs.parameters import format_size

# A result of up to this many bytes is made sooner than the free memory is found out.
SMALL_RESULT_BYTES = 2**26


class Coded(NamedTuple):
    """A result that a GPU cannot hold, such as strings: the host's `values` at its `codes`."""

    values: Array
    codes: Array

    def decoded(self) -> Array:
        return self.values[to_host(self.codes)]


Part: TypeAlias = Array | Coded


def decoded(part: Part) -> Array:
    return part.decoded() if isinstance(part, Coded) else part


def _placed(part: Part, device: int | None) -> Array:
    if isinstance(part, Coded):
        return part.decoded()
    return to_host(part) if device is None or not is_portable(part.dtype) else to_gpu(part, device)


def _fetching(part: Part, device: int | None) -> Callable[[], Array] | None:
    """Start the download that placing `part` needs, if any. Calling the result ends it."""
    if isinstance(part, Coded):
        codes = _fetching(part.codes, None)
        return codes and (lambda: part.values[codes()])
    wanted = device is None and device_of(part) is not None
    return Download(part, aside=True).result if wanted else None


def _arrivals(
    batches: Iterable[tuple[Part, ...]], total: int, device: int | None
) -> Iterator[tuple[Array, ...]]:
    """The batches on `device`. One that leaves a GPU travels while the next is being found."""
    travelling: list[Callable[[], Array]] = []
    for batch in batches:
        if device is None and not travelling and set(map(type, batch)) == {np.ndarray}:
            yield cast(tuple[Array, ...], batch)
            continue
        first = batch[0].codes if isinstance(batch[0], Coded) else batch[0]
        started = [_fetching(part, device) for part in batch] if len(first) < total else []
        if travelling:
            yield tuple(arrive() for arrive in travelling)
            travelling = []
        if any(started):
            pairs = zip(started, batch, strict=True)
            travelling = [each or partial(_placed, part, device) for each, part in pairs]
        else:
            yield tuple(_placed(part, device) for part in batch)
    if travelling:
        yield tuple(arrive() for arrive in travelling)


def refuse_too_large(size: int) -> None:
    """Before a result of so many bytes is allocated on the host."""
    if size > SMALL_RESULT_BYTES and size > (free := free_host_memory()):
        raise MemoryError(
            f"The result would take {format_size(size)}, but only {format_size(free)} is free. "
            "Lower k, or pass fewer queries at a time."
        )


def with_rows(parts: Sequence[Array], total: int) -> tuple[Array, ...]:
    """Empty arrays of `total` rows, and otherwise like some `parts`."""
    on_host = [part for part in parts if device_of(part) is None]
    refuse_too_large(total * sum(part.itemsize * math.prod(part.shape[1:]) for part in on_host))
    results = []
    for part in parts:
        with on_device_of(part):
            results.append(np.empty_like(part, shape=(total, *part.shape[1:]), order="C"))
    return tuple(results)


def gather(batches: Iterable[tuple[Part, ...]], total: int, like: Any) -> tuple[Any, ...]:
    """Join batches of results, `total` rows in all, as the kind of array that `like` is.

    That is a tensor or a CuPy array on the same device, or else NumPy's, as strings always are.
    There is always a first batch, perhaps of no rows, which gives the shapes and dtypes.
    """
    outputs: tuple[Array, ...] = ()
    done, device = 0, device_of(like)
    for batch in _arrivals(batches, total, device):
        if len(batch[0]) == total and all(part.flags.c_contiguous for part in batch):
            outputs = batch
            continue
        outputs = outputs or with_rows(batch, total)
        for output, part in zip(outputs, batch, strict=True):
            with on_device_of(output):
                output[done : done + len(part)] = part
        done += len(batch[0])
    return placed_like(outputs, like)


def placed_like(results: tuple[Array, ...], like: Any) -> tuple[Any, ...]:
    if isinstance(like, np.ndarray | None) and all(type(each) is np.ndarray for each in results):
        return results
    results = tuple(_placed(each, device_of(like)) for each in results)
    if is_tensor(like):
        return tuple(to_tensor(each) if is_portable(each.dtype) else each for each in results)
    return results
