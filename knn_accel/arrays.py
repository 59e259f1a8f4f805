"""The types of arrays, and how long ones are cut up."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""An array of NumPy's, or one of CuPy's, which has the same interface."""
Namespace: TypeAlias = ModuleType
"""NumPy or CuPy itself. A variable that holds one is called `xp`."""


def spans(total: int, size: int, start: int = 0) -> Iterator[slice]:
    """Cut range(start, total) into consecutive slices of at most `size`."""
    return (slice(first, min(first + size, total)) for first in range(start, total, size))


def shifted(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def ceil_div(total: int, size: int) -> int:
    """How many parts of `size` it takes to hold `total`."""
    return -(-total // size)


def round_up(total: int, multiple: int) -> int:
    return ceil_div(total, multiple) * multiple
