"""NVRTC compiles every kernel variant for every supported architecture. It needs no driver."""

import json

import pytest

from tests.helpers import run_python

SCRIPT = "import runpy; runpy.run_module('tests.backends.cuda.compile_all', run_name='__main__')"


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
def test_every_variant_compiles(real_cupy, architecture):
    reports = json.loads(run_python(SCRIPT, architecture))
    for name, report in reports.items():
        assert report["registers"], name
        assert not report["warnings"], name
        if architecture in (80, 90):
            assert set(report["spills"] + report["stack"]) == {0}, name
    shape = "m16n8k8" if architecture == 75 else "m16n8k16"
    instructions = reports["wide"]["instructions"]
    assert f"mma.sync.aligned.{shape}.row.col.f32.f16.f16.f32" in instructions
    assert ("cp.async.cg.shared.global" in instructions) == (architecture >= 80)
    # The emulator cannot see a flush to zero that the compiler's options bring in.
    assert "cvt.f64.f32" in reports["ABSOLUTES"]["instructions"]
    assert "cvt.ftz.f64.f32" not in reports["ABSOLUTES"]["instructions"]
