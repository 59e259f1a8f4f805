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

HERE = Path(__file__).parent
# Libraries are kept by the hash of all that makes them, for other processes and later runs.
BUILT = HERE.parents[2] / "build" / "emulator"
# Fortified long jumps refuse to change stacks. Contraction is on, as it is in NVRTC.
FLAGS = "-std=c++17 -march=native -ffp-contract=fast -fno-strict-aliasing -U_FORTIFY_SOURCE"
FLAGS += " -fcf-protection=none" if platform.machine() == "x86_64" else ""
# What a pointer to each type may point at. None is any array.
ELEMENTS = {
    "double": np.float64,
    "float": np.float32,
    "long long": np.int64,
    "bool": bool,
    "int": np.int32,
    "unsigned char": np.uint8,
    "unsigned": np.uint32,
    "uint4": np.uint32,
    "Candidate": np.uint64,
    "Report": np.uint64,
    "char": None,
}
# CuPy passes a Python int as a long long and a float as a double, whatever the kernel expects.
SCALARS = {"long long": (int, np.int64), "double": (float, np.float64)}
KERNEL = re.compile(
    r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)', re.S
)

_running = threading.Lock()  # there is one set of fibers


class KernelFault(BaseException):
    """A launch that would be undefined on a GPU. No `except Exception` can hide it."""


def _declarations(text, separator):
    """The (type, name) pairs of parameters or fields."""
    parts = (part.replace("const ", "").strip() for part in text.split(separator))
    return [tuple(part.rsplit(" ", 1)) for part in parts if part]


def _built(text, optimisation):
    command = ["g++", *FLAGS.split(), optimisation, "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    ingredients = (text, (HERE / "emulator.h").read_bytes(), command, platform.uname())
    path = BUILT / f"{hashlib.sha256(repr(ingredients).encode()).hexdigest()}.so"
    if not path.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILT) as folder:
            command += ["-fno-gnu-unique", "-I", HERE, "-xc++", "-", "-o", Path(folder, "new")]
            done = subprocess.run(command, input=text.encode(), capture_output=True)
            if done.returncode:
                raise SyntaxError(done.stderr.decode(errors="replace"))
            Path(folder, "new").replace(path)
    return str(path)


@functools.cache
def _scheduler():
    source = (HERE / "scheduler.cpp").read_text(encoding="utf-8")
    return ctypes.CDLL(_built(source, "-O3"), ctypes.RTLD_GLOBAL)


class Library:
    def __init__(self, source, architecture):
        source = re.sub(r'#line 1 "ptx.cuh".*?(?=#line)', "", source, count=1, flags=re.S)
        self.plain = re.sub(r"//.*", "", source)
        self.kernels = {name: _declarations(text, ",") for name, text in KERNEL.findall(self.plain)}
        lines = [f"#define __CUDA_ARCH__ {architecture}0", '#include "emulator.h"', source]
        for name, parameters in self.kernels.items():
            values = ", ".join(f"*({kind}*)own[{i}]" for i, (kind, _) in enumerate(parameters))
            lines.append(
                f'extern "C" const char* launch_{name}(const long long* shape, void** all) {{ '
                f"return emulator::launch(shape, [](void** own) {{ {name}({values}); }}, all); }}"
            )
        _scheduler()
        self.binary = ctypes.CDLL(_built("\n".join(lines), "-O2"))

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
