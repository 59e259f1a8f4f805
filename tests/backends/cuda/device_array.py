"""The array of the CuPy stand-in: NumPy's values behind a wall, with a GPU's arithmetic.

It refuses host operands, implicit conversion, and work on a device that is not current. It has
only the members that the package needs, and test_cupy_api.py finds each of them in the real CuPy.
"""

import operator
import threading
import types
import weakref

import numpy as np

from .emulator import KernelFault

# Allocations lie between two zones of this many bytes. All of it starts as NaN, or as -1.
GUARD_BYTES = 256
POISON = 0xFF
# The operators that also have reflected and in-place forms.
ARITHMETIC = ("add", "sub", "mul", "truediv", "and", "or")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class OutOfMemoryError(MemoryError):
    pass


class Machine:
    """The state of the emulated cards. A test may change the settings."""

    def __init__(self):
        self.devices, self.architecture, self.processors = 2, 80, 1
        self.capacity, self.tf32 = 2**30, False
        self.edit_source = lambda source: source
        self.used = self.peak = self.downloaded = 0
        self.launches = []
        self.array_kernels = 0
        """How many of CuPy's own kernels have run."""
        self.drains = 0
        """How often the host has waited for all that is queued."""
        self.owners = weakref.WeakValueDictionary()
        self.guarded = weakref.WeakValueDictionary()
        self.pointers = {}
        self.local = threading.local()

    @property
    def current(self):
        return getattr(self.local, "stack", [0])[-1]

    def claim(self, owner):
        """Count the memory of a NumPy array that owns its data, until it dies."""
        if id(owner) not in self.owners:
            if self.used + owner.nbytes > self.capacity:
                raise OutOfMemoryError(f"Out of memory allocating {owner.nbytes} bytes")
            self.owners[id(owner)] = owner
            self.used += owner.nbytes
            self.peak = max(self.peak, self.used)
            weakref.finalize(owner, self._release, owner.nbytes)

    def _release(self, size):
        self.used -= size

    def dtype_at(self, address):
        dtype, owner, device = self.pointers.get(address, (None, lambda: None, None))
        if owner() is None or device != self.current:
            raise KernelFault("a pointer is not to live memory on the current device")
        return dtype

    def check_guards(self):
        for raw in list(self.guarded.values()):
            if (raw[:GUARD_BYTES] != POISON).any() or (raw[-GUARD_BYTES:] != POISON).any():
                raw[:GUARD_BYTES] = raw[-GUARD_BYTES:] = POISON
                raise KernelFault("a kernel wrote outside an array")


machine = Machine()


class Device:
    def __init__(self, device):
        self.id = device

    def __enter__(self):
        machine.local.stack = [*getattr(machine.local, "stack", [0]), self.id]
        return self

    def __exit__(self, *error):
        machine.local.stack.pop()


def allocate(shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or not dtype.isnative or dtype.char in "gG":
        raise ValueError(f"Unsupported dtype {dtype}")
    raw = np.full(int(np.prod(shape)) * dtype.itemsize + 2 * GUARD_BYTES, POISON, np.uint8)
    machine.guarded[id(raw)] = raw
    return ndarray(np.ndarray(shape, dtype, raw, GUARD_BYTES))


def flushed(values):
    """CuPy compiles its kernels to treat float32 subnormals as zero."""
    if getattr(values, "dtype", None) != np.float32:
        return values
    return np.where(abs(values) < 2.0**-126, np.copysign(np.float32(0), values), values)


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device.id != machine.current:
            raise ValueError(f"An array on device {value.device.id} is used on {machine.current}")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if isinstance(value, tuple | list) else value


def wrap(values, is_view=False):
    """Even a scalar result stays on the device."""
    machine.array_kernels += not is_view
    return ndarray(np.asarray(values))


def arithmetic(function):
    def call(*operands, out=None, **keywords):
        with np.errstate(all="ignore"):
            result = flushed(function(*(flushed(unwrap(each)) for each in operands), **keywords))
        if out is None:
            return wrap(result)
        machine.array_kernels += 1
        np.copyto(unwrap(out), result, casting="same_kind")
        return out

    return call


def _tf32(values):
    return (values.view(np.uint32) & 0xFFFFE000).view(np.float32)


def _matmul(left, right):
    if machine.tf32 and left.dtype == np.float32:
        left, right = _tf32(left), _tf32(right)
    return left[:, ::-1].copy() @ right[::-1].copy()  # not NumPy's order of addition


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, device=None):
        self._values, self._owner = values, values
        self.device = Device(machine.current if device is None else device)
        while isinstance(self._owner.base, np.ndarray):
            self._owner = self._owner.base
        machine.claim(self._owner)

    @property
    def data(self):
        address = self._values.ctypes.data
        machine.pointers[address] = self.dtype, weakref.ref(self._owner), self.device.id
        return types.SimpleNamespace(ptr=address)

    @property
    def T(self):
        return ndarray(self._values.T, self.device.id)

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, kinds, arguments, keywords):
        """CuPy answers for NumPy's functions of the same name."""
        if function in (np.stack, np.concatenate):
            return wrap(function(*unwrap(arguments), **keywords))
        if function is not np.empty_like:
            return NotImplemented
        return allocate(keywords["shape"], unwrap(self).dtype)

    def __len__(self):
        return len(self._values)

    def _read(self):
        machine.drains += 1
        return self._values

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __float__(self):
        return float(self._read())

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray | np.ndarray) for part in parts):
            return wrap(unwrap(self)[unwrap(key)])
        return ndarray(np.asarray(self._values[key]), self.device.id)  # a view runs no kernel

    def __setitem__(self, key, value):
        value = unwrap(value)
        if isinstance(value, np.ndarray) and value.dtype != self.dtype:
            with np.errstate(all="ignore"):
                value = flushed(flushed(value).astype(self.dtype))
        machine.array_kernels += 1
        unwrap(self)[unwrap(key)] = value

    def astype(self, dtype, order="K"):
        return arithmetic(lambda values: values.astype(dtype, order=order))(self)

    def copy(self):
        return wrap(unwrap(self).copy())

    def ravel(self):
        return wrap(unwrap(self).ravel(), self.flags.c_contiguous)

    def reshape(self, *shape):
        return wrap(unwrap(self).reshape(*shape), self.flags.c_contiguous)

    def view(self, dtype):
        return wrap(unwrap(self).view(dtype), is_view=True)

    def get(self, stream=None, out=None, blocking=True):
        if blocking or (out.dtype, out.shape) != (self.dtype, self.shape):
            raise TypeError("get is for copies that do not block, to an array like this one")
        source = weakref.ref(self._owner)  # CuPy does not keep it alive either
        address = unwrap(self).__array_interface__
        out.view(np.uint8)[...] = POISON
        machine.downloaded += self.nbytes

        def copy():
            if source() is None:
                raise KernelFault("an array was freed while it was being copied")
            out[...] = np.asarray(types.SimpleNamespace(__array_interface__=address))

        stream.enqueue(copy)

    def set(self, arr, stream=None):
        if type(arr) is not np.ndarray or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a NumPy array of the same dtype and shape")
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        target = unwrap(self)
        stream.enqueue(lambda: np.copyto(target, arr))


def _sum(self, axis):
    return arithmetic(lambda values: np.flip(values, axis).sum(axis))(self)  # not NumPy's order


def _reduction(name):
    run = arithmetic(getattr(np, name))
    return lambda self, axis=None, keepdims=False: run(self, axis=axis, keepdims=keepdims)


def _define_operator(name, function):
    run = arithmetic(function)
    setattr(ndarray, f"__{name}__", lambda self, *others: run(self, *others))
    if name in ARITHMETIC:
        setattr(ndarray, f"__r{name}__", lambda self, other: run(other, self))
        setattr(ndarray, f"__i{name}__", lambda self, other: run(self, other, out=self))


for _name in ("dtype", "flags", "nbytes", "ndim", "shape", "size", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in ("all", "any", "argmax", "argmin", "max", "min"):
    setattr(ndarray, _name, _reduction(_name))
for _name in (*ARITHMETIC, *COMPARISONS, "floordiv", "mod", "neg", "invert", "rshift"):
    _define_operator(_name, getattr(operator, f"__{_name}__"))
_define_operator("matmul", _matmul)
ndarray.sum = _sum
