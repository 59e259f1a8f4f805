"""Every tile in a form that this CPU can run.

LLVM splits vectors that are too wide for the CPU, so any float32 tile runs anywhere. An int8 tile
whose instruction is missing gets a portable stand-in for that one instruction.
"""

import inspect
import zlib

import numba

from knn_accel.backends.numba import tiles
from knn_accel.backends.numba.simd import I8, I32


def portable_vnni(total, row, query):
    """vpdpbusd: four unsigned bytes times four signed bytes, added to each int32."""
    size = 4 * total.lanes
    products = row.view(I8, size).convert("zext", I32) * query.view(I8, size).convert("sext", I32)
    for byte in range(4):
        total = total + products.pick(range(byte, size, 4))
    return total


# The name goes into the disk cache's key, so it must change when the code does.
STAND_IN = f"portable_vnni_{zlib.crc32(inspect.getsource(portable_vnni).encode())}"
tiles.STEPS[STAND_IN] = portable_vnni
FEATURES = tiles.target_features()


def runnable(features):
    cpu = tiles.choose_tiles(features)
    if features <= FEATURES or not cpu.codes:
        return cpu
    return cpu._replace(
        codes=cpu.codes._replace(step=STAND_IN) if cpu.codes.step == "vnni" else None
    )


CPUS = {
    "avx512-vnni": runnable({"avx512vnni", "avx512f"}),
    "avx-vnni": runnable({"avxvnni", "avx"}),
    "avx2": runnable({"avx2", "avx"}),
    "neon": runnable({"dotprod"}),
    "generic": runnable(set()),
    "native": tiles.target_cpu(),
}


def callable_from_python(helper):
    return numba.njit(helper.py_func)
