// The records and conventions that the kernels share. Each record that is passed by value has a
// named tuple of the same fields in records.py. Every field takes eight bytes, so none is padded.

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFu;

// A fragment is 16 points by 16 features of fp16, with one uint4 for each lane of a warp. A panel
// is the fragments of 16 points, in feature order. Lane 4g + t holds two adjacent features a word:
//
//   x: point g,     features 2t, 2t+1      z: point g,     features 2t+8, 2t+9
//   y: point g + 8, features 2t, 2t+1      w: point g + 8, features 2t+8, 2t+9
//
// That is the A operand of mma.m16n8k16 as it stands, and queries are stored so. A B operand must
// be two adjacent registers, so rows are stored with y and z exchanged: (x, y) and (z, w) are then
// two of them. A lane's four sums are A's points g, g, g+8, g+8 with B's points 2t, 2t+1, 2t, 2t+1.
constexpr int PANEL = 16;
constexpr int QUAD = 4;

// Points of any real dtype and any strides.
struct DeviceTable {
  const char* values;
  const double* units;  // under cosine, each point's rescaling factor and then its norm
  const unsigned* repeats;  // how many earlier rows are the same point, if any row has a copy
  long long kind;
  long long points;
  long long features;
  long long point_bytes;
  long long feature_bytes;
  long long shuffle;  // see index_at
  long long whole;    // whether every value is known to be a whole number
};

// Screens visit rows in a scattered order, so that any run of positions is a fair sample even of
// sorted data. `shuffle` has no factor in common with `points`.
__device__ inline int index_at(const DeviceTable& table, long long position) {
  return static_cast<int>(position * table.shuffle % table.points);
}

// A row that has k earlier copies is never among the k nearest, as ties go to the lower index.
// Under a filter those copies may be ineligible, so the rows then come without their `repeats`.
__device__ inline bool is_surplus(const DeviceTable& rows, int row, long long k) {
  return rows.repeats && rows.repeats[row] >= k;
}

// Which rows each query may find. See Eligibility, in core/filters.py.
struct Filter {
  const unsigned char* barred;
  const int* places;
  const int* spans;
  long long terms;
  long long segment_rows;
  long long stride;          // the length of a line of `places`
  const double* max_rdists;  // each query's radius, if it has one
};

__device__ inline bool is_barred(const Filter& filter, int row) {
  return filter.barred && filter.barred[row >> 3] >> (row & 7) & 1;
}

__device__ inline bool is_in_span(int place, int first, int length, long long count) {
  const int steps = place - first;
  return (steps < 0 ? steps + static_cast<int>(count) : steps) < length;
}

__device__ inline bool is_eligible(const Filter& filter, int query, int row) {
  bool eligible = !is_barred(filter, row);
#pragma unroll 1
  for (int term = 0; eligible && term < filter.terms; ++term) {
    const int* const span = filter.spans + 2 * (query * filter.terms + term);
    const int place = filter.places[term * filter.stride + row];
    eligible = is_in_span(place, span[0], span[1], filter.segment_rows);
  }
  return eligible;
}

// A screen gives each pair a key, and nearer pairs tend to have smaller keys. A candidate is a key
// and then a row, so candidates compare as neighbours do. Each screen turns a neighbour's rdist and
// index into a *limit*, which the candidate of no better neighbour exceeds.
using Candidate = unsigned long long;

constexpr unsigned UNSCREENED_KEY = 0;  // passes every limit, and says nothing of the distance
constexpr Candidate NO_LIMIT = ~0ull;
constexpr int NO_POSITION = 0x7FFFFFFF;
constexpr long long NO_INDEX = 0x7FFFFFFFFFFFFFFF;  // core/lists.py's NO_ROW

__device__ inline Candidate candidate_of(unsigned key, int row) {
  return static_cast<Candidate>(key) << 32 | static_cast<unsigned>(row);
}

__device__ inline unsigned key_of(Candidate candidate) { return candidate >> 32; }
__device__ inline int row_of(Candidate candidate) { return static_cast<int>(candidate); }

// A list of candidates for each query.
struct Shortlists {
  Candidate* entries;
  unsigned* counts;  // above `capacity` once a list has lost a candidate
  Candidate* limits;
  long long queries;
  long long capacity;
  long long copies;  // how many copies of a row are worth listing
};

// Returns false if the list is full.
__device__ inline bool append(const Shortlists& lists, int query, Candidate candidate) {
  const unsigned slot = atomicAdd(&lists.counts[query], 1u);
  if (slot >= lists.capacity) return false;
  lists.entries[query * lists.capacity + slot] = candidate;
  return true;
}

// The tensor-core screen works with scores, where nearer is larger. A point that fp16 cannot hold
// is wild. Other scores stay below 2⁶⁴: under 2¹⁹ products of values under 2¹⁶, and error terms.
constexpr float WILD_SCORE = 0x1p100f;
constexpr float TAME_SCORE = 0x1p90f;

// Falls as the score rises, and is its own inverse.
__device__ inline unsigned flip(unsigned bits) { return bits >> 31 ? bits : bits ^ 0x7FFFFFFFu; }

__device__ inline unsigned key_of_score(float score) {
  return score > TAME_SCORE ? UNSCREENED_KEY : flip(__float_as_uint(score));
}

__device__ inline float score_of_key(unsigned key) { return __uint_as_float(flip(key)); }

// The direct screen works with sums that are not negative, whose bits rise with them.
__device__ inline unsigned key_of_sum(float sum) { return __float_as_uint(sum) + 1; }
constexpr unsigned UNRELATED_KEY = 0x7F800002u;  // for no column in common: after any sum's

// Points rounded to fp16. A pair's score is its product + query's slope · row's spread + row's
// base. Queries for the direct screen have only sizes.
struct Packed {
  uint4* fragments;
  float* terms;   // a query's slope, or a row's base and then its spread
  double* sizes;  // two numbers for each query, which the screen's bound defines; rows have none
  long long points;
  long long steps;  // fragments in a panel
};

// A spread may be rounded up, so its last bits hold the row's repeats and spare the screen a load.
constexpr unsigned MOST_REPEATS = 0x7FF;
