"""Compile CUDA source with g++ and emulator.h, and call its kernels with checked arguments."""

import ctypes
import functools
import hashlib
import platform
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("emulator.h")
# Fortified long jumps refuse to change stacks. Contraction is on, as it is in NVRTC.
FLAGS = "-std=c++17 -O3 -march=native -ffp-contract=fast -fno-strict-aliasing -U_FORTIFY_SOURCE"
FLAGS += " -fcf-protection=none" if platform.machine() == "x86_64" else ""
# What a pointer to each type may point at. None is any array.
ELEMENTS = {
    "double": np.float64,
    "float": np.float32,
    "long long": np.int64,
    "unsigned": np.uint32,
    "uint4": np.uint32,
    "Candidate": np.uint64,
    "char": None,
}
# CuPy passes a Python int as a long long and a float as a double, whatever the kernel expects.
SCALARS = {"long long": (int, np.int64), "double": (float, np.float64)}
KERNEL = re.compile(
    r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)', re.S
)

_folder = functools.cache(tempfile.TemporaryDirectory)
_running = threading.Lock()  # a library has one set of fibers


class KernelFault(BaseException):
    """A launch that would be undefined on a GPU. No `except Exception` can hide it."""


def _declarations(text, separator):
    """The (type, name) pairs of parameters or fields."""
    parts = (part.replace("const ", "").strip() for part in text.split(separator))
    return [tuple(part.rsplit(" ", 1)) for part in parts if part]


class Library:
    def __init__(self, source, architecture):
        source = re.sub(r'#line 1 "ptx.cuh".*?(?=#line)', "", source, count=1, flags=re.S)
        self.plain = re.sub(r"//.*", "", source)
        self.kernels = {name: _declarations(text, ",") for name, text in KERNEL.findall(self.plain)}
        lines = [f"#define __CUDA_ARCH__ {architecture}0", f'#include "{HEADER}"', source]
        for name, parameters in self.kernels.items():
            values = ", ".join(f"*({kind}*)values[{i}]" for i, (kind, _) in enumerate(parameters))
            lines.append(
                f'extern "C" const char* launch_{name}(const long long* shape, void** values) '
                f"{{ return emulator::launch(shape, [=] {{ {name}({values}); }}); }}"
            )
        text = "\n".join(lines)
        path = Path(_folder().name, hashlib.sha256(text.encode()).hexdigest() + ".so")
        command = ["g++", *FLAGS.split(), "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
        done = subprocess.run(
            [*command, "-xc++", "-", "-o", path], input=text, capture_output=True, text=True
        )
        if done.returncode:
            raise SyntaxError(done.stderr)
        self.binary = ctypes.CDLL(str(path))

    def _check_pointer(self, kind, dtype, where):
        wanted = ELEMENTS[kind.rstrip("*")]
        if wanted is not None and dtype != wanted:
            raise KernelFault(f"{where} is {kind}, but got an array of {dtype}")

    def _record(self, kind, value, dtype_at):
        body = re.search(rf"struct {kind} {{(.*?)}};", self.plain, re.S)
        if not body or not isinstance(value, np.ndarray) or value.size != 1:
            raise KernelFault(f"expected {kind}, but got {type(value).__name__}")
        fields = _declarations(body[1], ";")
        layout = [(name, np.uint64 if "*" in each else SCALARS[each][1]) for each, name in fields]
        if value.dtype != np.dtype(layout):
            raise KernelFault(f"{kind} is {fields}, but got {value.dtype}")
        for each, name in fields:
            if "*" in each and (address := int(value[name][0])):
                self._check_pointer(each, dtype_at(address), f"{kind}.{name}")
        return value

    def _argument(self, kind, name, value, dtype_at):
        if kind in SCALARS:
            if type(value) not in SCALARS[kind]:
                raise KernelFault(f"{name} is {kind}, but got {type(value).__name__}")
            return np.array([value], SCALARS[kind][1])
        if "*" not in kind:
            return self._record(kind, value, dtype_at)
        if value is None:
            return np.zeros(1, np.uint64)
        if isinstance(value, np.ndarray) or not value.flags.c_contiguous:
            raise KernelFault(f"{name} must be a contiguous device array")
        self._check_pointer(kind, dtype_at(value.data.ptr), name)
        return np.array([value.data.ptr], np.uint64)

    def launch(self, name, grid, block, arguments, shared_bytes, dtype_at):
        """`dtype_at` gives the dtype of the live device array at an address, or raises."""
        parameters, (width, height), (threads,) = self.kernels[name], (*grid, 1)[:2], block
        if len(arguments) != len(parameters):
            raise KernelFault(f"{name} takes {len(parameters)} arguments, not {len(arguments)}")
        if not (0 < width < 2**31 and 0 < height < 2**16 and 0 < threads <= 1024) or threads % 32:
            raise KernelFault(f"{name} cannot be launched as {grid} by {block}")
        pairs = zip(parameters, arguments, strict=True)
        values = [self._argument(*parameter, value, dtype_at) for parameter, value in pairs]
        function = getattr(self.binary, f"launch_{name}")
        function.restype = ctypes.c_char_p
        with _running:
            fault = function(
                (ctypes.c_longlong * 4)(width, height, threads, shared_bytes),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
            )
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")


compiled = functools.cache(Library)
