"""Every tile in a form that this CPU can run.

LLVM splits vectors that are too wide for the CPU, so any float32 tile runs anywhere. An int8 tile
whose dot-product instruction is missing gets a portable stand-in for that one instruction. The
tiles of byte pairs have none, and run only where the CPU has their instructions.
"""

import functools

from knn_accel.backends.numba.jit.simd import I8, I32
from knn_accel.backends.numba.screen import tiles


def portable_dot(widen, total, row, query):
    """vpdpbusd or sdot: four unsigned or signed bytes times four signed, added to each int32."""
    size = 4 * total.lanes
    products = row.view(I8, size).convert(widen, I32) * query.view(I8, size).convert("sext", I32)
    for byte in range(4):
        total = total + products.pick(range(byte, size, 4))
    return total


STAND_INS = {"vnni": "portable_vnni", "sdot": "portable_sdot"}
tiles.STEPS[STAND_INS["vnni"]] = functools.partial(portable_dot, "zext")
tiles.STEPS[STAND_INS["sdot"]] = functools.partial(portable_dot, "sext")
FEATURES = tiles.target_features()


def runnable(features):
    cpu = tiles.choose_tiles(features)
    if features <= FEATURES or not cpu.codes:
        return cpu
    stand_in = STAND_INS.get(cpu.codes.step)
    return cpu._replace(codes=stand_in and cpu.codes._replace(step=stand_in))


CPUS = {
    "avx512-vnni": runnable({"avx512vnni", "avx512f"}),
    "avx512": runnable({"avx512bw", "avx512f"}),
    "avx-vnni": runnable({"avxvnni", "avx"}),
    "avx2": runnable({"avx2", "avx"}),
    "neon": runnable({"dotprod"}),
    "generic": runnable(set()),
    "native": tiles.target_cpu(),
}
# "native" has the tiles of one of the others, as a rule.
DISTINCT_CPUS = list({cpu: name for name, cpu in CPUS.items()}.values())
