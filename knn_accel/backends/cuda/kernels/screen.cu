// The tensor-core screen. Scores live and die in registers; pack.cu proves what they mean.
//
// A block takes BLOCK_PANELS panels of queries (blockIdx.x) through every gridDim.y-th tile of
// rows. Its warps form a QUERY_WARPS by ROW_WARPS grid, and each multiplies QUERY_PANELS by
// ROW_PANELS panels. Fragments pass through a ring of STAGES buffers that runs on from tile to
// tile.

constexpr int THREADS = QUERY_WARPS * ROW_WARPS * WARP;
constexpr int BLOCK_PANELS = QUERY_WARPS * QUERY_PANELS;
constexpr int TILE_PANELS = ROW_WARPS * ROW_PANELS;
constexpr int STAGED_WORDS = STAGE_STEPS * WARP;  // the uint4s of one panel in one stage
constexpr int STAGE_WORDS = (BLOCK_PANELS + TILE_PANELS) * STAGED_WORDS;
// A lane holds the scores of this many queries with this many rows.
constexpr int LANE_QUERIES = 2 * QUERY_PANELS;
constexpr int LANE_ROWS = 4 * ROW_PANELS;

#if __CUDA_ARCH__ < 800  // Turing has half the mma, and only plain copies
__device__ inline void mma_16x8x16(float (&sums)[4], uint4 left, unsigned low, unsigned high) {
  mma_16x8x8(sums, left.x, left.y, low);
  mma_16x8x8(sums, left.z, left.w, high);
}
__device__ inline void copy_async(uint4* target, const uint4* source) { *target = *source; }
__device__ inline void commit_copies() {}
template <int PENDING>
__device__ inline void await_copies() {}
#endif

struct Scores {
  float sums[QUERY_PANELS][2 * ROW_PANELS][4];

  __device__ float& at(int query, int row) {
    return sums[query / 2][row / 2][query % 2 * 2 + row % 2];
  }
};

// How far a lane's queries and rows lie from its first.
__device__ inline int query_offset(int query) { return query * 8; }
__device__ inline int row_offset(int row) { return row / 2 * 8 + row % 2; }

// Where this thread's copies begin in a run of panels.
__device__ inline const uint4* own_source(const Packed& packed, long long first_panel) {
  const long long panel = first_panel + threadIdx.x / STAGED_WORDS;
  return packed.fragments + panel * packed.steps * WARP + threadIdx.x % STAGED_WORDS;
}

// `target` and `source` are this thread's first words.
template <int PANELS>
__device__ inline void stage_panels(uint4* target, const uint4* source, int steps) {
  static_assert(THREADS % STAGED_WORDS == 0, "each round of copies is whole panels");
#pragma unroll
  for (int start = 0; start < PANELS * STAGED_WORDS; start += THREADS) {
    if (PANELS * STAGED_WORDS % THREADS == 0 || start + threadIdx.x < PANELS * STAGED_WORDS) {
      copy_async(target + start, source + start / STAGE_STEPS * steps);
    }
  }
}

// `queries` and `rows` point at this lane's word of the warp's first staged fragments.
__device__ inline void multiply(Scores& scores, const uint4* queries, const uint4* rows) {
#pragma unroll
  for (int step = 0; step < STAGE_STEPS; ++step) {
    uint4 left[QUERY_PANELS];
#pragma unroll
    for (int i = 0; i < QUERY_PANELS; ++i) left[i] = queries[i * STAGED_WORDS + step * WARP];
#pragma unroll
    for (int j = 0; j < ROW_PANELS; ++j) {
      const uint4 right = rows[j * STAGED_WORDS + step * WARP];
#pragma unroll
      for (int i = 0; i < QUERY_PANELS; ++i) {
        mma_16x8x16(scores.sums[i][2 * j], left[i], right.x, right.y);
        mma_16x8x16(scores.sums[i][2 * j + 1], left[i], right.z, right.w);
      }
    }
  }
}

// A warp's hits wait in shared memory until it has a hit for each lane, as an atomic in global
// memory takes hundreds of cycles however many lanes share it. A key gives up its last bits to say
// whose hit it is, which only lowers it.
struct Hits {
  static constexpr unsigned OWNERS = QUERY_PANELS * PANEL;
  static_assert((OWNERS & (OWNERS - 1)) == 0, "an owner is a whole number of bits");

  Candidate* slots;
  int count;

  // The whole warp must call this. Rows are listed by their positions.
  __device__ void flush(const Shortlists& lists, int first_query, int positions) {
    __syncwarp();  // the hits are all written
    const int lane = threadIdx.x % WARP;
    if (lane < count && row_of(slots[lane]) < positions) {
      const unsigned key = key_of(slots[lane]), owner = key % OWNERS;
      append(lists, first_query + owner, candidate_of(key - owner, row_of(slots[lane])));
    }
    __syncwarp();  // the slots are free
    count = 0;
  }
};

__device__ inline bool has_overflowed(const Shortlists& lists, int query) {
  const volatile unsigned* const counts = lists.counts;
  return query < lists.queries && counts[query] > lists.capacity;
}

// Give the pairs that a filter rules out a score that no limit admits. Its `places` are by
// position, with -1 in their first line for a barred row (see `shuffle_filter`).
__device__ inline void apply_filter(Scores& scores, const Filter& filter, int first_query,
                                    int queries, int first_row) {
#pragma unroll
  for (int j = 0; j < LANE_ROWS; ++j) {
    const bool barred = filter.places[first_row + row_offset(j)] < 0;
#pragma unroll
    for (int i = 0; i < LANE_QUERIES; ++i) scores.at(i, j) = barred ? -WILD_SCORE : scores.at(i, j);
  }
#pragma unroll 1
  for (int term = 0; term < filter.terms; ++term) {
    const int* const places = filter.places + term * filter.stride + first_row;
#pragma unroll
    for (int i = 0; i < LANE_QUERIES; ++i) {
      const int query = min(first_query + query_offset(i), queries - 1);
      const int* const span = filter.spans + 2 * (query * filter.terms + term);
      const int first = span[0], length = span[1];
#pragma unroll
      for (int j = 0; j < LANE_ROWS; ++j) {
        const bool meets = is_in_span(places[row_offset(j)], first, length, filter.segment_rows);
        scores.at(i, j) = meets ? scores.at(i, j) : -WILD_SCORE;
      }
    }
  }
}

// When SAMPLING, each lane lists the best row that it met for each query, and all of the `count`
// positions must be in whole tiles. Otherwise every pair within its query's limit is listed.
template <bool SAMPLING>
__device__ inline void screen(const Packed& queries, const Packed& rows, const Filter& filter,
                              const Shortlists& lists, int count) {
  uint4* const ring = reinterpret_cast<uint4*>(shared_memory());
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const int query_panel = warp / ROW_WARPS * QUERY_PANELS, row_panel = warp % ROW_WARPS * ROW_PANELS;
  const int warp_query = (blockIdx.x * BLOCK_PANELS + query_panel) * PANEL;
  const int first_query = warp_query + lane / QUAD;
  const int tiles = (count + TILE_PANELS * PANEL - 1) / (TILE_PANELS * PANEL);
  const int steps = static_cast<int>(rows.steps);
  const unsigned copies = static_cast<unsigned>(lists.copies);

  Hits hits = {reinterpret_cast<Candidate*>(ring + STAGES * STAGE_WORDS) + warp * WARP, 0};
  float slopes[LANE_QUERIES], cutoffs[LANE_QUERIES];
  int best[LANE_QUERIES];
#pragma unroll
  for (int i = 0; i < LANE_QUERIES; ++i) {
    const int query = first_query + query_offset(i);
    slopes[i] = queries.terms[query];
    // An unwanted row scores below -TAME_SCORE, and no other does.
    cutoffs[i] = SAMPLING ? -TAME_SCORE
                 : query < lists.queries
                     ? fmaxf(score_of_key(key_of(lists.limits[query])), -TAME_SCORE)
                     : 2 * WILD_SCORE;
    best[i] = 0;
  }

  // If the ring holds a whole number of passes over the features, its queries never change.
  const bool queries_stay = STAGES * STAGE_STEPS % steps == 0;
  int next_tile = blockIdx.y, next_step = 0, next_stage = 0, stage = 0;
  bool first_lap = true;
  const uint4* const query_source = own_source(queries, blockIdx.x * BLOCK_PANELS);
  const uint4* row_source = own_source(rows, blockIdx.y * TILE_PANELS);
  const long long tile_stride = 1LL * gridDim.y * TILE_PANELS * steps * WARP;
  const auto fetch = [&]() {
    uint4* const target = ring + next_stage * STAGE_WORDS + threadIdx.x;
    if (next_tile < tiles) {
      if (first_lap || !queries_stay) {
        stage_panels<BLOCK_PANELS>(target, query_source + next_step * WARP, steps);
      }
      stage_panels<TILE_PANELS>(target + BLOCK_PANELS * STAGED_WORDS, row_source + next_step * WARP,
                                steps);
    }
    commit_copies();  // even an empty group, so that await_copies counts alike to the end
    if ((next_step += STAGE_STEPS) == steps) {
      next_step = 0, next_tile += gridDim.y, row_source += tile_stride;
    }
    if (++next_stage == STAGES) next_stage = 0, first_lap = false;
  };
  for (int ahead = 1; ahead < STAGES; ++ahead) fetch();

  for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const int first_row = (tile * TILE_PANELS + row_panel) * PANEL + lane % QUAD * 2;
    Scores scores;
#pragma unroll
    for (int j = 0; j < LANE_ROWS; ++j) {
      const float2 terms = reinterpret_cast<const float2*>(rows.terms)[first_row + row_offset(j)];
      // A wild row would win every sample, and is unlikely to be near. See also `is_surplus`.
      const bool unwanted = SAMPLING ? terms.x > TAME_SCORE
                                     : (__float_as_uint(terms.y) & MOST_REPEATS) >= copies;
      const float base = unwanted ? -WILD_SCORE : terms.x;
#pragma unroll
      for (int i = 0; i < LANE_QUERIES; ++i) scores.at(i, j) = fmaf(slopes[i], terms.y, base);
    }
    if (FILTERED) {
      apply_filter(scores, filter, first_query, static_cast<int>(lists.queries), first_row);
    }

    for (int step = 0; step < steps; step += STAGE_STEPS) {
      await_copies<STAGES - 2>();
      __syncthreads();  // this stage has arrived, and every warp has left the one before
      fetch();
      const uint4* const staged = ring + stage * STAGE_WORDS + lane;
      multiply(scores, staged + query_panel * STAGED_WORDS,
               staged + (BLOCK_PANELS + row_panel) * STAGED_WORDS);
      if (++stage == STAGES) stage = 0;
    }

#pragma unroll
    for (int i = 0; i < LANE_QUERIES; ++i) {
      float top = scores.at(i, 0);
#pragma unroll
      for (int j = 1; j < LANE_ROWS; ++j) top = fmaxf(top, scores.at(i, j));
      if (SAMPLING) {
        if (top <= cutoffs[i]) continue;
        cutoffs[i] = top;
#pragma unroll
        for (int j = 0; j < LANE_ROWS; ++j) {
          if (scores.at(i, j) == top) best[i] = first_row + row_offset(j);
        }
        continue;
      }
      if (!__any_sync(WHOLE_WARP, top >= cutoffs[i])) continue;
      unsigned passed = 0;
#pragma unroll
      for (int j = 0; j < LANE_ROWS; ++j) passed |= (scores.at(i, j) >= cutoffs[i]) << j;
      // Each round takes one hit from every lane that has any left.
      while (const unsigned lanes = __ballot_sync(WHOLE_WARP, passed)) {
        if (hits.count + __popc(lanes) > WARP) {
          // A list that is lost must not flood the warp with hits.
          if (has_overflowed(lists, first_query + query_offset(i))) cutoffs[i] = 2 * WILD_SCORE;
          hits.flush(lists, warp_query, count);
        }
        if (passed) {
          const int last = 31 - __clz(passed);
          float score = scores.at(i, 0);  // a register has no address, so each is tried in turn
#pragma unroll
          for (int j = 1; j < LANE_ROWS; ++j) score = last == j ? scores.at(i, j) : score;
          const unsigned key = key_of_score(score) / Hits::OWNERS * Hits::OWNERS;
          hits.slots[hits.count + __popc(lanes & ((1u << lane) - 1))] =
              candidate_of(key + lane / QUAD + query_offset(i), first_row + row_offset(last));
          passed ^= 1u << last;
        }
        hits.count += __popc(lanes);
      }
    }
  }

  if (!SAMPLING) hits.flush(lists, warp_query, count);
#pragma unroll
  for (int i = 0; i < LANE_QUERIES; ++i) {
    const int query = first_query + query_offset(i);
    if (SAMPLING && query < lists.queries && cutoffs[i] > -TAME_SCORE) {
      append(lists, query, candidate_of(key_of_score(cutoffs[i]), best[i]));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
sample_pass(Packed queries, Packed rows, Filter filter, Shortlists lists, long long count) {
  screen<true>(queries, rows, filter, lists, static_cast<int>(count));
}

extern "C" __global__ void __launch_bounds__(THREADS)
full_pass(Packed queries, Packed rows, Filter filter, Shortlists lists, long long count) {
  screen<false>(queries, rows, filter, lists, static_cast<int>(count));
}
