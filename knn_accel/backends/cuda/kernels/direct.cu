// The screen for metrics with no matrix product: every term of every pair, in float64.
//
// The terms are the exact formula's own, but go into one sum instead of eight, which leaves
// registers for 16 pairs a thread. They are not negative and additions do not underflow, so each
// order is within a factor (1 ± 2⁻⁵³)ᵈ of the true sum of d terms. The screened sum is therefore at
// most rank · (1 + d · 2⁻⁵¹). A key is the upper half of a sum's bits, which rises with it.

constexpr int SIDE = 16;   // a block is SIDE by SIDE threads
constexpr int REACH = 4;   // and a thread takes REACH queries by REACH rows
constexpr int DEPTH = 16;  // features in shared memory at a time: one for each thread of a line
constexpr int SPAN = SIDE * REACH;

struct Slab {
  double values[DEPTH][SPAN + 1];  // the odd length spreads a point's features over the banks
};

__device__ inline unsigned key_of_sum(double sum) {
  return static_cast<unsigned>(__double_as_longlong(sum) >> 32) + 1;  // never UNSCREENED_KEY
}

__device__ inline unsigned key_limit(const Geometry&, const Table& rows, const Packed&, int,
                                     double rank) {
  return key_of_sum(rank * (1 + rows.features * 0x1p-51));
}

// Points and features beyond the table are zero, and a gap of zero adds nothing.
__device__ inline void fill(Slab& slab, const Table& table, const int (&points)[REACH],
                            long long first_feature) {
  const int line = threadIdx.x / SIDE, depth = threadIdx.x % SIDE;
#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    const bool real = points[i] >= 0 && first_feature + depth < table.features;
    slab.values[depth][i * SIDE + line] = real ? value(table, points[i], first_feature + depth) : 0;
  }
}

__device__ inline void locate(int (&points)[REACH], const Table& table, int first) {
#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    const int position = first + i * SIDE + threadIdx.x / SIDE;
    points[i] = position < table.points ? index_at(table, position) : -1;
  }
}

// The grid and the two passes are those of screen.cu.
template <bool SAMPLING>
__device__ inline void screen(const Geometry& geometry, const Table& queries, const Table& rows,
                              const Shortlists& lists, int count) {
  Slab* const slabs = reinterpret_cast<Slab*>(shared_memory());
  const int line = threadIdx.x / SIDE, column = threadIdx.x % SIDE;
  int own[REACH], best[REACH];
  unsigned limits[REACH];
  locate(own, queries, blockIdx.x * SPAN);
#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    limits[i] = own[i] < 0 ? 0 : SAMPLING ? ~0u : lists.limits[own[i]];
    best[i] = 0;
  }

  for (int first_row = blockIdx.y * SPAN; first_row < count; first_row += gridDim.y * SPAN) {
    int loaded[REACH];
    locate(loaded, rows, first_row);
    double sums[REACH][REACH] = {};
    for (long long first_feature = 0; first_feature < rows.features; first_feature += DEPTH) {
      __syncthreads();  // the slabs are free
      fill(slabs[0], queries, own, first_feature);
      fill(slabs[1], rows, loaded, first_feature);
      __syncthreads();  // the slabs are full
#pragma unroll 2
      for (int depth = 0; depth < DEPTH; ++depth) {
#pragma unroll
        for (int pair = 0; pair < REACH * REACH; ++pair) {
          const int i = pair / REACH, j = pair % REACH;
          const double query = slabs[0].values[depth][i * SIDE + line];
          const double row = slabs[1].values[depth][j * SIDE + column];
          sums[i][j] = combine(sums[i][j], term(geometry, query, row));
        }
      }
    }
#pragma unroll
    for (int pair = 0; pair < REACH * REACH; ++pair) {
      const int i = pair / REACH, j = pair % REACH;
      const Candidate candidate = {key_of_sum(sums[i][j]), first_row + j * SIDE + column};
      if (candidate.key > limits[i] || candidate.position >= count) continue;
      if (SAMPLING) {
        limits[i] = candidate.key, best[i] = candidate.position;
      } else if (!append(lists, own[i], candidate)) {
        limits[i] = 0;  // the list is lost, so spare its counter
      }
    }
  }

#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    if (SAMPLING && own[i] >= 0) append(lists, own[i], {limits[i], best[i]});
  }
}

extern "C" __global__ void __launch_bounds__(SIDE * SIDE, 1)
sample_pass(Geometry geometry, Table queries, Table rows, Shortlists lists, long long count) {
  screen<true>(geometry, queries, rows, lists, static_cast<int>(count));
}

extern "C" __global__ void __launch_bounds__(SIDE * SIDE, 1)
full_pass(Geometry geometry, Table queries, Table rows, Shortlists lists, long long count) {
  screen<false>(geometry, queries, rows, lists, static_cast<int>(count));
}
