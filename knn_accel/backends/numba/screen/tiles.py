"""One record for each tile, and the choice among them for the CPU that routines are built for.

A tile multiplies a *group* of `height` queries by a *panel* of `lanes` × `vectors` rows, with one
accumulator register for each query and vector. Both are packed as 32-bit words, [step][member]. A
word is one float32 feature or four int8 codes.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import llvmlite.binding as llvm

from knn_accel.metrics import Metric, Primitive

from ..exact.distance import power
from ..jit import machine
from ..jit.simd import F32, I8, I16, I32, Value
from .powers import rough_power

Step = Callable[[Value, Value, Value], Value]

# What the kernels have room for. They assert the same from their side.
MAX_HEIGHT, MAX_LANES, MAX_PANEL_ROWS, MAX_CODE = 8, 16, 64, 127


class Tile(NamedTuple):
    name: str
    lanes: int
    vectors: int
    height: int
    step: str
    """The key in STEPS of what is done to each accumulator."""
    code_limit: int = 0
    """The largest |code|, or 0 for float32."""
    bias: int = 0
    """Added to the rows' codes, for instructions that take one operand unsigned."""
    chunk_steps: int = 0
    """If not 0, a word accumulates as two int16 halves, widened after this many steps."""
    manhattan: bool = False
    """Whether int8 `step` sums 2·max(row, query), which is |row − query| + row + query."""
    power: float = 0
    """If not 0, the "absolutes" step raises each gap to this power."""

    @property
    def panel_rows(self) -> int:
        return self.lanes * self.vectors

    def apply(self, total: Value, row: Value, query: Value) -> Value:
        if self.manhattan:
            row_codes, query_codes = (words.view(I8, 4 * self.lanes) for words in (row, query))
            greater = row_codes.math("umax" if self.bias else "smax", query_codes)
            row, query = greater.view(I32, self.lanes), row.like(0x02020202)
        if self.power:
            gap = abs(row.view(F32, self.lanes) - query.view(F32, self.lanes))
            metric = Metric(Primitive.POWERS, self.power)
            return total + (
                power(metric, gap) if metric.whole_power else rough_power(gap, metric.p)
            )
        return STEPS[self.step](total, row, query)

    def pair_cost(self, features: int) -> float:
        """What screening one pair comes to in `costs`."""
        step = 0.25 if not self.power else 0.5 if float(self.power).is_integer() else 4.0
        return (1.4 + step * features / (4 if self.code_limit else 1)) / self.lanes

    def of_gaps(self, step: str) -> "Tile":
        """A float32 tile of differences. They take a register for the gap and one for the sign."""
        return self._replace(step=step, height=self.height - 1)

    def of_powers(self, p: float) -> "Tile":
        """Most registers go to the steps of the power."""
        return self._replace(step="absolutes", power=p, height=4 if p.is_integer() else 2)

    def for_manhattan(self) -> "Tile":
        """Sums of codes overflow nothing. The maximum and the twos take a register each."""
        bias, height = 128 if self.bias else 0, min(self.height, 5)
        return self._replace(manhattan=True, code_limit=127, bias=bias, height=height)


def _vnni(total: Value, row: Value, query: Value) -> Value:
    if llvm.llvm_version_info[0] >= 22:  # the operands were typed as words before
        row, query = row.view(I8, 4 * row.lanes), query.view(I8, 4 * row.lanes)
    return total.call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", total.raw.type, row, query)


def _sdot(total: Value, row: Value, query: Value) -> Value:
    operands = row.view(I8, 16), query.view(I8, 16)
    return total.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.raw.type, *operands)


# LLVM's names of vpmaddubsw and vpmaddwd, by the words in a vector.
_BYTE_PAIR_SUMS = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}
_HALF_PAIR_SUMS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


def _byte_pairs(total: Value, row: Value, query: Value) -> Value:
    """Two instructions for a vector of products, where widening at every step would take three.

    vpmaddubsw saturates at 32,767, which 2 · (90 + 90) · 90 stays under. The int16 sums wrap, and
    come out right because `rounding` keeps the true value of each within int16.
    """
    halves = total.view(I16, 2 * total.lanes)
    row_codes, query_codes = (words.view(I8, 4 * total.lanes) for words in (row, query))
    pairs = row_codes.call(_BYTE_PAIR_SUMS[total.lanes], halves.raw.type, query_codes)
    return (halves + pairs).view(I32, total.lanes)


def widen_halves(total: Value) -> Value:
    """The sum of each word's two int16 halves."""
    halves = total.view(I16, 2 * total.lanes)
    return halves.call(_HALF_PAIR_SUMS[total.lanes], total.raw.type, halves.like(1))


def _real(step: Step) -> Step:
    return lambda total, row, query: step(
        total, row.view(F32, row.lanes), query.view(F32, row.lanes)
    )


STEPS: dict[str, Step] = {
    "vnni": _vnni,
    "sdot": _sdot,
    "byte_pairs": _byte_pairs,
    "products": _real(lambda total, row, query: row.times_plus(query, total)),
    "squares": _real(lambda total, row, query: (gap := row - query).times_plus(gap, total)),
    "absolutes": _real(lambda total, row, query: total + abs(row - query)),
    "maximum": _real(lambda total, row, query: total.max(abs(row - query))),
}


def _byte_pair_tile(name: str, lanes: int, vectors: int, height: int) -> Tile:
    # Shorter chunks allow finer codes but are widened more often. 16 steps measured best overall.
    return Tile(name, lanes, vectors, height, "byte_pairs", code_limit=90, bias=90, chunk_steps=16)


# The feature that each needs, best first. The accumulators, the panel's vectors, one query and one
# temporary must fit in the registers: 32 with AVX-512 or NEON, else 16.
CODE_TILES = {
    "avx512vnni": Tile("int8 AVX-512 VNNI", 16, 4, 6, "vnni", code_limit=127, bias=128),
    "avxvnni": Tile("int8 AVX-VNNI", 8, 2, 6, "vnni", code_limit=127, bias=128),
    "avx512bw": _byte_pair_tile("int8 AVX-512", 16, 4, 6),
    "avx2": _byte_pair_tile("int8 AVX2", 8, 2, 5),
    "dotprod": Tile("int8 NEON", 4, 4, 4, "sdot", code_limit=127),
}
FLOAT_TILES = {
    "avx512f": Tile("float32 512-bit", 16, 4, 6, "products"),
    "avx": Tile("float32 256-bit", 8, 2, 6, "products"),
}
GENERIC_TILE = Tile("float32 128-bit", 4, 2, 6, "products")

for _tile in (*CODE_TILES.values(), *FLOAT_TILES.values(), GENERIC_TILE):
    assert _tile.height <= MAX_HEIGHT, _tile
    assert _tile.lanes <= MAX_LANES, _tile
    assert MAX_PANEL_ROWS % _tile.panel_rows == 0, _tile
    assert _tile.code_limit <= MAX_CODE, _tile


class Cpu(NamedTuple):
    codes: Tile | None
    floats: Tile


def choose_tiles(features: Collection[str]) -> Cpu:
    return Cpu(
        next((tile for need, tile in CODE_TILES.items() if need in features), None),
        next((tile for need, tile in FLOAT_TILES.items() if need in features), GENERIC_TILE),
    )


_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def features_of(triple: str, cpu: str, listed: str) -> set[str]:
    """The features of an LLVM target: those `listed`, and "dotprod" if the CPU's name implies it.

    LLVM lists no host features on macOS, and on Arm Linux a few that never include "dotprod". So it
    is given a plain dot product, to see whether it would use `sdot` itself.
    """
    features = machine.Target(cpu, listed).enabled
    if triple.startswith(("aarch64", "arm64")):
        with machine.LOCK:
            arm = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=listed)
            if "sdot" in arm.emit_assembly(llvm.parse_assembly(_DOT_PRODUCT)):
                features.add("dotprod")
    return features


def target_features() -> set[str]:
    """Tiles must keep to these: LLVM aborts on an instruction that its target lacks."""
    return features_of(machine.TRIPLE, *machine.host())


def target_cpu() -> Cpu:
    return choose_tiles(target_features())
