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
