"""The coordinates in which screens work: rows centred, then scaled by a power of two.

Low-precision arithmetic errs in proportion to the rows' norms, so centring tightens every bound.
Scaling puts typical rows near 1, far from overflow and underflow. Neither affects the answer.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..metrics import Metric

# Enough rows to place the centre within a tenth of the spread, and few enough to sort quickly.
SAMPLE_ROWS = 128
# The float64 copies of a sampled value that are alive at once, in bytes.
SAMPLE_VALUE_BYTES = 48
SAMPLE_MEMORY = 2**23

WILD_SQUARED_NORM = 2.0**100
"""A framed row beyond this could overflow float32. It is not screened, but always rechecked."""


class Frame(NamedTuple):
    """A row x is screened as (x − centre) · scale.

    A zero vector under cosine is at 1 from every row, as if it were a unit vector along an axis
    of its own. So it is framed as the origin, and scale² is added to its squared distances.
    """

    centre: Array
    scale: float
    underflow: float
    """The most that underflow in the float64 formula moves a sum of products, times scale²."""
    peak: float
    """Nine framed rows in ten have no value larger than this."""
    active: float = 1.0
    """About how many of a typical framed row's values are not negligible."""


def sample_size(features: int, memory: int) -> int:
    values = min(memory, SAMPLE_MEMORY) // SAMPLE_VALUE_BYTES
    return min(SAMPLE_ROWS, max(3, values // features))


def sample_rows(rows: Array, memory: int) -> Array:
    """A few rows spread evenly over the table."""
    return rows[:: -(-len(rows) // sample_size(rows.shape[1], memory))]


def choose_frame(sample: Array, metric: Metric) -> Frame:
    """A frame from float64 host rows (normalised for cosine) that outliers do not sway."""
    features = sample.shape[1]
    sample = np.where(sample == sample, sample, 0.0)
    centre = np.zeros(features)
    with np.errstate(over="ignore", invalid="ignore"):
        if metric.primitive.of_gaps:
            ordered = np.sort(sample, axis=0)
            median, trim = ordered[len(sample) // 2], len(sample) // 8
            # Averaging offsets from the median leaves a constant column exactly at its centre.
            mean = median + (ordered[trim : len(sample) - trim] - median).mean(axis=0)
            centre = np.where(np.isfinite(mean), mean, median)
        sizes = np.sort(abs(sample - centre).max(axis=1))
    sizes = sizes[sizes > 0]
    exponent = math.frexp(sizes[len(sizes) // 2])[1] if len(sizes) else 0
    # The limits keep scale² finite, and a zero vector under cosine from being wild.
    scale = 2.0 ** -min(max(exponent, -49 if metric.unit_rows else -500), 500)
    # Each of the products, and cosine's halving, loses under 2⁻¹⁰⁷⁴.
    underflow = (features + 2) * 2.0**-1074 * scale * scale
    peak = float(sizes[9 * len(sizes) // 10]) * scale if len(sizes) else 1.0
    # (Σx²)² / Σx⁴ is a third of the features for normal rows, and all of them for equal values.
    with np.errstate(all="ignore"):
        squares = np.square((sample - centre) * scale)
        counts = np.square(squares.sum(axis=1)) / np.square(squares).sum(axis=1)
    typical = float(np.sort(np.fmax(counts, 0))[len(counts) // 2])
    return Frame(centre, scale, underflow, peak, min(max(3 * typical, 1.0), features))
