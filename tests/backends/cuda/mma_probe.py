"""Single mma instructions on known operands, to compare a card with the emulator."""

import numpy as np

from knn_accel.backends.cuda.programs import OPTIONS, Program

CASES = 96
# The first cases hold small integers, whose sums are exact, so that only the layout shows.
EXACT_CASES = 8
# pack.cu allows 2⁻²² a feature.
ALLOWANCE = 16 * 2.0**-22

KERNEL = """
#line 1 "probe"
extern "C" __global__ void probe(const uint4* left, const uint4* right, float* totals) {
  const int thread = blockIdx.x * WARP + threadIdx.x;
  float sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = totals[4 * thread + i];
  const uint4 a = left[thread], b = right[thread];
#if __CUDA_ARCH__ >= 800
  mma_16x8x16(sums, a, b.x, b.z);
#else
  mma_16x8x8(sums, a.x, a.y, b.x);
  mma_16x8x8(sums, a.z, a.w, b.z);
#endif
  for (int i = 0; i < 4; ++i) totals[4 * thread + i] = sums[i];
}
"""


def operands():
    """A and B as (case, point, feature) in fp16, and the starting sums as (case, 16, 8)."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 2, (2, CASES, 16, 16)) * 2.0 ** rng.integers(-12, 3, (2, CASES, 16, 16))
    c = rng.uniform(1, 2, (CASES, 16, 8)) * 2.0 ** rng.integers(-8, 12, (CASES, 16, 8))
    for each in (a, b, c):
        each[::2] *= rng.choice([-1, 1], each[::2].shape)  # the others' errors cannot cancel
        each[:EXACT_CASES] = rng.integers(-9, 10, each[:EXACT_CASES].shape)
    return a.astype(np.float16), b.astype(np.float16), c.astype(np.float32)


def run(xp, a, b, c):
    """C + A·Bᵀ for B's first eight points, with fragments laid out as common.cuh says."""

    def fragments(points):  # (case, high point, g, high feature, t, pair) to lane order
        ordered = points.reshape(-1, 2, 8, 2, 4, 2).transpose(0, 2, 4, 3, 1, 5)
        return xp.asarray(np.ascontiguousarray(ordered).view(np.uint32))

    totals = xp.asarray(c.reshape(-1, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).copy())
    module = xp.RawModule(code=Program(()).source() + KERNEL, options=OPTIONS)
    module.get_function("probe")((len(a),), (32,), (fragments(a), fragments(b), totals))
    return xp.asnumpy(totals).transpose(0, 3, 1, 2, 4).reshape(c.shape)


def share_of_allowance(a, b, c, d):
    """The largest error, as a share of what the bound allows. Raises if the layout is wrong."""
    a, b = a.astype(np.float64), b[:, :8].astype(np.float64).transpose(0, 2, 1)
    errors = abs(a @ b + c - d)
    if errors[:EXACT_CASES].any():
        raise AssertionError("mma's fragment layout is not the one that the kernels assume")
    return float((errors / (abs(a) @ abs(b) + abs(c))).max() / ALLOWANCE)
