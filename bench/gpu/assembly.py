"""Judge the screens by their machine code (SASS). This needs NVRTC and nvdisasm, but no GPU."""

import argparse
import collections
import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from knn_accel.backends.cuda.programs import DIRECT_SHAPE, tile_for
from tests.backends.cuda.compile_all import PROGRAMS, TILES, compiled

from .report import table

# For each architecture, a multiprocessor's kilobytes of shared memory and its most threads.
PROCESSORS = {
    75: (64, 1024),
    80: (164, 2048),
    86: (100, 1536),
    89: (100, 1536),
    90: (228, 2048),
    100: (228, 2048),
    120: (100, 1536),
}
REGISTERS, REGISTER_STEP = 2**16, 8
# From sm_80 on, the driver keeps this much shared memory for each block.
RESERVED_BYTES = 1024
ARITHMETIC = re.compile(r"HMMA|FADD|FFMA|FMUL|FMNMX|FSET|MUFU|POPC")
FLOAT64 = re.compile(r"D(ADD|FMA|MUL|SETP)")


class Judgement(NamedTuple):
    architecture: int
    screen: str
    registers: int
    local_bytes: int
    blocks: int
    """How many fit on a multiprocessor."""
    loop: collections.Counter
    """The opcodes of the main loop."""

    @property
    def instructions(self):
        return self.loop.total()

    def count(self, pattern):
        return sum(count for opcode, count in self.loop.items() if re.match(pattern, opcode))


def disassembly(cubin, kernel):
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    program = next(file for file in files if file.stem == "nvdisasm").locate()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code").write_bytes(cubin)
        text = subprocess.check_output([program, "--print-code", Path(folder, "code")], text=True)
    return text.partition(f"\n.text.{kernel}:")[2].partition("\n//---")[0]


def main_loop(text):
    """Of the loops that hold no other, the one with the most arithmetic."""
    opcodes, labels, loops = [], {}, []
    for line in text.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*\w+\*/\s+(?:@\S+\s+)?(\w+)", line):
            opcodes.append(instruction[1])
            target = re.search(r"BRA.*`\((\S+)\)", line)
            if target and target[1] in labels:
                loops.append((labels[target[1]], len(opcodes)))
    inner = [a for a in loops if not any(b != a and a[0] <= b[0] < b[1] <= a[1] for b in loops)]
    bodies = (opcodes[start:stop] for start, stop in inner)
    return collections.Counter(max(bodies, key=lambda body: len([*filter(ARITHMETIC.match, body)])))


def resident_blocks(architecture, shape, registers):
    kilobytes, threads = PROCESSORS[architecture]
    return min(
        kilobytes * 1024 // (shape.shared_bytes + RESERVED_BYTES * (architecture >= 80)),
        REGISTERS // (-(-registers // REGISTER_STEP) * REGISTER_STEP * shape.threads),
        threads // shape.threads,
    )


def screens_for(architecture):
    tile = next(name for name, each in TILES.items() if each == tile_for(architecture))
    return [tile, "narrow", *(name for name in PROGRAMS if name.startswith("direct"))]


def judge(architecture, screen):
    """The pass over all rows, where nearly all the time goes."""
    code = compiled(PROGRAMS[screen], architecture)
    registers, local_bytes = code.registers["full_pass"], code.stack["full_pass"]
    shape = TILES[screen].shape if screen in TILES else DIRECT_SHAPE
    blocks = resident_blocks(architecture, shape, registers)
    loop = main_loop(disassembly(code.cubin, "full_pass"))
    return Judgement(architecture, screen, registers, local_bytes, blocks, loop)


def row(judged):
    commonest = ", ".join(f"{count} {opcode}" for opcode, count in judged.loop.most_common(4))
    return {
        "card": f"sm_{judged.architecture}",
        "screen": judged.screen,
        "registers": judged.registers,
        "local bytes": judged.local_bytes,
        "blocks a multiprocessor": judged.blocks,
        "instructions in the main loop": judged.instructions,
        "of which": commonest,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.assembly", description=__doc__)
    parser.add_argument("architectures", nargs="*", type=int, default=[89, 90], help="such as 90")
    chosen = parser.parse_args().architectures
    if not set(chosen) <= set(PROCESSORS):
        parser.error(f"the architectures are {', '.join(map(str, PROCESSORS))}")
    print(table([row(judge(each, name)) for each in chosen for name in screens_for(each)]))
