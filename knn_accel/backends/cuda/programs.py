"""The kernel sources, their variants, and the shapes that they are launched in."""

from importlib import resources
from typing import NamedTuple

from knn_accel.metrics import Primitive

WARP = 32
PANEL = 16
FRAGMENT_BYTES = 512
# Fragments of a panel in one stage of the ring. Features are padded to this many fragments.
STAGE_STEPS = 2
OPTIONS = ("--std=c++17",)


class Program(NamedTuple):
    """Files that are compiled as one, after a definition for each constant."""

    files: tuple[str, ...]
    constants: tuple[tuple[str, int], ...] = ()

    def source(self) -> str:
        folder = resources.files(__package__) / "kernels"
        parts = [f"constexpr int {name} = {value};" for name, value in self.constants]
        for name in ("ptx.cuh", "common.cuh", *self.files):
            parts += [f'#line 1 "{name}"', (folder / name).read_text(encoding="utf-8")]
        # CuPy may write the source to a file in the locale's encoding. Only comments are affected.
        return "\n".join(parts).encode("ascii", "ignore").decode()


class Shape(NamedTuple):
    """What one block of a screen covers and needs."""

    queries: int
    rows: int
    threads: int
    shared_bytes: int
    groups: int
    """The candidates that a block lists for each query in the sample pass."""


class Tile(NamedTuple):
    """A variant of the tensor-core screen. screen.cu explains the fields."""

    query_warps: int
    row_warps: int
    query_panels: int
    row_panels: int
    stages: int

    @property
    def program(self) -> Program:
        constants = [(name.upper(), value) for name, value in self._asdict().items()]
        return Program(("screen.cu",), (*constants, ("STAGE_STEPS", STAGE_STEPS)))

    @property
    def shape(self) -> Shape:
        queries, rows = self.query_warps * self.query_panels, self.row_warps * self.row_panels
        return Shape(
            queries=queries * PANEL,
            rows=rows * PANEL,
            threads=self.query_warps * self.row_warps * WARP,
            shared_bytes=self.stages * (queries + rows) * STAGE_STEPS * FRAGMENT_BYTES,
            groups=4 * self.row_warps,
        )


# 64 by 64 scores a warp are the most that fit its registers, and so read shared memory least. Four
# stages take the 64 kB that every supported card has, and keep queries of 128 features in place.
WIDE_TILE = Tile(query_warps=2, row_warps=2, query_panels=4, row_panels=4, stages=4)
# A few queries are bound by reading the rows, so they should not pay for 128.
NARROW_TILE = Tile(query_warps=1, row_warps=4, query_panels=1, row_panels=2, stages=4)

# As in direct.cu: 16 by 16 threads, and two slabs of 16 by 65 doubles.
DIRECT_SHAPE = Shape(queries=64, rows=64, threads=256, shared_bytes=2 * 16 * 65 * 8, groups=16)
VOTE = Program(("vote.cu",))


def metric_program(primitive: Primitive) -> Program:
    """All the kernels that depend on the metric."""
    screen = "pack.cu" if primitive.has_product_form else "direct.cu"
    return Program(("formula.cuh", screen, "finish.cu"), (("PRIMITIVE", int(primitive)),))
