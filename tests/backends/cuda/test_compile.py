"""NVRTC compiles every kernel variant, and the tiles for every supported architecture."""

import json

import pytest

from tests.helpers import run_python

from .compile_all import PROGRAMS, TILES

pytestmark = pytest.mark.slow

SCRIPT = "import runpy; runpy.run_module('tests.backends.cuda.compile_all', run_name='__main__')"
SPILL_FREE, OLDEST, OTHERS = [80, 90], 75, [86, 89, 100, 120]


def variants(architecture):
    """Only the tiles' source depends on the architecture. The oldest may lack an instruction."""
    if architecture in SPILL_FREE:
        return list(PROGRAMS)
    if architecture == OLDEST:
        return [*TILES, "manhattan", "direct manhattan", "reductions", "lists"]
    return [*TILES, "manhattan"]


@pytest.mark.parametrize("architecture", [*SPILL_FREE, OLDEST, *OTHERS])
def test_every_variant_compiles(real_cupy, architecture):
    reports = json.loads(run_python(SCRIPT, architecture, *variants(architecture)))
    for name, report in reports.items():
        assert report["registers"], name
        assert not report["warnings"], name
        if architecture in SPILL_FREE:
            assert not any(report["stack"].values()), name
    shape = "m16n8k8" if architecture == OLDEST else "m16n8k16"
    for tile in TILES:
        instructions = reports[tile]["instructions"]
        assert f"mma.sync.aligned.{shape}.row.col.f32.f16.f16.f32" in instructions
        assert ("cp.async.cg.shared.global" in instructions) == (architecture >= 80)
    # The emulator cannot see a flush to zero that the compiler's options bring in.
    assert "cvt.f64.f32" in reports["manhattan"]["instructions"]
    assert "cvt.ftz.f64.f32" not in reports["manhattan"]["instructions"]
