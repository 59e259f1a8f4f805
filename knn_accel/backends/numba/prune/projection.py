"""Projecting points on the few directions in which the rows vary most, to bound distances below.

A point's *projection* is its coordinates in those directions, and its *lead* the first LEAD of
them. Let a and b be framed points, with values clipped to ±CLIP and a zero vector under cosine at
the origin. Neither change moves two points apart, so ‖a − b‖ ≤ level, but for the exact formula's
underflow.

A computed basis W is not quite orthonormal. It is divided by a bound on its spectral norm, which is
the root of the largest absolute row sum of WᵀW. Then ‖Wᵀa − Wᵀb‖ ≤ ‖a − b‖ for any W at all.

In float32, each of the m coordinates of Wᵀa errs by under (d + 2)u‖a‖, by Cauchy–Schwarz, as no
column of W is longer than 1. So the computed projection is within c‖a‖ of the true one, for
c = √m·(d + 2)·u·1.125 + ROUNDING. As ‖b‖ ≤ ‖a‖ + level,

    distance between the computed projections  ≤  (1 + c)·level + 2c‖a‖,

and the same holds for leads. Only the query's norm enters, so rows need store no error.
"""

import math
import operator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from knn_accel.arrays import Array, ceil_div, spans
from knn_accel.backends.frame import Frame
from knn_accel.threads import for_each_span, task_size

from ..exact.reading import Table, padded_width, read
from ..jit import caller, helper, kernel, routine
from ..jit.array_types import Float32_2D, Float32_3D, Float64_1D, Float64_2D, Int64_1D
from ..jit.signatures import Out
from ..jit.simd import F32, F64, Code, Value, Variable
from ..screen.bounds import ROUNDING, TINY
from ..screen.tiles import Tile
from .row_copies import CLIP

LEAD = 16
# Points are projected this many values at a time, within the L2 cache.
CHUNK_VALUES = 2**15
LANES = 8
# A task projects at least this many values, and a row costs as much as this many more.
TASK_VALUES, ROW_OVERHEAD = 2**19, 64
# Fewer multiplications than this are done sooner than another thread wakes up.
TASK_PRODUCTS = 2**22
# Every direction is given this share of the variance, so that a flat sample has independent ones.
EVEN_VARIANCE = 2.0**-22
# This share of a Gram matrix's trace is added to its diagonal, so that rounding leaves it positive.
RIDGE = 2.0**-40


class Projector(NamedTuple):
    basis: Float32_3D
    """[panel][feature][column], with the projection's columns first and then the lead's."""
    centre: Float64_1D
    scale: float
    length: int
    error: float
    """c above."""
    underflow: float
    multiply: int

    def extra_reach(self, norms: Array) -> Array:
        """What queries of these framed norms must add to (1 + `error`) · level."""
        return 2 * self.error * norms + (1 + self.error) * (math.sqrt(self.underflow) + TINY)


def product(left: Array, right: Array, threads: int) -> Array:
    """A matrix product on our own threads. BLAS's would go on spinning, and slow the search."""
    result = np.empty((len(left), right.shape[1]), np.result_type(left, right))

    def fill(span: slice) -> None:
        with np.errstate(all="ignore"):  # Apple's BLAS raises false flags
            np.matmul(left[span], right, out=result[span])

    size = max(ceil_div(len(left), threads), TASK_PRODUCTS // right.size)
    for_each_span(fill, len(left), size, threads)
    return result


def _orthonormal(columns: Array, threads: int) -> Array:
    """About orthonormal columns of the same span, by Cholesky's QR, which is mostly products."""
    wide = columns.astype(np.float64)
    gram = product(wide.T, wide, threads)
    gram[np.diag_indices(len(gram))] += RIDGE * gram.trace()
    inverse = lapack.dtrtri(np.linalg.cholesky(gram), lower=True)[0]
    return product(wide, inverse.T, threads).astype(columns.dtype)


def principal_directions(sample: Array, count: int, threads: int) -> Array:
    """About the `count` directions in which a sample varies most, as columns, widest first."""
    norms = np.sqrt(np.einsum("ij,ij->i", sample, sample))[:, None] + np.float32(TINY)
    sample = sample * np.minimum(1, 3 * np.median(norms) / norms)  # outliers count for little
    sample -= sample.mean(axis=0)
    features = sample.shape[1]
    covariance = product(sample.T, sample, threads)
    covariance /= covariance.trace() or 1
    covariance[np.diag_indices(features)] += EVEN_VARIANCE
    if count < features:  # subspace iteration, as a full decomposition takes cubic time
        span = np.random.default_rng(0).standard_normal((features, count), np.float32)
        for _ in range(2):
            span = _orthonormal(product(covariance, span, threads), threads)
        span = _orthonormal(span, threads)  # the ridge has shortened the narrowest directions
    else:
        span = np.eye(features, dtype=np.float32)
    inside = product(span.T, product(covariance, span, threads), threads)
    axes = eigh(inside, driver="evd")[1]
    return product(span, axes[:, ::-1].copy(), threads).astype(np.float64)


def _shrunk(columns: Array, threads: int) -> Array:
    """Float32 columns whose spectral norm is at most 1."""
    columns = columns / math.sqrt(np.einsum("ij,ij->j", columns, columns).max())
    norm = math.sqrt(abs(product(columns.T, columns, threads)).sum(axis=1).max())
    # Rounding to float32 moves each column by u, and so the norm by at most √m·u.
    return (columns / (norm * (1 + math.sqrt(columns.shape[1]) * ROUNDING))).astype(np.float32)


def relative_error(features: int, length: int) -> float:
    return math.sqrt(length) * (features + 2) * 2.0**-24 * 1.125 + ROUNDING


def _turn(length: int) -> Array:
    """An orthogonal matrix that spreads each coordinate over all: a cosine transform."""
    middles = np.arange(length) + 0.5
    return np.cos(np.outer(middles, middles) * (math.pi / length)) * math.sqrt(2 / length)


def new_projection(directions: Array, frame: Frame, tile: Tile, threads: int) -> Projector:
    """The projection is turned, which evens out its coordinates and so suits int8."""
    features, length = directions.shape
    turn = _turn(length)
    columns = -(-(length + LEAD) // tile.panel_rows) * tile.panel_rows
    basis = np.zeros((padded_width(features), columns), np.float32)
    basis[:features, :length] = _shrunk(product(directions, turn, threads), threads)
    basis[:features, length : length + min(length, LEAD)] = _shrunk(directions[:, :LEAD], threads)
    return Projector(
        np.ascontiguousarray(basis.reshape(len(basis), -1, tile.panel_rows).transpose(1, 0, 2)),
        np.pad(frame.centre, (0, len(basis) - features)),
        frame.scale,
        length,
        relative_error(features, length),
        frame.underflow,
        routine(multiply, tile),
    )


def multiply(
    code: Code,
    tile: Tile,
    points: Value,
    count: Value,
    width: Value,
    centre: Value,
    scale: Value,
    basis: Value,
    panels: Value,
    floats: Value,
    out: Value,
    norms: Value,
) -> None:
    """Routine: frame `points` into `floats`, and multiply those by the basis."""
    with code.loop(count) as i:
        squares = Variable(code.constant(0.0, F64, LANES))
        with code.loop(width, LANES) as j:
            values = (points.pointer(F64) + i * width + j).load(LANES)
            values = values.where(values.equals(values), 0.0)
            values = (values - (centre.pointer(F64) + j).load(LANES)) * scale.view(F64)
            values = values.max(-CLIP).min(CLIP)
            squares.value = values.times_plus(values, squares.value)
            (floats.pointer(F32) + i * width + j).store(values.convert("fptrunc", F32))
        (norms.pointer(F64) + i).store(squares.value.fold(operator.add).math("sqrt"))
    zero = code.constant(0.0, F32, tile.lanes)
    with code.loop(panels) as panel, code.loop(count, tile.height) as first:
        members = [(first + member).min(count - 1) for member in range(tile.height)]
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in members]
        with code.loop(width) as j:
            columns = basis.pointer(F32) + (panel * width + j) * tile.panel_rows
            weights = columns.load_all(tile.vectors, tile.lanes)
            for i, line in zip(members, sums, strict=True):
                value = (floats.pointer(F32) + i * width + j).load()
                for total, weight in zip(line, weights, strict=True):
                    total.value = weight.times_plus(value, total.value)
        for i, line in zip(members, sums, strict=True):
            place = out.pointer(F32) + (i * panels + panel) * tile.panel_rows
            place.store_all([total.value for total in line])


_call_multiply = caller(multiply)


@kernel
def _project(
    projector: Projector,
    points: Float64_2D,
    floats: Out[Float32_2D],
    out: Out[Float32_2D],
    norms: Out[Float64_1D],
) -> None:
    source = (points, len(points), points.shape[1], projector.centre, projector.scale)
    basis = (projector.basis, len(projector.basis))
    _call_multiply(projector.multiply, (*source, *basis, floats, out, norms))


_project_points = helper(_project.function)


@kernel
def _project_rows(
    projector: Projector,
    table: Table,
    chosen: Int64_1D,
    room: tuple[Out[Float64_2D], Out[Float32_2D], Out[Float32_2D], Out[Float64_1D]],
    projections: Out[Float32_2D],
    leads: Out[Float32_2D],
) -> None:
    (points, floats, out, norms), done = room, 0
    while done < len(chosen):
        count = read(table, chosen[done:], points)
        _project_points(projector, points[:count], floats, out, norms)
        for line in out[:count]:
            for j in range(projector.length):
                projections[done, j] = line[j]
            for j in range(LEAD):
                leads[done, j] = line[projector.length + j]
            done += 1


def chunk_points(width: int) -> int:
    return (CHUNK_VALUES // (6 * width) + 1) * 6


def project(projector: Projector, points: Array) -> tuple[Array, Array, Array]:
    """The points' projections, leads and framed norms."""
    (panels, width, columns), length = projector.basis.shape, projector.length
    out, norms = np.empty((len(points), panels * columns), np.float32), np.empty(len(points))
    floats = np.empty((min(len(points), chunk_points(width)), width), np.float32)
    for span in spans(len(points), len(floats)):
        _project(projector, points[span], floats, out[span], norms[span])
    return out[:, :length], np.ascontiguousarray(out[:, length : length + LEAD]), norms


def leads_only(projector: Projector) -> Projector:
    """A projector that gives the same leads, and spends little on projections."""
    first, length = divmod(projector.length, projector.basis.shape[2])
    return projector._replace(basis=projector.basis[first:], length=length)


def project_rows(
    projector: Projector, table: Table, chosen: Array, threads: int
) -> tuple[Array, Array]:
    """The projections and leads of some rows."""
    panels, width, columns = projector.basis.shape
    projections = np.empty((len(chosen), projector.length), np.float32)
    leads = np.empty((len(chosen), LEAD), np.float32)

    def fill(span: slice) -> None:
        count = min(span.stop - span.start, chunk_points(width))
        points, floats = np.empty((count, width)), np.empty((count, width), np.float32)
        room = points, floats, np.empty((count, panels * columns), np.float32), np.empty(count)
        _project_rows(projector, table, chosen[span], room, projections[span], leads[span])

    size = task_size(len(chosen), task_rows(width), threads)
    for_each_span(fill, len(chosen), size, threads)
    return projections, leads


def task_rows(width: int) -> int:
    """The fewest rows whose projections repay a task."""
    return TASK_VALUES // (width + ROW_OVERHEAD) + 1
