"""NVRTC compiles every kernel variant, and a tile for every supported architecture."""

import json

import pytest

from knn_accel.backends.cuda.programs import tile_for
from tests.helpers import run_python

from .compile_all import PROGRAMS, TILES

SCRIPT = "import runpy; runpy.run_module('tests.backends.cuda.compile_all', run_name='__main__')"
ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
# Only the tiles' source depends on the architecture. The others take the architectures in turn.
OTHERS = [name for name in PROGRAMS if name not in TILES]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_variant_compiles(real_cupy, architecture):
    tile = next(name for name, each in TILES.items() if each == tile_for(architecture))
    others = OTHERS[ARCHITECTURES.index(architecture) :: len(ARCHITECTURES)]
    reports = json.loads(run_python(SCRIPT, architecture, tile, "narrow", *others))
    for name, report in reports.items():
        assert report["registers"], name
        assert not report["warnings"], name
        if architecture in (80, 90):
            assert not any(report["stack"].values()), name
    shape = "m16n8k8" if architecture == 75 else "m16n8k16"
    instructions = reports[tile]["instructions"]
    assert f"mma.sync.aligned.{shape}.row.col.f32.f16.f16.f32" in instructions
    assert ("cp.async.cg.shared.global" in instructions) == (architecture >= 80)


def test_the_formula_reads_subnormals(real_cupy):
    """The emulator cannot see a flush to zero that the compiler's options bring in."""
    instructions = json.loads(run_python(SCRIPT, 90, "manhattan"))["manhattan"]["instructions"]
    assert "cvt.f64.f32" in instructions
    assert "cvt.ftz.f64.f32" not in instructions
