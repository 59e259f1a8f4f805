// From a shortlist to its exact k nearest, sorted by (rdist, index), so that the order in which
// atomics filled the list cannot matter. A block takes each query.

// `queries` shows which screen made the lists, if any did.
__device__ inline Candidate limit_of(const Geometry& geometry, const DeviceTable& rows,
                                     const Packed& queries, int query, double rdist, int index) {
  if (HAS_PRODUCT_FORM && queries.fragments) return tensor_limit(geometry, rows, queries, query, rdist);
  if (PRIMITIVE == PRODUCTS || !queries.sizes) return NO_LIMIT;
  return direct_limit(geometry, rows, queries, query, rdist, index);
}

// The same candidate with its row's index. The tensor-core screen lists positions.
__device__ inline Candidate indexed(const DeviceTable& rows, const Packed& queries, Candidate listed) {
  if (!HAS_PRODUCT_FORM || !queries.fragments) return listed;
  return candidate_of(key_of(listed), index_at(rows, row_of(listed)));
}

// Orders candidates by promise: UNSCREENED_KEY wraps round to last.
__device__ inline Candidate promise(Candidate candidate) { return candidate - candidate_of(1, 0); }

// A promise that exactly k of the candidates are within, found a digit at a time.
__device__ inline Candidate kth_promise(Counters& counters, const Candidate* list, int count,
                                        int k) {
  Candidate found = 0, known = 0;
  for (int shift = 64 - DIGIT_BITS; shift >= 0 && k < count; shift -= DIGIT_BITS) {
    for (int i = threadIdx.x; i < DIGITS; i += FINISH_THREADS) counters.histogram[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += FINISH_THREADS) {
      const Candidate bits = promise(list[i]);
      if ((bits & known) == found) atomicAdd(&counters.histogram[(bits >> shift) % DIGITS], 1u);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      int digit = 0, passed = 0;
      while (digit < DIGITS - 1 && passed + static_cast<int>(counters.histogram[digit]) < k) {
        passed += counters.histogram[digit++];
      }
      counters.digit = digit, counters.passed = passed;
    }
    __syncthreads();
    found |= static_cast<Candidate>(counters.digit) << shift;
    known |= (DIGITS - 1ull) << shift;
    k -= counters.passed;
    const bool all_wanted = static_cast<int>(counters.histogram[counters.digit]) == k;
    __syncthreads();  // all have read the histogram
    if (all_wanted) break;
  }
  return found | ~known;
}

// Under cosine and inner product, every row ties for a query that is all zeros.
__device__ inline bool is_blank(const DeviceTable& queries, int query) {
  bool blank = PRIMITIVE == PRODUCTS || queries.units;
  for (long long j = 0; blank && j < queries.features; ++j) blank = !stored_value(queries, query, j);
  return blank;
}

// List up to k eligible rows among the first so many, and return how many there are.
__device__ inline int list_first_rows(const Filter& filter, int query, Candidate* list, int k,
                                      long long rows) {
  int count = 0;
  for (int row = 0; row < rows && count < k; ++row) {
    if (!is_eligible(filter, query, row)) continue;
    if (threadIdx.x == 0) list[count] = candidate_of(UNSCREENED_KEY, row);
    ++count;
  }
  return count;
}

__device__ inline double max_rdist(const Filter& filter, int query) {
  return filter.max_rdists ? filter.max_rdists[query] : infinity();
}

// The first round rechecks the k most promising candidates, which is all that a sample needs. The
// second rechecks those others that may do better. Whenever the slots fill, they are cut back to k.
extern "C" __global__ void __launch_bounds__(FINISH_THREADS, 1)
finish(Geometry geometry, DeviceTable queries, DeviceTable rows, Filter filter, Packed packed,
       Shortlists lists, Results results, long long rounds) {
  const int query = blockIdx.x, k = static_cast<int>(results.k);
  Report& report = results.reports[query];
  Candidate* const list = lists.entries + query * lists.capacity;
  int count = lists.counts[query];
  if (lists.counts[query] <= lists.capacity) {
    for (int i = threadIdx.x; i < count; i += FINISH_THREADS) list[i] = indexed(rows, packed, list[i]);
  } else {
    count = is_blank(queries, query) ? list_first_rows(filter, query, list, k, lists.capacity) : 0;
    if (count < k) {
      if (threadIdx.x == 0) report.index = OVERFLOWED;
      return;
    }
  }

  Best best(results);
  const Candidate promising = kth_promise(best.counters, list, count, k);
  Candidate limit = NO_LIMIT;
  unsigned rechecks = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int start = 0; start < count; start += FINISH_THREADS) {
      if (start + static_cast<int>(threadIdx.x) < count) {
        const Candidate candidate = list[start + threadIdx.x];
        if ((promise(candidate) > promising) == round && candidate <= limit) {
          best.indices[best.claim()] = row_of(candidate);
        }
      }
      const int filled = best.filled();
      if (filled == best.kept || (best.has_room(filled) && start + FINISH_THREADS < count)) continue;

      for (int first = best.kept; first < filled; first += PAIRS_AT_ONCE) {
        const int slot = first + threadIdx.x / PARTIAL_SUMS;
        const int row = slot < filled ? best.indices[slot] : -1;
        const double rdist = exact_rdist(geometry, queries, query, rows, row);
        if (row >= 0 && threadIdx.x % PARTIAL_SUMS == 0) best.rdists[slot] = rdist;
      }
      rechecks += filled - best.kept;
      best.cut(filled);
      if (best.kept == k) {
        limit = limit_of(geometry, rows, packed, query, best.rdists[k - 1], best.indices[k - 1]);
      }
    }
  }

  const long long line = results.places ? results.places[query] : query;
  for (int i = threadIdx.x; i < k; i += FINISH_THREADS) {
    const bool found = i < best.kept && best.rdists[i] <= max_rdist(filter, query);
    const double rdist = found ? best.rdists[i] : infinity();
    const int index = found ? best.indices[i] : NO_POSITION;
    results.rdists[line * k + i] = rdist, results.indices[line * k + i] = found ? index : NO_INDEX;
    if (i == k - 1) report = {rdist, index, report.rechecks + rechecks};
  }
}

// Empty each list. Only the pairs that may be within its radius may enter it, and if `limited`,
// only those that may be as good as its report's.
extern "C" __global__ void restart_lists(Geometry geometry, DeviceTable rows, Filter filter,
                                         Packed packed, Shortlists lists, Report* reports,
                                         long long limited) {
  const int query = blockIdx.x * blockDim.x + threadIdx.x;
  if (query >= lists.queries) return;
  if (!limited) reports[query] = {infinity(), NO_POSITION, 0};
  const Report report = reports[query];
  const double rdist = fmin(report.rdist, max_rdist(filter, query));
  const int last_tie = rdist < report.rdist ? NO_POSITION : report.index;
  lists.limits[query] = limit_of(geometry, rows, packed, query, rdist, last_tie);
  lists.counts[query] = 0;
}

// For a radius search: report how many of a query's candidates are within it, or OVERFLOWED. With
// `rdists`, also write those in order to its line there, whose `width` is a power of two.
extern "C" __global__ void __launch_bounds__(FINISH_THREADS, 1)
finish_by_radius(Geometry geometry, DeviceTable queries, DeviceTable rows, Filter filter,
                 Packed packed, Shortlists lists, Report* reports, double* rdists,
                 long long* indices, long long width) {
  const int query = blockIdx.x;
  const long long count = lists.counts[query], line = query * width;
  if (count > lists.capacity) {
    if (threadIdx.x == 0) reports[query].index = OVERFLOWED;
    return;
  }
  Counters& counters = *reinterpret_cast<Counters*>(shared_memory());
  if (threadIdx.x == 0) counters.filled = 0;
  __syncthreads();
  for (long long first = 0; first < count; first += PAIRS_AT_ONCE) {
    const long long slot = first + threadIdx.x / PARTIAL_SUMS;
    const Candidate* const listed = lists.entries + query * lists.capacity + slot;
    const int row = slot < count ? row_of(indexed(rows, packed, *listed)) : -1;
    const double rdist = exact_rdist(geometry, queries, query, rows, row);
    if (row < 0 || threadIdx.x % PARTIAL_SUMS || rdist > max_rdist(filter, query)) continue;
    const unsigned place = atomicAdd(&counters.filled, 1u);
    if (rdists) rdists[line + place] = rdist, indices[line + place] = row;
  }
  __syncthreads();
  const int found = counters.filled;
  if (rdists) sort_pairs(rdists + line, indices + line, found);
  if (threadIdx.x == 0) reports[query].index = found;
}
