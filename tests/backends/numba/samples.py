"""Tiny kernels, which compile in a moment, and a way to call routines from Python."""

import ctypes
from typing import NamedTuple, Protocol

import numpy as np

from knn_accel.backends.numba.exact import distance
from knn_accel.backends.numba.jit import caller, helper, implements
from knn_accel.backends.numba.jit.array_types import Float64_1D, Float_2D, Int64_1D
from knn_accel.backends.numba.jit.library import Library
from knn_accel.backends.numba.jit.signatures import Out

STEP = 1


def library_of(*functions):
    """The functions as kernels of a new library, which has loaded nothing yet."""
    library = Library()
    kernels = [library.kernel(function) for function in functions]
    library.freeze()
    return library, *kernels


def call_routine(address, *arguments):
    words = np.array([a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments])
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)(words.ctypes.data)


@helper
def _stepped(number):
    return number + STEP


def successor(number: int) -> int:
    return _stepped(number)


class Scaling(Protocol):
    factor: float


@implements(Scaling)
class Factor(NamedTuple):
    factor: float


@implements(Scaling)
class Labelled(NamedTuple):
    label: int
    factor: float


def scale(values: Float64_1D, scaling: Scaling, result: tuple[Out[Float64_1D], bool]) -> None:
    out, negated = result
    for i, value in enumerate(values):
        out[i] = scaling.factor * (-value if negated else value)


def bytes_of_two(one: Float_2D, other: Float_2D) -> int:
    return one.size * one.itemsize + other.size * other.itemsize


def count_steps(step: int) -> int:
    return len(range(0, 10, step))


def count_until_set(flags: Out[Int64_1D], read_flag: int, most: int) -> int:
    """Set flag 0, and then wait for flag 1."""
    flags[0] = 1
    for count in range(most):
        if _call_read_flag(read_flag, (flags[1:],)):
            return count
    return most


def read_flag(code, variant, flag):
    return flag.pointer(flag.element).load()


_call_read_flag, _call_measure = caller(read_flag), caller(distance.measure)


def miscounts_arguments(address: int) -> None:
    _call_measure(address, (1, 2))


def writes_an_input(values: Float64_1D) -> None:
    values[0] = 0


def lacks_a_layout(values: np.ndarray) -> None:
    pass
