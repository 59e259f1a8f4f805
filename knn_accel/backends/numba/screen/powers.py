"""A quick x^p for any p, from two short polynomials.

For x = 2^e·(1 + f), log₂x is e + log₂(1 + f), and 2^y is 2^n·2^(y − n) for the whole n nearest y.
Chebyshev interpolation gives the first part within 1.2·10⁻⁴ and the second within 1.1·10⁻⁴ of
itself. Rounding adds under 2⁻¹⁶ to each of log₂x and y, which are below 128 in float32. So

    |log₂(result / x^p)| ≤ LOG_ERROR · (p + 1),

except at the ends of the type's range. With b for its exponent bias, the result is never above
2^(b − 1), and may exceed x^p by 2^−((b − 3)·min(p, 1)) when either of x and x^p is near underflow.
"""

import functools

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from knn_accel.arrays import Array

from ..jit.simd import F32, I32, I64, Value

LOG_ERROR = 2.0**-12
_LOG = Chebyshev.interpolate(lambda f: np.log2(1 + f), 4, (0, 1)).convert(kind=Polynomial).coef
_EXP = Chebyshev.interpolate(np.exp2, 3, (-0.5, 0.5)).convert(kind=Polynomial).coef


def _horner(x: Value, coefficients: Array) -> Value:
    top, *others = map(float, coefficients[::-1])
    return functools.reduce(lambda total, c: total.times_plus(x, c), others, x.like(top))


def rough_power(x: Value, p: float) -> Value:
    """x^p for a float32 or float64 vector that is not negative."""
    word, places, bias = (I32, 23, 127) if x.element == F32 else (I64, 52, 1023)
    bits = x.view(word, x.lanes)
    # A whole number in the low bits of 2^places is that much more than 2^places.
    exponent = (bits >> places | (bias + places) << places).view(x.element, x.lanes)
    fraction = (bits & (1 << places) - 1 | bias << places).view(x.element, x.lanes) - 1.0
    y = (exponent - (2.0**places + bias) + _horner(fraction, _LOG)) * p
    y = y.max(2.0 - bias).min(bias - 2.0)
    shifted = y + 1.5 * 2.0**places
    rest = _horner(y - (shifted - 1.5 * 2.0**places), _EXP)
    return (rest.view(word, x.lanes) + (shifted.view(word, x.lanes) << places)).view(
        x.element, x.lanes
    )
