// The last resort, which cannot overflow. A block measures a share of the rows (blockIdx.y) for one
// query (blockIdx.x) by the exact formula, and lists its k best. A list must hold those of all.
extern "C" __global__ void __launch_bounds__(FINISH_THREADS, 1)
measure_all(Geometry geometry, DeviceTable queries, DeviceTable rows, Filter filter,
            Shortlists lists, Results results) {
  const int query = blockIdx.x, stride = gridDim.y * FINISH_THREADS;
  Best best(results);
  unsigned rechecks = 0;
  for (int start = blockIdx.y * FINISH_THREADS; start < rows.points; start += stride) {
    for (int first = start; first < start + FINISH_THREADS; first += PAIRS_AT_ONCE) {
      int row = first + threadIdx.x / PARTIAL_SUMS;
      const bool wanted = row < rows.points && is_eligible(filter, query, row);
      if (!wanted || is_surplus(rows, row, best.k)) row = -1;
      const double rdist = exact_rdist(geometry, queries, query, rows, row);
      if (row < 0 || threadIdx.x % PARTIAL_SUMS) continue;
      ++rechecks;
      if (best.kept < best.k || rdist < best.rdists[best.k - 1]) {  // a tie goes to the earlier row
        const int slot = best.claim();
        best.rdists[slot] = rdist, best.indices[slot] = row;
      }
    }
    const int filled = best.filled();
    if (!best.has_room(filled) || start + stride >= rows.points) best.cut(filled);
  }
  for (int i = threadIdx.x; i < best.kept; i += FINISH_THREADS) {
    append(lists, query, candidate_of(UNSCREENED_KEY, best.indices[i]));
  }
  if (rechecks) atomicAdd(&results.reports[query].rechecks, rechecks);
}

// In place of a screen, under a filter that leaves few rows: a block lists the eligible ones among
// a query's range of `positions`. A list must have room for them all.
extern "C" __global__ void list_rows(Filter filter, Shortlists lists, const long long* positions,
                                     const long long* ranges) {
  const int query = blockIdx.x;
  for (long long i = ranges[2 * query] + threadIdx.x; i < ranges[2 * query + 1]; i += blockDim.x) {
    const int row = static_cast<int>(positions[i]);
    if (is_eligible(filter, query, row)) append(lists, query, candidate_of(UNSCREENED_KEY, row));
  }
}

// A filter's places in the tensor-core screen's order, as `lines` of `positions` each. There is at
// least one line, and the first has -1 for a barred row.
extern "C" __global__ void shuffle_filter(DeviceTable rows, Filter filter, int* lines,
                                          long long positions) {
  const long long position = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  if (position >= positions) return;
  const int row = index_at(rows, position);
  lines[position] = 0;
  for (long long term = 0; term < filter.terms; ++term) {
    lines[term * positions + position] = filter.places[term * filter.stride + row];
  }
  if (position >= rows.points || is_barred(filter, row)) lines[position] = -1;
}
