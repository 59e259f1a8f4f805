// The last resort, which cannot overflow. A block ranks a share of the rows (blockIdx.y) for one
// query (blockIdx.x) by the exact formula, and lists its k best. A list must hold those of all.
extern "C" __global__ void __launch_bounds__(FINISH_THREADS, 1)
rank_all(Geometry geometry, Table queries, Table rows, Shortlists lists, Results results) {
  const int query = blockIdx.x, stride = gridDim.y * FINISH_THREADS;
  Best best(results);
  unsigned rechecks = 0;
  for (int start = blockIdx.y * FINISH_THREADS; start < rows.points; start += stride) {
    for (int first = start; first < start + FINISH_THREADS; first += PAIRS_AT_ONCE) {
      int row = first + threadIdx.x / PARTIAL_SUMS;
      if (row >= rows.points || is_surplus(rows, row, best.k)) row = -1;
      const double rank = exact_rank(geometry, queries, query, rows, row);
      if (row < 0 || threadIdx.x % PARTIAL_SUMS) continue;
      ++rechecks;
      if (best.kept < best.k || rank < best.ranks[best.k - 1]) {  // a tie goes to the earlier row
        const int slot = best.claim();
        best.ranks[slot] = rank, best.indices[slot] = row;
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
