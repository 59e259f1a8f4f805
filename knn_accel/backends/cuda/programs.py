"""The kernel sources, their variants, and the shapes that they are launched in."""

from importlib import resources
from typing import NamedTuple

from knn_accel.metrics import Metric, Primitive

WARP = 32
PANEL = 16
FRAGMENT_BYTES = 512
# Fragments of a panel in one stage of the ring. Features are padded to this many fragments.
STAGE_STEPS = 2
# Each thread of the tensor-core screen has a slot in shared memory for one hit.
HIT_BYTES = 8
# Above this, float32 lacks the range for a gap's power, so the screen takes the largest gap.
LARGEST_POWER = 16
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


class BlockShape(NamedTuple):
    """What one block of a screen covers and needs."""

    queries: int
    rows: int
    threads: int
    shared_bytes: int
    groups: int
    """The candidates that a block lists for each query in the sample pass."""


class TensorTile(NamedTuple):
    """A variant of the tensor-core screen. screen.cu explains the fields."""

    query_warps: int
    row_warps: int
    query_panels: int
    row_panels: int
    stages: int

    def program(self, filtered: bool) -> Program:
        constants = [(name.upper(), value) for name, value in self._asdict().items()]
        return Program(
            ("screen.cu",), (*constants, ("STAGE_STEPS", STAGE_STEPS), ("FILTERED", int(filtered)))
        )

    @property
    def shape(self) -> BlockShape:
        queries, rows = self.query_warps * self.query_panels, self.row_warps * self.row_panels
        threads = self.query_warps * self.row_warps * WARP
        ring_bytes = self.stages * (queries + rows) * STAGE_STEPS * FRAGMENT_BYTES
        return BlockShape(
            queries=queries * PANEL,
            rows=rows * PANEL,
            threads=threads,
            shared_bytes=ring_bytes + threads * HIT_BYTES,
            groups=4 * self.row_warps,
        )


# 64 by 64 scores a warp are the most that fit its registers, and so read shared memory least. Four
# stages keep queries of 128 features in place.
WIDE_TILE = TensorTile(query_warps=2, row_warps=2, query_panels=4, row_panels=4, stages=4)
# Two of these, with the 1 kB that the driver adds to each, fill a consumer card's 100 kB exactly.
COMPACT_TILE = WIDE_TILE._replace(stages=3)
# A few queries are bound by reading the rows, so they should not pay for 128.
NARROW_TILE = TensorTile(query_warps=1, row_warps=4, query_panels=1, row_panels=2, stages=4)

# As in direct.cu: 16 by 16 threads, and two slabs of 16 by 132 words and 128 indices.
DIRECT_SHAPE = BlockShape(128, 128, threads=256, shared_bytes=2 * 4 * (16 * 132 + 128), groups=16)
REDUCTIONS, LISTS = Program(("reductions.cu",)), Program(("lists.cu",))


def tile_for(architecture: int) -> TensorTile:
    """The tile for many queries. Only data-centre chips have shared memory for two wide ones."""
    return WIDE_TILE if architecture in (80, 87) or 90 <= architecture < 120 else COMPACT_TILE


def _constants(metric: Metric) -> tuple[tuple[str, int], ...]:
    """gaps.cu explains the last two."""
    by_maximum = metric.primitive is Primitive.MAXIMUM or metric.p > LARGEST_POWER
    power = 2 if metric.primitive is Primitive.SQUARES else 1 if by_maximum else metric.whole_power
    names = ("PRIMITIVE", "PACKED", "POWER", "BY_MAXIMUM")
    values = map(int, (metric.primitive, metric.packed, power, by_maximum))
    return tuple(zip(names, values, strict=True))


def metric_program(metric: Metric) -> Program:
    """The kernels before and after a screen."""
    before, after = ("survey.cu", "pack.cu", "gaps.cu"), ("best.cuh", "finish.cu", "exhaustive.cu")
    return Program(("formula.cuh", *before, *after), _constants(metric))


def direct_program(metric: Metric, has_terms: bool) -> Program:
    """Testing a filter's terms takes registers, which a plain search keeps for itself."""
    constants = (*_constants(metric), ("HAS_TERMS", int(has_terms)))
    return Program(("formula.cuh", "direct.cu"), constants)
