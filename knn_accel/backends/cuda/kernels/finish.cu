// From a shortlist to its exact k nearest, sorted by (rank, index), so that the order in which
// atomics filled the list cannot matter. `key_limit` comes from the screen's own file.

constexpr int FINISH_THREADS = 128;
constexpr int DIGIT_BITS = 8;
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int NO_ROW = 0x7FFFFFFF;

struct Results {
  double* ranks;
  long long* indices;
  unsigned* rechecks;  // how many pairs of each query took the exact formula
  long long k;
  long long slots;  // a power of two, at least k + FINISH_THREADS
};

// In shared memory, followed by `slots` ranks and `slots` indices.
struct alignas(16) Counters {
  unsigned histogram[DIGITS];
  unsigned digit, passed, filled;
};

// Orders keys by promise: UNSCREENED_KEY wraps round to last.
__device__ inline unsigned promise(unsigned key) { return key - 1; }

// The k-th smallest promise, found a digit at a time.
__device__ inline unsigned kth_promise(Counters& counters, const Candidate* list, int count,
                                       unsigned k) {
  unsigned found = 0, known = 0;
  for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    for (int i = threadIdx.x; i < DIGITS; i += FINISH_THREADS) counters.histogram[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += FINISH_THREADS) {
      const unsigned bits = promise(list[i].key);
      if ((bits & known) == found) atomicAdd(&counters.histogram[(bits >> shift) % DIGITS], 1u);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      unsigned digit = 0, passed = 0;
      while (digit < DIGITS - 1 && passed + counters.histogram[digit] < k) {
        passed += counters.histogram[digit++];
      }
      counters.digit = digit, counters.passed = passed;
    }
    __syncthreads();
    found |= counters.digit << shift;
    known |= (DIGITS - 1u) << shift;
    k -= counters.passed;
  }
  return found;
}

// A bitonic sort of the first `count` pairs.
__device__ inline void sort_pairs(double* ranks, int* indices, int count) {
  int size = 1;
  while (size < count) size *= 2;
  for (int i = count + threadIdx.x; i < size; i += FINISH_THREADS) {
    ranks[i] = infinity(), indices[i] = NO_ROW;
  }
  __syncthreads();
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += FINISH_THREADS) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
        const double rank = ranks[low];
        const int index = indices[low];
        const bool falling = rank > ranks[high] || (rank == ranks[high] && index > indices[high]);
        if (falling == ((low & run) == 0)) {
          ranks[low] = ranks[high], indices[low] = indices[high];
          ranks[high] = rank, indices[high] = index;
        }
      }
      __syncthreads();  // this round's exchanges are done
    }
  }
}

// A block for each query. It rechecks the k most promising candidates, and then those others whose
// keys allow them to do better. Whenever the slots fill, they are sorted and cut back to k.
extern "C" __global__ void __launch_bounds__(FINISH_THREADS, 1)
finish(Geometry geometry, Table queries, Table rows, Packed packed, Shortlists lists,
       Results results) {
  Counters& counters = *reinterpret_cast<Counters*>(shared_memory());
  double* const ranks = reinterpret_cast<double*>(&counters + 1);
  int* const indices = reinterpret_cast<int*>(ranks + results.slots);
  const int query = blockIdx.x, k = static_cast<int>(results.k);
  const Candidate* const list = lists.entries + query * lists.capacity;
  const int count = min(lists.counts[query], static_cast<unsigned>(lists.capacity));

  if (threadIdx.x == 0) counters.filled = 0;
  const unsigned promising = kth_promise(counters, list, count, k);
  unsigned limit = ~0u, rechecks = 0;
  int kept = 0;
  for (int round = 0; round < 2; ++round) {
    for (int start = 0; start < count; start += FINISH_THREADS) {
      if (start + static_cast<int>(threadIdx.x) < count) {
        const Candidate candidate = list[start + threadIdx.x];
        if ((promise(candidate.key) > promising) == round && candidate.key <= limit) {
          indices[atomicAdd(&counters.filled, 1u)] = index_at(rows, candidate.position);
        }
      }
      __syncthreads();
      const int filled = counters.filled;
      __syncthreads();  // all have read the same count
      const bool room = filled + FINISH_THREADS <= results.slots;
      if (filled == kept || (room && start + FINISH_THREADS < count)) continue;

      for (int first = kept; first < filled; first += FINISH_THREADS / PARTIAL_SUMS) {
        const int slot = first + threadIdx.x / PARTIAL_SUMS;
        const int row = slot < filled ? indices[slot] : -1;
        const double rank = exact_rank(geometry, queries, query, rows, row);
        if (row >= 0 && threadIdx.x % PARTIAL_SUMS == 0) ranks[slot] = rank;
      }
      sort_pairs(ranks, indices, filled);
      rechecks += filled - kept;
      kept = min(filled, k);
      if (kept == k) limit = key_limit(geometry, rows, packed, query, ranks[k - 1]);
      if (threadIdx.x == 0) counters.filled = kept;
      __syncthreads();
    }
  }

  for (int i = threadIdx.x; i < k; i += FINISH_THREADS) {
    results.ranks[query * results.k + i] = i < kept ? ranks[i] : infinity();
    results.indices[query * results.k + i] = i < kept ? indices[i] : -1;
  }
  if (threadIdx.x == 0) results.rechecks[query] = rechecks;
}

// Empty each list, and limit it to the pairs that may rank as well as the k-th of `ranks`.
extern "C" __global__ void restart_lists(Geometry geometry, Table rows, Packed packed,
                                         Shortlists lists, const double* ranks, long long k) {
  const int query = blockIdx.x * blockDim.x + threadIdx.x;
  if (query >= lists.queries) return;
  const double rank = ranks ? ranks[query * k + k - 1] : infinity();
  lists.limits[query] = key_limit(geometry, rows, packed, query, rank);
  lists.counts[query] = 0;
}
