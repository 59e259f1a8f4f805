"""Check and measure the cuda backend on this machine's GPU, unattended, and write a report."""

import argparse
import fnmatch
import shutil
import sys
import time
from pathlib import Path

from . import report
from .report import Step

CONTRACT = ["tests/contract", "tests/inputs/test_inputs.py", "tests/test_estimator.py"]
ON_DEVICE = [
    f"tests/backends/cuda/test_{name}.py"
    for name in ("fused", "bounds", "structure", "features", "arrays", "memory", "transfers")
]
MINUTES = 9.5
METHOD = (
    "Times are the best of up to three synchronised runs after a warm-up, on standard normal "
    "float32 data that is already on the card. In host-to-host, queries and results are NumPy "
    "arrays. `calls` has filters, updates and reductions on the dense workload, checked against "
    "numba, which runs once. `others` has other data, checked against the numpy backend. A wrong "
    "query has other neighbours than the oracle's, or another order."
)
EMULATED = "**This run was emulated on a CPU, on tiny tables. Its times say nothing about a GPU.**"


def plan(output, emulate):
    def own(*arguments):
        flags = ["--output", str(output), *["--emulate"] * emulate]
        return [sys.executable, "-m", "bench.gpu.steps", *arguments, *flags]

    def suite(*selection):
        # The emulated suite has its own run in CI, so a few tests show that the command is right.
        where = ["-k", "cuda and tied_vote"] if emulate else ["--gpu", "-n", "4"]
        return [sys.executable, "-m", "pytest", "-q", "--tb=line", *selection, *where]

    def sanitized(tool):
        program = shutil.which("compute-sanitizer")
        missing = None if program else "compute-sanitizer, of the CUDA toolkit, is not on PATH."
        command = [program, "--tool", tool, "--error-exitcode", "1", *own("kernels")]
        return Step(tool, command, 20, missing="It needs a GPU." if emulate else missing)

    def workload(name, seconds):
        return Step(f"workload {name}", own("workload", name), seconds, cache)

    # Where the package was not installed, the numba backend compiles once, to this folder.
    cache = (("NUMBA_CACHE_DIR", str(output / "numba")),)
    tests = suite(
        *CONTRACT, *ON_DEVICE, "tests/backends/cuda/test_setup.py::test_the_self_test_passes"
    )
    tests += [] if emulate else ["-k", "cuda"]
    return [
        Step("device", own("device"), 25),
        Step("headline", own("headline"), 20),
        Step("mma", own("mma"), 10),
        Step("kernels", own("kernels"), 20),
        Step("numba", own("numba"), 70, cache),
        workload("dense", 25),
        Step("calls", own("calls"), 40, cache),
        Step("suite", tests, 90, (("CUPY_TF32", "0"), *cache)),
        workload("cosine-k20", 30),
        workload("cosine-k200", 30),
        workload("graph", 30),
        workload("three-features", 20),
        workload("single", 10),
        workload("host-to-host", 20),
        sanitized("memcheck"),
        sanitized("racecheck"),
        Step("suite with TF32", tests, 30, (("CUPY_TF32", "1"), *cache)),
        Step("others", own("others"), 20),
        Step("tiles dense", own("tiles", "dense"), 15),
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/gpu"), help="a folder")
    parser.add_argument(
        "--minutes", type=float, default=MINUTES, help="the limit for the whole run"
    )
    parser.add_argument("--only", nargs="+", default=["*"], help="steps, such as 'workload*'")
    parser.add_argument("--emulate", action="store_true", help="rehearse on the CPU emulator")
    options = parser.parse_args(arguments)
    output, deadline = options.output.resolve(), time.monotonic() + 60 * options.minutes
    first, *others = plan(output, options.emulate)
    for pattern in options.only:
        if not fnmatch.filter(titles := [step.title for step in (first, *others)], pattern):
            parser.error(f"no step matches {pattern!r}. The steps: {', '.join(titles)}")
    steps = [first] + [s for s in others if any(fnmatch.fnmatch(s.title, p) for p in options.only)]

    output.mkdir(parents=True, exist_ok=True)
    path, results = output / "report.md", []
    preface = f"{EMULATED}\n\n{METHOD}" if options.emulate else METHOD
    for position, step in enumerate(steps):
        # A step has its allowance, and whatever the later ones will not need.
        left = max(0, deadline - time.monotonic())
        later = sum(each.seconds for each in steps[position + 1 :])
        seconds = max(left - later, left * step.seconds / (step.seconds + later))
        results.append(report.run(step, seconds))
        path.write_text(report.markdown(preface, results), encoding="utf-8")
        print(f"{step.title:24}{results[-1].status}", flush=True)
        if not results[0].rows:  # there is no device
            print(*results[0].log, sep="\n")
            break
    print(f"The report is in {path}")
    return int(any(result.status != report.PASSED for result in results))


if __name__ == "__main__":
    sys.exit(main())
