"""One mma has the layout that the kernels assume, and errs by less than their bound allows."""

from pathlib import Path

import numpy as np
import pytest

from . import mma_probe

# `python -m bench.gpu` records a card's answers in a file for this folder.
RECORDINGS = sorted(Path(__file__).with_name("recorded").glob("*.npz"))


def test_an_mma_is_within_the_allowance(cuda):
    operands = mma_probe.operands()
    totals = mma_probe.run(cuda.xp, *operands)
    assert 0 < mma_probe.share_of_allowance(*operands, totals) < 0.5
    with pytest.raises(AssertionError, match="layout"):
        mma_probe.share_of_allowance(*operands, totals[:, ::-1])


def test_recorded_cards_are_within_the_allowance():
    if not RECORDINGS:
        pytest.skip("no card's output has been recorded")
    for path in RECORDINGS:
        assert mma_probe.share_of_allowance(**np.load(path)) < 1, path.name
