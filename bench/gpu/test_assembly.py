"""Targets for the screens' machine code. They need no GPU, and say nothing of measured speed."""

import pytest

from .assembly import FLOAT64, PROCESSORS, judge, row, screens_for

pytest.importorskip("cupy")
# Instructions for each of a thread's 64 terms, and what the loop may add to them.
TERM_INSTRUCTIONS = {"manhattan": 2, "chebyshev": 2, "euclidean": 2, "p=3": 3, "p=1.5": 6}
LOOP_INSTRUCTIONS = 16


@pytest.fixture(params=[each for each in PROCESSORS if each >= 80])
def architecture(request):
    return request.param


def test_the_tensor_screen(architecture, record_property):
    judged = judge(architecture, screens_for(architecture)[0])
    record_property("assembly", row(judged))
    # For Blackwell, the compiler paces the tensor cores with NOPs and adds more address arithmetic.
    most = 170 if architecture < 100 else 210
    assert judged.count("HMMA") == 64
    assert judged.instructions - judged.count("NOP") <= most
    assert (judged.blocks, judged.local_bytes) == (2, 0)


@pytest.mark.parametrize("metric", TERM_INSTRUCTIONS)
def test_the_direct_screen(architecture, metric, record_property):
    judged = judge(architecture, f"direct {metric}")
    record_property("assembly", row(judged))
    assert 0 <= judged.instructions - 64 * TERM_INSTRUCTIONS[metric] <= LOOP_INSTRUCTIONS
    assert (judged.count(FLOAT64), judged.blocks, judged.local_bytes) == (0, 2, 0)
