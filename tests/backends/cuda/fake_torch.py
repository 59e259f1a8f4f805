"""As much of PyTorch as a GPU tensor touches, with its rules for devices and streams."""

import contextlib
import types

import numpy as np

strided, float16 = "strided", "float16"
_devices = [0]
# DLPack's numbers for no stream at all, and for the per-thread default stream.
NO_STREAM, PER_THREAD_STREAM = -1, 2
_queued = []


class Tensor:
    layout, is_cuda, dtype = strided, True, "float32"

    def __init__(self, array, *, requires_grad=False, owned=True):
        self.array, self.requires_grad, self.owned = array, requires_grad, owned
        self.device = types.SimpleNamespace(type="cuda", index=array.device.id)

    def detach(self):
        return Tensor(self.array)

    def clone(self):
        return Tensor(self.array.copy())

    def resolve_conj(self):
        return self

    resolve_neg = resolve_conj

    def is_floating_point(self):
        return True

    def element_size(self):
        return 4

    def __dlpack__(self, *, stream):
        if self.requires_grad or self.device.index != _devices[-1]:
            raise BufferError("cannot export with a gradient, or from another device")
        if stream == PER_THREAD_STREAM:
            raise BufferError("per-thread default stream is not supported.")
        if stream != NO_STREAM:
            _synchronize()  # the consumer's stream waits for the producer's
        return self.array


def pending(xp, table, device):
    """A tensor with a gradient, whose values are still queued on PyTorch's stream."""
    with xp.cuda.Device(device):
        array, values = xp.full(table.shape, np.nan, table.dtype), xp.asarray(table)

    def fill():
        with array.device:
            array[...] = values

    _queued.append(fill)
    return Tensor(array, requires_grad=True)


def _synchronize():
    while _queued:
        _queued.pop(0)()


def from_dlpack(array):
    return Tensor(array, owned=False)


@contextlib.contextmanager
def _device(device):
    _devices.append(getattr(device, "index", device))
    yield
    _devices.pop()


cuda = types.SimpleNamespace(
    device=_device, current_stream=lambda: types.SimpleNamespace(synchronize=_synchronize)
)
