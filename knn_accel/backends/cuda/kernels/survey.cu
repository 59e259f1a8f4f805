// What is learnt of a table before it is screened: its norms under cosine, which of its rows are
// copies, and whether it holds only whole numbers. Eight lanes read each point.

constexpr double SAFE_SQUARED_NORM = 0x1p500, RESCALE = 0x1p600;  // as in metrics.py

// The places of flags that start at zero. As in survey.py.
enum Finding { HAS_FRACTIONS, HAS_COPIES, HAS_COLLISIONS };

__device__ inline long long point_of_lanes() {
  return (1LL * blockIdx.x * blockDim.x + threadIdx.x) / PARTIAL_SUMS;
}

__device__ inline double squared_norm(const DeviceTable& table, long long point, double factor) {
  const long long features = point < table.points ? table.features : 0;
  double partial = 0;
  for (long long j = threadIdx.x % PARTIAL_SUMS; j < features; j += PARTIAL_SUMS) {
    const double scaled = __dmul_rn(stored_value(table, point, j), factor);
    partial = __dadd_rn(partial, __dmul_rn(scaled, scaled));
  }
  return combine_lanes(partial);
}

// Finds what `value` needs to normalise each point.
extern "C" __global__ void measure_units(DeviceTable table, double* units) {
  if (PRIMITIVE != SQUARES) return;
  const long long point = point_of_lanes();
  const double plain = squared_norm(table, point, 1);
  const double factor =
      plain > SAFE_SQUARED_NORM ? 1 / RESCALE : plain < 1 / SAFE_SQUARED_NORM ? RESCALE : 1;
  const double norm = sqrt(squared_norm(table, point, factor));
  if (point < table.points && threadIdx.x % PARTIAL_SUMS == 0) {
    units[2 * point] = factor;
    units[2 * point + 1] = norm;
  }
}

// Equal for values that no rdist tells apart, such as 0 and −0, or those of two zero vectors.
__device__ inline unsigned long long identity(double number) {
  return number == 0 ? 0 : number != number ? ~0ull : __double_as_longlong(number);
}

// A bijection under which each bit of the input reaches every bit of the output.
__device__ inline unsigned long long mixed(unsigned long long bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15ull;
  return bits ^ bits >> 32;
}

extern "C" __global__ void hash_rows(DeviceTable rows, long long* hashes, unsigned* findings) {
  const long long row = point_of_lanes(), features = row < rows.points ? rows.features : 0;
  unsigned long long hash = threadIdx.x % PARTIAL_SUMS;
  bool whole = true;
  for (long long j = threadIdx.x % PARTIAL_SUMS; j < features; j += PARTIAL_SUMS) {
    const double number = value(rows, row, j);
    hash = mixed(mixed(hash + 1) + identity(number));
    whole &= number == rint(number);
  }
  // The eight lanes' hashes are added in two parts, which float64 does exactly.
  double high = hash >> 32, low = static_cast<unsigned>(hash);
  for (int gap = 1; gap < PARTIAL_SUMS; gap *= 2) {
    high += __shfl_xor_sync(WHOLE_WARP, high, gap), low += __shfl_xor_sync(WHOLE_WARP, low, gap);
  }
  if (!whole && !findings[HAS_FRACTIONS]) findings[HAS_FRACTIONS] = 1;
  if (features && threadIdx.x % PARTIAL_SUMS == 0) {
    hashes[row] = (static_cast<unsigned long long>(high) << 32) + static_cast<long long>(low);
  }
}

// `order` sorts the rows by hash and then by index, so a row's repeats are its place in its run.
// They hold only if no two different rows share a hash, which is checked.
extern "C" __global__ void count_repeats(DeviceTable rows, const long long* hashes,
                                         const long long* order, unsigned* repeats,
                                         unsigned* findings) {
  const long long place = point_of_lanes();
  if (place >= rows.points) return;
  const long long row = order[place], hash = hashes[row];
  long long first = place;
  if (place && hashes[order[place - 1]] == hash) {
    for (long long before = -1; first - before > 1;) {
      const long long middle = (before + first) / 2;
      (hashes[order[middle]] == hash ? first : before) = middle;
    }
    for (long long j = threadIdx.x % PARTIAL_SUMS; j < rows.features; j += PARTIAL_SUMS) {
      if (identity(value(rows, row, j)) != identity(value(rows, order[first], j))) {
        findings[HAS_COLLISIONS] = 1;
      }
    }
    if (!findings[HAS_COPIES]) findings[HAS_COPIES] = 1;
  }
  if (threadIdx.x % PARTIAL_SUMS == 0) repeats[row] = static_cast<unsigned>(place - first);
}
