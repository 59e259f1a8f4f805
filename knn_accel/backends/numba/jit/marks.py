"""What kernels may call. These only mark things: `compiler` gives them their meaning to Numba."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .routines import Emitter

DISPATCHED: dict[str, bool] = {}
"""The methods that kernels may call on records, and whether each is inlined."""


@dataclass(frozen=True)
class Helper:
    function: Callable[..., Any]
    inline: bool

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


@dataclass(frozen=True)
class Caller:
    emitter: Emitter

    def __call__(self, address: int, arguments: tuple[Any, ...]) -> int:
        raise TypeError(f"Only a kernel can call {self.emitter.__name__}.")


def helper(function: Callable[..., Any]) -> Helper:
    """A function that kernels call. Called from Python, it runs as Python."""
    return Helper(function, inline=False)


def inlined(function: Callable[..., Any]) -> Helper:
    """A helper that is called so often that passing its arrays would be much of its time."""
    return Helper(function, inline=True)


def caller(emitter: Emitter) -> Caller:
    """`call(address, arguments)`, with which kernels run any routine made from `emitter`.

    In the tuple, an array is passed as its address and a float as its bits.
    """
    return Caller(emitter)


def dispatched(declaration: Callable[..., Any], inline: bool = False) -> None:
    """Let kernels call the method of this name on any record that defines it.

    The record's type picks the code, so a kernel is compiled for each type and calls it directly.
    """
    DISPATCHED[declaration.__name__] = inline


@helper
def trailing_zeros(bits: int) -> int:
    """The position of the lowest set bit. In a kernel, it is one instruction."""
    return (bits & -bits).bit_length() - 1
