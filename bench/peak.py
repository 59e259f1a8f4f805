"""This CPU's arithmetic peak: a tile's own instructions on registers, with no loads or tests."""

import ctypes
import functools

import numpy as np
from llvmlite import ir

from knn_accel import threads
from knn_accel.backends.numba.jit import routine
from knn_accel.backends.numba.jit.simd import F32, I32, Variable

from .measure import best_seconds

PASSES = 2**24


def spin(code, tile, words, passes):
    rows = [Variable(words.pointer(I32).load(tile.lanes)) for _ in range(tile.vectors)]
    query = Variable(words.pointer(I32).load(tile.lanes))
    zero = (
        code.constant(0, I32, tile.lanes)
        if tile.code_limit
        else code.constant(0.0, F32, tile.lanes)
    )
    sums = [[Variable(zero) for _ in rows] for _ in range(tile.height)]

    def disguise(variable):
        """Empty assembly that LLVM must assume changes the register, so nothing is hoisted."""
        value = variable.value
        kind = ir.FunctionType(value.raw.type, [value.raw.type])
        variable.value = value.wrap(code.builder.asm(kind, "", "=x,0", [value.raw], True))

    for row in rows:
        disguise(row)
    with code.loop(passes):
        for line in sums:
            disguise(query)
            for total, row in zip(line, rows, strict=True):
                total.value = tile.apply(total.value, row.value, query.value)
    for i, total in enumerate(total for line in sums for total in line):
        (words.pointer(I32) + i * tile.lanes).store(total.value)


def peak_terms_per_second(tile, thread_count):
    """Features compared in a second, on all threads."""
    address = routine(spin, tile)
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)

    def task(cancelled):
        words = np.zeros(tile.height * tile.panel_rows, np.int32)
        arguments = np.array([words.ctypes.data, PASSES])
        function(arguments.ctypes.data)

    run = functools.partial(threads.run_tasks, [task] * thread_count, thread_count)
    terms = PASSES * tile.height * tile.panel_rows * (4 if tile.code_limit else 1)
    return thread_count * terms / best_seconds(run, 5)
