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
// That is the A operand of mma.m16n8k16 as it stands, and (x, z) and (y, w) are two B operands. The
// four sums that the lane gets are A's points g, g, g+8, g+8 with B's points 2t, 2t+1, 2t, 2t+1.
constexpr int PANEL = 16;
constexpr int QUAD = 4;

// Points of any real dtype and any strides.
struct Table {
  const char* values;
  const double* units;  // under cosine, each point's rescaling factor and then its norm
  long long kind;
  long long points;
  long long features;
  long long point_bytes;
  long long feature_bytes;
  long long shuffle;  // see index_at
};

// Screens visit rows in a scattered order, so that any run of positions is a fair sample even of
// sorted data. `shuffle` has no factor in common with `points`.
__device__ inline int index_at(const Table& table, long long position) {
  return static_cast<int>(position * table.shuffle % table.points);
}

// A screen gives each pair a key. Nearer pairs tend to have smaller keys, and a pair whose rank is
// at most r is certain to have a key of at most key_limit(r).
constexpr unsigned UNSCREENED_KEY = 0;  // passes every limit, and says nothing of the distance

struct alignas(8) Candidate {
  unsigned key;
  int position;
};

// A list of candidates for each query.
struct Shortlists {
  Candidate* entries;
  unsigned* counts;  // above `capacity` once a list has lost a candidate
  unsigned* limits;
  long long queries;
  long long capacity;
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

// Points rounded to fp16. A pair's score is its product + query's slope · row's spread + row's base.
struct Packed {
  uint4* fragments;
  float* terms;   // a query's slope, or a row's base and then its spread
  double* sizes;  // a query's squared norm and then its residual; rows have none
  long long points;
  long long steps;  // fragments in a panel
};
