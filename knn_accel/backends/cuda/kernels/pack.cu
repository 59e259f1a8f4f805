// Rounding points to fp16, and the bound that makes the tensor-core screen safe.
//
// Only one side needs proof: a pair's score must reach the cutoff of its own rdist. Limits on the
// k-th rdist come from exact rechecks, never from scores.
//
// Let a and b be a framed query and row, â and b̂ their roundings, A = ‖â‖², B = ‖b̂‖², and r_a and
// r_b upper bounds on ‖a − â‖ and ‖b − b̂‖. The level L is the exact formula's rdist in the frame's
// units. Tensor cores multiply exactly, but align each group of eight or more products and the
// running sum to the largest, keep at least 24 fraction bits of each, and truncate the total to 23.
// Eight features thus lose under 11 · 2⁻²⁴ of the magnitudes involved. With γ = 2⁻²² a feature,
// nearly three times that, a sum started at c errs by less than γ(‖â‖‖b̂‖ + |c|).
//
// Squared distances. With W = √L + r_a, the triangle inequality and 2xy ≤ ηx² + y²/η give
//
//     A + B − 2â·b̂ = ‖â − b̂‖² ≤ (W + r_b)² ≤ (1+η)W² + 2R,   where R = ½(1 + 1/η)r_b².
//
// So â·b̂ − ½B + R ≥ ½A − ½(1+η)W². Start the sum at base = −½B + R + 1.5γ(B + R). As
// ‖â‖‖b̂‖ ≤ ½A + ½B, it errs by less than ½γA + γ(1 + 1.5γ)(B + R). For γ ≤ ⅛ the last term of
// `base` exceeds the row's share by 0.3γ(B + R), which covers rounding B and `base`. Hence
//
//     score ≥ ½(1−γ)A − ½(1+η)W².
//
// Inner products. With N = ‖â‖ + r_a and spread = ‖b̂‖ + r_b/ρ, for any ρ ≤ 1,
//
//     a·b − â·b̂ + γ‖â‖‖b̂‖ ≤ r_a‖b̂‖ + N·r_b + γN‖b̂‖ ≤ m · spread,   where m = max(r_a, ρN) + γN.
//
// Start the sum at slope · spread with slope = (1 + 2γ)m. It loses γ of itself at most, and the
// 0.75γm · spread to spare covers its rounding and the exact formula's. Hence score ≥ −L.
//
// Every term is a row's own or a query's own, so an outlier loosens no bound but its own.

constexpr double ERROR_PER_FEATURE = 0x1p-22;  // γ for one feature
constexpr double TRADE = 0x1p-9;  // η, best where r_b/W is near it: in tight, far-apart clusters
constexpr double USUAL_RESIDUAL = 0x1p-12;  // ρ, about what rounding to fp16 takes from a norm
// Exceeds whatever float32 flushes to zero.
constexpr double FLOOR = 0x1p-100;

constexpr double LARGEST_HALF = 65504;
constexpr double SMALLEST_NORMAL_HALF = 0x1p-14;  // subnormals would void the model of alignment

// A query's two sizes.
struct Size {
  double squared_norm;
  double residual;  // infinite for a wild point
};

__device__ inline double accumulation_error(const Packed& packed) {
  return packed.steps * PANEL * ERROR_PER_FEATURE;
}

__device__ inline Candidate tensor_limit(const Geometry& geometry, const DeviceTable& rows,
                                         const Packed& queries, int query, double rdist) {
  const Size size = {queries.sizes[2 * query], queries.sizes[2 * query + 1]};
  const double level =
      rdist * (geometry.scale * geometry.scale) * (rows.units ? 2 : 1) + 2 * geometry.underflow;
  double cutoff = -level;
  if (PRIMITIVE == SQUARES) {
    const double reach = sqrt(level) * (1 + FLOAT64_SLACK) + size.residual;
    const double kept = 1 - accumulation_error(queries) - FLOAT64_SLACK;
    cutoff = 0.5 * (kept * size.squared_norm - (1 + TRADE) * reach * reach);
  }
  if (size.residual == infinity()) cutoff = -infinity();
  // Rounding is monotonic, so a score that reaches the cutoff also reaches its rounding.
  return candidate_of(key_of_score(fminf(static_cast<float>(cutoff - FLOOR), TAME_SCORE)), NO_POSITION);
}

__device__ inline double sum_over_quad(double part) {
  part += __shfl_xor_sync(WHOLE_WARP, part, 1);
  return part + __shfl_xor_sync(WHOLE_WARP, part, 2);
}

// One warp rounds one panel, padded with zeros. Each lane learns the sizes of its two points.
__device__ inline void pack_panel(const Geometry& geometry, const DeviceTable& table,
                                  const Packed& packed, long long panel, Size (&sizes)[2]) {
  const int lane = threadIdx.x % WARP;
  int points[2];
  bool zero_vector[2];
  double squares[2] = {0, 0}, losses[2] = {0, 0};
  for (int half = 0; half < 2; ++half) {
    const long long position = panel * PANEL + half * 8 + lane / QUAD;
    points[half] = position < table.points ? index_at(table, position) : -1;
    zero_vector[half] = points[half] >= 0 && table.units && table.units[2LL * points[half] + 1] == 0;
  }
  for (long long step = 0; step < packed.steps; ++step) {
    unsigned words[4] = {0, 0, 0, 0};
#pragma unroll
    for (int element = 0; element < 8; ++element) {
      const int word = element / 2, half = word % 2;
      const long long feature = step * PANEL + word / 2 * 8 + lane % QUAD * 2 + element % 2;
      if (points[half] < 0 || feature >= table.features) continue;
      const double raw = zero_vector[half] ? 0.0 : value(table, points[half], feature);
      const double framed = __dmul_rn(raw - geometry.centre[feature], geometry.scale);
      const bool tame = fabs(framed) <= LARGEST_HALF;
      const unsigned short bits =
          tame && fabs(framed) >= SMALLEST_NORMAL_HALF ? half_bits(static_cast<float>(framed)) : 0;
      const double rounded = half_value(bits);
      words[word] |= static_cast<unsigned>(bits) << element % 2 * 16;
      squares[half] += rounded * rounded;
      losses[half] += tame ? (framed - rounded) * (framed - rounded) : infinity();
    }
    packed.fragments[(panel * packed.steps + step) * WARP + lane] =
        packed.sizes ? make_uint4(words[0], words[1], words[2], words[3])
                     : make_uint4(words[0], words[2], words[1], words[3]);
  }
  for (int half = 0; half < 2; ++half) {
    const double square = sum_over_quad(squares[half]), loss = sum_over_quad(losses[half]);
    // Centring erred by 2⁻⁵³ of each value, and squares below 2⁻¹⁰⁷⁴ were lost.
    const double residual = sqrt(loss) * (1 + FLOAT64_SLACK) + sqrt(square) * 0x1p-52 + 0x1p-50;
    sizes[half] = {square, residual};
    if (zero_vector[half]) {  // a unit vector along an axis of its own, which only rows may share
      sizes[half].squared_norm += geometry.scale * geometry.scale;
      if (packed.sizes || geometry.scale > LARGEST_HALF) sizes[half].residual = infinity();
    }
  }
}

__device__ inline void set_row_terms(const DeviceTable& table, const Packed& rows, long long position,
                                     Size size) {
  double base = 0, spread = 0;
  if (size.residual == infinity()) {
    base = WILD_SCORE;
  } else if (PRIMITIVE == SQUARES) {
    const double allowance = 0.5 * (1 + 1 / TRADE) * size.residual * size.residual;
    const double error = 1.5 * accumulation_error(rows) * (size.squared_norm + allowance);
    base = -0.5 * size.squared_norm + allowance + error;
  } else {
    spread = sqrt(size.squared_norm) + size.residual / USUAL_RESIDUAL;
  }
  rows.terms[2 * position] = static_cast<float>(base);
  const bool copied = table.repeats && position < table.points;
  const unsigned repeats = copied ? min(table.repeats[index_at(table, position)], +MOST_REPEATS) : 0;
  const unsigned rounded = (__float_as_uint(static_cast<float>(spread)) + MOST_REPEATS) & ~MOST_REPEATS;
  rows.terms[2 * position + 1] = __uint_as_float(rounded | repeats);
}

__device__ inline void set_query_terms(const Packed& queries, long long position, Size size) {
  double slope = 0;
  if (PRIMITIVE == PRODUCTS && size.residual != infinity()) {
    const double error = accumulation_error(queries), norm = sqrt(size.squared_norm) + size.residual;
    slope = (1 + 2 * error) * (fmax(size.residual, USUAL_RESIDUAL * norm) + error * norm);
  }
  queries.terms[position] = static_cast<float>(slope);
  queries.sizes[2 * position] = size.squared_norm;
  queries.sizes[2 * position + 1] = size.residual;
}

// A warp for each panel of `packed`, which holds queries if it has sizes and rows if not.
extern "C" __global__ void pack(Geometry geometry, DeviceTable table, Packed packed) {
  const long long panel = (1LL * blockIdx.x * blockDim.x + threadIdx.x) / WARP;
  if (!HAS_PRODUCT_FORM || panel * PANEL >= packed.points) return;
  Size sizes[2];
  pack_panel(geometry, table, packed, panel, sizes);
  if (threadIdx.x % QUAD) return;
  for (int half = 0; half < 2; ++half) {
    const long long position = panel * PANEL + half * 8 + threadIdx.x % WARP / QUAD;
    if (packed.sizes) {
      set_query_terms(packed, position, sizes[half]);
    } else {
      set_row_terms(table, packed, position, sizes[half]);
    }
  }
}
