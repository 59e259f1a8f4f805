"""`python -m tests.backends.cuda.compile_all 80`: compile every variant, and report as JSON."""

import json
import re
import sys

from cupy.cuda import nvrtc

from knn_accel.backends.cuda import programs
from knn_accel.metrics import Primitive

PROGRAMS = {
    "wide": programs.WIDE_TILE.program,
    "narrow": programs.NARROW_TILE.program,
    "vote": programs.VOTE,
} | {
    primitive.name: programs.metric_program(primitive)
    for primitive in Primitive
    if not primitive.counts
}


def report(program, architecture):
    handle = nvrtc.createProgram(program.source(), "kernels.cu", [], [])
    # CuPy adds -ftz=true to the options that it is given.
    options = [*programs.OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(handle, options)
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(handle))
    log, ptx = nvrtc.getProgramLog(handle), nvrtc.getPTX(handle).decode()
    return {
        "registers": [int(count) for count in re.findall(r"Used (\d+) registers", log)],
        "spills": [int(size) for size in re.findall(r"(\d+) bytes spill", log)],
        "stack": [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)],
        "warnings": re.findall(r".*warning.*", log),
        "instructions": sorted(set(re.findall(r"\b(?:mma|cp|cvt)\.[\w.]+", ptx))),
    }


if __name__ == "__main__":
    print(json.dumps({name: report(each, sys.argv[1]) for name, each in PROGRAMS.items()}))
