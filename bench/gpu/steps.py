"""The steps that use the card directly. Each runs in a process of its own, and prints its rows.

A row is a JSON object on one line. One with "failed" in it fails its step.
"""

import argparse
import contextlib
import gc
import json
import shutil
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from knn_accel import KNN, __version__
from knn_accel.backends.cuda.gpu import first_line
from knn_accel.backends.cuda.programs import COMPACT_TILE, WIDE_TILE, TensorTile
from knn_accel.errors import BackendUnavailableError
from knn_accel.index.dispatch import load_backend
from tests import oracle
from tests.backends.cuda import mma_probe, stand_in
from tests.backends.cuda.calls import CALLS, Setting

from .others import JOBS, timed
from .workloads import TOOLS, WORKLOADS, Ours, best_time, measure

METRICS = ["euclidean", "cosine", "inner_product", "manhattan", "chebyshev", "minkowski"]
METRICS += ["hamming", "jaccard", "bit_hamming", "bit_jaccard", "nan_euclidean"]
FEW_GROUPS, MANY_GROUPS = 5, 1000
# A card with too little shared memory refuses the largest.
TILES = [
    WIDE_TILE,
    TensorTile(2, 2, 4, 4, 2),
    COMPACT_TILE,
    TensorTile(2, 4, 4, 2, 4),
    TensorTile(4, 2, 2, 4, 4),
    TensorTile(2, 2, 2, 4, 4),
    TensorTile(4, 2, 4, 4, 4),
    TensorTile(2, 4, 4, 4, 4),
]


def device(options):
    backend = load_backend("cuda")
    yield {"item": "knn_accel", "value": __version__}
    yield {"item": "CuPy", "value": getattr(backend.xp, "__version__", "stand-in")}
    yield {"item": "driver's CUDA", "value": backend.xp.cuda.runtime.driverGetVersion()}
    yield {"item": "free memory", "value": f"{backend.free_memory() / 2**30:.1f} GiB"}
    row = {"item": "card", "value": backend.describe()}
    yield row | ({"failed": "the fused path is not in use"} if backend.portable_because else {})


def mma(options):
    backend, (a, b, c) = load_backend("cuda"), mma_probe.operands()
    d = mma_probe.run(backend.xp, a, b, c)
    name = "emulator" if options.emulate else f"sm_{backend.gpu.architecture}"
    np.savez_compressed(options.output / f"mma-{name}.npz", a=a, b=b, c=c, d=d)
    share = mma_probe.share_of_allowance(a, b, c, d)
    row = {"item": "layout is right; largest error as a share of the allowance", "value": share}
    yield row | ({} if share < 1 else {"failed": "the bound does not hold on this card"})
    if sys.platform != "linux" or not shutil.which("g++"):
        yield {"item": "the emulator's answer", "not run": "it needs g++ on Linux"}
        return
    with stand_in.installed():
        emulated = mma_probe.run(sys.modules["cupy"], a, b, c)
    yield {"item": "the emulator's share", "value": mma_probe.share_of_allowance(a, b, c, emulated)}
    yield {"item": "share of sums with the emulator's bits", "value": np.mean(d == emulated)}


def kernels(options):
    """Every kernel, and little else, for the sanitizer to watch. The self-test runs most."""
    if not options.emulate:
        load_backend("cuda").xp.cuda.set_allocator(None)  # the pool's rounding hides small overruns
    for metric in METRICS[::4] if options.emulate else METRICS:
        table = np.random.default_rng(0).standard_normal((735, 130), np.float32)
        table = np.packbits(table > 0, axis=1) if metric.startswith("bit_") else table
        rows, queries = table[:700], table[700:]
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            model = KNN(3, metric=metric, p=3, backend="cuda").fit(rows, np.arange(700))
        indices = oracle.kneighbors(rows, queries, 3, metric, 3)[1]
        right = np.array_equal(model.predict(queries), indices.min(axis=1))
        yield {"metric": metric} | ({} if right else {"failed": "wrong predictions"})


def _workload(name, options):
    return WORKLOADS[name].shrunk() if options.emulate else WORKLOADS[name]


def _release_memory(options):
    """Each library keeps what it has freed, out of the other's reach."""
    gc.collect()
    if not options.emulate:
        load_backend("cuda").xp.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _checked(row):
    return row | ({"failed": "wrong neighbours"} if row["wrong"] else {})


def headline(options):
    chosen = _workload("dense", options)
    yield _checked(measure(chosen, Ours(chosen)))


def numba(options):
    yield {"item": "numba", "value": load_backend("numba").describe()}


def calls(options):
    backend, dense = load_backend("cuda"), _workload("dense", options)
    for name, prepare in CALLS.items():
        groups = MANY_GROUPS if name == "within" else FEW_GROUPS
        setting = Setting(dense.rows, dense.features, dense.queries, dense.k, groups)
        if name == "wide count":  # which rechecks half of all pairs
            setting = setting._replace(queries=min(dense.queries, 100))
        call = prepare(setting, "cuda", backend.to_device)
        seconds, found = best_time(call, backend.gpu.synchronize)
        call = prepare(setting, "numba", np.asarray)
        start = time.perf_counter()
        expected = call()
        row = {
            "call": name,
            "cuda ms": 1e3 * seconds,
            "numba ms": 1e3 * (time.perf_counter() - start),
        }
        pairs = zip(map(backend.to_host, found), expected, strict=True)
        wrong = sum(not np.array_equal(*pair, equal_nan=True) for pair in pairs)
        yield _checked(row | {"wrong": wrong})
        _release_memory(options)


def workload(options):
    chosen = _workload(options.name, options)
    for name, make in TOOLS.items():
        ours = name.startswith("knn_accel")
        where = {} if ours else {"device": "cpu" if options.emulate else "cuda"}
        try:
            row = {"tool": name} | measure(chosen, make(chosen, **where))
            yield _checked(row) if ours else row
        except Exception as error:  # a peer may be missing, or refuse this workload
            yield {"tool": name, "failed" if ours else "not run": first_line(error)}
        _release_memory(options)


def others(options):
    for name, job in JOBS.items():
        yield _checked({"job": name} | timed(job, small=options.emulate))
        _release_memory(options)


def tiles(options):
    backend, chosen = load_backend("cuda"), _workload(options.name, options)
    backend.describe()  # the self-test runs on the default tile
    default = backend.tile
    for tile in TILES[:: len(TILES) - 1] if options.emulate else TILES:
        backend.tile, shape = tile, tile.shape
        row = {"tile": str(tuple(tile)), "block": f"{shape.queries} x {shape.rows}"}
        try:
            yield _checked(row | measure(chosen, Ours(chosen)))
        except Exception as error:
            yield row | {"failed" if tile == default else "not run": first_line(error)}
        _release_memory(options)


def main():
    functions = (device, headline, mma, kernels, numba, workload, calls, others, tiles)
    steps = {step.__name__: step for step in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("name", nargs="?", choices=WORKLOADS)
    parser.add_argument("--output", type=Path, default=Path())
    parser.add_argument("--emulate", action="store_true")
    options = parser.parse_args()
    with stand_in.installed() if options.emulate else contextlib.nullcontext():
        try:
            for row in steps[options.step](options):
                print(json.dumps(row), flush=True)
        except BackendUnavailableError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
