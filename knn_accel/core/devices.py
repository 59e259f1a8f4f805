"""CuPy arrays and PyTorch tensors. Neither library is imported unless the caller has done so.

Inside the package an array is NumPy's if it is on the host, and CuPy's if it is on a GPU. Tensors
cross through DLPack, which shares their memory and orders the two libraries' current streams.
"""

import contextlib
import sys
from typing import Any

import numpy as np

from ..arrays import Namespace
from ..errors import import_cupy

# Asks DLPack's producer not to order its stream before any other.
NO_STREAM = -1
DLPACK_CUDA = 2


def _is(library: str, name: str, value: Any) -> bool:
    kind = getattr(sys.modules.get(library), name, None)
    return kind is not None and isinstance(value, kind)


def is_tensor(value: Any) -> bool:
    return _is("torch", "Tensor", value)


def device_of(value: Any) -> int | None:
    """The number of the GPU that holds a CuPy array or a tensor. None for anything else."""
    if isinstance(value, np.ndarray):  # a small query asks this a dozen times
        return None
    if _is("cupy", "ndarray", value):
        return int(value.device.id)
    return int(value.device.index) if is_tensor(value) and value.is_cuda else None


def namespace_of(array: Any) -> Namespace:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def on_device_of(array: Any) -> contextlib.AbstractContextManager[Any]:
    """The context in which to compute with `array`."""
    return contextlib.nullcontext() if device_of(array) is None else array.device


def _plain_tensor(tensor: Any) -> Any:
    """Without gradient or lazy flags, and in a dtype that NumPy has."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise TypeError("Sparse tensors are not supported. Call .to_dense().")
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"Tensors on {tensor.device.type!r} are not supported. Call .cpu().")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    # float32 holds every value of bfloat16 and of the 8-bit floats.
    return tensor.float() if narrow and tensor.dtype != torch.float16 else tensor


def from_tensor(tensor: Any) -> Any:
    """A NumPy or CuPy array where the tensor is."""
    tensor = _plain_tensor(tensor)
    if not tensor.is_cuda:
        return tensor.numpy()
    torch, cupy = sys.modules["torch"], import_cupy()
    with torch.cuda.device(tensor.device):  # it exports from no other device
        try:
            return cupy.from_dlpack(tensor)
        except BufferError:
            # PyTorch cannot make a per-thread default stream wait for it, so the host waits.
            torch.cuda.current_stream().synchronize()
            return cupy.from_dlpack(tensor.__dlpack__(stream=NO_STREAM))


def from_dlpack(value: Any) -> Any:
    """A NumPy or CuPy array for an object that offers its values by DLPack alone. Else itself."""
    kind = type(value)
    if (
        not hasattr(kind, "__dlpack__")
        or hasattr(kind, "__array__")
        or device_of(value) is not None
    ):
        return value
    is_on_gpu = value.__dlpack_device__()[0] == DLPACK_CUDA
    return (import_cupy() if is_on_gpu else np).from_dlpack(value)


def to_host(value: Any) -> Any:
    """A NumPy array for a CuPy array or a tensor. Anything else is returned as it is."""
    if isinstance(value, np.ndarray):
        return value
    if is_tensor(value):
        return _plain_tensor(value).cpu().numpy()
    if device_of(value) is None:
        return value
    with value.device:
        return sys.modules["cupy"].asnumpy(value)


def to_gpu(array: Any, device: int) -> Any:
    """A CuPy array on `device`, copied only if `array` is elsewhere."""
    if device_of(array) == device:
        return array
    cupy = import_cupy()
    with cupy.cuda.Device(device):
        return cupy.asarray(to_host(array), blocking=True)


def device_copy(array: Any) -> Any:
    """A copy of a CuPy array, which is complete before any other stream can change the original."""
    with array.device:
        copy = array.copy()
        sys.modules["cupy"].cuda.get_current_stream().synchronize()
    return copy


def take(table: Any, positions: Any) -> Any:
    """A copy of some rows of a NumPy or CuPy array, where it is. `positions` is on the host."""
    if (device := device_of(table)) is None:
        return table[positions]
    with on_device_of(table):
        return table[to_gpu(positions, device)]


def is_portable(dtype: np.dtype) -> bool:
    """Whether CuPy and PyTorch have this dtype. Strings and dates stay in NumPy."""
    return dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8


def to_tensor(array: Any) -> Any:
    """A tensor where the NumPy or CuPy array is, ready for use on PyTorch's current stream."""
    torch, device = sys.modules["torch"], device_of(array)
    if device is None:
        return torch.from_numpy(array)
    # CuPy would reuse shared memory once the tensor died, whatever PyTorch still had queued on it.
    with array.device, torch.cuda.device(device):
        tensor = torch.from_dlpack(array).clone()
        torch.cuda.current_stream().synchronize()
    return tensor
