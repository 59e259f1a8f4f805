// The direct screen: every term of every pair, in float32. gaps.cu proves what its keys mean.
//
// A block takes SPAN queries (blockIdx.x) through every gridDim.y-th tile of SPAN rows, which it
// reads from the table itself. A *word* is a framed value, or 32 bits of a row of bits.

constexpr int SIDE = 16;   // a block is SIDE lines of SIDE threads
constexpr int REACH = 8;   // and a thread takes REACH queries by REACH rows
constexpr int DEPTH = 16;  // words of a point in shared memory at a time: one for each of a line
constexpr int SPAN = SIDE * REACH;
constexpr int WORD_FEATURES = !OF_BITS ? 1 : PACKED ? 4 : 32;
constexpr float LARGEST_VALUE = 0x1p126f;  // so that a gap is finite

struct Slab {
  unsigned words[DEPTH][SPAN + 4];  // the padding spreads a point's words over the banks
  int points[SPAN];                 // negative for a place that holds none
};

__device__ inline unsigned word_of(float framed) {
  if (HAS_HOLES && framed != framed) return __float_as_uint(framed);
  return __float_as_uint(fminf(fmaxf(framed, -LARGEST_VALUE), LARGEST_VALUE));
}

__device__ inline unsigned word_of_bits(const DeviceTable& table, int point, long long first) {
  unsigned word = 0;
#pragma unroll 4
  for (int j = 0; j < WORD_FEATURES; ++j) {
    if (first + j >= table.features) break;
    const bool bytes = PACKED || table.kind == U8;
    const unsigned part = bytes ? load<unsigned char>(address_of(table, point, first + j))
                                : stored_value(table, point, first + j) != 0;
    word |= PACKED ? part << 8 * j : static_cast<unsigned>(part != 0) << j;
  }
  return word;
}

// Points and features beyond the table are zero, and a gap of zero adds nothing.
template <int UNROLLED, typename Read>
__device__ inline void fill_with(Slab& slab, bool real, Read read) {
#pragma unroll UNROLLED
  for (int i = 0; i < REACH; ++i) {
    const int place = i * SIDE + threadIdx.x / SIDE, point = slab.points[place];
    slab.words[threadIdx.x % SIDE][place] = real && point >= 0 ? read(point) : 0;
  }
}

// The common dtypes have loops of their own, whose loads overlap. Two of them need no float64.
__device__ inline void fill(Slab& slab, const Geometry& geometry, const DeviceTable& table, int first) {
  const int feature = (first + threadIdx.x % SIDE) * WORD_FEATURES;
  const bool real = feature < table.features;
  if (OF_BITS) {
    return fill_with<PACKED ? REACH : 1>(
        slab, real, [&](int point) { return word_of_bits(table, point, feature); });
  }
  const auto at = [&](int point) { return address_of(table, point, feature); };
  const float scale = static_cast<float>(geometry.scale);
  const bool plain = !geometry.centre && !table.units && 0x1p-60f <= scale && scale <= 0x1p60f;
  if (plain && table.kind == F32) {
    fill_with<REACH>(slab, real, [&](int point) { return word_of(load<float>(at(point)) * scale); });
  } else if (plain && table.kind == U8) {
    fill_with<REACH>(slab, real, [&](int point) {
      return __float_as_uint(load<unsigned char>(at(point)) * scale);
    });
  } else if (table.kind == F64 && !table.units) {
    const double centre = real && geometry.centre ? geometry.centre[feature] : 0;
    fill_with<REACH / 2>(slab, real, [&](int point) {
      return word_of(static_cast<float>((load<double>(at(point)) - centre) * geometry.scale));
    });
  } else {
    fill_with<1>(slab, real, [&](int point) {
      const double offset = centred(geometry, value(table, point, feature), feature);
      return word_of(static_cast<float>(offset * geometry.scale));
    });
  }
}

template <int EXPONENT>
__device__ inline float plus_power(float sum, float gap) {
  float root = gap;  // square-and-multiply, of which the last product joins the addition
  if constexpr (EXPONENT == 1) {
    return sum + gap;
  } else if constexpr (EXPONENT % 2) {
    return fmaf(plus_power<EXPONENT - 1>(-0.0f, gap), gap, sum);
  } else {
    if constexpr (EXPONENT > 2) root = plus_power<EXPONENT / 2>(-0.0f, gap);
    return fmaf(root, root, sum);
  }
}

// A total is the bits of a float32, or for bits a count. SETS keeps a second in the upper half.
__device__ inline unsigned with_term(unsigned total, unsigned query, unsigned row, float p) {
  if (PRIMITIVE == BITS) return total + __popc(query ^ row);
  if (PRIMITIVE == SETS) return total + __popc(query ^ row) + (__popc(query | row) << 16);
  const float sum = __uint_as_float(total), left = __uint_as_float(query);
  const float right = __uint_as_float(row), gap = fabsf(left - right);
  if (PRIMITIVE == UNEQUAL) return __float_as_uint(sum + (left != right ? 1.0f : 0.0f));
  if (HAS_HOLES) return gap == gap ? __float_as_uint(fmaf(gap, gap, sum)) : total;
  if (BY_MAXIMUM) return __float_as_uint(fmaxf(sum, gap));
  if (!POWER) return __float_as_uint(sum + rough_exp2(p * rough_log2(gap)));
  return __float_as_uint(plus_power<POWER ? POWER : 1>(sum, gap));
}

__device__ inline bool both_have(unsigned query, unsigned row) {
  const float gap = __uint_as_float(query) - __uint_as_float(row);
  return gap == gap;
}

// `shared` counts the columns that both points have, if they may have holes.
__device__ inline unsigned key_of_total(unsigned total, int shared) {
  if (HAS_HOLES) return shared ? key_of_sum(__uint_as_float(total) / shared) : UNRELATED_KEY;
  if (PRIMITIVE == BITS) return key_of_sum(static_cast<float>(total));
  if (PRIMITIVE != SETS) return key_of_sum(__uint_as_float(total));
  return key_of_sum(total ? static_cast<float>(total & 0xFFFF) / (total >> 16) : 0);
}

// A thread's queries are consecutive, so that a few queries leave most warps nothing to do. Its
// rows are two runs of four, so that a line reads consecutive words.
__device__ inline int query_place(int i) { return threadIdx.x / SIDE * REACH + i; }
__device__ inline int row_place(int j) { return j / 4 * (SPAN / 2) + threadIdx.x % SIDE * 4 + j % 4; }

__device__ inline void read_four(unsigned* words, const unsigned* source) {
  const uint4 four = *reinterpret_cast<const uint4*>(source);
  words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
}

// The two passes are those of screen.cu, but rows are listed by their indices.
template <bool SAMPLING>
__device__ inline void screen(const Geometry& geometry, const DeviceTable& queries, const DeviceTable& rows,
                              const Filter& filter, const Shortlists& lists, int count) {
  Slab &left = *reinterpret_cast<Slab*>(shared_memory()), &right = (&left)[1];
  const int first_query = blockIdx.x * SPAN;
  const int words = static_cast<int>((rows.features + WORD_FEATURES - 1) / WORD_FEATURES);
  const bool busy = first_query + query_place(0) < queries.points;
  const float p = fmaxf(static_cast<float>(geometry.p), 0x1p-100f);  // 0 · log₂0 would be NaN
  if (const int query = first_query + threadIdx.x; threadIdx.x < SPAN) {
    left.points[threadIdx.x] = query < queries.points ? query : -1;
  }
  Candidate limits[REACH];  // when SAMPLING, the best so far
#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    const int query = first_query + query_place(i);
    limits[i] = query >= queries.points ? 0 : SAMPLING ? NO_LIMIT : lists.limits[query];
  }

  for (int first_row = blockIdx.y * SPAN; first_row < count; first_row += gridDim.y * SPAN) {
    __syncthreads();  // the last tile's rows have been listed
    if (const int position = first_row + threadIdx.x; threadIdx.x < SPAN) {
      const int row = position < count ? index_at(rows, position) : -1;
      const bool unwanted =
          row < 0 || is_barred(filter, row) || (!SAMPLING && is_surplus(rows, row, lists.copies));
      right.points[threadIdx.x] = unwanted ? -1 : row;
    }
    unsigned totals[REACH][REACH] = {};
    int shared[REACH][REACH] = {};
    for (int first = 0; first < words; first += DEPTH) {
      __syncthreads();  // the slabs are free
      if (words > DEPTH || first_row == static_cast<int>(blockIdx.y) * SPAN) {
        fill(left, geometry, queries, first);
      }
      fill(right, geometry, rows, first);
      __syncthreads();  // the slabs are full
      const int depths = busy ? min(words - first, +DEPTH) : 0;
#pragma unroll 1
      for (int depth = 0; depth < depths; ++depth) {
        unsigned own[REACH], other[REACH];
#pragma unroll
        for (int i = 0; i < REACH; i += 4) {
          read_four(own + i, &left.words[depth][query_place(i)]);
          read_four(other + i, &right.words[depth][row_place(i)]);
        }
#pragma unroll
        for (int pair = 0; pair < REACH * REACH; ++pair) {
          const int i = pair / REACH, j = pair % REACH;
          totals[i][j] = with_term(totals[i][j], own[i], other[j], p);
          if (HAS_HOLES) shared[i][j] += both_have(own[i], other[j]);
        }
      }
    }

#pragma unroll
    for (int i = 0; i < REACH; ++i) {
      unsigned keys[REACH], least = ~0u;
#pragma unroll
      for (int j = 0; j < REACH; ++j) {
        keys[j] = key_of_total(totals[i][j], shared[i][j]);
        least = min(least, keys[j]);
      }
      if (least > key_of(limits[i]) || first_query + query_place(i) >= queries.points) continue;
#pragma unroll 1
      for (int j = 0; j < REACH; ++j) {
        const Candidate candidate = candidate_of(keys[0], right.points[row_place(j)]);
#pragma unroll
        for (int next = 1; next < REACH; ++next) keys[next - 1] = keys[next];
        if (candidate > limits[i] || row_of(candidate) < 0) continue;
        if (HAS_TERMS && !is_eligible(filter, first_query + query_place(i), row_of(candidate))) {
          continue;
        }
        if (SAMPLING) {
          limits[i] = candidate;
        } else if (!append(lists, first_query + query_place(i), candidate)) {
          limits[i] = 0;  // the list is lost, so spare its counter
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < REACH; ++i) {
    const int query = first_query + query_place(i);
    if (SAMPLING && query < queries.points && limits[i] != NO_LIMIT) append(lists, query, limits[i]);
  }
}

// Two blocks on a multiprocessor, so that one computes while the other fills its slabs, unless
// registers would then spill.
constexpr int BLOCKS = HAS_TERMS || HAS_HOLES ? 1 : 2;

extern "C" __global__ void __launch_bounds__(SIDE * SIDE, PRIMITIVE == SETS && PACKED ? 1 : BLOCKS)
sample_pass(Geometry geometry, DeviceTable queries, DeviceTable rows, Filter filter,
            Shortlists lists, long long count) {
  screen<true>(geometry, queries, rows, filter, lists, static_cast<int>(count));
}

extern "C" __global__ void __launch_bounds__(SIDE * SIDE, BLOCKS)
full_pass(Geometry geometry, DeviceTable queries, DeviceTable rows, Filter filter,
            Shortlists lists, long long count) {
  screen<false>(geometry, queries, rows, filter, lists, static_cast<int>(count));
}
