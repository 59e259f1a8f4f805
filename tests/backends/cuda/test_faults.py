"""The emulator and the stand-in catch the faults that they are there to catch."""

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends.cuda import programs
from knn_accel.backends.portable import screen as portable
from knn_accel.index import dispatch
from tests import oracle
from tests.helpers import assert_same, normal

from .emulator import KernelFault
from .searches import assert_fused_is_exact, rechecks
from .test_bounds import excluded, portable_bounds, truncating_rows

BARRIER = "__syncthreads();  // this stage has arrived"
FRAGMENT = "left[i], right.x, right.y"


@pytest.fixture
def backend_with(emulated):
    """The backend, after one edit to the kernels."""

    def edit(old, new):
        def edited(source):
            assert source.count(old) <= 1
            return source.replace(old, new)

        emulated.edit_source = edited
        return dispatch.load_backend("cuda")

    return edit


@pytest.mark.parametrize(
    ("metric", "old", "new"),
    [
        ("euclidean", BARRIER, "//"),
        ("euclidean", "await_copies<STAGES - 2>", "await_copies<STAGES - 1>"),
        ("euclidean", FRAGMENT, "left[i], right.x, right.z"),
        ("euclidean", "__syncthreads();  // this round's exchanges", "//"),
        ("euclidean", "__syncwarp();  // the slots are free", "//"),
        ("manhattan", "__syncthreads();  // the slabs are free", "//"),
    ],
    ids=["barrier", "wait", "fragment", "sort barrier", "hit barrier", "direct barrier"],
)
def test_a_broken_kernel_is_caught(backend_with, metric, old, new):
    def check(cuda):
        outcome = assert_fused_is_exact(cuda, normal(600, 200), normal(40, 200, seed=1), 70, metric)
        assert rechecks(outcome).mean() < 90  # garbage may also let every row through
        assert_fused_is_exact(cuda, normal(2000, 8), normal(40, 8, seed=1), 30, metric)

    check(backend_with(old, old))
    dispatch.load_backend.cache_clear()
    with pytest.raises(AssertionError):
        check(backend_with(old, new))


def far_from_the_centre():
    rows = normal(40, 1).astype(float) * 1e-4 + np.resize([-1, 1], (40, 1))
    return rows, rows[:9] + 1e-5


def sums_that_round_up():
    """Each small gap is just over half a unit in the last place of the sum."""
    row = np.r_[1, np.full(200, 1.01 * 2.0**-24)].astype(np.float32)
    return np.array([row, -row]), np.zeros((1, 201), np.float32)


def values_lost_to_underflow():
    """The last row and the query round to either side of float32's least value."""
    return np.r_[np.ones(9), -np.ones(9), 2.0**-148 * 0.51, 0][:, None], np.full(
        (1, 1), 2.0**-148 * 0.49
    )


def whole_numbers_that_round():
    return np.array([[2**25 + 1], [2**25], [-(2**25)], [-(2**25) - 1]]), np.zeros((1, 1), int)


def close_quotients():
    return np.arange(20_004) <= np.array([[20_003], [20_002], [20_001]]), np.eye(1, 20_004) > 0


# A metric, its p, the tables, and the edit that makes its bound too tight.
def sums_that_overflow():
    """Each square fits float32, and so does their mean."""
    rows = normal(40, 64)
    rows[::10] = 2.0**63
    return rows, rows[1:9]


TOO_TIGHT = {
    "holes": ("nan_euclidean", 2, far_from_the_centre(), "= 3 * 0x1p-24", "= 0x1p-27"),
    "overflow": ("nan_euclidean", 2, sums_that_overflow(), "SUM = 0x1p127", "SUM = 0x1p200"),
    "rounding": (
        *("euclidean", 2, (normal(99, 1), normal(99, 1) * 1.0001)),
        *("sqrt(loss) * (1", "0.25 * sqrt(loss) * (1"),
    ),
    "accumulation": (
        *("euclidean", 2, (truncating_rows(),) * 2),
        *("FEATURE = 0x1p-22", "FEATURE = 0x1p-30"),
    ),
    "gaps": ("manhattan", 2, far_from_the_centre(), "= 3 * 0x1p-24", "= 0x1p-27"),
    "sums": ("manhattan", 2, sums_that_round_up(), "SUM_ERROR = 0x1p-23", "SUM_ERROR = 0x1p-25"),
    "underflow": ("manhattan", 2, values_lost_to_underflow(), "SLACK = 0x1p-60", "SLACK = 0"),
    "logarithms": (
        *("minkowski", 1.5, (normal(99, 1), normal(99, 1) * np.float32(1 + 1e-6))),
        *("ERROR = 0x1p-13", "ERROR = 0"),
    ),
    "whole ties": ("manhattan", 2, whole_numbers_that_round(), "= 0x1p24", "= 0x1p26"),
    "quotient ties": ("jaccard", 2, close_quotients(), "BITS = 1 << 12", "BITS = 1 << 15"),
}


@pytest.mark.parametrize("name", TOO_TIGHT)
def test_a_bound_made_too_tight_is_broken(backend_with, name):
    metric, p, tables, old, new = TOO_TIGHT[name]
    assert not excluded(backend_with(old, old), *tables, metric, p)
    dispatch.load_backend.cache_clear()
    assert excluded(backend_with(old, new), *tables, metric, p)


def test_the_float32_bound_does_not_survive_tf32(emulated):
    emulated.tf32, cuda = True, dispatch.load_backend("cuda")
    lowers, levels, _ = portable_bounds(
        cuda, normal(50, 4), normal(9, 4), "euclidean", portable.FLOAT32
    )
    assert (lowers > levels).any()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [(FRAGMENT, "left[i], right.x, right.z", "(differ|too many rows)"), (BARRIER, "?", "failed")],
    ids=["wrong answer", "compile error"],
)
def test_a_failed_self_test_warns_once_and_takes_the_portable_path(
    emulated, backend_with, old, new, reason
):
    cuda, rows = backend_with(old, new), normal(900, 40)
    with pytest.warns(RuntimeWarning, match=f"{reason}.*Using the portable path") as warned:
        models = [KNN(metric=name, backend="cuda").fit(rows) for name in ("euclidean", "cosine")]
    assert len(warned) == 1
    assert "portable path (the fused path failed" in cuda.describe()
    emulated.launches.clear()
    assert_same(models[1].kneighbors(rows[:9]), oracle.kneighbors(rows, rows[:9], 10, "cosine"))
    assert models[0].set_params(k=1).fit(rows, np.arange(900)).predict(rows[:2]).tolist() == [0, 1]
    assert not emulated.launches


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xp: {1: 2.0}, "count is long long, but got float"),
        (lambda xp: {1: np.int32(2)}, "count is long long, but got int32"),
        (lambda xp: {0: xp.zeros((2, 3), np.int32)}, "got an array of int32"),
        (lambda xp: {0: np.zeros((2, 3), np.int64)}, "contiguous device array"),
        (lambda xp: {0: xp.zeros((3, 2), np.int64).T}, "contiguous device array"),
    ],
)
def test_wrong_kernel_arguments_are_refused(emulated, change, message):
    cuda = dispatch.load_backend("cuda")
    arguments = dict(enumerate([cuda.xp.zeros((2, 3), np.int64), 6, None, 4])) | change(cuda.xp)
    with pytest.raises(KernelFault, match=message):
        cuda.gpu.launch_threads(programs.LISTS, "renumber", 6, *arguments.values())


def test_a_write_beyond_an_array_is_noticed(backend_with):
    cuda = backend_with("entries[i] = by_position", "entries[i + 1] = by_position")
    entries = cuda.xp.zeros(1, np.int64)
    with pytest.raises(KernelFault, match="wrote outside"):
        cuda.gpu.launch_threads(programs.LISTS, "renumber", 1, entries, 1, None, 4)
