// A query's best neighbours so far, which a block keeps in shared memory.

constexpr int FINISH_THREADS = 128;
constexpr int PAIRS_AT_ONCE = FINISH_THREADS / PARTIAL_SUMS;
constexpr int DIGIT_BITS = 8;
constexpr int DIGITS = 1 << DIGIT_BITS;

// What the host needs to know of a query. As in records.py.
struct Report {
  double rdist;  // of its k-th neighbour
  int index;    // the same, or OVERFLOWED
  unsigned rechecks;  // how many of its pairs took the exact formula
};
constexpr int OVERFLOWED = -2;

struct Results {
  double* rdists;
  long long* indices;
  const long long* places;  // each query's line of `rdists` and `indices`, if it is not its own
  Report* reports;
  long long k;
  long long slots;  // a power of two, at least k + FINISH_THREADS
};

// In shared memory, followed by `slots` rdists and `slots` indices.
struct alignas(16) Counters {
  unsigned histogram[DIGITS];
  unsigned digit, passed, filled;
};

// A bitonic sort of the first `count` pairs, which have room up to the next power of two.
template <typename Index>
__device__ inline void sort_pairs(double* rdists, Index* indices, int count) {
  int size = 1;
  while (size < count) size *= 2;
  for (int i = count + threadIdx.x; i < size; i += FINISH_THREADS) {
    rdists[i] = infinity(), indices[i] = NO_POSITION;
  }
  __syncthreads();
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += FINISH_THREADS) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
        const double rdist = rdists[low];
        const Index index = indices[low];
        const bool falling = rdist > rdists[high] || (rdist == rdists[high] && index > indices[high]);
        if (falling == ((low & run) == 0)) {
          rdists[low] = rdists[high], indices[low] = indices[high];
          rdists[high] = rdist, indices[high] = index;
        }
      }
      __syncthreads();  // this round's exchanges are done
    }
  }
}

// The first `kept` slots are sorted by (rdist, index). Threads add to those after them as they
// like. The whole block must call the methods but `claim`.
struct Best {
  Counters& counters;
  double* const rdists;
  int* const indices;
  const int k, slots;
  int kept = 0;

  __device__ explicit Best(const Results& results)
      : counters(*reinterpret_cast<Counters*>(shared_memory())),
        rdists(reinterpret_cast<double*>(&counters + 1)),
        indices(reinterpret_cast<int*>(rdists + results.slots)),
        k(static_cast<int>(results.k)),
        slots(static_cast<int>(results.slots)) {
    if (threadIdx.x == 0) counters.filled = 0;
    __syncthreads();
  }

  __device__ int claim() { return atomicAdd(&counters.filled, 1u); }

  __device__ int filled() {
    __syncthreads();
    const int count = counters.filled;
    __syncthreads();  // all have read the same count
    return count;
  }

  // Whether each thread could claim another slot.
  __device__ bool has_room(int count) { return count + FINISH_THREADS <= slots; }

  // Sort the `count` filled slots, and keep the first k.
  __device__ void cut(int count) {
    sort_pairs(rdists, indices, count);
    kept = min(count, k);
    if (threadIdx.x == 0) counters.filled = kept;
    __syncthreads();
  }
};
