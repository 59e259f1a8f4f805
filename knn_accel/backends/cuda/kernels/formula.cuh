// The contract's float64 formula for the metric's PRIMITIVE. The compiler may fuse a * b + c, but
// never the __d*_rn functions.

// As in metrics.py.
enum Primitive { SQUARES, ABSOLUTES, MAXIMUM, PRODUCTS, POWERS, UNEQUAL, BITS, SETS, SHARED_SQUARES };
static_assert(PRIMITIVE >= SQUARES && PRIMITIVE <= SHARED_SQUARES, "`term` lacks this primitive");
constexpr long long MOST_BITS = 1 << 26;
constexpr bool HAS_PRODUCT_FORM = PRIMITIVE == SQUARES || PRIMITIVE == PRODUCTS;
constexpr bool OF_BITS = PRIMITIVE == BITS || PRIMITIVE == SETS;
constexpr bool COUNTS = OF_BITS || PRIMITIVE == UNEQUAL;
constexpr bool HAS_HOLES = PRIMITIVE == SHARED_SQUARES;
constexpr double UNRELATED = 0x1.FFFFFFFFFFFFFp1023;

enum Kind { F32, F64, F16, U8, I8, U16, I16, U32, I32, U64, I64 };  // as in records.py

constexpr int PARTIAL_SUMS = 8;
// Exceeds the relative error of any float64 sum of 2¹⁹ terms, the exact formula's included.
constexpr double FLOAT64_SLACK = 0x1p-30;

// The metric's parameters, and the frame in which a screen works (see frame.py).
struct Geometry {
  double p;
  long long whole_power;
  const double* centre;
  double scale;
  double underflow;
};

__device__ inline double infinity() { return __longlong_as_double(0x7FF0000000000000LL); }

template <typename Value>
__device__ inline Value load(const char* address) {
  return *reinterpret_cast<const Value*>(address);
}

__device__ inline const char* address_of(const DeviceTable& table, long long point, long long feature) {
  return table.values + point * table.point_bytes + feature * table.feature_bytes;
}

__device__ inline double stored_value(const DeviceTable& table, long long point, long long feature) {
  const char* address = address_of(table, point, feature);
  if (table.kind == F32) return widen(load<float>(address));
  switch (table.kind) {
    case F64: return load<double>(address);
    case F16: return widen(half_value(load<unsigned short>(address)));
    case U8: return load<unsigned char>(address);
    case I8: return load<signed char>(address);
    case U16: return load<unsigned short>(address);
    case I16: return load<short>(address);
    case U32: return load<unsigned>(address);
    case I32: return load<int>(address);
    case U64: return static_cast<double>(load<unsigned long long>(address));
    default: return static_cast<double>(load<long long>(address));
  }
}

// The value that the formula sees. Under cosine, a zero vector's values are NaN.
__device__ inline double value(const DeviceTable& table, long long point, long long feature) {
  const double stored = stored_value(table, point, feature);
  if (PRIMITIVE == SETS && !PACKED) return stored != 0;
  if (PRIMITIVE != SQUARES || !table.units) return stored;
  return __ddiv_rn(__dmul_rn(stored, table.units[2 * point]), table.units[2 * point + 1]);
}

// To the direct screen, a zero vector under cosine is the origin, which is nearer to every point.
__device__ inline double centred(const Geometry& geometry, double number, long long feature) {
  return (HAS_HOLES || number == number ? number : 0) - (geometry.centre ? geometry.centre[feature] : 0);
}

// Not inlined, as pow is long.
__device__ __noinline__ double power(double gap, double p, long long whole_power) {
  if (!whole_power) return pow(gap, p);
  double result = gap;
  for (int bit = 62 - __clzll(whole_power); bit >= 0; --bit) {
    result = __dmul_rn(result, result);
    if (whole_power >> bit & 1) result = __dmul_rn(result, gap);
  }
  return result;
}

__device__ inline double term(const Geometry& geometry, double query, double row) {
  if (PRIMITIVE == PRODUCTS) return __dmul_rn(query, row);
  if (PRIMITIVE == UNEQUAL) return query != row;
  if (OF_BITS) {
    const int left = static_cast<int>(query), right = static_cast<int>(row);
    return __popc(left ^ right) + (PRIMITIVE == SETS ? __popc(left | right) * MOST_BITS : 0);
  }
  const double gap = fabs(__dsub_rn(query, row));
  if (PRIMITIVE == SQUARES) return __dmul_rn(gap, gap);
  if (HAS_HOLES) return gap == gap ? __dmul_rn(gap, gap) : 0;
  return PRIMITIVE == POWERS ? power(gap, geometry.p, geometry.whole_power) : gap;
}

__device__ inline double combine(double left, double right) {
  // fmax, with its care for NaN, takes half as many instructions again.
  return PRIMITIVE == MAXIMUM ? (left > right ? left : right) : __dadd_rn(left, right);
}

// Eight adjacent lanes each hold one partial sum. All get ((s0+s1)+(s2+s3))+((s4+s5)+(s6+s7)).
__device__ inline double combine_lanes(double partial) {
  for (int gap = 1; gap < PARTIAL_SUMS; gap *= 2) {
    partial = combine(partial, __shfl_xor_sync(WHOLE_WARP, partial, gap));
  }
  return partial;
}

// Eight adjacent lanes measure one pair, or idle if `row` is negative. The whole warp must call
// this.
__device__ inline double exact_rdist(const Geometry& geometry, const DeviceTable& queries, int query,
                                    const DeviceTable& rows, int row) {
  const long long features = row < 0 ? 0 : rows.features;
  double partial = 0, shared = 0;
  for (long long j = threadIdx.x % PARTIAL_SUMS; j < features; j += PARTIAL_SUMS) {
    const double left = value(queries, query, j), right = value(rows, row, j);
    partial = combine(partial, term(geometry, left, right));
    if (PRIMITIVE == SQUARES && rows.units && left != 0 && right != 0) shared = 1;
    if (HAS_HOLES) shared += left == left && right == right;
  }
  const double total = combine_lanes(partial);
  if (PRIMITIVE == PRODUCTS) return __dsub_rn(0.0, total);
  if (PRIMITIVE == SETS) {
    const long long both = static_cast<long long>(total);
    return both ? __ddiv_rn(both % MOST_BITS, both / MOST_BITS) : 0;
  }
  if (HAS_HOLES) {
    const double columns = combine_lanes(shared);
    return columns ? __dmul_rn(total, __ddiv_rn(rows.features, columns)) : UNRELATED;
  }
  if (PRIMITIVE != SQUARES || !rows.units) return total;
  const bool shares_a_column = combine_lanes(shared) != 0;
  return total != total || !shares_a_column ? 1.0 : fmin(__dmul_rn(total, 0.5), 2.0);
}
