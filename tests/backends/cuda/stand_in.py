"""A strict stand-in for the `cupy` module, whose kernels run on the emulator.

It has only what the package uses, under CuPy's own parameter names. Where CuPy promises less than
NumPy gives, it gives less: another order of addition, another choice among ties, another last bit
from `pow` and `exp`, and copies on other streams that wait until something depends on them.
"""

import contextlib
import sys
import types

import numpy as np

from knn_accel.index import dispatch

from . import emulator
from .device_array import Device, allocate, arithmetic, flushed, machine, ndarray, unwrap, wrap


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Event:
    def __init__(self, stream):
        self._stream, self._position = stream, stream._done + len(stream._queue)

    def synchronize(self):
        while self._stream._done < self._position:
            self._stream._queue.pop(0)()
            self._stream._done += 1


class Stream:
    def __init__(self, non_blocking=False):
        self._queue, self._done = [], 0

    def enqueue(self, work):
        self._queue.append(work)

    def record(self):
        return Event(self)

    def synchronize(self):
        machine.drains += self is CURRENT_STREAM
        self.record().synchronize()

    def wait_event(self, event):
        if self is CURRENT_STREAM:  # whose work runs at once
            event.synchronize()
        else:
            self.enqueue(event.synchronize)


CURRENT_STREAM = Stream()


class RawKernel:
    def __init__(self, library, name):
        self._library, self._name, self._device = library, name, machine.current
        self.max_dynamic_shared_size_bytes = 48 * 1024

    def __call__(self, grid, block, args, *, shared_mem=0):
        most = (64 if machine.architecture == 75 else 99) * 1024  # the least of each generation
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= most:
            raise emulator.KernelFault(f"{self._name} may not use {shared_mem} shared bytes")
        if self._device != machine.current:
            raise emulator.KernelFault(f"{self._name} was loaded on another device")
        machine.launches.append(self._name)
        self._library.launch(self._name, grid, block, args, shared_mem, machine.dtype_at)
        machine.check_guards()


class RawModule:
    def __init__(self, code=None, *, options=()):
        self._code = machine.edit_source(code)

    def get_function(self, name):
        return RawKernel(emulator.compiled(self._code, machine.architecture), name)


def empty(shape, dtype=float):
    return allocate(shape, dtype)


def full(shape, fill_value, dtype=None):
    array = allocate(shape, dtype or type(fill_value))
    array[...] = fill_value
    return array


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def arange(start, stop=None):
    return wrap(np.arange(start, stop))


def asarray(a, *, blocking=False):
    if isinstance(a, ndarray):
        return a
    machine.drains += blocking
    array = allocate(a.shape, a.dtype)
    unwrap(array)[...] = a
    return array


def asnumpy(a):
    machine.downloaded += a.nbytes
    machine.drains += 1
    return np.array(unwrap(a), order="C")


def from_dlpack(array):
    if isinstance(array, ndarray):  # which stands for a capsule
        return array
    return array.__dlpack__(stream=CURRENT_STREAM)


def ascontiguousarray(a):
    return wrap(np.ascontiguousarray(unwrap(a)), a.flags.c_contiguous)


def argpartition(a, kth, axis=-1):
    backwards = np.argpartition(np.flip(flushed(unwrap(a)), axis), kth, axis)
    return wrap(a.shape[axis] - 1 - backwards)


def argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    return wrap(np.argsort(unwrap(a), axis, kind="stable"))


def bincount(x, minlength=None):
    return wrap(np.bincount(unwrap(x), minlength=minlength or 0))


def concatenate(tup, axis=0):
    return wrap(np.concatenate(unwrap(tup), axis))


def copyto(dst, src, where=None):
    np.copyto(unwrap(dst), unwrap(src), where=unwrap(where))


def count_nonzero(a):
    return wrap(np.count_nonzero(unwrap(a)))


def cumsum(a, axis=None):
    assert a.dtype.kind != "f", "a device adds in no fixed order"
    return wrap(np.cumsum(unwrap(a), axis))


def flatnonzero(a):
    machine.drains += 1
    return wrap(np.flatnonzero(unwrap(a)))


def frexp(x):
    return tuple(map(wrap, np.frexp(unwrap(x))))


def packbits(a):
    return wrap(np.packbits(unwrap(a)))


def unpackbits(a):
    return wrap(np.unpackbits(unwrap(a)))


def searchsorted(a, v, side="left"):
    return wrap(np.searchsorted(unwrap(a), unwrap(v), side))


def repeat(a, repeats, axis=None):
    return wrap(np.repeat(unwrap(a), repeats, axis))


def take_along_axis(a, indices, axis):
    return wrap(np.take_along_axis(unwrap(a), unwrap(indices), axis))


def where(condition, x=None, y=None):
    return arithmetic(np.where)(condition, x, y)


def _last_bit_off(function):
    def inexact(*operands):
        result = function(*operands)
        return np.where((result == 0) | (result == 1), result, np.nextafter(result, np.inf))

    return inexact


def _device_count():
    if not machine.devices:
        raise CUDARuntimeError(100)
    return machine.devices


def _properties(device):
    major, minor = divmod(machine.architecture, 10)
    count = machine.processors
    return {"name": b"Emulator", "major": major, "minor": minor, "multiProcessorCount": count}


def _namespace(*named, **others):
    return types.SimpleNamespace(**{each.__name__: each for each in named}, **others)


def build():
    cupy = types.ModuleType("cupy")
    members = _namespace(
        *(ndarray, RawKernel, RawModule, empty, full, zeros, arange, asarray, asnumpy, from_dlpack),
        *(ascontiguousarray, argpartition, argsort, bincount, concatenate, copyto, count_nonzero),
        *(cumsum, flatnonzero, frexp, repeat, take_along_axis, where, np.float64, np.int64),
        *(packbits, unpackbits, searchsorted),
        abs=arithmetic(np.abs),
        exp=arithmetic(_last_bit_off(np.exp)),
        power=arithmetic(_last_bit_off(np.power)),
        get_default_memory_pool=lambda: _namespace(free_bytes=lambda: 0),
    )
    for name in ("add", "isinf", "isnan", "ldexp", "maximum", "minimum", "multiply", "sqrt"):
        setattr(members, name, arithmetic(getattr(np, name)))
    runtime = _namespace(
        CUDARuntimeError,
        getDeviceCount=_device_count,
        getDeviceProperties=_properties,
        driverGetVersion=lambda: 13000,
        runtimeGetVersion=lambda: 12090,
        memGetInfo=lambda: (machine.capacity - machine.used, machine.capacity),
    )
    members.cuda = _namespace(
        *(Device, Event, Stream),
        runtime=runtime,
        get_current_stream=lambda: CURRENT_STREAM,
        alloc_pinned_memory=lambda size: bytearray(size),
    )
    vars(cupy).update(vars(members))
    return cupy


def forget_backends():
    dispatch.load_backend.cache_clear()
    dispatch._started.discard("cuda")
    dispatch.why_unusable.cache_clear()


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the stand-in, on a machine with the default settings."""
    real = sys.modules.get("cupy")
    used = machine.used
    machine.__init__()
    machine.used = machine.peak = used  # earlier arrays give theirs back when they die
    sys.modules["cupy"] = build()
    forget_backends()
    try:
        yield machine
    finally:
        forget_backends()
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
