"""`python -m tests.backends.cuda.compile_all 80 wide`: compile variants, and report as JSON."""

import json
import re
import sys
from typing import NamedTuple

from knn_accel.backends.cuda import programs
from knn_accel.metrics import METRIC_NAMES, Primitive, resolve_metric

METRICS = {name: resolve_metric(name, 2) for name in METRIC_NAMES} | {
    f"p={p}": resolve_metric("minkowski", p) for p in (1.5, 3, 40)
}
for same_as_euclidean in ("cosine", "haversine", "minkowski"):
    del METRICS[same_as_euclidean]
TILES = {
    "wide": programs.WIDE_TILE,
    "compact": programs.COMPACT_TILE,
    "narrow": programs.NARROW_TILE,
}
PROGRAMS = (
    {name: tile.program(filtered=False) for name, tile in TILES.items()}
    | {f"filtered {name}": tile.program(filtered=True) for name, tile in TILES.items()}
    | {"with terms": programs.direct_program(METRICS["manhattan"], has_terms=True)}
    | {"reductions": programs.REDUCTIONS, "lists": programs.LISTS}
    | {name: programs.metric_program(metric) for name, metric in METRICS.items()}
    | {
        f"direct {name}": programs.direct_program(metric, has_terms=False)
        for name, metric in METRICS.items()
        if metric.primitive is not Primitive.PRODUCTS
    }
)


class Compiled(NamedTuple):
    log: str
    ptx: str
    cubin: bytes

    def of_kernels(self, pattern):
        """Each kernel's number in the first line of the log that matches."""
        parts = re.split(r"Compiling entry function '(\w+)'", self.log)[1:]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return {name: int(re.search(pattern, text)[1]) for name, text in pairs}

    @property
    def registers(self):
        return self.of_kernels(r"Used (\d+) registers")

    @property
    def stack(self):
        """Bytes of local memory, where spilled registers and indexed arrays go."""
        return self.of_kernels(r"(\d+) bytes stack frame")


def compiled(program, architecture):
    from cupy.cuda import nvrtc

    handle = nvrtc.createProgram(program.source(), "kernels.cu", [], [])
    # CuPy adds -ftz=true to the options that it is given.
    options = [*programs.OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(handle, options)
    except nvrtc.NVRTCError:
        raise SyntaxError(nvrtc.getProgramLog(handle)) from None
    ptx = nvrtc.getPTX(handle).decode()
    cubin = nvrtc.getCUBIN(handle) + b"\0"  # CuPy drops the last byte, as if it ended a string
    return Compiled(nvrtc.getProgramLog(handle), ptx, cubin)


def report(name, architecture):
    result = compiled(PROGRAMS[name], architecture)
    return {
        "registers": result.registers,
        "stack": result.stack,
        "warnings": re.findall(r".*warning.*", result.log),
        "instructions": sorted(set(re.findall(r"\b(?:mma|cp|cvt)\.[\w.]+", result.ptx))),
    }


if __name__ == "__main__":
    print(json.dumps({name: report(name, sys.argv[1]) for name in sys.argv[2:]}))
