// The bound that makes the direct screen safe. As in pack.cu, only one side needs proof.
//
// The screen adds the POWER-th powers of the gaps between framed points (the p-th if POWER is 0),
// or takes the largest gap if BY_MAXIMUM. Let N be that result, after its root if the power is
// above 1. N obeys the triangle inequality, and the largest gap is at most the p-th root of a sum
// of powers.
//
// With u = 2⁻²⁴, a framed value v becomes a float32 within (u + 2⁻⁵³)|v| + 2⁻⁶⁶ of it. The first
// part vanishes for a narrow dtype that is not centred, and the second covers a subnormal that is
// flushed and then scaled by up to 2⁶⁰. Clamping widens no gap. For a query's value a and a row's
// value b,
// |b| ≤ |a| + g, where g is their true gap. So the computed gap is at most
//
//     (1 + 3u)g + s,   where s = 3u|a| + 2⁻⁶⁰.
//
// Hence N(computed gaps) ≤ (1 + 3u)N(g) + N(s). N(s) is the query's *slack*: it needs nothing of
// the row, so an outlier loosens no bound but its own. A power up to 16 and a sum of d terms round
// under d + 16 times, each by u at most, and underflow only lowers them. Powers by logarithm have
// |log₂| ≤ 128, so their exponents err by under p · 2⁻¹⁵ + 2⁻¹⁷.
//
// Holes. The key is the mean square of the gaps in the columns that both points have, and rdist / d
// is the true one. The root of a mean square is a norm, and is at most the largest entry. So the
// same holds for it, with the largest s as the slack, and one more rounding. A sum that overflows
// says nothing of its mean, so there is no limit that d such terms could overflow.
//
// Ties. If a pair whose rdist is below r is certain to have a key below that of r, a limit can name
// the last index that may tie, and a mass of ties costs nothing. That is so for a count, which the
// screen never overstates. It is so for whole numbers while they and their sum stay below 2²⁴, as
// nothing is then rounded. And it is so for a quotient of counts up to 2¹², as two of those differ
// by more than float32's spacing below 1. No other quotient of counts below 2¹⁶ rounds to 0 or to
// 1.

constexpr double GAP_ERROR = 3 * 0x1p-24;
constexpr double LEAST_SLACK = 0x1p-60;
constexpr double SUM_ERROR = 0x1p-23;  // for each rounding, with room for their products
constexpr double LOGARITHM_ERROR = 0x1p-13;
constexpr double EXACT_BELOW = 0x1p24;
constexpr double SAFE_SUM = 0x1p127;
constexpr int MOST_TIED_BITS = 1 << 12;

__device__ inline double screen_power(const Geometry& geometry, double gap) {
  return POWER == 1 ? gap : POWER == 2 ? gap * gap : power(gap, geometry.p, POWER);
}

__device__ inline double root(const Geometry& geometry, double sum) {
  if (PRIMITIVE == SQUARES || HAS_HOLES) return sqrt(sum);
  return PRIMITIVE == POWERS && geometry.p > 1 ? power(sum, 1 / geometry.p, 0) : sum;
}

__device__ inline bool is_narrow(const Geometry& geometry, const DeviceTable& table) {
  return !geometry.centre && !table.units && table.kind != F64 && table.kind <= I16;
}

// A query's sizes are its slack, and its largest centred value or infinity if any is not whole.
extern "C" __global__ void measure_gaps(Geometry geometry, DeviceTable queries, DeviceTable rows,
                                        double* sizes) {
  if (COUNTS || PRIMITIVE == PRODUCTS) return;
  const long long query = point_of_lanes(), features = query < queries.points ? queries.features : 0;
  const double error = is_narrow(geometry, queries) && is_narrow(geometry, rows) ? 0 : GAP_ERROR;
  double slack = 0, peak = 0;
  const auto include = [&](double more_slack, double other_peak) {
    slack = BY_MAXIMUM || HAS_HOLES ? fmax(slack, more_slack) : slack + more_slack;  // fmax skips NaN
    peak = fmax(peak, other_peak);
  };
  for (long long j = threadIdx.x % PARTIAL_SUMS; j < features; j += PARTIAL_SUMS) {
    const double number = value(queries, query, j), size = fabs(centred(geometry, number, j));
    include(screen_power(geometry, error * size * geometry.scale + LEAST_SLACK),
            number == rint(number) ? size : infinity());
  }
  for (int gap = 1; gap < PARTIAL_SUMS; gap *= 2) {
    const double more_slack = __shfl_xor_sync(WHOLE_WARP, slack, gap);
    include(more_slack, __shfl_xor_sync(WHOLE_WARP, peak, gap));
  }
  if (features && threadIdx.x % PARTIAL_SUMS == 0) {
    sizes[2 * query] = BY_MAXIMUM ? slack : root(geometry, slack), sizes[2 * query + 1] = peak;
  }
}

__device__ inline Candidate direct_limit(const Geometry& geometry, const DeviceTable& rows,
                                         const Packed& queries, int query, double rdist, int index) {
  if (COUNTS) {
    const bool few = rows.features * (PACKED ? 8 : 1) <= MOST_TIED_BITS;
    const bool strict = PRIMITIVE != SETS || few || rdist == 0 || rdist == 1;
    return candidate_of(key_of_sum(static_cast<float>(rdist)), strict ? index : NO_POSITION);
  }
  const double slack = queries.sizes[2 * query], peak = queries.sizes[2 * query + 1];
  if (HAS_HOLES && rdist >= UNRELATED) return candidate_of(UNRELATED_KEY, index);
  const double total = HAS_HOLES ? rdist / rows.features : rdist * (rows.units ? 2 : 1);
  const double unit = screen_power(geometry, geometry.scale);
  const bool own_terms = POWER && !HAS_HOLES && BY_MAXIMUM == (PRIMITIVE == MAXIMUM);
  if (own_terms && rows.whole && peak + total < EXACT_BELOW && 0x1p-100 < unit && unit < 0x1p100) {
    return candidate_of(key_of_sum(static_cast<float>(total * unit)), index);
  }
  const bool rooted = PRIMITIVE != POWERS || geometry.p > 1;
  // Each of the exact formula's terms may have lost a few of the smallest float64.
  const double reach =
      root(geometry, total + rows.features * 0x1p-1070) * (rooted ? geometry.scale : unit);
  const double widest = (reach * (1 + GAP_ERROR) + slack) * (1 + FLOAT64_SLACK);
  double sum = (rooted ? screen_power(geometry, widest) : widest);
  if (!BY_MAXIMUM) sum *= 1 + (rows.features + 16) * SUM_ERROR;
  if (!POWER) sum *= 1 + (geometry.p + 1) * LOGARITHM_ERROR;
  if (HAS_HOLES && sum * rows.features > SAFE_SUM) sum = infinity();
  // Rounding is monotonic, even to infinity, so a sum within this is also within its rounding.
  return candidate_of(key_of_sum(static_cast<float>(sum)), NO_POSITION);
}
