// Moving, renumbering and merging finished lists. A block takes each query's.

// Lists that start at `starts`, or else every `width` entries. They end at `stops`, or else there.
struct DeviceLists {
  double* rdists;
  long long* indices;
  const long long* starts;
  const long long* stops;
  long long width;
};

struct List {
  double* rdists;
  long long* indices;
  long long length;
};

__device__ inline List list_of(const DeviceLists& lists, long long query) {
  const long long start = lists.starts ? lists.starts[query] : query * lists.width;
  const long long length = lists.stops ? lists.stops[query] - start : lists.width;
  return {lists.rdists + start, lists.indices + start, length};
}

// As much of each list as its place in `target` holds.
extern "C" __global__ void copy_lists(DeviceLists source, DeviceLists target) {
  const List from = list_of(source, blockIdx.x), to = list_of(target, blockIdx.x);
  for (long long i = threadIdx.x; i < to.length; i += blockDim.x) {
    to.rdists[i] = from.rdists[i], to.indices[i] = from.indices[i];
  }
}

// Put each entry of `own` where it falls among both lists. Only empty places can tie across them.
__device__ inline void place_among(const List& own, const List& other, bool goes_first,
                                   const List& merged) {
  for (long long i = threadIdx.x; i < own.length; i += blockDim.x) {
    const double rdist = own.rdists[i];
    const long long index = own.indices[i];
    long long low = 0, high = other.length;
    while (low < high) {
      const long long middle = (low + high) / 2, rival = other.indices[middle];
      const bool by_index = rival < index || (rival == index && !goes_first);
      if (other.rdists[middle] < rdist || (other.rdists[middle] == rdist && by_index)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (i + low < merged.length) merged.rdists[i + low] = rdist, merged.indices[i + low] = index;
  }
}

extern "C" __global__ void merge_lists(DeviceLists first, DeviceLists second, DeviceLists target) {
  const List one = list_of(first, blockIdx.x), other = list_of(second, blockIdx.x);
  place_among(one, other, true, list_of(target, blockIdx.x));
  place_among(other, one, false, list_of(target, blockIdx.x));
}

// A thread for each entry turns its position into `by_position`'s index, or else adds
// `first_index`.
extern "C" __global__ void renumber(long long* entries, long long count,
                                    const long long* by_position, long long first_index) {
  const long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count || entries[i] == NO_INDEX) return;
  entries[i] = by_position ? by_position[entries[i]] : first_index + entries[i];
}
